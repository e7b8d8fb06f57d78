"""The short commands, through the command line and through Python, on made-up images of the size of OCT scans.

    python -m benchmarks.commands [COUNT ...]

Training is one epoch of AOCT-Net at two rates, so that what is timed is mostly everything else.
"""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.made_up import write_images
from benchmarks.timing import timed

GRID = {"grid.architectures": ["aoctnet"], "grid.learning_rates": [0.001, 0.002], "grid.max_epochs": 1}
CALIBRATED = GRID | {"calibration.temperature": True, "calibration.sensitivity": 0.9}


def cases(data, runs):
    """The name, whether the pixel cache is emptied first, the command's words, and the Python call if there is one."""
    run, folds, joined = (str(runs / name) for name in ("grid", "folds", "joined"))

    def grid(settings, out):
        words = ["grid", data, "--out", out, *(f"--set={key}={json.dumps(value)}" for key, value in settings.items())]
        return words, f"run_grid({data!r}, overrides={settings}, out={out!r})"

    yield "--help", False, ["--help"], None
    yield "inspect", True, ["inspect", data], f"inspect({data!r})"
    yield "grid --dry-run", True, ["grid", data, "--dry-run", "--out", run], None
    yield "ensemble --dry-run", True, ["ensemble", data, "--dry-run", "--out", run], None
    yield "grid", False, *grid(GRID, run)
    yield "grid, finished", False, *grid(GRID, run)
    yield "grid, calibrating", False, *grid(CALIBRATED, run)
    yield "report", False, ["report", run], f"rebuild_report({run!r})"
    yield "grid, 3 folds", False, *grid(GRID | {"data.folds": 3}, folds)
    words = ["ensemble", data, "--from-grid", run, "--out", joined]
    yield "ensemble --from-grid", False, words, f"run_ensemble({data!r}, from_grid={run!r}, out={joined!r})"


def measure(count, scratch):
    data, cache = str(write_images(scratch / "images", count, num_classes=2)), scratch / "cache"
    for way in ("command", "python"):
        for name, is_cold, words, call in cases(data, scratch / way):
            if way == "command" or call:
                if is_cold:
                    shutil.rmtree(cache, ignore_errors=True)
                arguments = (
                    ["-m", "raytrain", *words] if way == "command" else ["-c", f"import raytrain; raytrain.{call}"]
                )
                timing = timed(*arguments, environment={"RAYTRAIN_CACHE": cache})
                print(count, way, name, f"{timing.seconds:.1f} s", file=sys.stderr)
                yield {"case": name, "images": count, "way": way, "s": timing.seconds, "GB": timing.peak_gigabytes}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("counts", nargs="*", type=int, default=[1000, 10_000])
    rows = []
    for count in parser.parse_args().counts:
        with tempfile.TemporaryDirectory() as scratch:
            rows += measure(count, Path(scratch))
    table = pd.DataFrame(rows).pivot_table(["s", "GB"], "case", ["images", "way"], sort=False)
    print(table.round(2).to_string(na_rep=""))


if __name__ == "__main__":
    main()
