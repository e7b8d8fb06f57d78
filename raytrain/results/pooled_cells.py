"""A grid's rows with their folds put together.

The folds of a cell share most of their training images, so they are one observation of it and not several. A pooled
row's `record` lists its folds' records, with spaces between.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from raytrain.combining import softmax
from raytrain.statistics.scores import Predictions, score
from raytrain.store.folder import RunFolder

WORST_FIRST = ("failed", "unfinished", "diverged", "collapsed", "ok")
SHARED = ["architecture", "learning_rate", "repeat", "seed", "stopper", "trained_on"]
AVERAGED = ["epochs", "images_seen", "seconds", "val_accuracy", "val_balanced_accuracy", "val_auc"]
POOLED_COLUMNS = [
    *(*SHARED, "status", "stop_reason", *AVERAGED),
    *("test_accuracy", "test_accuracy_sd", "test_balanced_accuracy", "test_auc", "record"),
]


def pool_cells(folder: RunFolder, trials: pd.DataFrame) -> pd.DataFrame:
    """A row for each cell and rule."""
    if folder.num_folds == 1:
        return trials
    cells = trials.groupby(SHARED, sort=False)
    return pd.DataFrame([pool(folder, rows) for _, rows in cells], columns=POOLED_COLUMNS)


def pool(folder: RunFolder, rows: pd.DataFrame) -> dict[str, Any]:
    """One row from a row of `trials.csv` for each fold. It has the worst status, and no scores if one is missing."""
    statuses = {*rows.status, "ok" if len(rows) == folder.num_folds else "unfinished"}  # earlier settings leave gaps
    pooled = {name: rows[name].iloc[0] for name in SHARED if rows[name].nunique() == 1}
    pooled["status"] = min(statuses, key=WORST_FIRST.index)
    if pooled["status"] in ("failed", "unfinished"):
        return pooled
    record, targets = " ".join(rows.sort_values("fold").record), folder.images_in("test").target.to_numpy()
    parts = _test_probabilities(folder, record)
    scores = score(targets, Predictions.most_likely(np.vstack(parts)))
    reasons = rows.stop_reason[rows.status == pooled["status"]]
    return (pooled | rows[AVERAGED].astype(float).mean(skipna=False).to_dict()) | {
        "stop_reason": "max_epochs" if (reasons == "max_epochs").any() else reasons.iloc[0],
        "test_accuracy": _marks(parts, targets).mean(),
        "test_accuracy_sd": rows.test_accuracy.std(skipna=False),
        "test_balanced_accuracy": scores["balanced_accuracy"],
        "test_auc": scores["auc"],
        "record": record,
    }


def answers_on_test(folder: RunFolder, record: str) -> Predictions:
    return Predictions.most_likely(np.vstack(_test_probabilities(folder, record)))


def right_answers(folder: RunFolder, records: Iterable[str]) -> dict[str, np.ndarray]:
    """By record: 1 for each test image that it answers rightly, else 0."""
    targets = folder.images_in("test").target.to_numpy()
    return folder.read_each(records, lambda record: _marks(_test_probabilities(folder, record), targets))


def _test_probabilities(folder: RunFolder, record: str) -> list[np.ndarray]:
    return [softmax(folder.logits(unit)["test"].astype(float)) for unit in record.split()]


def _marks(parts: list[np.ndarray], targets: np.ndarray) -> np.ndarray:
    """A fold without finite outputs scores as chance."""
    is_finite = np.concatenate([np.full(len(part), np.isfinite(part).all()) for part in parts])
    return np.where(is_finite, np.vstack(parts).argmax(axis=1) == targets, 1 / parts[0].shape[1])
