"""What is measured after each epoch."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import nan


@dataclass(frozen=True)
class Epoch:
    """The signals of one epoch. A signal that was not measured is NaN."""

    epoch: int
    train_loss: float = nan
    train_accuracy: float = nan
    val_loss: float = nan
    val_accuracy: float = nan
    val_balanced_accuracy: float = nan
    val_auc: float = nan
    entropy: float = nan
    output_spread: float = nan
    learning_rate: float = nan
    seconds: float = 0.0
    loss_share: float = nan
    """The training loss over that of always answering the classes' shares."""
    churn: float = nan
    """How far the averaged weights' answers moved. It is measured while a rule that reads it has yet to fire."""


History = Sequence[Epoch]
"""Epochs in order, so that `history[n].epoch == n`. Epoch 0 describes the network before training."""
