"""What the comparisons of whole commands share. Every command starts cold, with no pixel cache or MLflow store."""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import pandas as pd

from benchmarks.timing import Timing, timed

Row = tuple[str, Timing, float]
"""The command's name, its cost and its mean test accuracy."""


def parser_for(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=lambda path: Path(path).absolute())
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--baselines", nargs="*", choices=["plain", "expert"], default=["plain", "expert"])
    parser.add_argument("--precision", default="auto", help="raytrain's")
    return parser


def run_raytrain(job: str, data: Path, settings: dict, scratch: Path) -> tuple[Timing, Path]:
    run, config = scratch / "runs" / job, scratch / "settings.yaml"
    config.write_text(json.dumps(settings))
    words = ("-m", "raytrain", job, data, "--config", config, "--out", run)
    return timed(*words, environment={"RAYTRAIN_CACHE": scratch / "cache"}), run


def run_baseline(module: str, kind: str, folders: Path, config: object, out: Path) -> tuple[Timing, float]:
    out.with_suffix(".json").write_text(json.dumps(config))
    flags = ["--expert"] if kind == "expert" else []
    timing = timed("-m", f"benchmarks.{module}", folders, out.with_suffix(".json"), out, *flags)
    return timing, float((out / "accuracy").read_text())


def split_folders(run: Path, data: Path, root: Path) -> Path:
    """The run's split as links in `SPLIT/CLASS/` folders, so that the baselines train on the very same images."""
    images = data if data.is_dir() else data.parent
    for number, image in enumerate(pd.read_parquet(run / "images.parquet").itertuples()):
        link = root / image.split / image.label / f"{number}{Path(image.path).suffix}"
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(images / image.path)
    return root


def compare(run_all: Callable[[int, Path], Iterator[Row]], seeds: list[int]) -> None:
    """Print the means over `seeds` of what `run_all(seed, scratch folder)` yields."""
    rows = []
    for seed in seeds:
        with tempfile.TemporaryDirectory() as scratch:
            for name, timing, accuracy in run_all(seed, Path(scratch)):
                rows.append((name, timing.seconds, timing.peak_gigabytes, accuracy))
                print("seed {}: {}, {:.1f} s, {:.1f} GB, accuracy {:.3f}".format(seed, *rows[-1]), file=sys.stderr)
    table = pd.DataFrame(rows, columns=["command", "seconds", "peak_gigabytes", "test_accuracy"])
    means = table.groupby("command", sort=False).mean()
    print(means.assign(times_as_long=means.seconds / means.seconds["raytrain"]).round(3).to_string())
