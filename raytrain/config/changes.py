"""Which changes of settings a run folder can take."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, TypeGuard

from raytrain.config.schema import Settings
from raytrain.config.space import RANGES

EXTENT = (
    "grid.architectures",
    "grid.learning_rates",
    "grid.stoppers",
    "grid.repeats",
    "ensemble.members",
    *("fit.minutes", "fit.backbones", "fit.space.", "fit.max_networks"),
)
OPERATIONAL = (
    *("calibration.", "resources.", "tracking.", "report."),
    *("data.image_root", "data.encoding", "ensemble.workers_per_member", "ensemble.stack_"),
)
USED_FROM_GRID = ("seed", "selection_metric", "data.", "ensemble.batch_size", "ensemble.class_weights")
"""All of the identity that bears on an ensemble of a grid's models, which trains only its stack."""


def is_section(value: Any) -> TypeGuard[Mapping[str, Any]]:
    """A rule or a range is a mapping too, but is one value."""
    return isinstance(value, Mapping) and not {"rule", *RANGES} & value.keys()


def flatten(written: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in written.items():
        if is_section(value):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def identity(settings: Settings, *, from_grid: bool = False) -> dict[str, Any]:
    """The settings that every unit of a run must share, by dotted name."""
    used = [
        (key, value) for key, value in flatten(settings.written()) if not from_grid or key.startswith(USED_FROM_GRID)
    ]
    return {key: value for key, value in used if not key.startswith(EXTENT + OPERATIONAL)}


def changed_values(before: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, Any]:
    old = dict(flatten(before))
    return {key: value for key, value in flatten(now) if key in old and old[key] != value}


def differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    old, changed = dict(flatten(before)), changed_values(before, now).items()
    return [f"{key} was {json.dumps(old[key])} and is now {json.dumps(value)}" for key, value in changed]
