"""`raytrain fit` beside AutoGluon MultiModal: whole commands on the same split, with cold caches but for the weights.

    python -m benchmarks.fit DATA... --autogluon ENV/bin/python --shares 0.2 1      # at these shares of its time
    python -m benchmarks.fit DATA... --minutes 1 3 10

ENV has `autogluon.multimodal==1.6.3`.
"""

import argparse
import json
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd

from benchmarks.side_by_side import run_raytrain
from benchmarks.timing import timed
from raytrain.config import load_settings
from raytrain.data import load_dataset
from raytrain.statistics.scores import Predictions, score

CONVNEXT = {"time_limit": 600, "hyperparameters": {"model.timm_image.checkpoint_name": "convnext_tiny.fb_in22k"}}


def autogluon(python, data, arguments, scratch):
    dataset = load_dataset(data, load_settings("fit").data, seed=0)
    table, root = dataset.table, data if data.is_dir() else data.parent
    table.assign(image=[root / path for path in table.path]).to_csv(scratch / "splits.csv")
    script = Path(__file__).with_name("autogluon_baseline.py")
    timing = timed("-P", script, scratch / "splits.csv", scratch / "out", json.dumps(arguments), python=python)
    stated = pd.read_csv(scratch / "out/test.csv")[list(dataset.classes)].to_numpy()
    return timing, score(dataset.targets()[dataset.rows("test")], Predictions.most_likely(stated))


def fit(data, minutes, scratch):
    timing, run = run_raytrain("fit", data, {"fit": {"minutes": minutes}}, scratch)
    model = json.loads((run / "models.json").read_text())["recommended"]
    scores = pd.read_csv(run / "metrics.csv").set_index(["model", "split"])
    return timing, {**scores.loc[model, "test"], "candidates": len(pd.read_csv(run / "search.csv"))}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", nargs="+", type=lambda path: Path(path).absolute())
    parser.add_argument("--autogluon", metavar="PYTHON")
    parser.add_argument("--convnext", action="store_true", help="AutoGluon with ConvNeXt-T, for up to 10 minutes")
    parser.add_argument("--shares", type=float, nargs="*", default=[])
    parser.add_argument("--minutes", type=float, nargs="*", default=[])
    arguments, rows = parser.parse_args(), []

    def measure(name, data, run):
        with tempfile.TemporaryDirectory() as scratch:
            timing, scores = run(Path(scratch))
        costs = {
            "seconds": timing.seconds,
            "gigabytes": timing.peak_gigabytes,
            "candidates": scores.get("candidates", 1),
        }
        rows.append({"command": name} | costs | {key: 100 * scores[key] for key in ("balanced_accuracy", "auc")})
        print(data, rows[-1], flush=True)
        return timing.seconds / 60

    for data in arguments.data:
        budgets = {f"fit, {minutes:g} min": minutes for minutes in arguments.minutes}
        if arguments.autogluon:
            own = CONVNEXT if arguments.convnext else {}
            theirs = measure("AutoGluon", data, partial(autogluon, arguments.autogluon, data, own))
            budgets |= {f"fit, {share:g} of its time": share * theirs for share in arguments.shares}
        for name, minutes in budgets.items():
            measure(name, data, partial(fit, data, minutes))
    print(pd.DataFrame(rows).groupby("command", sort=False).mean().round(1).to_string())


if __name__ == "__main__":
    main()
