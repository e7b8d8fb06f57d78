"""A grid as Ray Tune's tutorial has it: ImageFolder, DataLoader, fp32 and MLflowLoggerCallback.

    python -m benchmarks.tune_baseline SPLIT_FOLDERS CELLS.json OUT [--expert]

CELLS.json lists each trial's architecture, learning_rate, epochs and seed.
"""

import argparse
import json
from pathlib import Path
from statistics import mean

from ray import tune
from ray.air.integrations.mlflow import MLflowLoggerCallback
from torch import manual_seed, optim
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from benchmarks.usual import DEVICE, LOADER_WORKERS, Loop, usual_network
from raytrain import local_ray

IMAGE_SIZE, BATCH_SIZE = 100, 128


def train(config):
    cell, loop = config["cell"], Loop(config["expert"])
    manual_seed(cell["seed"])
    transform = transforms.Compose([transforms.Resize((IMAGE_SIZE, IMAGE_SIZE)), transforms.ToTensor()])
    data = {split: datasets.ImageFolder(f"{config['data']}/{split}", transform) for split in ("train", "val", "test")}
    loaders = {
        split: DataLoader(images, BATCH_SIZE, shuffle=split == "train", num_workers=LOADER_WORKERS)
        for split, images in data.items()
    }
    network = loop.place(usual_network(cell["architecture"], len(data["train"].classes), IMAGE_SIZE))
    optimizer = optim.Adam(network.parameters(), cell["learning_rate"])

    def accuracy(split):
        logits, labels = loop.outputs(network, loaders[split])
        return (logits.argmax(dim=1) == labels).float().mean().item()

    for epoch in range(1, cell["epochs"] + 1):
        loss = loop.train(network.train(), loaders["train"], optimizer)
        test = {"test_accuracy": accuracy("test")} if epoch == cell["epochs"] else {}
        tune.report({"train_loss": loss, "val_accuracy": accuracy("val"), **test})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "cells", "out"):
        parser.add_argument(name, type=lambda path: Path(path).absolute())
    parser.add_argument("--expert", action="store_true")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True)
    cells = tune.grid_search(json.loads(arguments.cells.read_text()))
    logger = MLflowLoggerCallback(f"sqlite:///{arguments.out}/mlflow.db", experiment_name="baseline")
    with local_ray():  # `ray.init()`, kept to this machine
        results = tune.Tuner(
            tune.with_resources(train, {"cpu": 1, "gpu": int(DEVICE == "cuda")}),
            param_space={"cell": cells, "data": str(arguments.data), "expert": arguments.expert},
            run_config=tune.RunConfig(storage_path=str(arguments.out), callbacks=[logger]),
        ).fit()
    for result in results:
        print(
            f"{result.config['cell']['architecture']}: {result.metrics_dataframe.time_this_iter_s.min():.2f} s an epoch"
        )
    (arguments.out / "accuracy").write_text(str(mean(result.metrics["test_accuracy"] for result in results)))


if __name__ == "__main__":
    main()
