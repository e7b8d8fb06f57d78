import numpy as np
import pytest
from scipy import stats

from raytrain.statistics.paired import holm, reduction_interval, sign_test, signed_rank


@pytest.mark.parametrize("size", [1, 5, 30])
def test_wilcoxon_without_ties_is_scipys_exact_test(size):
    differences = np.random.default_rng(size).normal(0.4, 1, size)
    assert signed_rank(differences)[0] == pytest.approx(stats.wilcoxon(differences, method="exact").pvalue)


def test_wilcoxon_with_ties_and_zeros_is_scipys_permutation_test():
    differences = np.array([-3, -3, -1, 0, 1, -2, -5, 0, -3, 2.0])
    expected = stats.wilcoxon(differences, method=stats.PermutationMethod()).pvalue
    assert signed_rank(differences)[0] == pytest.approx(expected)


def test_wilcoxon_on_many_pairs_is_scipys_approximation():
    differences = np.random.default_rng(0).integers(-5, 7, 400).astype(float)
    assert signed_rank(differences)[0] == pytest.approx(stats.wilcoxon(differences, method="approx").pvalue)


def test_the_effect_size_is_the_balance_of_ranks():
    assert signed_rank(np.array([-10, -20, 5, -30.0]))[1] == pytest.approx((1 - 9) / 10)


def test_rounding_error_is_no_difference():
    assert signed_rank(np.array([0.1 + 0.2 - 0.3] * 8)) == (1, 0)


def test_holm_multiplies_by_the_tests_left_and_keeps_the_order():
    adjusted = holm(np.array([0.04, np.nan, 0.01, 0.03, 0.6, 0.7]))
    assert adjusted == pytest.approx([0.04 * 3, np.nan, 0.01 * 5, 0.03 * 4, 1, 1], nan_ok=True)


def test_the_sign_test_is_binomial():
    assert (sign_test(6, 0), sign_test(0, 0)) == pytest.approx((2 / 2**6, 1))


@pytest.mark.parametrize("pairs", [3, 30])
def test_the_interval_for_epochs_saved_covers_the_truth(pairs):
    random, covered = np.random.default_rng(0), []
    for _ in range(1000):
        pace = random.gamma(10, 0.1, pairs)
        low, high = reduction_interval(1.0 + random.poisson(14 * pace), 1.0 + random.poisson(24 * pace))
        covered.append(low <= 1 - 15 / 25 <= high)
    assert np.mean(covered) == pytest.approx(0.95, abs=0.025)
