import numpy as np
import pytest
from scipy import stats

from raytrain.statistics.bootstrap import interval, resample_counts, resampled_means


def test_a_patients_images_are_drawn_together():
    counts = np.vstack(list(resample_counts(np.array(["a", "a", "b", "c"]), seed=0)))
    assert (counts[:, 0] == counts[:, 1]).all()
    assert (counts[:, 1:].sum(axis=1) == 3).all()


def test_without_patients_the_interval_is_scipys_percentile_bootstrap():
    values = np.random.default_rng(0).random(200)
    expected = stats.bootstrap([values], np.mean, method="percentile", random_state=0).confidence_interval
    assert interval(resampled_means(values[None], np.full(200, ""), seed=0)) == pytest.approx(expected, abs=0.005)
