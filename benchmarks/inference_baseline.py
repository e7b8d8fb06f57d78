"""Prediction as it is usually written: ImageFolder and a DataLoader, over the network and weights of a run.

    python -m benchmarks.inference_baseline ARCHITECTURE WEIGHTS CLASS_FOLDERS OUT.csv [--expert]

An expert adds channels-last and loader processes, and keeps to fp32 as raytrain's predictions do.
"""

import csv
import os
import sys

import torch
from safetensors.torch import load_file
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

from benchmarks.usual import DEVICE, LOADER_WORKERS
from raytrain.models.architectures import ARCHITECTURES, Shape

IMAGE_SIZE = 100


@torch.no_grad()
def predict(architecture, weights, folders, out, *flags):
    is_expert = "--expert" in flags
    layout = torch.channels_last if is_expert else torch.contiguous_format
    steps = [transforms.Grayscale(), transforms.Resize((IMAGE_SIZE, IMAGE_SIZE)), transforms.ToTensor()]
    images = ImageFolder(folders, transforms.Compose(steps))
    network = ARCHITECTURES[architecture](Shape(len(images.classes), 1, IMAGE_SIZE))
    network.load_state_dict({name[2:]: tensor for name, tensor in load_file(weights).items() if name.startswith("1.")})
    network.eval().to(DEVICE, memory_format=layout)
    loader = DataLoader(images, batch_size=64, num_workers=min(os.cpu_count(), 8) if is_expert else LOADER_WORKERS)
    answers = [network(batch.to(DEVICE, memory_format=layout)).softmax(dim=1).cpu() for batch, _ in loader]
    with open(out, "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["path", *(f"p_{name}" for name in images.classes)])
        writer.writerows(
            [path, *row] for (path, _), row in zip(images.samples, torch.cat(answers).tolist(), strict=True)
        )


if __name__ == "__main__":
    predict(*sys.argv[1:])
