"""What each further ten-epoch trial costs, MLflow included, when there is next to nothing to train.

python -m benchmarks.orchestration [TRIALS ...]
"""

import argparse
import tempfile
from itertools import pairwise
from pathlib import Path

from torch import nn

from benchmarks.made_up import write_images
from benchmarks.side_by_side import run_raytrain


def tiny(num_classes, in_channels, image_size):
    return nn.Sequential(nn.Flatten(), nn.Linear(in_channels * image_size**2, num_classes))


def seconds_for(trials):
    grid = {"architectures": ["benchmarks.orchestration:tiny"], "learning_rates": [0.001], "stoppers": ["fixed"]}
    settings = {"data": {"image_size": 8}, "grid": grid | {"repeats": trials}, "report": {"automatic": False}}
    with tempfile.TemporaryDirectory() as scratch:
        timing, _ = run_raytrain("grid", write_images(Path(scratch, "images"), 160), settings, Path(scratch))
    return timing.seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("trials", nargs="*", type=int, default=[2, 72, 720])
    totals = [(trials, seconds_for(trials)) for trials in parser.parse_args().trials]
    for (fewer, before), (more, after) in pairwise(totals):
        print(f"{more} trials: {after:.1f} s, and {(after - before) / (more - fewer):.3f} s for each after {fewer}")


if __name__ == "__main__":
    main()
