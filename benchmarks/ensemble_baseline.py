"""The ensemble's recipe as one plain PyTorch script.

    python -m benchmarks.ensemble_baseline SPLIT_FOLDERS CONFIG.json OUT [--expert]

CONFIG.json has the seed, the image_size, the members (name and weights file), and the epochs of the three stages.
"""

import argparse
import json
from copy import deepcopy
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from benchmarks.usual import LOADER_WORKERS, Loop
from raytrain.models.architectures import Shape
from raytrain.models.member import Member

MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Stacked(nn.Module):
    def __init__(self, members):
        super().__init__()
        self.members, self.neuron = nn.ModuleList(members).requires_grad_(False), nn.Linear(len(members), 1)
        nn.init.constant_(self.neuron.weight, 1 / len(members))
        nn.init.zeros_(self.neuron.bias)

    def forward(self, images):
        return self.neuron(torch.cat([member(images) for member in self.members], dim=1))


def make_loaders(data, size):
    larger, finish = round(size * 8 / 7), [transforms.ToTensor(), transforms.Normalize(MEAN, DEVIATION)]
    crop = [transforms.Resize((larger, larger)), transforms.RandomResizedCrop(size, scale=(0.6, 1))]
    plain = [transforms.Resize((size, size))]
    steps = {"train": [*crop, transforms.RandomHorizontalFlip()], "val": plain, "test": plain}
    return {
        split: DataLoader(
            datasets.ImageFolder(data / split, transforms.Compose(own + finish)),
            batch_size=32,
            shuffle=split == "train",
            num_workers=LOADER_WORKERS,
        )
        for split, own in steps.items()
    }


def criterion(logits, labels):
    return nn.functional.binary_cross_entropy_with_logits(logits[:, 0], labels.float())


def accuracy(loop, model, loader):
    logits, labels = loop.outputs(model, loader)
    return ((logits[:, 0] > 0) == labels).float().mean().item()


def fit(loop, model, trained, loaders, rate, epochs):
    """Train the part `trained` of `model`. Returns the weights with the best validation accuracy."""
    model.requires_grad_(False)
    optimizer = torch.optim.AdamW(trained.requires_grad_().parameters(), rate)
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "max", patience=9)
    highest, best = -1, None
    for _ in range(epochs):
        model.eval()
        trained.train()
        loop.train(model, loaders["train"], optimizer, criterion)
        score = accuracy(loop, model, loaders["val"])
        scheduler.step(score)
        if score > highest:
            highest, best = score, deepcopy(model.state_dict())
    return best


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "config", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--expert", action="store_true")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True)
    config, loop = json.loads(arguments.config.read_text()), Loop(arguments.expert)
    head_epochs, finetune_epochs, stack_epochs = config["epochs"]
    torch.manual_seed(config["seed"])
    loaders, members = make_loaders(arguments.data, config["image_size"]), []
    for number, member in enumerate(config["members"]):
        ours = Member(member["name"], Shape(2, 3, config["image_size"]), Path(member["weights"]))
        model = loop.place(nn.Sequential(ours.backbone[1], ours.head).to(memory_format=torch.contiguous_format))
        fit(loop, model, ours.head, loaders, 1e-3, head_epochs)
        model.load_state_dict(fit(loop, model, model, loaders, 1e-4, finetune_epochs))
        torch.save(model.state_dict(), arguments.out / f"{number}.pt")
        members.append(model)
    stacked = loop.place(Stacked(members))
    stacked.load_state_dict(fit(loop, stacked, stacked.neuron, loaders, 1e-3, stack_epochs))
    (arguments.out / "accuracy").write_text(str(accuracy(loop, stacked, loaders["test"])))


if __name__ == "__main__":
    main()
