"""One grid as three whole commands, side by side: raytrain, Tune's tutorial, and that with bf16 and channels-last.

python -m benchmarks.grid CLASS_FOLDERS [--seeds 0 1 2]

Every command starts cold, with no pixel cache and no MLflow store, and all three use the same split.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

from benchmarks.tune_baseline import ARCHITECTURES, EPOCHS, LEARNING_RATES


def timed(scratch: Path, *words) -> float:
    started = time.perf_counter()
    environment = os.environ | {"RAYTRAIN_CACHE": str(scratch / "cache")}
    subprocess.run([sys.executable, "-m", *map(str, words)], env=environment, check=True, capture_output=True)
    return time.perf_counter() - started


def compare(data: Path, seed: int, scratch: Path):
    settings = {
        "seed": seed,
        "grid.architectures": ARCHITECTURES,
        "grid.learning_rates": LEARNING_RATES,
        "grid.stoppers": [{"rule": "fixed", "epochs": EPOCHS}],
    }
    run = scratch / "runs/raytrain"
    seconds = timed(scratch, "raytrain", "grid", data, "--out", run, *(f"--set={k}={v}" for k, v in settings.items()))
    yield "raytrain", seconds, pd.read_csv(run / "trials.csv").test_accuracy.mean()

    for number, image in enumerate(pd.read_parquet(run / "images.parquet").itertuples()):
        link = scratch / "split" / image.split / image.label / f"{number}{Path(image.path).suffix}"
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(data.absolute() / image.path)
    for name, flags in (("tutorial", []), ("expert", ["--expert"])):
        seconds = timed(scratch, "benchmarks.tune_baseline", scratch / "split", scratch / name, "--seed", seed, *flags)
        yield name, seconds, float((scratch / name / "accuracy").read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments, rows = parser.parse_args(), []
    for seed in arguments.seeds:
        with tempfile.TemporaryDirectory() as scratch:
            for row in compare(arguments.data, seed, Path(scratch)):
                print(seed, *row, file=sys.stderr, flush=True)
                rows.append(row)
    means = pd.DataFrame(rows, columns=["command", "seconds", "test_accuracy"]).groupby("command", sort=False).mean()
    print(means.assign(times_slower=means.seconds / means.seconds["raytrain"]).round(3))


if __name__ == "__main__":
    main()
