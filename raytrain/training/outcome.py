"""What every kind of training offers the worker that runs it."""

from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import numpy as np

from raytrain.stopping import Epoch, Rule
from raytrain.stopping.health import Status
from raytrain.training.loop import Weights


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """A network as it is when its rule fires, or when its training ends."""

    rule: Rule | None
    status: Status | Literal["pruned"] = "ok"
    stop_reason: str
    histories: dict[int, list[Epoch]]
    selected_stage: int = 2
    selected_epoch: int
    averaged: bool = False
    images_seen: int
    logits: dict[str, np.ndarray]
    """By split."""
    weights: Weights
    facts: dict[str, Any] = field(default_factory=dict)
    """Further fields of its record."""


class Training(Protocol):
    histories: dict[int, list[Epoch]]
    """By stage: 1 trains a head on frozen features, and 2 trains all layers."""

    @property
    def is_over(self) -> bool: ...

    def train_epoch(self) -> list[Outcome]:
        """Train and measure one more epoch. Returns the results that it completes."""

    def state_dict(self) -> dict[str, Any]:
        """All that is needed to go on. There is no random state: each epoch has a seed of its own."""

    def resume(self, state: dict[str, Any]) -> None: ...
