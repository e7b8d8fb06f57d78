"""Confusion matrices with each class's scores."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from sklearn.metrics import confusion_matrix

from raytrain.report.phrases import heading, hundredfold, whole
from raytrain.statistics.diagnostics import CLASS_METRICS, class_scores
from raytrain.statistics.scores import Predictions

MOST_CLASSES_ACROSS = 10
HOW_TO_READ = "The counts are of images by true class, down, and predicted class, across."


def class_rows(targets: np.ndarray, predictions: Predictions, classes: Sequence[str]) -> pd.DataFrame:
    """A row for each true class: how many of its images were `predicted_<class>`, and its scores."""
    matrix = confusion_matrix(targets, predictions.choices, labels=range(len(classes)))
    counts = pd.DataFrame(matrix, columns=[f"predicted_{name}" for name in classes])
    return pd.concat([pd.DataFrame({"true_class": classes}), counts, class_scores(targets, predictions)], axis=1)


def class_columns(rows: pd.DataFrame, classes: Sequence[str]) -> dict[str, pd.Series]:
    """The counts are shown while they fit across a page."""
    across = classes if len(classes) <= MOST_CLASSES_ACROSS else []
    return (
        {"True class": rows.true_class}
        | {f"as\n{name}": rows[f"predicted_{name}"].map(whole) for name in across}
        | {f"{heading(metric)}\n(%)": rows[metric].map(hundredfold) for metric in CLASS_METRICS}
    )
