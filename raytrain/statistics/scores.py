"""Classification scores, for one set of predictions or for many resamples of it at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

METRICS = ("accuracy", "balanced_accuracy", "f1", "auc", "sensitivity", "specificity", "precision")
SELECTION_METRICS = ("accuracy", "balanced_accuracy", "auc")
SelectionMetric = Literal["balanced_accuracy", "accuracy", "auc"]


@dataclass(frozen=True)
class Predictions:
    """A model's answers for some images."""

    probabilities: np.ndarray
    """Images × classes."""
    choices: np.ndarray
    """The class that it answers, which for a tied hard vote need not be the first with the highest share."""
    decision_scores: np.ndarray | None = None
    """Images × classes: what the choices are the highest of, where a threshold may set that apart from probability."""

    @classmethod
    def most_likely(cls, probabilities: np.ndarray) -> Predictions:
        return cls(probabilities, probabilities.argmax(axis=1))

    @classmethod
    def joined(cls, parts: Sequence[Predictions]) -> Predictions:
        columns = zip(*((part.probabilities, part.choices, part.decision_values) for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))

    @property
    def decision_values(self) -> np.ndarray:
        return self.probabilities if self.decision_scores is None else self.decision_scores


def score(targets: np.ndarray, predictions: Predictions, positive: int | None = None) -> dict[str, float]:
    """Each of `METRICS`: for the `positive` class, or macro-averaged without one. NaN if outputs are not finite."""
    if not np.isfinite(predictions.probabilities).all():
        return dict.fromkeys(METRICS, np.nan)
    scores = score_resamples(targets, predictions, np.ones((1, len(targets))), positive)
    return {metric: float(values[0]) for metric, values in scores.items()}


def log_loss(targets: np.ndarray, predictions: Predictions) -> float:
    return float(-np.log(predictions.probabilities[np.arange(len(targets)), targets].clip(min=1e-12)).mean())


def score_resamples(
    targets: np.ndarray, predictions: Predictions, counts: np.ndarray, positive: int | None = None
) -> dict[str, np.ndarray]:
    """Each of `METRICS` for each row of `counts`, which says how often a resample holds each image.

    A macro average leaves out the classes for which a score is undefined, as for a class without images.
    """
    classes = np.arange(predictions.probabilities.shape[1])
    is_class, is_chosen = targets[:, None] == classes, predictions.choices[:, None] == classes
    total = counts.sum(axis=1, keepdims=True)
    actual, chosen, hits = counts @ is_class, counts @ is_chosen, counts @ (is_class & is_chosen)
    scored = classes if positive is None else classes[[positive]]
    with np.errstate(invalid="ignore", divide="ignore"):
        per_class = {
            "f1": 2 * hits / (actual + chosen),
            "sensitivity": hits / actual,
            "specificity": 1 - (chosen - hits) / (total - actual),
            "precision": np.where(actual + chosen > 0, hits / np.maximum(chosen, 1), np.nan),
        }
        areas = [_auc(is_class[:, index], predictions.probabilities[:, index], counts) for index in scored]
        scores = {metric: _mean_of_defined(values[:, scored]) for metric, values in per_class.items()} | {
            "accuracy": hits.sum(axis=1) / total[:, 0],
            "balanced_accuracy": _mean_of_defined(per_class["sensitivity"]),
            "auc": _mean_of_defined(np.stack(areas, axis=1)),
        }
    return {metric: scores[metric] for metric in METRICS}


def _auc(is_positive: np.ndarray, scores: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The chance that a positive image outscores a negative one, ties counting half."""
    order = scores.argsort()
    _, ties = np.unique(scores[order], return_index=True)
    positives = np.add.reduceat(counts[:, order] * is_positive[order], ties, axis=1)
    negatives = np.add.reduceat(counts[:, order] * ~is_positive[order], ties, axis=1)
    beaten = negatives.cumsum(axis=1) - negatives / 2
    return (positives * beaten).sum(axis=1) / (positives.sum(axis=1) * negatives.sum(axis=1))


def _mean_of_defined(values: np.ndarray) -> np.ndarray:
    return np.nansum(values, axis=1) / (~np.isnan(values)).sum(axis=1)
