"""A closer look at predictions: class by class, patient by patient, calibration and disagreement."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from raytrain.evaluation.intervals import patient_numbers
from raytrain.evaluation.scores import Predictions, score

CLASS_METRICS = ["sensitivity", "specificity", "precision", "f1"]
CALIBRATION_BINS = 10


def confusion_matrix(targets: np.ndarray, predictions: Predictions) -> np.ndarray:
    """True class × predicted class."""
    num_classes = predictions.probabilities.shape[1]
    return np.bincount(targets * num_classes + predictions.choices, minlength=num_classes**2).reshape(num_classes, -1)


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
    probabilities, grounds, votes = (
        pd.DataFrame(values).groupby(patients).mean().to_numpy()
        for values in (predictions.probabilities, predictions.grounds, np.eye(num_classes)[predictions.choices])
    )
    is_leading = np.isclose(grounds, grounds.max(axis=1, keepdims=True), rtol=0, atol=1e-12)
    choices = np.where(is_leading, votes, -1).argmax(axis=1)
    is_kept = pd.Series(targets).groupby(patients).nunique().to_numpy() == 1
    firsts = np.unique(patients, return_index=True)[1][is_kept]
    return targets[firsts], Predictions(probabilities[is_kept], choices[is_kept]), groups[firsts]


def brier_score(targets: np.ndarray, predictions: Predictions) -> float:
    """As scikit-learn's: from 0 to 1 for two classes, and summed over the classes, from 0 to 2, for more."""
    num_classes = predictions.probabilities.shape[1]
    errors = ((predictions.probabilities - np.eye(num_classes)[targets]) ** 2).sum(axis=1).mean()
    return float(errors / 2 if num_classes == 2 else errors)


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
