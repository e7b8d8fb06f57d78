"""Train a grid's cells to `max_epochs`, scoring every epoch, so that any stopping rule can be replayed on them.

    python -m studies.record DATA OUT.parquet [--config FILE] [--set KEY=VALUE]... [--processes 2]

Beside the last weights it scores some running means of them. `churn` is how far the probabilities for a sample of
training images moved in the epoch.
"""

import argparse
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import pandas as pd
import torch
from torch.nn.functional import cross_entropy

from raytrain.config import load_settings
from raytrain.config.loading import parse_assignments
from raytrain.config.plan import plan_trials
from raytrain.data import load_dataset
from raytrain.training.batchnorm import recompute_statistics
from raytrain.training.examples import Splits
from raytrain.training.hardware import Hardware, dedicate_process
from raytrain.training.loop import compute_outputs, snapshot
from raytrain.training.trial import Trial

PROBE_IMAGES = 128
NEWEST_SHARE = {
    "last": lambda epoch: 1.0,
    "linear": lambda epoch: 2 / (epoch + 1),  # weighs each epoch by its number
    "cubic": lambda epoch: 4 / (epoch + 3),
}


def record(cell, settings, splits, pixels):
    hardware = Hardware.choose("cuda" if torch.cuda.is_available() else "cpu", settings.precision)
    dedicate_process(threads=1)
    trial = Trial(cell, [], settings.grid, splits, pixels, hardware)
    probe, test = trial.train.sample(PROBE_IMAGES, cell.seed), trial.held_out["test"]
    means, before = {name: snapshot(trial.model) for name in NEWEST_SHARE}, {}
    rows = [vars(trial.history[0]) | {"train_loss": trial.learner.prior_loss}]
    while not trial.is_over:
        trial.train_epoch()
        row = vars(trial.history[-1]).copy()
        for name, mean in means.items():
            if name != "last":
                for key, tensor in trial.model.named_parameters():
                    mean[key].lerp_(tensor.detach(), NEWEST_SHARE[name](row["epoch"]))
                trial.copy.load_state_dict(mean)
                recompute_statistics(trial.copy, trial.batchnorm_sample, hardware)
            logits, answers = (compute_outputs(trial.copy, images, hardware) for images in (probe, test))
            now = logits.softmax(dim=1)
            row[f"{name}_accuracy"] = float((answers.argmax(dim=1) == test.targets.cpu()).float().mean())
            row[f"{name}_probe_loss"] = float(cross_entropy(logits, probe.targets.cpu()))
            row[f"{name}_churn"] = float((now - before.get(name, now.mean(dim=0))).abs().sum(dim=1).mean() / 2)
            before[name] = now
        rows.append(row)
    return pd.DataFrame(rows).assign(**vars(cell))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("out")
    parser.add_argument("--config")
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--processes", type=int, default=2)
    arguments = parser.parse_args()
    settings = load_settings("grid", arguments.config, parse_assignments(arguments.set))
    dataset = load_dataset(arguments.data, settings.data, seed=settings.seed)
    rows = {split: dataset.rows(split) for split in ("train", "val", "test")}
    splits, pixels = Splits(rows, dataset.targets(), len(dataset.classes)), dataset.pixels[settings.image_size]
    cells, tables = [trial.cell for trial in plan_trials(settings)], []
    with get_context("spawn").Pool(arguments.processes) as pool:
        for table in pool.imap_unordered(partial(record, settings=settings, splits=splits, pixels=pixels), cells):
            tables.append(table)
            pd.concat(tables).assign(study=Path(arguments.out).stem).to_parquet(arguments.out)


if __name__ == "__main__":
    main()
