"""A closer look at predictions: class by class, patient by patient, calibration and disagreement."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from raytrain.statistics.intervals import patient_numbers
from raytrain.statistics.scores import Predictions, score

CLASS_METRICS = ["sensitivity", "specificity", "precision", "f1"]
CALIBRATION_BINS = 10


def class_scores(targets: np.ndarray, predictions: Predictions) -> pd.DataFrame:
    """A row for each class, against all the others."""
    classes = range(predictions.probabilities.shape[1])
    return pd.DataFrame([score(targets, predictions, index) for index in classes])[CLASS_METRICS]


def by_patient(
    targets: np.ndarray, predictions: Predictions, groups: np.ndarray
) -> tuple[np.ndarray, Predictions, np.ndarray]:
    """Targets, mean probabilities and groups with a row per patient. A model's threshold applies to the mean.

    A patient with images of several classes has no one true class, and is left out. To average each class's images
    apart would tell the model which of them belong together.
    """
    num_classes = predictions.probabilities.shape[1]
    patients = patient_numbers(groups)
    probabilities, decision_values, votes = (
        pd.DataFrame(values).groupby(patients).mean().to_numpy()
        for values in (predictions.probabilities, predictions.decision_values, np.eye(num_classes)[predictions.choices])
    )
    is_leading = np.isclose(decision_values, decision_values.max(axis=1, keepdims=True), rtol=0, atol=1e-12)
    choices = np.where(is_leading, votes, -1).argmax(axis=1)
    is_kept = pd.Series(targets).groupby(patients).nunique().to_numpy() == 1
    firsts = np.unique(patients, return_index=True)[1][is_kept]
    return targets[firsts], Predictions(probabilities[is_kept], choices[is_kept]), groups[firsts]


def reliability(targets: np.ndarray, predictions: Predictions, positive: int | None) -> pd.DataFrame:
    """For each occupied bin of probability: its `images`, the mean `stated`, and the share `observed` to be so.

    The probability is the positive class's, or without one that of the class answered.
    """
    about = predictions.choices if positive is None else np.full(len(targets), positive)
    stated = predictions.probabilities[np.arange(len(targets)), about]
    bins = np.searchsorted(np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1], stated)
    table = pd.DataFrame({"stated": stated, "observed": targets == about}).groupby(bins)
    return table.mean().assign(images=table.size())


def calibration_error(bins: pd.DataFrame) -> float:
    return float(np.average((bins.stated - bins.observed).abs(), weights=bins.images))


def disagreement(models: Sequence[Predictions]) -> np.ndarray:
    """Models × models: the share of images that the two answer differently."""
    choices = np.stack([model.choices for model in models])
    return (choices[:, None] != choices[None]).mean(axis=2)
