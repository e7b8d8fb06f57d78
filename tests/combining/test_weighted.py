import numpy as np
import pytest
from scipy.special import log_softmax

from raytrain.combining.weighted import fit_weights, scaled_log_loss, weighted_stack


def networks(count, *skills):
    random, targets = np.random.default_rng(0), np.arange(count) % 3
    return [skill * np.eye(3)[targets] + random.normal(size=(count, 3)) for skill in skills], targets


def test_few_patients_leave_the_weights_near_equal_and_many_find_the_useless_network():
    logits, targets = networks(3000, 1, 0)
    assert fit_weights(logits, targets, True, evidence=3000)[0] == pytest.approx([1, 0], abs=0.07)
    assert fit_weights(logits, targets, True, evidence=5)[0] == pytest.approx([0.5, 0.5], abs=0.07)


def test_confidence_alone_does_not_change_a_networks_rank():
    (logits,), targets = networks(600, 1)
    assert scaled_log_loss(4 * logits, targets, True) == pytest.approx(scaled_log_loss(logits, targets, True), abs=1e-3)


def test_the_stack_is_the_weighted_sum():
    (first, second), _ = networks(6, 1, 2)
    logits = {"a": first, "b": second}
    stated = weighted_stack(logits, np.array([0.2, 0.7])).probabilities(logits)
    np.testing.assert_allclose(np.log(stated), log_softmax(0.2 * first + 0.7 * second, axis=1))
