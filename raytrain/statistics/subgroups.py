"""Scores of sets that nobody stratified, and that may therefore lack classes."""

import numpy as np
import pandas as pd

from raytrain.statistics.intervals import patient_numbers, score_with_intervals
from raytrain.statistics.scores import METRICS, Predictions

SCORE_COLUMNS = [
    "images",
    "patients",
    "classes",
    *(metric + end for metric in METRICS for end in ("", "_low", "_high")),
]


def score_set(
    targets: np.ndarray, predictions: Predictions, groups: np.ndarray, positive: int | None
) -> dict[str, float]:
    """Each of `SCORE_COLUMNS`. Images of one class say nothing of precision, so only its own rate is given for them."""
    scores = score_with_intervals(targets, predictions, groups, positive)
    num_classes = len(np.unique(targets))
    if num_classes == 1:
        kept = ("accuracy", "sensitivity" if positive in (None, targets[0]) else "specificity")
        scores = {name: value if name.startswith(kept) else np.nan for name, value in scores.items()}
    num_patients = patient_numbers(groups).max() + 1 if (groups != "").any() else np.nan
    return {"images": len(targets), "patients": num_patients, "classes": num_classes} | scores


def score_subgroups(
    columns: pd.DataFrame,
    targets: np.ndarray,
    predictions: Predictions,
    groups: np.ndarray,
    positive: int | None,
) -> pd.DataFrame:
    """A row for each `column` and `value`."""
    scores = []
    for column in columns:
        for value, rows in columns.groupby(column).indices.items():
            own = Predictions(predictions.probabilities[rows], predictions.choices[rows])
            scores.append({"column": column, "value": value} | score_set(targets[rows], own, groups[rows], positive))
    return pd.DataFrame(scores, columns=["column", "value", *SCORE_COLUMNS])
