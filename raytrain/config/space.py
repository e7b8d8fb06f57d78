"""`fit.space`: the values that the search may give to each setting of a fine-tuning."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field, PlainSerializer, PlainValidator, TypeAdapter, ValidationError

from raytrain.config.fields import as_list
from raytrain.errors import InputError

RANGES = ("uniform", "log_uniform")


@dataclass(frozen=True)
class Domain:
    kind: str
    """`choice`, or one of `RANGES`, whose `values` are its two ends."""
    values: tuple[Any, ...]

    def written(self) -> Any:
        return {self.kind: list(self.values)} if self.kind in RANGES else list(self.values)

    def nearest(self, value: Any) -> Any:
        if self.kind in RANGES:
            return min(max(value, self.values[0]), self.values[1])
        return min(self.values, key=lambda own: own != value if isinstance(own, str) else abs(own - value))


def _domain_of(item: Any) -> tuple[PlainValidator, PlainSerializer]:
    def parse(written: Any) -> Domain:
        kind, given = "choice", written
        if isinstance(written, Mapping):
            if len(written) != 1 or (kind := next(iter(written))) not in RANGES:
                raise InputError("give a value, a list of values, {uniform: [LOW, HIGH]} or {log_uniform: [LOW, HIGH]}")
            given = written[kind]
        try:
            values = TypeAdapter(Annotated[tuple[item, ...], Field(min_length=1)]).validate_python(as_list(given))
        except ValidationError as error:
            raise InputError(f"{given!r} will not do. {error.errors()[0]['msg']}") from None
        if kind in RANGES and (len(values) != 2 or isinstance(values[0], str | bool) or not values[0] < values[1]):
            raise InputError(f"{kind} takes two numbers, the lower first")
        if kind == "log_uniform" and values[0] <= 0:
            raise InputError("log_uniform takes numbers above 0")
        return Domain(kind, tuple(dict.fromkeys(values)))

    return PlainValidator(parse), PlainSerializer(Domain.written)


def _numbers(kind: type, **bounds: Any) -> tuple[PlainValidator, PlainSerializer]:
    return _domain_of(Annotated[kind, Field(**bounds)])


@dataclass(frozen=True, kw_only=True)
class Space:
    learning_rate: Annotated[Domain, *_numbers(float, gt=0, le=1)] | None = None
    """Default: from a quarter to four times the backbone's usual rate."""
    layer_decay: Annotated[Domain, *_numbers(float, gt=0, le=1)] = Domain("uniform", (0.65, 1.0))
    """Each block learns at this share of the next block's rate. Default: from 0.65 to 1."""
    weight_decay: Annotated[Domain, *_numbers(float, ge=0, le=10)] = Domain("log_uniform", (1e-3, 0.1))
    """Default: from 0.001 to 0.1."""
    image_size: Annotated[Domain, *_numbers(int, ge=8)] | None = None
    """Also for frozen backbones. Default: 96, 128, 160, 192, 224 and `data.image_size`, as far as that goes."""
    epochs: Annotated[Domain, *_numbers(int, ge=1)] = Domain("log_uniform", (4, 30))
    """Fewer are trained where time is short. Default: from 4 to 30."""
    min_crop_area: Annotated[Domain, *_numbers(float, gt=0, le=1)] = Domain("uniform", (0.5, 1.0))
    """The smallest share of an image that a crop keeps. Default: from 0.5 to 1."""
    rotation: Annotated[Domain, *_numbers(float, ge=0, le=180)] = Domain("uniform", (0.0, 30.0))
    """The largest turn, in degrees. Default: from 0 to 30."""
    intensity: Annotated[Domain, *_numbers(float, ge=0, lt=1)] = Domain("uniform", (0.0, 0.4))
    """The largest change of brightness and of contrast. Default: from 0 to 0.4."""
    horizontal_flip: Annotated[Domain, *_domain_of(bool)] = Domain("choice", (True,))
    """Default: true. Set it to false where left and right matter."""
    vertical_flip: Annotated[Domain, *_domain_of(bool)] = Domain("choice", (False, True))
    """Default: either."""
    class_weights: Annotated[Domain, *_domain_of(Literal["none", "balanced"])] = Domain("choice", ("balanced", "none"))
    """Default: either."""
