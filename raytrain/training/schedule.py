"""Learning rates and best checkpoints, as pure functions of a stage's history."""

import math
from collections.abc import Mapping

from raytrain.statistics.scores import SelectionMetric
from raytrain.stopping import Epoch, History

PLATEAU_EPOCHS = 10
PLATEAU_FACTOR = 0.1


def validation_score(epoch: Epoch, metric: SelectionMetric) -> float:
    value: float = getattr(epoch, f"val_{metric}")
    return value


def plateau_rate(first_rate: float, history: History, metric: SelectionMetric) -> float:
    """The rate for the next epoch: cut each time that the validation score has not risen for `PLATEAU_EPOCHS`."""
    rate, highest, waited = first_rate, -math.inf, 0
    for epoch in history[1:]:
        waited += 1
        if validation_score(epoch, metric) > highest:
            highest, waited = validation_score(epoch, metric), 0
        elif waited == PLATEAU_EPOCHS:
            rate, waited = rate * PLATEAU_FACTOR, 0
    return rate


def cosine_rate(first_rate: float, history: History, epochs: int) -> float:
    return first_rate * (1 + math.cos(math.pi * history[-1].epoch / epochs)) / 2


def warmup_share(warmup_epochs: float, epochs_before: int, share_of_epoch: float) -> float:
    return min(1.0, (epochs_before + share_of_epoch) / warmup_epochs) if warmup_epochs else 1.0


def best_epoch(history: History, metric: SelectionMetric) -> Epoch | None:
    """The highest validation score; on a tie, or where the score is undefined, the lowest validation loss."""
    scored = [epoch for epoch in history if math.isfinite(epoch.val_loss)]
    return max(scored, key=lambda epoch: (max(0.0, validation_score(epoch, metric)), -epoch.val_loss), default=None)


def best_checkpoint(histories: Mapping[int, History], metric: SelectionMetric) -> tuple[int, int] | None:
    """The stage and the epoch that `best_epoch` takes from all stages."""
    best = best_epoch([epoch for history in histories.values() for epoch in history], metric)
    return (1 if best in histories.get(1, ()) else 2, best.epoch) if best else None
