"""The networks as they are usually written, for the baselines: three channels, and each ReLU before its pool."""

import torch
from torch import nn

from raytrain.models.architectures import ARCHITECTURES, Shape


def usual_network(name: str, num_classes: int, image_size: int) -> nn.Module:
    network = ARCHITECTURES[name](Shape(num_classes, 3, image_size))
    if isinstance(network, nn.Sequential):
        for index in range(len(network) - 1):
            if isinstance(network[index], nn.MaxPool2d) and isinstance(network[index + 1], nn.ReLU | nn.LeakyReLU):
                network[index], network[index + 1] = network[index + 1], network[index]
    return network


def train_epoch(network, batches, optimizer, device: str, expert: bool) -> float:
    """The tutorial's loop. An expert adds bf16 and channels-last."""
    network.train()
    total = count = 0
    for images, labels in batches:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(forward(network, images, device, expert), labels.to(device))
        loss.backward()
        optimizer.step()
        total, count = total + loss.item() * len(labels), count + len(labels)
    return total / count


def forward(network, images, device: str, expert: bool) -> torch.Tensor:
    with torch.autocast(device, torch.bfloat16, enabled=expert):
        return network(place(images, device, expert)).float()


def place(value, device: str, expert: bool):
    return value.to(device, memory_format=torch.channels_last) if expert else value.to(device)
