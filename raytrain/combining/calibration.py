"""Temperature scaling and the decision, both fitted on validation images."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from raytrain.combining.combiners import Array, Combiner, HardVote, Logits, constant, library_of, logits_of, softmax

TEMPERATURES = (0.2, 20.0)
"""The bounds of a fitted temperature."""
SHRINKAGE = 0.1


@dataclass(frozen=True)
class Calibration:
    temperature: float = 1.0
    """Divides the log-probabilities: above 1 it softens them. It changes no image's most likely class."""
    threshold: float | None = None
    """The answer is the positive class where its probability, after the temperature, is above this."""
    positive: int = 1
    """The number of that class."""
    offsets: list[float] | None = None
    """Without a threshold, the answer is the class whose log-probability plus its offset is highest."""


@dataclass(frozen=True)
class Calibrated(Combiner):
    name = "calibrated"
    model: Combiner
    calibration: Calibration

    @classmethod
    def of(cls, model: Combiner, calibration: Calibration) -> Self:
        return cls(model.members, model, calibration)

    def probabilities(self, logits: Logits) -> Array:
        return self._tempered(self.model.probabilities(logits))

    def decision_scores(self, logits: Logits) -> Array:
        decision_scores, positive = self._tempered(self.model.decision_scores(logits)), self.calibration.positive
        if self.calibration.threshold is None:
            offsets = self.calibration.offsets
            return (
                softmax(logits_of(decision_scores) + constant(offsets, decision_scores)) if offsets else decision_scores
            )
        margin = decision_scores[:, positive] - constant([self.calibration.threshold], decision_scores)
        return library_of(decision_scores).stack([-margin, margin] if positive else [margin, -margin], axis=1)

    def _tempered(self, probabilities: Array) -> Array:
        temperature = self.calibration.temperature
        return probabilities if temperature == 1 else softmax(logits_of(probabilities) / temperature)


def fit_calibration(
    model: Combiner,
    logits: Logits,
    targets: np.ndarray,
    *,
    temperature: bool = False,
    sensitivity: float | None = None,
    positive: int | None = None,
    balance: bool = False,
) -> Calibration:
    """Fit a temperature, a threshold that finds `sensitivity` of the `positive` class, or both, on validation images.
    Without a threshold, `balance` fits the offsets under which every class counts alike.

    `model` is uncalibrated and no mean: calibrate each fold's model on its own validation images. Store the result as
    `Catalog.calibrations[name]`, and `Catalog.combiner(name)` applies it to probabilities and choices alike:

        fit_calibration(catalog.combiner(name), val_logits, val_targets, temperature=True)

    For a grid's network, whose record holds probabilities, the logits are `{name: logits_of(probabilities)}`.

    A hard vote keeps a temperature of 1, since shares of a vote are counts. Its threshold is on the share, with the
    soft vote ordering equal shares, so that any sensitivity can be met without calling every image positive.

    `sensitivity` needs two classes and `positive`. Without a positive validation image there is no threshold, and
    outputs that are not finite get no calibration at all.
    """
    probabilities, calibration = model.probabilities(logits), Calibration()
    if not (len(targets) and np.isfinite(probabilities).all()):
        return calibration
    if temperature and not isinstance(model, HardVote):
        calibration = Calibration(fit_temperature(probabilities, targets))
    if sensitivity is not None:
        assert positive is not None and probabilities.shape[1] == 2, "an operating point is for two classes"
        decision_scores = Calibrated.of(model, calibration).decision_scores(logits)[:, positive]
        threshold = fit_threshold(decision_scores, targets == positive, sensitivity)
        calibration = replace(calibration, threshold=threshold, positive=positive)
    if balance and calibration.threshold is None and not isinstance(model, HardVote):
        calibration = replace(
            calibration, offsets=fit_offsets(Calibrated.of(model, calibration).decision_scores(logits), targets)
        )
    return calibration


def fit_offsets(probabilities: np.ndarray, targets: np.ndarray) -> list[float] | None:
    """Logistic recalibration in which each class weighs the same. A network that has memorised a few images of a rare
    class finds few new ones, whatever their weight in training.

    The loss is smooth, where balanced accuracy would jump with each image, and the fewer images the rarest class has,
    the closer the offsets stay to zero. Without an image of every class there are none.
    """
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    logits = logits_of(probabilities.astype(float))
    counts = np.bincount(targets, minlength=logits.shape[1])
    if not counts.all():
        return None

    def loss(values: np.ndarray) -> float:
        log_scale, shifts = values[0], values[1:]
        likelihoods = log_softmax(np.exp(log_scale) * logits + shifts, axis=1)[np.arange(len(targets)), targets]
        penalty = SHRINKAGE * (log_scale**2 + shifts @ shifts / 4) / counts.min()
        return float(penalty - (likelihoods / counts[targets]).sum() / len(counts))

    fitted = minimize(loss, np.zeros(1 + len(counts))).x
    offsets: list[float] = (fitted[1:] / np.exp(fitted[0])).tolist()
    return offsets


def fit_temperature(probabilities: np.ndarray, targets: np.ndarray) -> float:
    """The temperature with the least log loss.

    As in Platt scaling, n images vouch for a label only to (n + 1) / (n + 2). Otherwise a validation set without a
    mistake would drive the temperature to zero, and every probability to certainty.
    """
    from scipy.optimize import minimize_scalar
    from scipy.special import log_softmax

    (count, num_classes), logits = probabilities.shape, logits_of(probabilities.astype(float))
    doubt = 1 / (count + 2)
    labels = np.where(targets[:, None] == np.arange(num_classes), 1 - doubt, doubt / (num_classes - 1))

    def loss(log_temperature: float) -> float:
        return float(-(labels * log_softmax(logits / np.exp(log_temperature), axis=1)).sum() / count)

    return float(np.exp(minimize_scalar(loss, bounds=np.log(TEMPERATURES), method="bounded").x))


def fit_threshold(scores: np.ndarray, is_positive: np.ndarray, sensitivity: float) -> float | None:
    """The most specific threshold that finds `sensitivity` of the positives, and all others that cost no specificity.

    It lies midway between two images' scores, where rounding moves neither across it.
    """
    positives, negatives = np.sort(scores[is_positive])[::-1], scores[~is_positive]
    if not len(positives):
        return None
    found = np.arange(1, len(positives) + 1) / len(positives)
    weakest = positives[np.searchsorted(found, sensitivity)]
    if weakest == 0:  # only calling every image positive finds it
        return -float(np.finfo(np.float32).eps)
    below = negatives[negatives < weakest].max(initial=0)
    return float(below + positives[positives > below].min()) / 2
