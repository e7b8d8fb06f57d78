"""Settings from a file, `--set` and Python, with errors that say what to change."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import PurePath
from typing import Any, ClassVar

import yaml
from pydantic import ValidationError

from raytrain.config.changes import is_section
from raytrain.config.schema import IMAGE_SIZES, Section, Settings
from raytrain.errors import InputError, suggestion
from raytrain.files import Place, locate

Config = Place | Mapping[str, Any] | None
"""A YAML file, or its content."""


class _TextLoader(yaml.SafeLoader):
    """Leaves every value but null as text, for the schema to convert: `1e-3` is a rate, `007` and `no` are classes."""

    yaml_implicit_resolvers: ClassVar = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        for key, count in Counter(str(key.value) for key, _ in node.value).items():
            if count > 1:
                raise yaml.MarkedYAMLError(problem=f"{key} is set twice", problem_mark=node.start_mark)
        return super().construct_mapping(node, deep)


def load_settings(
    section: Section,
    config: Config = None,
    overrides: Mapping[str, Any] | None = None,
    inherited: Mapping[str, Any] | None = None,
) -> Settings:
    """`overrides` has dotted keys, such as `grid.max_epochs`. `config` goes over `inherited`, and they over both."""
    written: dict[str, Any] = {}
    for layer in (inherited or {}, config if isinstance(config, Mapping) else read_settings(config) if config else {}):
        written = merge(written, _without_empty_sections(layer))
    written = _without_empty_sections(merge(written, overrides or {}))
    data = written.get("data")
    if isinstance(data, Mapping) and isinstance(ends := data.get("intensity_range"), str) and "," in ends:
        written = merge(written, {"data.intensity_range": [end.strip() for end in ends.split(",")]})
    try:
        settings = Settings.model_validate(written)
    except ValidationError as error:
        raise InputError(_explain(error)) from None
    data = replace(settings.data, image_size=settings.data.image_size or IMAGE_SIZES[section])
    recipe = getattr(settings, section)
    recipe = replace(recipe, class_weights=recipe.class_weights or settings.usual_class_weights)
    settings._section = section
    return settings.model_copy(update={"data": data, section: recipe})


def _without_empty_sections(written: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in written.items() if value is not None or key not in Settings.model_fields}


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """`KEY=VALUE` texts as overrides. The value is YAML."""
    overrides = {}
    for assignment in assignments:
        key, equals, value = (part.strip() for part in assignment.partition("="))
        if not key or not equals:
            raise InputError(f"--set takes KEY=VALUE, as in grid.max_epochs=20, not {assignment!r}.")
        is_pattern = key.endswith("_pattern") and value != "null"  # brackets and colons are not YAML there
        overrides[key] = value if is_pattern else _parse(value, f"--set {key}")
    return overrides


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `changes`, whose keys may be dotted. Sections are merged; a rule or a range is replaced whole."""
    merged = dict(base)
    for dotted, value in changes.items():
        key, _, rest = str(dotted).partition(".")
        value = {rest: value} if rest else value
        if is_section(value):
            value = merge(merged[key] if isinstance(merged.get(key), Mapping) else {}, value)
        merged[key] = _paths_as_text(value)
    return merged


def _paths_as_text(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _paths_as_text(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_paths_as_text(item) for item in value]
    return str(value) if isinstance(value, PurePath) else value


def read_settings(place: Place) -> dict[str, Any]:
    path = locate(place)
    if not path.is_file():
        raise InputError(f"There is no settings file {path}.")
    written = _parse(path.read_bytes(), str(path)) or {}
    if not isinstance(written, dict):
        raise InputError(f"{path} must hold `key: value` lines, with a space after each colon.")
    return written


def _parse(text: str | bytes, source: str) -> Any:
    try:
        return yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark and isinstance(text, bytes) else ""
        is_misspaced = error.problem_mark and {"\t", "\N{NO-BREAK SPACE}"} & set(error.problem_mark.buffer or "")
        hint = " It has a tab or a no-break space, where YAML needs plain spaces." if is_misspaced else ""
        raise InputError(f"{source}{line}: {error.problem}.{hint}") from None
    except yaml.YAMLError as error:
        raise InputError(f"{source} is not UTF-8 text: {str(error).splitlines()[0]}.") from None


def _explain(error: ValidationError) -> str:
    from raytrain.config.reference import known_keys

    problems, known = error.errors(), known_keys()
    first = problems[0]
    names = [part for part in first["loc"] if isinstance(part, str)]
    if first["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        key = ".".join(names)
        leaf = str(first["loc"][-1])
        elsewhere = sorted((name for name in known if name.endswith(f".{leaf}") or name == leaf), key=len)
        hints = [name for name in elsewhere if name != key]
        if key in known:
            return f"{key} is not a setting of that rule."
        return f"Unknown setting {key}." + (f" Did you mean {hints[0]}?" if hints else suggestion(key, known))
    key = ".".join(name for name in names if name.isidentifier())  # the others name a union's alternatives
    if first["type"] == "value_error":
        reason = str(first["ctx"]["error"])
        return reason if reason.startswith(f"{key}.") else f"{key}: {reason}" + ("" if reason[-1] in ".?" else ".")
    if key == "data.intensity_range":
        return f"{key} takes two numbers, as in -1000,400, or per_image."
    if first["type"] == "missing":
        return f"{key} is required."
    if first["type"] in ("dataclass_type", "model_type"):
        return f"{key} is a section: it takes keys of its own, not {first['input']!r}."
    alternatives = [problem["msg"] for problem in problems if problem["input"] == first["input"]]
    wanted = ", or ".join(dict.fromkeys(message.removeprefix("Input should be ") for message in alternatives))
    return f"{key} cannot be {first['input']!r}: it should be {wanted.split(', unable')[0]}."
