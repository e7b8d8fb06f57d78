"""Pieces that several networks share."""

import math

import torch
from torch import nn


class Standardise(nn.Module):
    """The first layer of every model: pixels as they are cached (N×H×W×C, 0 to 255) to standardised N×C×H×W.

    Grey images are repeated where `mean` has three channels.
    """

    scale: torch.Tensor
    shift: torch.Tensor

    def __init__(self, mean: tuple[float, ...], deviation: tuple[float, ...]) -> None:
        super().__init__()
        self.register_buffer("scale", 1 / (255 * torch.tensor(deviation)))
        self.register_buffer("shift", -torch.tensor(mean) / torch.tensor(deviation))
        self.channels_last = True

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        images = torch.addcmul(self.shift, pixels.float(), self.scale).permute(0, 3, 1, 2)
        return images if self.channels_last else images.clone(memory_format=torch.contiguous_format)


def output_width(layers: nn.Module, example: torch.Tensor) -> int:
    """How many values `layers` make of one image. Leaves them in evaluation mode."""
    with torch.no_grad():
        return layers.eval()(example).numel()


def with_input(network: nn.Module, standardise: Standardise, image_size: int) -> nn.Sequential:
    """`network` behind its input layer, channels-last unless its code cannot take that (as `Tensor.view` cannot)."""
    model = nn.Sequential(standardise, network)
    example = torch.zeros(1, image_size, image_size, len(standardise.scale))
    if any(map(nn.parameter.is_lazy, model.parameters())):
        output_width(network, standardise(example).clone(memory_format=torch.contiguous_format))
    try:
        output_width(model.to(memory_format=torch.channels_last), example)
    except RuntimeError:
        standardise.channels_last = False
        output_width(model.to(memory_format=torch.contiguous_format), example)
    return model


def relu() -> nn.Module:
    return nn.ReLU(inplace=True)


def dense(inputs: int, *widths: int) -> list[nn.Module]:
    """Fully connected layers, each with ReLU and dropout 0.5, up to the last width, which is the output."""
    layers: list[nn.Module] = []
    for width in widths[:-1]:
        layers += [nn.Linear(inputs, width), relu(), nn.Dropout(0.5)]
        inputs = width
    return [*layers, nn.Linear(inputs, widths[-1])]


def probabilities(logits: torch.Tensor) -> torch.Tensor:
    return class_logits(logits).softmax(dim=1)


def class_logits(logits: torch.Tensor) -> torch.Tensor:
    """One logit per class. A lone logit is the second class's against zero, so softmax gives its sigmoid."""
    return nn.functional.pad(logits.float(), (1, 0)) if logits.shape[1] == 1 else logits.float()


def log_probabilities(logits: torch.Tensor) -> torch.Tensor:
    """A scratch network's logits, as its record holds them and as combiners read them: normalised, and finite."""
    return class_logits(logits).log_softmax(dim=1).clamp(min=math.log(1e-30))
