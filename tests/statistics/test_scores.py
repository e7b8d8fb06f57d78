import numpy as np
import pytest
from sklearn import metrics

from raytrain.statistics.scores import METRICS, Predictions, log_loss, score, score_resamples
from tests.statistics.studies import noisy_answers


@pytest.mark.parametrize("positive", [0, 1])
def test_two_classes_score_as_in_scikit_learn(positive):
    targets, answers = noisy_answers(2)
    truth, chosen = targets == positive, answers.choices == positive
    assert score(targets, answers, positive) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(truth, chosen),
            "balanced_accuracy": metrics.balanced_accuracy_score(truth, chosen),
            "f1": metrics.f1_score(truth, chosen),
            "auc": metrics.roc_auc_score(truth, answers.probabilities[:, positive]),
            "sensitivity": metrics.recall_score(truth, chosen),
            "specificity": metrics.recall_score(~truth, ~chosen),
            "precision": metrics.precision_score(truth, chosen),
        }
    )


def test_more_classes_score_as_scikit_learns_macro_averages():
    targets, answers = noisy_answers(4)
    chosen = answers.choices
    assert score(targets, answers) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(targets, chosen),
            "balanced_accuracy": metrics.balanced_accuracy_score(targets, chosen),
            "f1": metrics.f1_score(targets, chosen, average="macro"),
            "auc": metrics.roc_auc_score(targets, answers.probabilities, multi_class="ovr"),
            "sensitivity": metrics.recall_score(targets, chosen, average="macro"),
            "specificity": np.mean([metrics.recall_score(targets != index, chosen != index) for index in range(4)]),
            "precision": metrics.precision_score(targets, chosen, average="macro"),
        }
    )
    assert log_loss(targets, answers) == pytest.approx(metrics.log_loss(targets, answers.probabilities))


def test_tied_probabilities_count_half_in_the_auc():
    targets, answers = noisy_answers(2)
    coarse = answers.probabilities.round(1)
    expected = metrics.roc_auc_score(targets, coarse[:, 1])
    assert score(targets, Predictions.most_likely(coarse), 1)["auc"] == pytest.approx(expected)


def test_a_resample_scores_as_its_images_repeated():
    targets, answers = noisy_answers(3)
    counts = np.random.default_rng(0).integers(4, size=len(targets))
    repeated = score(targets.repeat(counts), Predictions.most_likely(answers.probabilities.repeat(counts, axis=0)))
    resampled = score_resamples(targets, answers, counts[None].astype(float))
    assert {metric: values[0] for metric, values in resampled.items()} == pytest.approx(repeated)


def test_a_class_without_images_is_left_out_of_the_average():
    scores = score(np.array([0, 0, 1, 1]), Predictions.most_likely(np.eye(3)[[0, 1, 1, 1]]))
    assert scores["balanced_accuracy"] == (1 / 2 + 1) / 2


def test_a_class_that_is_never_answered_has_no_precision():
    assert score(np.array([0, 1]), Predictions.most_likely(np.eye(2)[[0, 0]]), 1)["precision"] == 0


def test_outputs_that_are_not_finite_have_no_scores():
    scores = score(np.array([0, 1]), Predictions.most_likely(np.array([[1, 0], [np.nan, np.nan]])))
    assert np.isnan([scores[metric] for metric in METRICS]).all()
