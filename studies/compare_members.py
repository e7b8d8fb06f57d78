"""Score the trainings of `studies.members` on their outer folds, which nothing was fitted or chosen on.

    python -m studies.compare_members studies/member_logits.parquet      # or FOLDER/* of studies.members

The figures are balanced accuracy under each stage's last weights, the kept weights, and those with a balanced decision.
"""

import sys

import numpy as np
import pandas as pd

from raytrain.combining import Calibrated, SoftVote, fit_calibration
from raytrain.statistics.scores import Predictions, score


def outputs(rows):
    return {"member": rows.filter(like="logit_").dropna(axis=1).to_numpy(np.float32)}, rows.target.to_numpy()


def scored(model, rows):
    logits, targets = outputs(rows)
    positive = 1 if targets.max() == 1 else None
    return score(targets, Predictions(model.probabilities(logits), model.choices(logits)), positive)


def summarise(rows):
    model, tests = SoftVote(["member"]), dict(list(rows[rows.split == "test"].groupby("weights")))
    balanced = Calibrated.of(model, fit_calibration(model, *outputs(rows[rows.split == "val"]), balance=True))
    scores = {name: scored(model, tests[name]) for name in ("stage 1", "stage 2", "kept")}
    scores["balanced"] = scored(balanced, tests["kept"])
    return 100 * pd.Series(
        {name: own["balanced_accuracy"] for name, own in scores.items()}
        | {"AUC": scores["kept"]["auc"]}
        | {f"{name} sensitivity": scores[name]["sensitivity"] for name in ("kept", "balanced")}
    )


def main():
    table = pd.concat(map(pd.read_parquet, sys.argv[1:]), ignore_index=True)
    table = table.assign(rare=table.data.str.endswith("_rare"))
    scores = table.groupby(["rare", "member", "recipe", "data", "fold"]).apply(summarise)
    print(
        scores.round(1).to_string(), scores.groupby(["rare", "member", "recipe"]).mean().round(1).to_string(), sep="\n"
    )


if __name__ == "__main__":
    main()
