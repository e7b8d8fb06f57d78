"""The usual rule: stop when the validation loss has not improved for a while."""

from dataclasses import dataclass, field
from math import inf

from raytrain.stopping.history import History
from raytrain.stopping.rule import Rule


@dataclass(frozen=True)
class Patience(Rule):
    name = "patience"
    signals = ("val_loss",)

    patience: int = field(default=7, metadata={"ge": 1})
    """Epochs without a lower validation loss before stopping."""

    def stop_epoch(self, history: History) -> int | None:
        lowest, best = inf, 0
        for epoch in history[1:]:
            if epoch.val_loss < lowest:
                lowest, best = epoch.val_loss, epoch.epoch
            if epoch.epoch - best >= self.patience:
                return epoch.epoch
        return None

    def selected_epoch(self, history: History) -> int:
        return min(history[1:], key=lambda epoch: epoch.val_loss if epoch.val_loss < inf else inf).epoch
