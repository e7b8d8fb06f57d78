"""Factories for `package.module:factory`, some of which misbehave on purpose."""

import os
import tempfile
import time

import torch
from torch import nn

TINY = "tests.support.networks:tiny"
SLOW = "tests.support.networks:slow"


def tiny(num_classes, in_channels):
    return nn.Sequential(
        *(nn.Conv2d(in_channels, 4, 3, stride=2), nn.BatchNorm2d(4), nn.ReLU(), nn.AdaptiveAvgPool2d(4)),
        *(nn.Flatten(), nn.Linear(64, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.2), nn.Linear(16, num_classes)),
    )


class _Hook(nn.Module):
    """Applies `change` to the logits of real batches in training, and so not in the checks before it."""

    def __init__(self, change):
        super().__init__()
        self.change = change

    def forward(self, logits):
        return self.change(logits) if self.training and torch.is_grad_enabled() else logits


def slow(num_classes, in_channels):
    return tiny(num_classes, in_channels).append(_Hook(lambda logits: time.sleep(0.1) or logits))


def exploding(num_classes, in_channels):
    return tiny(num_classes, in_channels).append(_Hook(lambda logits: logits * torch.inf))


def broken(num_classes, in_channels):
    return tiny(num_classes, in_channels).append(_Hook(lambda logits: 1 / 0))


def misshapen(num_classes, in_channels):
    """Fails on a shape, and leaves a file in the cache folder each time."""

    def reshape(logits):
        tempfile.mkstemp(prefix="attempt-", dir=os.environ["RAYTRAIN_CACHE"])
        return logits.view(-1, 7, 11)

    return tiny(num_classes, in_channels).append(_Hook(reshape))


def hungry(num_classes, in_channels):
    """Runs out of GPU memory unless Ray gave it a whole card."""

    def allocate(logits):
        import ray

        if ray.get_runtime_context().get_assigned_resources()["GPU"] < 1:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return logits

    return tiny(num_classes, in_channels).append(_Hook(allocate))


def dead(num_classes, in_channels, image_size):
    """Every ReLU is off, so the output cannot depend on the image."""
    hidden = nn.Linear(in_channels * image_size**2, 8)
    nn.init.constant_(hidden.bias, -1000)
    return nn.Sequential(nn.Flatten(), hidden, nn.ReLU(), nn.Linear(8, num_classes))


def convolutional(num_classes, in_channels):
    return nn.Sequential(nn.Conv2d(in_channels, num_classes, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten())


def one_node(in_channels, image_size):
    return nn.Sequential(nn.Flatten(), nn.Linear(in_channels * image_size**2, 1))


class Viewing(nn.Module):
    """Flattens as PyTorch's tutorials do, which channels-last tensors cannot."""

    def __init__(self, num_classes):
        super().__init__()
        self.convolution, self.output = nn.Conv2d(1, 4, 3), nn.LazyLinear(num_classes)

    def forward(self, images):
        return self.output(self.convolution(images).view(len(images), -1))
