"""Resamples of patients, for statistics without a closed form. A model's own scores have theirs in `intervals`."""

from collections.abc import Iterator

import numpy as np

from raytrain.statistics.intervals import patient_numbers

RESAMPLES = 2000
CELLS_AT_ONCE = 2_000_000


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


def resampled_means(rows: np.ndarray, groups: np.ndarray, seed: int) -> np.ndarray:
    """Resamples × rows: the mean over images of each row."""
    return np.vstack([counts @ rows.T / counts.sum(axis=1)[:, None] for counts in resample_counts(groups, seed)])
