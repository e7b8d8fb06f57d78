"""Tests and effect sizes for two measurements of the same cells."""

from math import nan

import numpy as np
import scipy


def signed_rank(differences: np.ndarray) -> tuple[float, float]:
    """Wilcoxon's two-sided p, and the rank-biserial correlation: 1 if every difference is positive, −1 if negative."""
    if not len(differences):
        return nan, nan
    rounded = differences.round(12)  # equal counts of images are a tie, however they were subtracted
    changes = rounded[rounded != 0]
    if not len(changes):
        return 1.0, 0.0
    ranks = scipy.stats.rankdata(np.abs(changes))
    return _exact_p(ranks, ranks[changes > 0].sum()), float(ranks @ np.sign(changes) / ranks.sum())


def _exact_p(ranks: np.ndarray, positive_sum: float) -> float:
    """Over every assignment of signs. scipy's exact method ignores ties, of which epochs are full."""
    if len(ranks) > 200:
        return float(2 * scipy.stats.norm.sf(abs(2 * positive_sum - ranks.sum()) / np.sqrt(ranks @ ranks)))
    chances = np.ones(1)
    for half_ranks in (2 * ranks).astype(int):
        chances = (np.pad(chances, (0, half_ranks)) + np.pad(chances, (half_ranks, 0))) / 2
    smaller = min(positive_sum, ranks.sum() - positive_sum)
    return min(1.0, float(2 * chances[: round(2 * smaller) + 1].sum()))


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's adjustment for a family of tests. A NaN is a test that was not made."""
    order = np.argsort(p_values)[: np.isfinite(p_values).sum()]
    adjusted = np.full(len(p_values), nan)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted


def reduction_interval(costs: np.ndarray, baseline_costs: np.ndarray) -> tuple[float, float]:
    """A 95% interval for 1 − mean ÷ baseline's mean: Student's t on the logarithm of the ratio, by the delta method."""
    if len(costs) < 3:
        return nan, nan
    error = scipy.stats.sem(costs / costs.mean() - baseline_costs / baseline_costs.mean())
    factor, ratio = np.exp(scipy.stats.t.ppf(0.975, len(costs) - 1) * error), costs.mean() / baseline_costs.mean()
    return float(1 - ratio * factor), float(1 - ratio / factor)


def sign_test(wins: int, losses: int) -> float:
    return float(scipy.stats.binomtest(wins, wins + losses).pvalue) if wins + losses else 1.0
