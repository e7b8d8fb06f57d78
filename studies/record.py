"""Train a grid's cells to `max_epochs`, scoring every epoch, so that any stopping rule can be replayed on them.

    python -m studies.record DATA OUT.parquet [--config FILE] [--set KEY=VALUE]... [--processes 2]

It scores the last weights and their running mean, on the test split and on a sample of training images. To choose a
rule this way, give it DATA without the images that will finally test it.
"""

import argparse
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import pandas as pd
import torch

from raytrain.config import load_settings
from raytrain.config.loader import parse_assignments
from raytrain.data import load_dataset
from raytrain.stopping import Settled
from raytrain.training.examples import Splits
from raytrain.training.hardware import Hardware, dedicate_process
from raytrain.training.trial import Trial
from raytrain.units import plan_trials


def record(cell, settings, splits, pixels):
    hardware = Hardware.choose("cuda" if torch.cuda.is_available() else "cpu", settings.precision)
    dedicate_process(threads=1)
    rules = [Settled(churn=0)]  # which never fires
    trial = Trial(cell, rules, settings.grid, splits, pixels, hardware, finished=rules)
    sample, test, rows = trial.average.sample, trial.held_out["test"], [vars(trial.history[0])]
    while not trial.is_over:
        trial.train_epoch()
        rows.append(vars(trial.history[-1]).copy())
        for name, model in {"last": trial.copy, "averaged": trial.average.model}.items():
            rows[-1][f"{name}_accuracy"] = trial.learner.validate(model, test)["val_accuracy"]
            rows[-1][f"{name}_sample_loss"] = trial.learner.validate(model, sample)["val_loss"]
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
    splits, pixels = Splits.of(dataset, fold=0), dataset.pixels[settings.image_size]
    cells, tables = [trial.cell for trial in plan_trials(settings)], []
    with get_context("spawn").Pool(arguments.processes) as pool:
        for table in pool.imap_unordered(partial(record, settings=settings, splits=splits, pixels=pixels), cells):
            tables.append(table)
            pd.concat(tables).assign(study=Path(arguments.out).stem).to_parquet(arguments.out)


if __name__ == "__main__":
    main()
