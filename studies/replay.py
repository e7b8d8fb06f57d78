"""Judge stopping rules that read no validation data against patience, on recorded trajectories.

python -m studies.replay studies/oct_trajectories.parquet

Trials that died are left out. Each candidate says, for every epoch, whether it would stop there.
"""

import argparse

import numpy as np
import pandas as pd

from raytrain.stopping import Entropy, Epoch, Patience

FIRST_EPOCH = Entropy.min_epochs
CELL = ["study", "architecture", "learning_rate", "seed"]


def loss_share(trial):
    """The lowest training loss so far, as a share of the loss of answering the classes' shares."""
    return trial.train_loss.cummin() / trial.train_loss[0]


def loss_is_flat(trial, epochs, share):
    level = loss_share(trial)
    return level.shift(epochs, fill_value=1) - level < share * (1 - level)


def has_subsided(changes, share):
    return changes.rolling(3, min_periods=1).mean() < share * changes.cummax()


def answers_are_still(trial, churn):
    return (trial.cubic_churn.rolling(3, min_periods=1).mean() < churn) & (loss_share(trial) < 0.5)


def history_of(trial):
    return [Epoch(row.epoch, val_loss=row.val_loss, entropy=row.entropy) for row in trial.itertuples()]


CANDIDATES = {
    "entropy": lambda trial: trial.epoch == Entropy().stop_epoch(history_of(trial)),
    "loss below 30%": lambda trial: loss_share(trial) < 0.3,
    "loss flat for 3": lambda trial: loss_is_flat(trial, 3, 0.1),
    "loss flat for 5": lambda trial: loss_is_flat(trial, 5, 0.1),
    "entropy and loss flat": lambda trial: has_subsided(trial.entropy.diff().abs(), 0.5) & loss_is_flat(trial, 3, 0.1),
    "answers move under 3%": lambda trial: answers_are_still(trial, 0.03),
    "answers move under 2%": lambda trial: answers_are_still(trial, 0.02),
    "answers move under 1.5%": lambda trial: answers_are_still(trial, 0.015),
}


def judge(trials, stops_here):
    rows = []
    for trial in trials:
        history, last = history_of(trial), trial.epoch.max()
        patient = Patience().stop_epoch(history) or last
        baseline = trial.last_accuracy[Patience().selected_epoch(history[: patient + 1])]
        stop = min(trial.epoch[stops_here(trial) & (trial.epoch >= FIRST_EPOCH)], default=last)
        changes = {name: trial[f"{name}_accuracy"][stop] - baseline for name in ("last", "cubic")}
        rows.append(
            {"architecture": trial.architecture[0], "stop": stop, "patient": patient, "base": baseline} | changes
        )
    table = pd.DataFrame(rows)
    budget = np.mean([trial.last_accuracy[round(table.stop.mean())] for trial in trials])
    return {
        "epochs saved": 1 - table.stop.mean() / table.patient.mean(),
        "last weights": table["last"].mean(),
        "worst network": table.groupby("architecture")["last"].mean().min(),
        "averaged weights": table.cubic.mean(),
        "fixed budget": budget - table.base.mean(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="+")
    epochs = pd.concat(map(pd.read_parquet, parser.parse_args().files))
    trials = [trial.reset_index(drop=True) for _, trial in epochs.groupby(CELL)]
    living = [trial for trial in trials if trial.epoch.max() == epochs.epoch.max()]
    print(f"{len(living)} of {len(trials)} trials lived. In percent; accuracies are changes from patience's.")
    print((100 * pd.DataFrame({name: judge(living, rule) for name, rule in CANDIDATES.items()}).T).round(1).to_string())


if __name__ == "__main__":
    main()
