"""A member of the ensemble: a pretrained backbone under the head of Hernández Santa Cruz (2021)."""

from pathlib import Path

import torch
from torch import nn

from raytrain.models.architectures import Shape
from raytrain.models.layers import Standardise, dense, output_width, relu, with_input
from raytrain.models.pretrained import published, timm_network


class Member(nn.Module):
    """Two classes get one logit. Without `weights` the backbone is random, ready for a trained state to be loaded."""

    def __init__(self, name: str, shape: Shape, weights: Path | None = None) -> None:
        super().__init__()
        source = published(name)
        network = timm_network(name, shape.image_size, weights, num_classes=0)
        self.backbone = with_input(network, Standardise(source.mean, source.std), shape.image_size)
        features = output_width(self.backbone, torch.zeros(1, shape.image_size, shape.image_size, shape.in_channels))
        self.head = _head(source.name, features, 1 if shape.num_classes == 2 else shape.num_classes)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.head(self.backbone(pixels))


def _head(name: str, features: int, outputs: int) -> nn.Sequential:
    if name.startswith("vgg"):
        head = nn.Sequential(*dense(features, 128, outputs))
    else:
        width = 512 if name.startswith("densenet161") else 256
        head = nn.Sequential(
            *(nn.Linear(features, width), nn.BatchNorm1d(width), relu(), nn.Dropout(0.5)),
            *(nn.Linear(width, 64), relu(), nn.Dropout(0.4)),
            nn.Linear(64, outputs),
        )
    for layer in head:
        if isinstance(layer, nn.Linear):
            nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")
            nn.init.zeros_(layer.bias)
    return head
