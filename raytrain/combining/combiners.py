"""The votes, the stack and the mean of models. A single model is a soft vote of one.

The arithmetic keeps to what NumPy and PyTorch spell alike, so that the same lines serve the tables and the ONNX graph.
Arrays are widened to float64, and tensors keep the precision that they come in.
"""

import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, ClassVar, Self

import numpy as np

type Array = Any
"""A NumPy array or a PyTorch tensor."""
Logits = Mapping[str, Array]
"""Images × outputs, by member."""

LEAST_PROBABILITY = 1e-30
"""Stands in for zero under a logarithm. float32 holds it."""
TIE_BREAK = 1e-3
"""The soft vote's weight in a hard vote's decision_scores: less than any one vote."""


def library_of(values: Array) -> ModuleType:
    return np if isinstance(values, np.ndarray) else sys.modules["torch"]


def constant(values: Sequence[Any], like: Array) -> Array:
    """In the precision that `like` is computed in. ONNX export would round a bare number to float32."""
    xp = library_of(like)
    return xp.asarray(values, dtype=float if xp is np else like.dtype, device=like.device)


def softmax(logits: Array) -> Array:
    """Probabilities per class. A lone logit is the second class's against zero."""
    xp = library_of(logits)
    if xp is np:
        logits = logits.astype(float)
    if logits.shape[1] == 1:
        logits = xp.hstack([xp.zeros_like(logits), logits])
    with np.errstate(invalid="ignore"):
        odds = xp.exp(logits - xp.amax(logits, axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def logits_of(probabilities: Array) -> Array:
    """Finite log-probabilities, which `softmax` turns back.

    These are a scratch network's logits, wherever a combiner reads them: a grid records only probabilities.
    """
    return library_of(probabilities).log(probabilities.clip(min=LEAST_PROBABILITY))


def _mean(arrays: Sequence[Array]) -> Array:
    return sum(arrays[1:], arrays[0]) / len(arrays)


@dataclass(frozen=True)
class Combiner(ABC):
    name: ClassVar[str]
    members: list[str]
    """The networks whose logits it reads."""

    @abstractmethod
    def probabilities(self, logits: Logits) -> Array:
        """Images × classes."""

    def decision_scores(self, logits: Logits) -> Array:
        """Images × classes: the class with the highest is the answer."""
        return self.probabilities(logits)

    def choices(self, logits: Logits) -> Array:
        return self.decision_scores(logits).argmax(axis=1)


@dataclass(frozen=True)
class SoftVote(Combiner):
    name = "soft_vote"

    def probabilities(self, logits: Logits) -> Array:
        return _mean([softmax(logits[member]) for member in self.members])


@dataclass(frozen=True)
class HardVote(Combiner):
    """Its probabilities are shares of the vote. The soft vote decides between tied classes."""

    name = "hard_vote"

    def probabilities(self, logits: Logits) -> Array:
        opinions = [softmax(logits[member]) for member in self.members]
        like = opinions[0]
        ballots = library_of(like).eye(like.shape[1], dtype=like.dtype, device=like.device)
        return _mean([ballots[opinion.argmax(axis=1)] for opinion in opinions])

    def decision_scores(self, logits: Logits) -> Array:
        shares, soft = self.probabilities(logits), SoftVote(self.members).probabilities(logits)
        return constant([1 - TIE_BREAK], shares) * shares + constant([TIE_BREAK], soft) * soft


@dataclass(frozen=True)
class Stack(Combiner):
    """One neuron per output over the members' concatenated logits."""

    name = "stacked"
    weight: list[list[float]]
    bias: list[float]

    def probabilities(self, logits: Logits) -> Array:
        inputs = library_of(logits[self.members[0]]).hstack([logits[member] for member in self.members])
        return softmax(inputs @ constant(self.weight, inputs).T + constant(self.bias, inputs))


@dataclass(frozen=True)
class Mean(Combiner):
    """The mean of whole models, such as one for each fold.

    Where they have thresholds, it answers the positive class when their mean probability passes their mean threshold.
    """

    name = "mean"
    models: list[Combiner]

    @classmethod
    def of(cls, models: Sequence[Combiner]) -> Self:
        return cls(list(dict.fromkeys(member for model in models for member in model.members)), list(models))

    def probabilities(self, logits: Logits) -> Array:
        return _mean([model.probabilities(logits) for model in self.models])

    def decision_scores(self, logits: Logits) -> Array:
        return _mean([model.decision_scores(logits) for model in self.models])


COMBINERS: dict[str, type[Combiner]] = {combiner.name: combiner for combiner in (HardVote, SoftVote, Stack)}
