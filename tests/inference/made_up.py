"""A run folder made without Ray: small networks that tell which corner of an image has a spot."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import save
from torch import nn
from upath import UPath

from raytrain.combining import Calibration
from raytrain.config import load_settings
from raytrain.data import load_dataset
from raytrain.files import write_bytes
from raytrain.models.architectures import Shape
from raytrain.models.scratch import build_network
from raytrain.store import RunFolder
from raytrain.store.catalog import Catalog, Network
from raytrain.store.continuation import start

RELEASED = Path(__file__).parents[1] / "store/released/format-1"
CLASSES = ("normal", "sick")
SIZE = 48
SPOTS = [(8, 6), (30, 32)]
SPOT_SIDE = 10
NETWORKS = {
    "aoctnet": "aoctnet",
    "tiny": "tests.support.networks:tiny",
    "dense": "tests.inference.made_up:dense",
}


def dense(num_classes, image_size):
    return nn.Sequential(nn.Flatten(), nn.Linear(image_size**2, num_classes))


class Certain(nn.Module):
    """Log-odds of 14 to 24 for one class, by one pixel: float32 rounds most of those probabilities to 1."""

    sign = 1

    def __init__(self, num_classes):
        super().__init__()
        self.unused = nn.Parameter(torch.zeros(1))

    def forward(self, images):
        odds = self.sign * (19 + 5 * torch.sin(100 * images[:, 0, 3, 3] + self.sign))
        return torch.stack([torch.zeros_like(odds), odds], dim=1)


class Contrary(Certain):
    sign = -1


class Branching(nn.Module):
    """Decides by its input's values, which neither torch.fx nor the exporter can follow."""

    def __init__(self, num_classes):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(1, num_classes, 3), nn.BatchNorm2d(num_classes))

    def forward(self, images):
        return self.features(images if images.mean() > 0 else -images).mean(dim=(2, 3))


class Reusing(nn.Module):
    """One convolution before two BatchNorms, so that neither can be folded into it."""

    def __init__(self, num_classes):
        super().__init__()
        self.convolution = nn.Conv2d(1, num_classes, 3)
        self.first, self.second = nn.BatchNorm2d(num_classes), nn.BatchNorm2d(num_classes)

    def forward(self, images):
        return (self.first(self.convolution(images)) * self.second(self.convolution(1 - images))).mean(dim=(2, 3))


def draw(target, random):
    texture = Image.fromarray(random.integers(40, 110, (16, 16), np.uint8)).resize((SIZE, SIZE))
    pixels, (top, left) = np.array(texture), SPOTS[target]
    pixels[top : top + SPOT_SIDE, left : left + SPOT_SIDE] += 40 + 80 * (random.random() < 0.9)
    return Image.fromarray(pixels)


def write_set(root, patients, seed, labels=CLASSES, extra=lambda number: {}):
    """Two images of each patient, and their manifest."""
    root.mkdir(parents=True)
    random, rows = np.random.default_rng(seed), []
    for number, patient in enumerate(patients):
        for visit in "ab":
            draw(number % 2, random).save(root / f"{number:03}{visit}.png")
            label = labels[number % len(labels)]
            rows.append({"path": f"{number:03}{visit}.png", "label": label, "patient": patient} | extra(number))
    lines = [rows[0].keys(), *(row.values() for row in rows)]
    (root / "manifest.csv").write_text("".join(",".join(map(str, line)) + "\n" for line in lines))
    return root / "manifest.csv"


def write_run(path, data, networks=NETWORKS, steps=40, **options):
    settings = load_settings("grid", {"data": {"image_size": SIZE, **options}})
    dataset = load_dataset(data, settings.data, seed=0)
    start(folder := RunFolder(UPath(path)), "grid", settings, dataset, data, "raytrain grid")
    rows = dataset.rows("train")
    pixels, targets = torch.tensor(np.load(dataset.pixels[SIZE])[rows]), torch.tensor(dataset.targets()[rows])
    for name, architecture in networks.items():
        torch.manual_seed(0)
        network = _trained(build_network(architecture, Shape(2, pixels.shape[3], SIZE)), pixels, targets, steps)
        write_bytes(folder.weights_path(name), save({k: v.contiguous() for k, v in network.state_dict().items()}))
    described = {name: Network("scratch", own, f"weights/{name}.safetensors") for name, own in networks.items()}
    several = {
        "combiners": {
            "soft_vote": {"members": ["aoctnet", "tiny"]},
            "hard_vote": {"members": [*NETWORKS]},
            "stacked": {"members": ["tiny", "dense"], "weight": [[0.1, 0, 0.3, 0], [0, 0.2, 0, 0.1]], "bias": [0.1, 0]},
        },
        "means": {"all": ["soft_vote", "hard_vote", "stacked"]},
        "calibrations": {"soft_vote": Calibration(3.0, 0.2), "stacked": Calibration(0.5, 0.1)},
    }
    extras = several if networks == NETWORKS else {}
    Catalog([*CLASSES], dataset.preprocessing, next(iter(networks)), described, **extras).write(folder.path)
    return path


def _trained(network, pixels, targets, steps):
    optimizer = torch.optim.Adam(network.train().parameters(), 2e-3)
    for batch in torch.randint(len(pixels), (steps, 16)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(pixels[batch]), targets[batch]).backward()
        optimizer.step()
    torch.optim.swa_utils.update_bn([pixels], network)
    return network
