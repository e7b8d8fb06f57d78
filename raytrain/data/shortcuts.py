"""How far a classifier gets without looking at a single pixel."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

FORMAT = ("format",)
SIZE = ("width", "height")


def shortcut_predictions(table: pd.DataFrame, rows: np.ndarray, clues: Sequence[str] = FORMAT + SIZE) -> np.ndarray:
    """Labels for `rows` of a data set's table, from a small tree that sees only the `clues` of the training rows.

    Each fold has a tree of its own.
    """
    from sklearn.tree import DecisionTreeClassifier

    features = pd.get_dummies(table[list(clues)]).to_numpy(np.float32)
    labels, folds = table["label"].to_numpy(object), table["fold"].to_numpy()
    guesses = np.empty(len(rows), object)
    for fold in np.unique(folds[rows]):
        train, is_own = (table["split"] == "train").to_numpy() & (folds == fold), folds[rows] == fold
        leaf = int(np.clip(train.sum() // 50, 1, 20))
        tree = DecisionTreeClassifier(max_depth=6, min_samples_leaf=leaf, class_weight="balanced", random_state=0)
        guesses[is_own] = tree.fit(features[train], labels[train]).predict(features[rows[is_own]])
    return guesses
