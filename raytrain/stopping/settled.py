"""Stop once the network has learnt its training images and its answers have stopped moving."""

from dataclasses import dataclass, field
from statistics import fmean

from raytrain.stopping.health import at_chance
from raytrain.stopping.history import History
from raytrain.stopping.rule import Rule

WINDOW = 3
FLAT_SHARE = 0.1


@dataclass(frozen=True)
class Settled(Rule):
    name = "settled"
    signals = ("churn", "loss_share")
    offers_average = True

    churn: float = field(default=0.03, metadata={"gt": 0})
    """How far the answers may move in an epoch, on average over three, as a share of the way from a guess to
    certainty. More stops sooner."""

    def stop_epoch(self, history: History) -> int | None:
        for epoch in range(WINDOW, len(history)):
            so_far = history[1 : epoch + 1]
            if fmean(recent.churn for recent in so_far[-WINDOW:]) < self.churn and _has_learnt(so_far):
                return epoch
        return None


def _has_learnt(epochs: History) -> bool:
    """Answers also stand still on an early plateau. So the loss must have halved or, on hard data, finished falling."""
    halfway, now = (min(epoch.loss_share for epoch in part) for part in (epochs[: len(epochs) // 2], epochs))
    return now < 0.5 or (not at_chance(now) and halfway - now < FLAT_SHARE * (1 - now))
