"""A candidate of `fit`: a pretrained backbone, at an image size of its own, under a linear head."""

from pathlib import Path
from typing import Any

import torch
from torch import nn

from raytrain.models.architectures import Shape
from raytrain.models.layers import Standardise, output_width, with_input
from raytrain.models.pretrained import published, timm_network

VARIANCE_OFFSET = 1e-3


class Classifier(nn.Module):
    """It takes images of `shape`, and its backbone sees them at `size`. Two classes get one logit."""

    def __init__(self, name: str, shape: Shape, size: int, weights: Path | None = None) -> None:
        super().__init__()
        source, network = published(name), timm_network(name, size, weights, num_classes=0)
        self.resize = Resize(shape.image_size, size) if size != shape.image_size else nn.Identity()
        self.backbone = with_input(Pooled(network), Standardise(source.mean, source.std), size)
        width = output_width(self.backbone, torch.zeros(1, size, size, shape.in_channels))
        self.scaler = Scaler(width)
        self.head = nn.Linear(width, 1 if shape.num_classes == 2 else shape.num_classes)

    @property
    def network(self) -> Any:
        return self.backbone[1].network

    def features(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.backbone(self.resize(pixels))

    def classify(self, features: torch.Tensor) -> torch.Tensor:
        return self.head(self.scaler(features))

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.classify(self.features(pixels))


class Scaler(nn.Module):
    """Standardises features, and as a BatchNorm follows them when fine-tuning moves them. `gain` first brings their
    mean variance to 1, so that `VARIANCE_OFFSET` damps only those that hardly vary, whatever the backbone's scale."""

    gain: torch.Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("gain", torch.ones(1))
        self.norm = nn.BatchNorm1d(width, eps=VARIANCE_OFFSET, affine=False)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return self.norm(self.gain * features)


class Pooled(nn.Module):
    """A network's pooled features. Beside a transformer's class token goes the mean of its patches."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network
        self.prefix = getattr(network, "num_prefix_tokens", 0) if getattr(network, "global_pool", "") == "token" else 0

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        if not self.prefix:
            return self.network(images)
        tokens = self.network.forward_features(images)
        return torch.cat([self.network.forward_head(tokens), tokens[:, self.prefix :].mean(dim=1)], dim=1)


class Resize(nn.Module):
    """Antialiased resizing of N×H×W×C as two matrix products, which every device and ONNX compute alike."""

    matrix: torch.Tensor

    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        basis = torch.eye(before, device="cpu")[None, None]
        matrix = nn.functional.interpolate(basis, (after, before), mode="bilinear", antialias=True)[0, 0]
        self.register_buffer("matrix", matrix.to(torch.get_default_device()), persistent=False)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return (self.matrix @ pixels.permute(0, 3, 1, 2).float() @ self.matrix.T).permute(0, 2, 3, 1).contiguous()
