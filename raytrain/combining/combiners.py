"""The votes and the stack. A single model is a soft vote of one."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

Logits = Mapping[str, np.ndarray]
"""Images × outputs, by member."""


def softmax(logits: np.ndarray) -> np.ndarray:
    """Probabilities per class. A lone logit is the second class's against zero."""
    logits = np.pad(logits.astype(float), ((0, 0), (int(logits.shape[1] == 1), 0)))
    with np.errstate(invalid="ignore"):
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


@dataclass(frozen=True)
class Combiner(ABC):
    name: ClassVar[str]
    members: list[str]

    @abstractmethod
    def probabilities(self, logits: Logits) -> np.ndarray:
        """Images × classes."""

    def choices(self, logits: Logits) -> np.ndarray:
        return self.probabilities(logits).argmax(axis=1)


@dataclass(frozen=True)
class SoftVote(Combiner):
    name = "soft_vote"

    def probabilities(self, logits: Logits) -> np.ndarray:
        return np.mean([softmax(logits[member]) for member in self.members], axis=0)


@dataclass(frozen=True)
class HardVote(Combiner):
    """Its probabilities are shares of the vote. The soft vote decides between tied classes."""

    name = "hard_vote"

    def probabilities(self, logits: Logits) -> np.ndarray:
        opinions = [softmax(logits[member]) for member in self.members]
        return np.mean([np.eye(opinion.shape[1])[opinion.argmax(axis=1)] for opinion in opinions], axis=0)

    def choices(self, logits: Logits) -> np.ndarray:
        shares = self.probabilities(logits)
        is_leading = shares == shares.max(axis=1, keepdims=True)
        return np.where(is_leading, SoftVote(self.members).probabilities(logits), -1).argmax(axis=1)


@dataclass(frozen=True)
class Stack(Combiner):
    """One neuron per output over the members' concatenated logits."""

    name = "stacked"
    weight: list[list[float]]
    bias: list[float]

    def probabilities(self, logits: Logits) -> np.ndarray:
        inputs = np.hstack([logits[member] for member in self.members])
        return softmax(inputs @ np.array(self.weight).T + self.bias)


COMBINERS: dict[str, type[Combiner]] = {combiner.name: combiner for combiner in (HardVote, SoftVote, Stack)}
