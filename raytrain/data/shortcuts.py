"""How far a classifier gets without looking at a single pixel."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

FORMAT = ("format",)
SIZE = ("width", "height")


def shortcut_predictions(table: pd.DataFrame, rows: np.ndarray, clues: Sequence[str] = FORMAT + SIZE) -> np.ndarray:
    """Labels for `rows` of a data set's table, from a small tree that sees only the `clues` of the training rows."""
    from sklearn.tree import DecisionTreeClassifier

    features = pd.get_dummies(table[list(clues)]).to_numpy(np.float32)
    train = (table["split"] == "train").to_numpy()
    leaf = int(np.clip(train.sum() // 50, 1, 20))
    tree = DecisionTreeClassifier(max_depth=6, min_samples_leaf=leaf, class_weight="balanced", random_state=0)
    return tree.fit(features[train], table["label"].to_numpy(object)[train]).predict(features[rows])
