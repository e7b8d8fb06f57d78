import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.calibration import calibration_curve

from raytrain.statistics import diagnostics
from raytrain.statistics.scores import Predictions
from tests.statistics.studies import noisy_answers


def test_the_class_scores_are_scikit_learns():
    targets, answers = noisy_answers(4)
    expected = metrics.precision_recall_fscore_support(targets, answers.choices)[:3]
    scores = diagnostics.class_scores(targets, answers)
    np.testing.assert_allclose(scores[["precision", "sensitivity", "f1"]].T, expected)


@pytest.mark.parametrize(("num_classes", "positive"), [(2, 0), (4, None)])
def test_the_reliability_curve_is_scikit_learns(num_classes, positive):
    targets, answers = noisy_answers(num_classes)
    if positive is None:
        expected = calibration_curve(targets == answers.choices, answers.probabilities.max(axis=1), n_bins=10)
    else:
        expected = calibration_curve(targets == positive, answers.probabilities[:, positive], n_bins=10)
    np.testing.assert_allclose(diagnostics.reliability(targets, answers, positive)[["observed", "stated"]].T, expected)


def test_the_calibration_error_weighs_bins_by_their_images():
    bins = pd.DataFrame({"stated": [0.1, 0.9], "observed": [0.3, 0.8], "images": [1, 3]})
    assert diagnostics.calibration_error(bins) == pytest.approx((0.2 + 3 * 0.1) / 4)


def test_a_patient_is_the_mean_of_their_images_and_one_with_both_labels_is_left_out():
    second = np.array([0.9, 0.2, 0.1, 0.8, 0.3, 0.7])
    answers = Predictions.most_likely(np.stack([1 - second, second], axis=1))
    targets, merged, groups = diagnostics.by_patient(np.array([0, 0, 0, 1, 0, 1]), answers, np.array(list("aaabbc")))
    assert (list(targets), list(groups), list(merged.choices)) == ([0, 1], ["a", "c"], [0, 1])
    assert merged.probabilities[:, 1] == pytest.approx([0.4, 0.7])


def test_a_tied_hard_vote_keeps_its_answer_for_a_patient_with_one_image():
    tied = Predictions(np.array([[0.5, 0.5]]), np.array([1]))
    assert diagnostics.by_patient(np.array([0]), tied, np.array(["a"]))[1].choices == [1]


def test_disagreement_is_the_hamming_loss_between_two_models():
    first, second = noisy_answers(3)[1], noisy_answers(3, seed=1)[1]
    share = metrics.hamming_loss(first.choices, second.choices)
    np.testing.assert_allclose(diagnostics.disagreement([first, second]), [[0, share], [share, 0]])
