"""95% confidence intervals in closed form, with the patient as the independent unit.

A proportion gets Clopper and Pearson's interval at its effective sample size, as in Korn and Graubard (1998). An AUC,
a mean over classes and a difference between models get Fay and Feuer's (1997) for a weighted sum, with the beta
distribution in place of the gamma. Unlike a bootstrap, both allow for errors that the sample happens to lack.
"""

from dataclasses import dataclass, replace
from math import nan

import numpy as np
import scipy

from raytrain.statistics.scores import METRICS, Predictions, score

TAIL = 0.025


@dataclass(frozen=True)
class Ratios:
    """A score as a sum of proportions over `num_classes`. Both arrays are patients × proportions."""

    hits: np.ndarray
    cases: np.ndarray
    num_classes: int = 1
    intruders: float = 0
    """For scores that count false positives among their cases: how many of those one patient can bring."""


@dataclass(frozen=True)
class Spread:
    """How far a score depends on the patients who were drawn."""

    influence: np.ndarray
    """Each patient's. The squares add up to the score's variance; for an AUC that is Obuchowski's (1997)."""
    fall: float
    """What the score would lose to one more patient who is answered wrongly, in the class where that counts most."""
    rise: float
    """Likewise, what it would gain from one who is answered rightly."""


def patient_numbers(groups: np.ndarray) -> np.ndarray:
    """0, 1, 2… for each image's patient. An image whose group is blank is a patient of its own."""
    _, numbers = np.unique(groups.astype(str), return_inverse=True)
    own = len(groups) + np.arange(len(groups))
    return np.unique(np.where(groups == "", own, numbers), return_inverse=True)[1]


def score_with_intervals(
    targets: np.ndarray, predictions: Predictions, groups: np.ndarray, positive: int | None
) -> dict[str, float]:
    """Each metric with its `_low` and `_high`."""
    scores, limits = _defined_scores(targets, predictions, positive), {}
    for metric, ratios in _ratios(targets, predictions, patient_numbers(groups), positive).items():
        if np.isnan(value := scores[metric]):
            continue
        if ratios.cases.shape[1] > 1:
            limits[metric] = _fay_feuer(value, _spread(ratios))
        elif metric == "f1":  # 2J / (1 + J), where J is the share of hits among the hits and both kinds of error
            low, high = _korn_graubard(replace(ratios, hits=ratios.hits / 2, cases=ratios.cases - ratios.hits / 2))
            limits[metric] = 2 * low / (1 + low), 2 * high / (1 + high)
        else:
            limits[metric] = _korn_graubard(ratios)
    return _row(scores, limits)


def differences_with_intervals(
    targets: np.ndarray, first: Predictions, second: Predictions, groups: np.ndarray, positive: int | None
) -> dict[str, float]:
    """Each metric of `first` less that of `second` on the same images, with its `_low` and `_high`."""
    patients, limits = patient_numbers(groups), {}
    scores = [_defined_scores(targets, model, positive) for model in (first, second)]
    ratios = [_ratios(targets, model, patients, positive) for model in (first, second)]
    differences = {metric: scores[0][metric] - scores[1][metric] for metric in METRICS}
    for metric, difference in differences.items():
        if not np.isnan(difference):
            own, other = (_spread(model[metric]) for model in ratios)
            halved = Spread(
                (own.influence - other.influence) / 2, (own.fall + other.rise) / 2, (own.rise + other.fall) / 2
            )
            low, high = _fay_feuer((1 + difference) / 2, halved)  # from 0 to 1, as the beta distribution is
            limits[metric] = 2 * low - 1, 2 * high - 1
    return _row(differences, limits)


def _defined_scores(targets: np.ndarray, predictions: Predictions, positive: int | None) -> dict[str, float]:
    is_one_class = (targets == targets[0]).all()
    return score(targets, predictions, positive) | ({"balanced_accuracy": nan} if is_one_class else {})


def _row(scores: dict[str, float], limits: dict[str, tuple[float, float]]) -> dict[str, float]:
    row: dict[str, float] = {}
    for metric, value in scores.items():
        low, high = limits.get(metric, (nan, nan))
        row |= {metric: value, f"{metric}_low": min(low, value), f"{metric}_high": max(high, value)}
    return row


def _korn_graubard(ratios: Ratios) -> tuple[float, float]:
    """With one image a patient, this is Clopper and Pearson's exact interval.

    The design effect is estimated with two more patients, one all right and one all wrong. A few errors cannot show
    that errors do not come by the patient, so with few of them the sample counts as its number of patients.
    """
    if not (total := ratios.cases.sum()):
        return 0.0, 1.0
    share, size = ratios.hits.sum() / total, _typical_size(ratios.cases)
    hits, cases = np.append(ratios.hits, [size, 0]), np.append(ratios.cases, [size, max(size, ratios.intruders)])
    mean = hits.sum() / cases.sum()
    design_effect = ((hits - mean * cases) ** 2).sum() / (cases.sum() * mean * (1 - mean))
    right, wrong = np.array([share, 1 - share]) * total / max(design_effect, 1)
    return _lower_tail(right, wrong + 1), 1 - _lower_tail(wrong, right + 1)


def _typical_size(counts: np.ndarray) -> float:
    """That of the patient whom an image belongs to, on average."""
    return float((counts**2).sum() / counts.sum())


def _fay_feuer(value: float, spread: Spread) -> tuple[float, float]:
    """Each limit is a beta quantile, with the mean and variance that one more patient on that side would give."""

    def lower_limit(value: float, step: float) -> float:
        mean, variance = value - step, spread.influence @ spread.influence + step**2
        size = mean * (1 - mean) / variance - 1 if mean > 1e-12 else 0
        return _lower_tail(mean * size, (1 - mean) * size) if size > 0 else 0.0

    return lower_limit(value, spread.fall), 1 - lower_limit(1 - value, spread.rise)


def _lower_tail(right: float, wrong: float) -> float:
    return float(scipy.special.betaincinv(right, wrong, TAIL)) if right > 0 else 0.0


def _spread(ratios: Ratios) -> Spread:
    has_cases = ratios.cases.any(axis=0)  # a class that is never answered has a precision of 0, which might be 1
    hits, cases = ratios.hits[:, has_cases], ratios.cases[:, has_cases]
    totals = cases.sum(axis=0)
    rates, shares = hits.sum(axis=0) / totals, cases / totals
    # A patient pulls their own class's rate towards them. Bell and McCaffrey's (2002) root makes up for that, and a
    # class's only patient is compared with the other classes.
    residuals = (hits / totals - rates * shares) / np.sqrt(np.where(shares < 1, 1 - shares, 1))
    residuals += (shares == 1) * (rates - rates.sum() / max(len(rates), 1))
    fall, rise = ((shares / (1 + shares) @ room @ shares).max(initial=0) for room in (rates, 1 - rates))
    fall = (rates * ratios.intruders / (totals + ratios.intruders)).max(initial=fall)
    scale = 1 / ratios.num_classes
    return Spread(scale * residuals.sum(axis=1), scale * fall, scale * (rise + (~has_cases).sum()))


def _ratios(
    targets: np.ndarray, predictions: Predictions, patients: np.ndarray, positive: int | None
) -> dict[str, Ratios]:
    """Each of `METRICS`, over the same classes as in `score`."""
    order = patients.argsort()
    starts = np.flatnonzero(np.diff(patients[order], prepend=-1))

    def per_patient(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values[order], starts, dtype=float)

    def over(kept: np.ndarray, hits: np.ndarray, cases: np.ndarray, intruders: float = 0) -> Ratios:
        return Ratios(hits[:, kept], cases[:, kept], kept.sum(), intruders)

    classes = np.arange(predictions.probabilities.shape[1])
    is_class, is_chosen = targets[:, None] == classes, predictions.choices[:, None] == classes
    actual, chosen, hits = per_patient(is_class), per_patient(is_chosen), per_patient(is_class & is_chosen)
    images = actual.sum(axis=1, keepdims=True)
    others = images - actual
    is_scored = classes >= 0 if positive is None else classes == positive
    is_present, has_others = actual.sum(axis=0) > 0, others.sum(axis=0) > 0
    is_met, is_ranked = is_scored & (is_present | chosen.any(axis=0)), is_scored & is_present & has_others

    placements = np.zeros(is_class.shape)
    for index in classes[is_ranked]:
        placements[:, index] = _placements(is_class[:, index], predictions.probabilities[:, index])
    sides = np.hstack([is_class, ~is_class])[:, np.tile(is_ranked, 2)]  # an AUC is the mean placement on either side
    return {
        "accuracy": Ratios(hits.sum(axis=1, keepdims=True), images),
        "balanced_accuracy": over(is_present, hits, actual),
        "f1": over(is_met, 2 * hits, actual + chosen, _typical_size(images)),
        "auc": Ratios(per_patient(sides * np.tile(placements[:, is_ranked], 2)), per_patient(sides), is_ranked.sum()),
        "sensitivity": over(is_scored & is_present, hits, actual),
        "specificity": over(is_scored & has_others, others - chosen + hits, others),
        "precision": over(is_met, hits, chosen, _typical_size(images)),
    }


def _placements(is_positive: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """For each image, the share of the other side's images that it is ranked rightly against. Ties count half."""
    placements = np.empty(len(scores))
    for own, signed in ((is_positive, scores), (~is_positive, -scores)):
        rivals = np.sort(signed[~own])
        beaten = rivals.searchsorted(signed[own], "left") + rivals.searchsorted(signed[own], "right")
        placements[own] = beaten / (2 * len(rivals))
    return placements
