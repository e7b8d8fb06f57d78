"""`models.json`: with the weights that it names, all that is needed to predict."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError
from upath import UPath

from raytrain.combining import COMBINERS, Combiner, SoftVote
from raytrain.data import Preprocessing
from raytrain.errors import InputError, suggestion
from raytrain.files import write_json


@dataclass(frozen=True)
class Network:
    kind: Literal["scratch", "member"]
    architecture: str
    weights: str
    """Relative to the run folder."""
    validated: bool = True


@dataclass(frozen=True)
class Catalog:
    classes: list[str]
    preprocessing: Preprocessing
    recommended: str | None
    networks: dict[str, Network]
    combiners: dict[str, dict[str, Any]] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: UPath) -> "Catalog":
        try:
            return TypeAdapter(cls).validate_json((folder / "models.json").read_bytes())
        except (FileNotFoundError, ValidationError) as error:
            raise InputError(f"{folder} has no readable models.json. `raytrain report {folder}` writes it.") from error

    def write(self, folder: UPath) -> None:
        write_json(folder / "models.json", asdict(self))

    @property
    def names(self) -> list[str]:
        return [*self.networks, *self.combiners]

    def combiner(self, name: str) -> Combiner:
        if name in self.networks:
            return SoftVote([name])
        if name in self.combiners:
            return COMBINERS[name](**self.combiners[name])
        raise InputError(
            f"The run has no model {name!r}.{suggestion(name, self.names)} It has {', '.join(self.names)}."
        )
