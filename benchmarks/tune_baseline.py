"""The grid as Ray Tune's tutorial would have it: ImageFolder, DataLoader, fp32 and MLflowLoggerCallback.

python -m benchmarks.tune_baseline SPLIT_FOLDERS OUT [--expert]
"""

import argparse
from pathlib import Path
from statistics import mean

import torch
from ray import tune
from ray.air.integrations.mlflow import MLflowLoggerCallback
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from benchmarks.usual import forward, place, train_epoch, usual_network
from raytrain import local_ray

ARCHITECTURES, LEARNING_RATES, EPOCHS = ["resnet18", "aoctnet"], [0.001, 0.004], 6
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def train(config):
    torch.manual_seed(config["seed"])
    transform = transforms.Compose([transforms.Resize((100, 100)), transforms.ToTensor()])
    data = {split: datasets.ImageFolder(f"{config['data']}/{split}", transform) for split in ("train", "val", "test")}
    loaders = {split: DataLoader(images, 128, shuffle=split == "train") for split, images in data.items()}
    expert = config["expert"]
    network = place(usual_network(config["architecture"], len(data["train"].classes), 100), DEVICE, expert)
    optimizer = torch.optim.Adam(network.parameters(), config["learning_rate"])

    @torch.no_grad()
    def accuracy(split):
        network.eval()
        hits = sum((forward(network, x, DEVICE, expert).argmax(1).cpu() == y).sum() for x, y in loaders[split])
        return float(hits / len(data[split]))

    for epoch in range(1, EPOCHS + 1):
        loss = train_epoch(network, loaders["train"], optimizer, DEVICE, expert)
        test = {"test_accuracy": accuracy("test")} if epoch == EPOCHS else {}
        tune.report({"train_loss": loss, "val_accuracy": accuracy("val"), **test})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--expert", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True)
    space = {"learning_rate": tune.grid_search(LEARNING_RATES), "architecture": tune.grid_search(ARCHITECTURES)}
    space |= {"data": str(arguments.data.absolute()), "expert": arguments.expert, "seed": arguments.seed}
    logger = MLflowLoggerCallback(f"sqlite:///{arguments.out.absolute()}/mlflow.db", experiment_name="baseline")
    with local_ray():
        results = tune.Tuner(
            tune.with_resources(train, {"cpu": 1, "gpu": int(DEVICE == "cuda")}),
            param_space=space,
            run_config=tune.RunConfig(storage_path=str(arguments.out.absolute()), callbacks=[logger]),
        ).fit()
    (arguments.out / "accuracy").write_text(str(mean(result.metrics["test_accuracy"] for result in results)))


if __name__ == "__main__":
    main()
