"""BatchNorm statistics that belong to the present weights, where running averages lag several steps behind."""

import math

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from raytrain.training.examples import Examples
from raytrain.training.hardware import Hardware

BATCH = 64


def batchnorm_layers(model: nn.Module) -> list[_BatchNorm]:
    return [layer for layer in model.modules() if isinstance(layer, _BatchNorm)]


@torch.no_grad()
def recompute_statistics(model: nn.Module, sample: Examples, hardware: Hardware) -> None:
    """Replace `model`'s statistics with their mean over `sample`. Give it a copy of the model that is training."""
    layers = batchnorm_layers(model)
    if not layers or len(sample) < 2:
        return
    model.eval()
    for layer in layers:
        layer.reset_running_stats()
        layer.train()
    for seen, batch in enumerate(sample.positions().tensor_split(math.ceil(len(sample) / BATCH))):
        for layer in layers:
            layer.momentum = 1 / (seen + 1)
        inputs = sample.fetch(batch)
        with hardware.computing():
            model(inputs)
    model.eval()
