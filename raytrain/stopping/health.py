"""Telling a dead trial from one that has converged."""

from math import isfinite
from typing import Literal

from raytrain.stopping.history import Epoch, History

Status = Literal["ok", "collapsed", "diverged"]

GRACE_EPOCHS = 5
LOSS_TOLERANCE = 0.02
FLAT_SPREAD = 1e-3


def at_chance(train_loss: float, prior_loss: float) -> bool:
    """Whether the loss is no better than that of always answering the classes' shares."""
    return train_loss >= (1 - LOSS_TOLERANCE) * prior_loss


def status_of(epoch: Epoch) -> Status:
    """`output_spread`, how far the probabilities vary between images, is measured only where the loss is at chance."""
    if not isfinite(epoch.train_loss):
        return "diverged"
    return "collapsed" if epoch.output_spread < FLAT_SPREAD else "ok"


def cause_of_death(history: History) -> Status | None:
    """Divergence is final at once. Collapse has to last, since a deep network can start on a plateau."""
    if status_of(history[-1]) == "diverged":
        return "diverged"
    if len(history) > GRACE_EPOCHS and all(status_of(epoch) == "collapsed" for epoch in history[-GRACE_EPOCHS:]):
        return "collapsed"
    return None
