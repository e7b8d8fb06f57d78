"""Whether a rule is as accurate as the baseline, when every cell is scored on the same test set."""

from math import nan
from typing import Literal

import numpy as np
import scipy

from raytrain.statistics.bootstrap import interval, resampled_means
from raytrain.statistics.intervals import patient_numbers

Verdict = Literal["non-inferior", "inferior", "inconclusive"]


def verdict(low: float, high: float, margin: float) -> Verdict:
    return "non-inferior" if low > -margin else "inferior" if high < -margin else "inconclusive"


def change_interval(changes: np.ndarray, groups: np.ndarray, seed: int) -> tuple[float, float]:
    """A 95% interval for the mean of `changes`: cells × images, 1 where only the rule is right, −1 where only the
    baseline is.

    Cells and patients are resampled together. That alone counts the noise of each cell on each patient three times,
    and is overconfident with few cells, so the resamples give the interval its skew and `_width` its width.
    """
    patients = patient_numbers(groups)
    if len(changes) < 2 or patients.max() < 1:
        return nan, nan
    estimate, width = float(changes.mean()), _width(changes, patients)
    low, high = interval(_resample_both(changes, groups, seed))
    share_below = (estimate - low) / (high - low) if high - low > 1e-12 else 0.5
    share_below, share_above = max(share_below, 0.5), max(1 - share_below, 0.5)  # skew only ever lengthens a side
    return max(estimate - width * share_below, -1), min(estimate + width * share_above, 1)


def _resample_both(changes: np.ndarray, groups: np.ndarray, seed: int) -> np.ndarray:
    by_cell = resampled_means(changes, groups, seed)
    cells = np.random.default_rng([seed, 1]).integers(len(changes), size=by_cell.shape)
    return np.take_along_axis(by_cell, cells, axis=1).mean(axis=1)


def _width(changes: np.ndarray, patients: np.ndarray) -> float:
    """From the variances that cells and patients each add, with their common noise counted once."""
    sizes = np.bincount(patients)
    totals = np.stack([np.bincount(patients, cell) for cell in changes]) / sizes.mean()
    num_cells, num_patients = totals.shape
    deviations = totals - np.outer(changes.mean(axis=1), sizes / sizes.mean())
    of_patients = deviations.mean(axis=0)

    cell_variance = changes.mean(axis=1).var(ddof=1) / num_cells
    patient_variance = of_patients.var(ddof=1) / num_patients + _unseen_variance(totals)
    noise = ((deviations - of_patients) ** 2).sum() / ((num_cells - 1) * (num_patients - 1) * totals.size)

    t_cells, t_patients = scipy.stats.t.ppf(0.975, [num_cells - 1, num_patients - 1])
    both = t_cells**2 * cell_variance + t_patients**2 * max(patient_variance - noise, 0)
    return float(2 * np.sqrt(max(both, t_patients**2 * patient_variance)))


def _unseen_variance(totals: np.ndarray) -> float:
    """That of two more patients on whom the rules differ, one each way. A small test set on which they happen never
    to differ does not show that they are equal."""
    num_differing = totals.any(axis=0).sum()
    typical_square = (1 + (totals.mean(axis=0) ** 2).sum()) / (1 + num_differing)
    return float(2 * typical_square / totals.shape[1] ** 2)
