"""What is kept of a finished unit."""

import json
import math
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from raytrain.config.fields import parse_rule
from raytrain.config.plan import member_id, unit_id
from raytrain.stopping import Epoch, Rule
from raytrain.stopping.health import Status
from raytrain.training.recipes import Cell


@dataclass(frozen=True)
class TrialRecord:
    """A cell under a rule."""

    cell: Cell
    rule_settings: dict[str, Any]
    status: Status
    stop_reason: str
    selected_epoch: int
    images_seen: int
    device: str
    precision: str
    threads: int
    scores: dict[str, float]
    """Such as `val_accuracy` and `test_auc`. One that is undefined is absent."""
    history: list[Epoch]
    averaged: bool = False
    """Whether the weights are the running mean up to the selected epoch."""

    @cached_property
    def rule(self) -> Rule:
        return parse_rule(self.rule_settings)

    @cached_property
    def id(self) -> str:
        return unit_id(self.cell, self.rule)


@dataclass(frozen=True)
class MemberRecord:
    label: str
    architecture: str
    recipe: dict[str, Any]
    """As in a settings file, with `name`."""
    seed: int
    stop_reason: str
    selected_stage: int
    selected_epoch: int
    device: str
    precision: str
    workers: int
    histories: dict[int, list[Epoch]]
    """By stage."""
    fold: int = 0
    pretrained_digest: str = ""
    """SHA-256 of the file of pretrained weights."""
    grid_unit: str = ""
    """The record that it was made from, if a grid trained it. All its epochs count as stage 2."""

    @property
    def id(self) -> str:
        return self.grid_unit or member_id(self.label, self.fold)


def to_json(record: Any) -> bytes:
    """A dataclass as strict JSON: a field that is not finite is left out, and reads back as its default, NaN."""

    def finite(items: list[tuple[str, Any]]) -> dict[str, Any]:
        return {name: value for name, value in items if not isinstance(value, float) or math.isfinite(value)}

    return json.dumps(asdict(record, dict_factory=finite), allow_nan=False).encode()
