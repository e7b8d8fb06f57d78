"""Confidence intervals that resample patients, since one patient's images are not independent."""

from collections.abc import Iterator

import numpy as np

from raytrain.evaluation.scores import METRICS, Predictions, score, score_resamples

RESAMPLES = 2000
CELLS_AT_ONCE = 2_000_000


def patient_numbers(groups: np.ndarray) -> np.ndarray:
    """0, 1, 2… for each image's patient. An image whose group is blank is a patient of its own."""
    _, numbers = np.unique(groups.astype(str), return_inverse=True)
    own = len(groups) + np.arange(len(groups))
    return np.unique(np.where(groups == "", own, numbers), return_inverse=True)[1]


def resample_counts(groups: np.ndarray, seed: int, resamples: int = RESAMPLES) -> Iterator[np.ndarray]:
    """Blocks of resamples × images: how often each image is drawn when patients are drawn with replacement."""
    patients = patient_numbers(groups)
    count = patients.max() + 1
    random = np.random.default_rng(seed)
    block = max(1, CELLS_AT_ONCE // len(groups))
    for start in range(0, resamples, block):
        draws = random.integers(count, size=(min(block, resamples - start), count))
        yield np.stack([np.bincount(draw, minlength=count) for draw in draws]).astype(float)[:, patients]


def interval(values: np.ndarray) -> tuple[float, float]:
    """The middle 95% of the resamples for which a score is defined."""
    defined = values[~np.isnan(values)]
    low, high = np.percentile(defined, [2.5, 97.5]) if len(defined) else (np.nan, np.nan)
    return float(low), float(high)


def score_with_intervals(
    targets: np.ndarray, predictions: Predictions, groups: np.ndarray, positive: int | None, seed: int
) -> dict[str, float]:
    """Each metric with its `_low` and `_high`."""
    resampled = _resampled_scores(targets, predictions, groups, positive, seed)
    return _with_intervals(score(targets, predictions, positive), resampled)


def differences_with_intervals(
    targets: np.ndarray, first: Predictions, second: Predictions, groups: np.ndarray, positive: int | None, seed: int
) -> dict[str, float]:
    """Each metric of `first` less that of `second`, with `_low` and `_high` from the same resamples for both."""
    scores = [score(targets, model, positive) for model in (first, second)]
    resampled = [_resampled_scores(targets, model, groups, positive, seed) for model in (first, second)]
    return _with_intervals(
        {metric: scores[0][metric] - scores[1][metric] for metric in METRICS},
        {metric: resampled[0][metric] - resampled[1][metric] for metric in METRICS},
    )


def accuracy_intervals(is_right: np.ndarray, groups: np.ndarray, seed: int) -> list[tuple[float, float]]:
    """For each row of models × images. Far quicker than `score_with_intervals` for each, and the same."""
    return [interval(accuracies) for accuracies in resampled_means(is_right, groups, seed).T]


def resampled_means(rows: np.ndarray, groups: np.ndarray, seed: int) -> np.ndarray:
    """Resamples × rows: the mean over images of each row."""
    return np.vstack([counts @ rows.T / counts.sum(axis=1)[:, None] for counts in resample_counts(groups, seed)])


def _resampled_scores(
    targets: np.ndarray, predictions: Predictions, groups: np.ndarray, positive: int | None, seed: int
) -> dict[str, np.ndarray]:
    blocks = [score_resamples(targets, predictions, counts, positive) for counts in resample_counts(groups, seed)]
    return {metric: np.concatenate([block[metric] for block in blocks]) for metric in METRICS}


def _with_intervals(scores: dict[str, float], resampled: dict[str, np.ndarray]) -> dict[str, float]:
    row: dict[str, float] = {}
    for metric in METRICS:
        low, high = interval(resampled[metric])
        row |= {metric: scores[metric], f"{metric}_low": low, f"{metric}_high": high}
    return row
