"""The twelve networks of the entropy paper.

Where a ReLU meets a max-pool the pool comes first: the result is the same, for a quarter of the ReLU's work.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import nn

from raytrain.models.layers import dense, output_width, relu


@dataclass(frozen=True)
class Shape:
    """What a network takes and gives."""

    num_classes: int
    in_channels: int
    image_size: int


def _classifier(features: list[nn.Module], hidden: tuple[int, ...], shape: Shape) -> nn.Sequential:
    """`features`, flattened as they are, then dense layers."""
    example = torch.zeros(1, shape.in_channels, shape.image_size, shape.image_size)
    width = output_width(nn.Sequential(*features), example)
    return nn.Sequential(*features, nn.Flatten(), *dense(width, *hidden, shape.num_classes))


def alexnet(shape: Shape) -> nn.Module:
    features = [
        *(nn.Conv2d(shape.in_channels, 64, 11, stride=4, padding=2), nn.MaxPool2d(3, 2), relu()),
        *(nn.Conv2d(64, 192, 5, padding=2), nn.MaxPool2d(3, 2), relu()),
        *(nn.Conv2d(192, 384, 3, padding=1), relu()),
        *(nn.Conv2d(384, 256, 3, padding=1), relu()),
        *(nn.Conv2d(256, 256, 3, padding=1), nn.MaxPool2d(3, 2), relu()),
    ]
    return _classifier(features, (4096, 4096), shape)


def vgg(depths: tuple[int, ...], shape: Shape) -> nn.Module:
    features: list[nn.Module] = []
    channels = shape.in_channels
    for width, depth in zip((64, 128, 256, 512, 512), depths, strict=True):
        for _ in range(depth):
            convolution = nn.Conv2d(channels, width, 3, padding=1)
            nn.init.kaiming_normal_(convolution.weight, mode="fan_out", nonlinearity="relu")
            nn.init.zeros_(convolution.get_parameter("bias"))
            features += [convolution, relu()]
            channels = width
        features.insert(-1, nn.MaxPool2d(2))
    return _classifier(features, (4096, 4096), shape)


def resnet(name: str, shape: Shape) -> nn.Module:
    from torchvision.models import get_model  # slow to import, and only these three need it

    network = get_model(name, num_classes=shape.num_classes)
    network.conv1 = nn.Conv2d(shape.in_channels, 64, 7, stride=2, padding=3, bias=False)
    nn.init.kaiming_normal_(network.conv1.weight, mode="fan_out", nonlinearity="relu")
    network.relu, network.maxpool = network.maxpool, network.relu
    return network


def retinet(shape: Shape) -> nn.Module:
    """An approximation of Apostolopoulos et al. (2017): their kind of block, with widths of our own."""
    features: list[nn.Module] = []
    for channels, width in zip((shape.in_channels, 16, 32, 64, 64), (16, 32, 64, 64, 128), strict=True):
        convolution = nn.Conv2d(channels, width, 3, padding=1, bias=False)
        features += [convolution, nn.BatchNorm2d(width), nn.MaxPool2d(2), nn.LeakyReLU(0.1, inplace=True)]
    return _classifier(features, (128,), shape)


def aoctnet(shape: Shape) -> nn.Module:
    """Alqudah (2020)."""
    features = [
        *(nn.Conv2d(shape.in_channels, 32, 3, padding=1), nn.BatchNorm2d(32), nn.MaxPool2d(2), relu()),
        *(nn.Conv2d(32, 16, 3, padding=1), nn.BatchNorm2d(16), nn.MaxPool2d(2), relu()),
        *(nn.Conv2d(16, 8, 3, padding=1), nn.BatchNorm2d(8), nn.MaxPool2d(2), relu()),
        *(nn.Conv2d(8, 16, 3, padding=1), nn.BatchNorm2d(16), relu()),
    ]
    return _classifier(features, (), shape)


def deepoct(shape: Shape) -> nn.Module:
    """Altan (2022)."""
    features: list[nn.Module] = []
    for channels, width, kernel in ((shape.in_channels, 32, 4), (32, 64, 12), (64, 96, 13)):
        features += [nn.Conv2d(channels, width, kernel), nn.MaxPool2d(2), relu()]
    return _classifier(features, (140, 470), shape)


def octnet(shape: Shape) -> nn.Module:
    """Sunija et al. (2021)."""
    features: list[nn.Module] = []
    channels = shape.in_channels
    for width, kernel in ((32, 7), (32, 7), (64, 5), (128, 5), (256, 3), (512, 3)):
        features += [nn.Conv2d(channels, width, kernel, padding=kernel // 2), relu()]
        features += [nn.BatchNorm2d(width), nn.MaxPool2d(2)]
        channels = width
    return _classifier([*features, nn.AdaptiveAvgPool2d(1)], (128, 32), shape)


ARCHITECTURES: dict[str, Callable[[Shape], nn.Module]] = {
    "alexnet": alexnet,
    "vgg11": partial(vgg, (1, 1, 2, 2, 2)),
    "vgg13": partial(vgg, (2, 2, 2, 2, 2)),
    "vgg16": partial(vgg, (2, 2, 3, 3, 3)),
    "vgg19": partial(vgg, (2, 2, 4, 4, 4)),
    "resnet18": partial(resnet, "resnet18"),
    "resnet34": partial(resnet, "resnet34"),
    "resnet50": partial(resnet, "resnet50"),
    "retinet": retinet,
    "aoctnet": aoctnet,
    "deepoct": deepoct,
    "octnet": octnet,
}
