"""One grid as whole commands, side by side: raytrain, Tune's tutorial, and that with bf16 and channels-last.

    python -m benchmarks.grid CLASS_FOLDERS [--seeds 0 1 2] [--rules patience entropy fixed]

A baseline runs one grid for each rule, and trains each cell for as many epochs as that rule took in raytrain.
"""

import sys
from functools import partial

import pandas as pd

from benchmarks.side_by_side import compare, parser_for, run_baseline, run_raytrain, split_folders
from benchmarks.timing import Timing


def run_all(arguments, seed, scratch):
    grid = {
        "architectures": arguments.architectures,
        "learning_rates": arguments.rates,
        "stoppers": [
            {"rule": rule, "epochs": arguments.epochs} if rule == "fixed" else rule for rule in arguments.rules
        ],
        "max_epochs": arguments.max_epochs,
    }
    settings = {"seed": seed, "precision": arguments.precision, "grid": grid}
    timing, run = run_raytrain("grid", arguments.data, settings, scratch)
    trials = pd.read_csv(run / "trials.csv")
    epochs = pd.read_csv(run / "epochs.csv").query("epoch > 0").groupby("architecture").seconds.min()
    print(*(f"{name}: {seconds:.2f} s an epoch" for name, seconds in epochs.items()), sep="\n", file=sys.stderr)
    yield "raytrain", timing, trials.test_accuracy.mean()

    folders = split_folders(run, arguments.data, scratch / "split") if arguments.baselines else None
    cells = trials.set_index("stopper")[["architecture", "learning_rate", "epochs", "seed"]]
    for kind in arguments.baselines:
        grids = [
            run_baseline("tune_baseline", kind, folders, own.to_dict("records"), scratch / f"{kind}-{rule}")
            for rule, own in cells.groupby("stopper")
        ]
        timings, accuracies = zip(*grids, strict=True)
        print(
            *(line for line in timings[0].output.splitlines() if line.endswith("an epoch")), sep="\n", file=sys.stderr
        )
        total = Timing(sum(each.seconds for each in timings), max(each.peak_gigabytes for each in timings), "")
        yield kind, total, sum(accuracies) / len(accuracies)


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--architectures", nargs="+", default=["resnet18", "aoctnet"])
    parser.add_argument("--rates", type=float, nargs="+", default=[0.001, 0.004])
    parser.add_argument("--rules", nargs="+", default=["fixed"])
    parser.add_argument("--epochs", type=int, default=6, help="of the fixed rule")
    parser.add_argument("--max-epochs", type=int, default=100)
    arguments = parser.parse_args()
    compare(partial(run_all, arguments), arguments.seeds)


if __name__ == "__main__":
    main()
