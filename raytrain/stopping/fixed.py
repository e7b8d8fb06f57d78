"""A budget of epochs, which any cleverer rule has to beat."""

from dataclasses import dataclass, field

from raytrain.stopping.history import History
from raytrain.stopping.rule import Rule


@dataclass(frozen=True)
class Fixed(Rule):
    name = "fixed"
    signals = ()

    epochs: int = field(default=10, metadata={"ge": 1})
    """Epochs to train."""

    def stop_epoch(self, history: History) -> int | None:
        return self.epochs if history[-1].epoch >= self.epochs else None
