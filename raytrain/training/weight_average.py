"""A running mean of a network's weights, and how far its answers move from epoch to epoch."""

from typing import Any

import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel

from raytrain.models.layers import probabilities
from raytrain.training.batchnorm import recompute_statistics
from raytrain.training.examples import Examples
from raytrain.training.hardware import Hardware
from raytrain.training.loop import compute_outputs
from raytrain.training.recipes import WATCHED_IMAGES


def _with_newest(mean: torch.Tensor, newest: torch.Tensor, epochs_before: Any) -> torch.Tensor:
    """Epoch t weighs t(t + 1)(t + 2), so the mean lags about a fifth of the training behind, however long that is."""
    return mean.lerp(newest, 4 / (epochs_before + 4))


class Average:
    """Its answers are those for a fixed sample of training images. Unlike the network's own, they hardly jitter."""

    def __init__(self, model: nn.Module, train: Examples, batchnorm_images: int, seed: int, hardware: Hardware) -> None:
        self._mean, self._hardware = AveragedModel(model, avg_fn=_with_newest), hardware
        self.model = self._mean.module
        self.sample, self._batchnorm_sample = train.sample(WATCHED_IMAGES, seed), train.sample(batchnorm_images, seed)
        self._answers = shares = train.targets.bincount().cpu() / len(train)
        self._guess_to_certainty = float(1 - shares.square().sum())

    def add(self, model: nn.Module) -> float:
        """Take in the weights that end an epoch. Returns the churn: the total variation between the last answers and
        the new, over that between the classes' shares and the truth."""
        self._mean.update_parameters(model)
        recompute_statistics(self.model, self._batchnorm_sample, self._hardware)
        before, self._answers = self._answers, probabilities(compute_outputs(self.model, self.sample, self._hardware))
        return float((self._answers - before).abs().sum(dim=1).mean()) / 2 / self._guess_to_certainty

    def state_dict(self) -> dict[str, Any]:
        return {"mean": self._mean.state_dict(), "answers": self._answers}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._mean.load_state_dict(state["mean"])
        self._answers = state["answers"]
