"""Stop once the weights' entropy E stops changing: a reconstruction of Karthik and Mahadevappa (2024)."""

from dataclasses import dataclass, field
from itertools import pairwise

from raytrain.errors import InputError
from raytrain.stopping.history import History
from raytrain.stopping.rule import Rule


@dataclass(frozen=True)
class Entropy(Rule):
    name = "entropy"
    signals = ("entropy",)

    min_epochs: int = field(default=3, metadata={"ge": 1})
    """The paper's α₀: the rule never fires before this epoch."""
    ratio: float = field(default=0.1, metadata={"gt": 0})
    """δ as a fraction of the largest change of entropy in the first `min_epochs` epochs."""
    initial_fraction: float | None = field(default=None, metadata={"gt": 0})
    """δ as a fraction of the entropy before training, in place of `ratio`."""
    delta: float | None = field(default=None, metadata={"gt": 0})
    """δ in bits, in place of `ratio`."""

    def __post_init__(self) -> None:
        if (self.ratio != Entropy.ratio) + (self.initial_fraction is not None) + (self.delta is not None) > 1:
            raise InputError("give one of ratio, initial_fraction and delta: each is a way to set δ")

    def stop_epoch(self, history: History) -> int | None:
        if len(history) <= self.min_epochs:
            return None
        delta = self.threshold(history)
        for before, after in pairwise(history[self.min_epochs - 1 :]):
            if abs(after.entropy - before.entropy) < delta:
                return after.epoch
        return None

    def threshold(self, history: History) -> float:
        """δ, in bits."""
        if self.delta is not None:
            return self.delta
        if self.initial_fraction is not None:
            return self.initial_fraction * history[0].entropy
        early = pairwise(history[: self.min_epochs + 1])
        return self.ratio * max(abs(after.entropy - before.entropy) for before, after in early)
