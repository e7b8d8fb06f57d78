"""Training the stacking neuron on the members' cached logits."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import nn

from raytrain.combining import Stack
from raytrain.statistics.scores import SelectionMetric
from raytrain.stopping import Epoch
from raytrain.training.examples import Examples
from raytrain.training.hardware import Hardware
from raytrain.training.loop import Learner, snapshot
from raytrain.training.recipes import Recipe, derive_seed
from raytrain.training.schedule import best_epoch

Labelled = tuple[Mapping[str, np.ndarray], np.ndarray]
"""Logits by member, and targets."""


@torch.random.fork_rng(devices=[])  # this runs in the user's own process
def fit_stack(
    members: Sequence[str],
    train: Labelled,
    val: Labelled,
    *,
    recipe: Recipe,
    learning_rate: float,
    epochs: int,
    metric: SelectionMetric,
    seed: int,
) -> tuple[Stack, list[Epoch]]:
    """The best checkpoint and the history. It starts as the mean of the logits, which counts as epoch 0."""
    train_examples, val_examples = (
        Examples.held(torch.tensor(np.hstack([logits[member] for member in members])), torch.tensor(targets))
        for logits, targets in (train, val)
    )
    outputs = train[0][members[0]].shape[1]
    neuron = nn.Linear(outputs * len(members), outputs)
    neuron.load_state_dict(
        {"weight": torch.eye(outputs).repeat(1, len(members)) / len(members), "bias": torch.zeros(outputs)}
    )
    counts = train_examples.targets.bincount(minlength=max(2, outputs)).clamp(min=1)  # a sample may lack a rare class
    learner = Learner(neuron, recipe, counts, Hardware(torch.device("cpu")))
    history, best = [Epoch(0, **learner.validate(neuron, val_examples))], snapshot(neuron)
    for epoch in range(1, epochs + 1):
        signals = learner.train_epoch(train_examples, learning_rate, derive_seed(seed, "stack", epoch))
        history.append(Epoch(epoch, **signals, **learner.validate(neuron, val_examples)))
        if best_epoch(history, metric) is history[-1]:
            best = snapshot(neuron)
    return Stack(list(members), best["weight"].tolist(), best["bias"].tolist()), history
