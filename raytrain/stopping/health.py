"""Telling a dead trial from one that has converged."""

from math import isfinite
from typing import Literal

from raytrain.stopping.history import Epoch, History

Status = Literal["ok", "collapsed", "diverged"]

GRACE_EPOCHS = 5
LOSS_TOLERANCE = 0.02
FLAT_SPREAD = 1e-3


def at_chance(loss_share: float) -> bool:
    """Whether the loss is no better than that of always answering the classes' shares."""
    return loss_share >= 1 - LOSS_TOLERANCE


def status_of(history: History, selected_epoch: int) -> Status:
    """Of the weights that a rule returns. A dead network's outputs can twitch for an epoch, which is no recovery."""
    selected = history[selected_epoch]
    if not isfinite(selected.train_loss):
        return "diverged"
    return "collapsed" if _is_flat(selected) or (_was_at_chance(selected) and _is_mostly_flat(history)) else "ok"


def cause_of_death(history: History) -> Status | None:
    """Divergence is final at once. Collapse has to last, since a deep network can start on a plateau."""
    if not isfinite(history[-1].train_loss):
        return "diverged"
    has_lasted = len(history) > GRACE_EPOCHS and all(map(_was_at_chance, history[-GRACE_EPOCHS:]))
    return "collapsed" if has_lasted and _is_flat(history[-1]) and _is_mostly_flat(history) else None


def _was_at_chance(epoch: Epoch) -> bool:
    """`output_spread`, how far the probabilities vary between images, is measured only where the loss is at chance."""
    return isfinite(epoch.output_spread)


def _is_flat(epoch: Epoch) -> bool:
    return epoch.output_spread < FLAT_SPREAD


def _is_mostly_flat(history: History) -> bool:
    recent = history[1:][-GRACE_EPOCHS:]
    return 2 * sum(map(_is_flat, recent)) > len(recent)
