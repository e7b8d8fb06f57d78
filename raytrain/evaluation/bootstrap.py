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
    blocks = [score_resamples(targets, predictions, counts, positive) for counts in resample_counts(groups, seed)]
    scores, row = score(targets, predictions, positive), {}
    for metric in METRICS:
        low, high = interval(np.concatenate([block[metric] for block in blocks]))
        row |= {metric: scores[metric], f"{metric}_low": low, f"{metric}_high": high}
    return row
