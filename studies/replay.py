"""Judge stopping rules that read no validation data against patience, on recorded trajectories.

    python -m studies.replay studies/oct_trajectories.parquet

Trials that died are left out.
"""

import argparse

import numpy as np
import pandas as pd

from raytrain.stopping import Entropy, Epoch, Patience, Settled

CELL = ["study", "architecture", "learning_rate", "seed"]


def history_of(trial):
    return [Epoch(**row) for row in trial[["epoch", "val_loss", "entropy", "loss_share", "churn"]].to_dict("records")]


def first(trial, is_met):
    return min(trial.epoch[is_met & (trial.epoch >= Entropy.min_epochs)], default=None)


def loss_is_flat(trial, epochs):
    lowest = trial.loss_share.cummin()
    return lowest.shift(epochs, fill_value=1) - lowest < 0.1 * (1 - lowest)


def entropy_is_flat(trial):
    changes = trial.entropy.diff().abs()
    return changes.rolling(3, min_periods=1).mean() < 0.5 * changes.cummax()


RULES = [
    *(Entropy(ratio=ratio) for ratio in (0.3, 0.1, 0.03, 0.01)),
    *(Entropy(initial_fraction=fraction) for fraction in (0.01, 0.001)),
    *(Settled(churn) for churn in (0.02, 0.03, 0.04)),
]
CANDIDATES = {rule.describe(): lambda trial, rule=rule: rule.stop_epoch(history_of(trial)) for rule in RULES} | {
    "loss below 30%": lambda trial: first(trial, trial.loss_share < 0.3),
    "loss flat for 3": lambda trial: first(trial, loss_is_flat(trial, 3)),
    "loss flat for 5": lambda trial: first(trial, loss_is_flat(trial, 5)),
    "entropy and loss flat": lambda trial: first(trial, entropy_is_flat(trial) & loss_is_flat(trial, 3)),
}


def outcome(trial, stop_epoch):
    history, cap = history_of(trial), trial.epoch.max()
    patient = Patience().stop_epoch(history) or cap
    baseline = trial.last_accuracy[Patience().selected_epoch(history[: patient + 1])]
    end = trial.loc[stop_epoch(trial) or cap]
    better = end.averaged_accuracy if end.averaged_sample_loss < end.last_sample_loss else end.last_accuracy
    changes = {"last": end.last_accuracy - baseline, "better": better - baseline}
    return {"architecture": end.architecture, "stop": end.epoch, "patient": patient, "baseline": baseline} | changes


def judge(trials, stop_epoch):
    table = pd.DataFrame(outcome(trial, stop_epoch) for trial in trials)
    budget = np.mean([trial.last_accuracy[round(table.stop.mean())] for trial in trials])
    return {
        "epochs saved": 1 - table.stop.mean() / table.patient.mean(),
        "last weights": table["last"].mean(),
        "or their mean": table.better.mean(),
        "then the worst network": table.groupby("architecture").better.mean().min(),
        "fixed budget": budget - table.baseline.mean(),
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
