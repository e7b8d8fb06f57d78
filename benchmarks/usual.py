"""Training as it is usually written, for the baselines."""

from dataclasses import dataclass

import torch
from torch import nn

from raytrain.models.architectures import ARCHITECTURES, Shape

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
LOADER_WORKERS = 8 if DEVICE == "cuda" else 0
"""Without a GPU the cores are all training, and further processes would only take them away."""


def usual_network(name: str, num_classes: int, image_size: int) -> nn.Module:
    """raytrain's network with three input channels, and each ReLU before its pool."""
    network = ARCHITECTURES[name](Shape(num_classes, 3, image_size))
    if name.startswith("resnet"):
        network.relu, network.maxpool = nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
    else:
        for index in range(len(network) - 1):
            if isinstance(network[index], nn.MaxPool2d) and isinstance(network[index + 1], nn.ReLU | nn.LeakyReLU):
                network[index], network[index + 1] = network[index + 1], network[index]
    for layer in network.modules():
        if isinstance(layer, nn.Linear):
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
    return network


@dataclass(frozen=True)
class Loop:
    """The loops of PyTorch's tutorials. An expert adds bf16 and channels-last."""

    expert: bool

    def place(self, value):
        return value.to(DEVICE, memory_format=torch.channels_last) if self.expert else value.to(DEVICE)

    def forward(self, network: nn.Module, images: torch.Tensor) -> torch.Tensor:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=self.expert):
            return network(self.place(images)).float()

    def train(self, network: nn.Module, batches, optimizer, criterion=nn.functional.cross_entropy) -> float:
        total = count = 0
        for images, labels in batches:
            optimizer.zero_grad()
            loss = criterion(self.forward(network, images), labels.to(DEVICE))
            loss.backward()
            optimizer.step()
            total, count = total + loss.item() * len(labels), count + len(labels)
        return total / count

    @torch.no_grad()
    def outputs(self, network: nn.Module, batches) -> tuple[torch.Tensor, torch.Tensor]:
        """Logits and labels."""
        network.eval()
        logits, labels = zip(
            *((self.forward(network, images).cpu(), labels) for images, labels in batches), strict=True
        )
        return torch.cat(logits), torch.cat(labels)
