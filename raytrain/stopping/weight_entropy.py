"""The signal that the entropy rule reads."""

from math import nan

import torch
from torch import nn

from raytrain.errors import InputError

BINS_PER_DEVIATION = 8
MOST_DENSE_BINS = 1 << 22


def histogram_entropy(values: torch.Tensor, bin_width: float) -> float:
    """Shannon entropy, in bits, of a histogram with no bounds; each value is shared between its two nearest bins."""
    positions = values.detach().flatten().double() / bin_width
    lower = positions.floor()
    upper_share = positions.sub_(lower)
    first, last = lower.aminmax()
    if not torch.isfinite(last - first):
        return nan
    if last - first < MOST_DENSE_BINS:
        bins = lower.sub_(first).long()
    else:  # exploding weights: close the gaps, leaving room for the upper neighbour of each occupied bin
        occupied, ranks = lower.unique(return_inverse=True)
        bins = occupied.diff(prepend=occupied[:1]).clamp(max=2).cumsum(0).long()[ranks]
    passed_up = bins.bincount(upper_share)
    mass = nn.functional.pad(bins.bincount() - passed_up, (0, 1)) + nn.functional.pad(passed_up, (1, 0))
    shares = mass[mass > 0] / len(bins)
    return float(-(shares * shares.log2()).sum())


class WeightEntropy:
    """Entropy of the weights of a model's first fully connected layer.

    Make it before training: the bins' width is fixed then, at 1/8 of the layer's standard deviation.
    """

    def __init__(self, model: nn.Module) -> None:
        layer = next((module for module in model.modules() if isinstance(module, nn.Linear)), None)
        if layer is None:
            raise InputError("it has no fully connected layer")
        if layer.out_features == 1:
            raise InputError("its first fully connected layer has one node")
        self.layer = layer
        self.bin_width = float(layer.weight.detach().double().std()) / BINS_PER_DEVIATION
        if not self.bin_width > 0:
            raise InputError("the weights of its first fully connected layer all start equal")
        self.initial = self()

    def __call__(self) -> float:
        return histogram_entropy(self.layer.weight, self.bin_width)

    def metrics(self) -> dict[str, float]:
        """What `EntropyStopper` needs in each `tune.report`."""
        return {"entropy": self(), "initial_entropy": self.initial}
