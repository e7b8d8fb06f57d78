"""Settings that can be written in more than one way: a rule, a member, a list."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import cache
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ConfigDict, PlainSerializer, PlainValidator, TypeAdapter

from raytrain.errors import InputError, suggestion
from raytrain.stopping import RULES, Rule

STRICT = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, use_attribute_docstrings=True)


@cache
def adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind | None, config=STRICT)  # pydantic takes no config for a bare dataclass


def build[T](kind: Callable[..., T], values: Mapping[str, Any]) -> T:
    """A validated instance of a plain dataclass."""
    built: T = adapter(kind).validate_python(values)
    return built


def parse_rule(written: Any) -> Rule:
    if isinstance(written, Rule):
        return written
    settings = dict(written) if isinstance(written, Mapping) else {"rule": written}
    name = settings.pop("rule", None)
    if name is None:
        raise InputError("a rule is a name, or a mapping such as {rule: fixed, epochs: 6}")
    if str(name) not in RULES:
        raise InputError(f"there is no rule {name!r}; choose from {', '.join(RULES)}.{suggestion(str(name), RULES)}")
    return build(RULES[name], settings)


def as_list(written: Any) -> Any:
    if isinstance(written, str):
        return [item.strip() for item in written.split(",")]
    return [written] if isinstance(written, Mapping | int | float | Rule) else written


def _distinct(items: tuple[Any, ...]) -> tuple[Any, ...]:
    if not items:
        raise InputError("the list is empty")
    names = Counter(item.describe() if isinstance(item, Rule) else getattr(item, "label", item) for item in items)
    name, count = names.most_common(1)[0]
    if count > 1:
        raise InputError(f"{name} is listed twice")
    return items


RuleSetting = Annotated[Rule, PlainValidator(parse_rule), PlainSerializer(lambda rule: rule.settings)]
type Several[T] = Annotated[tuple[T, ...], BeforeValidator(as_list), AfterValidator(_distinct)]
