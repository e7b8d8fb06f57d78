"""What is kept of each trained network."""

import json
import math
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal

from raytrain.config.fields import parse_rule
from raytrain.stopping import Epoch, Rule
from raytrain.stopping.health import Status
from raytrain.training.recipes import Cell, TrainedOn

Kind = Literal["scratch", "member", "candidate"]


@dataclass(frozen=True, kw_only=True)
class UnitRecord:
    """One result of a unit: a member or a candidate has one, and a trial has one for each of its rules.

    Until it is finished it holds only its plan, and is not stored.
    """

    id: str
    unit: str
    label: str = ""
    """A member's name. A trial's depends on which other rules the grid has, so it is not stored."""
    kind: Kind
    architecture: str
    fold: int = 0
    seed: int = 0
    recipe: dict[str, Any] = field(default_factory=dict)
    """The settings that are its own, as in a settings file, with `name` and `stopper`."""
    trained_on: TrainedOn = "train"

    status: Status | Literal["pruned", "failed", "unfinished"] = "unfinished"
    stop_reason: str | None = None
    histories: dict[int, list[Epoch]] = field(default_factory=dict)
    """By stage. Training from scratch counts as stage 2, which trains all layers."""
    selected_stage: int | None = None
    selected_epoch: int | None = None
    averaged: bool = False
    """Whether the weights are the running mean up to the selected epoch."""
    images_seen: int | None = None
    scores: dict[str, float] = field(default_factory=dict)
    """Such as `val_accuracy` and `test_auc`. One that is undefined is absent."""
    device: str | None = None
    precision: str | None = None
    threads: int | None = None
    workers: int | None = None
    pretrained_digest: str = ""
    """SHA-256 of the file of pretrained weights."""
    blueprint: str = ""
    """How to build a hub's network without the hub."""
    licence: str | None = None
    """Of the pretrained weights."""

    elapsed: float = 0
    """For a candidate: the seconds of the run's budget that were spent when it ended."""
    seconds_per_image: float | None = None
    """Of its backbone's forward pass, on one core or one GPU."""
    head_strength: float | None = None

    @cached_property
    def rule(self) -> Rule | None:
        return parse_rule(self.recipe["stopper"]) if self.recipe.get("stopper") else None

    @property
    def key(self) -> tuple[str, Rule | None]:
        """What a plan and a stored record have in common, whichever version of raytrain chose the `id`."""
        return self.unit, self.rule

    @property
    def cell(self) -> Cell:
        """A trial's."""
        place = self.architecture, self.recipe["learning_rate"], self.recipe["repeat"]
        return Cell(*place, self.seed, self.trained_on, self.fold)

    @property
    def history(self) -> list[Epoch]:
        return self.histories.get(2, [])

    @property
    def is_finished(self) -> bool:
        return self.status not in ("failed", "unfinished")

    @property
    def seconds(self) -> float:
        return sum(epoch.seconds for history in self.histories.values() for epoch in history)


def to_json(record: Any) -> bytes:
    """A dataclass as strict JSON: a field that is not finite is left out, and reads back as its default, NaN."""

    def finite(items: list[tuple[str, Any]]) -> dict[str, Any]:
        return {name: value for name, value in items if not isinstance(value, float) or math.isfinite(value)}

    return json.dumps(asdict(record, dict_factory=finite), allow_nan=False).encode()
