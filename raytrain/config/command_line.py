"""The command line that does the same as a call, however the call was made."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from raytrain.config.changes import flatten
from raytrain.config.loader import Config
from raytrain.files import Place


def command_line(
    job: str, data: Place, config: Config, overrides: Mapping[str, Any], out: Place | None, options: Sequence[str]
) -> str:
    words = ["raytrain", job, str(data)]
    if config and not isinstance(config, Mapping):
        words += ["--config", str(config)]
    for key, value in [*flatten(config if isinstance(config, Mapping) else {}), *flatten(overrides)]:
        words += ["--set", f"{key}={_as_typed(value)}"]
    return shlex.join([*words, *(["--out", str(out)] if out else []), *options])


def _as_typed(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {_as_typed(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_as_typed, value))}]"
    return "null" if value is None else str(value)
