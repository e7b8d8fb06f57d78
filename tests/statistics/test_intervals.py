from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from raytrain.statistics.intervals import differences_with_intervals, patient_numbers, score_with_intervals
from raytrain.statistics.scores import METRICS, Predictions
from studies.interval_coverage import FAMILIES, Design, simulate, true_scores
from tests.statistics.studies import noisy_answers

pytestmark = pytest.mark.filterwarnings("error")


def scores_of(found, missed, cleared, false_alarms):
    """Of independent images, by the cells of their confusion matrix."""
    counts = [found, missed, cleared, false_alarms]
    targets, choices = np.repeat([1, 1, 0, 0], counts), np.repeat([1, 0, 0, 1], counts)
    return score_with_intervals(targets, Predictions.most_likely(np.eye(2)[choices]), np.full(len(targets), ""), 1)


def limits(scores, metric):
    return scores[f"{metric}_low"], scores[f"{metric}_high"]


def exact(hits, cases):
    return np.array(stats.binomtest(hits, cases).proportion_ci())


def test_an_image_without_a_patient_is_a_patient_of_its_own():
    numbers = patient_numbers(np.array(["b", "", "b", "", "a"]))
    assert numbers[0] == numbers[2]
    assert sorted(set(numbers)) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("found", "missed", "cleared", "alarms"), [(57, 1, 30, 0), (0, 6, 50, 2), (20, 0, 9, 9), (1, 0, 0, 1)]
)
def test_proportions_of_independent_images_have_scipys_exact_interval(found, missed, cleared, alarms):
    scores, overlap = scores_of(found, missed, cleared, alarms), exact(found, found + missed + alarms)
    assert limits(scores, "accuracy") == pytest.approx(exact(found + cleared, found + missed + cleared + alarms))
    assert limits(scores, "sensitivity") == pytest.approx(exact(found, found + missed))
    assert limits(scores, "specificity") == pytest.approx(exact(cleared, cleared + alarms))
    assert limits(scores, "precision") == pytest.approx(exact(found, found + alarms))
    assert limits(scores, "f1") == pytest.approx(2 * overlap / (1 + overlap))


def test_a_perfect_auc_allows_for_as_many_hopeless_cases_as_the_smaller_class_could_hide():
    assert limits(scores_of(20, 0, 38, 0), "auc") == pytest.approx(exact(20, 20), abs=0.01)


def test_a_model_with_one_answer_could_only_be_as_good_as_its_unseen_sensitivity():
    scores = scores_of(0, 6, 114, 0)
    expected = exact(114, 114)[0] / 2, (1 + exact(0, 6)[1]) / 2
    assert limits(scores, "balanced_accuracy") == pytest.approx(expected, abs=0.025)
    assert limits(scores, "precision") == (0, 1)


def test_images_of_one_class_have_no_balanced_accuracy_and_no_auc():
    scores = scores_of(0, 0, 9, 1)
    assert np.isnan([scores["balanced_accuracy"], *limits(scores, "balanced_accuracy"), *limits(scores, "auc")]).all()


def test_outputs_that_are_not_finite_have_no_intervals():
    answers = Predictions.most_likely(np.array([[1, 0], [np.nan, np.nan]]))
    assert np.isnan(list(score_with_intervals(np.arange(2), answers, np.full(2, ""), 1).values())).all()


@pytest.mark.parametrize(("num_classes", "positive"), [(2, 1), (4, None)])
def test_copies_of_a_patients_image_do_not_narrow_an_interval(num_classes, positive):
    (targets, answers), patients = noisy_answers(num_classes), np.arange(200)
    copies = Predictions.most_likely(answers.probabilities.repeat(5, axis=0))
    once = score_with_intervals(targets, answers, patients, positive)
    assert score_with_intervals(targets.repeat(5), copies, patients.repeat(5), positive) == pytest.approx(once)


def test_images_that_err_independently_count_as_more_than_their_patients():
    targets, answers = noisy_answers(2, 2000)
    low, high = limits(score_with_intervals(targets, answers, np.arange(2000) // 10, 1), "accuracy")
    assert high - low == pytest.approx(np.ptp(exact((answers.choices == targets).sum(), 2000)), rel=0.15)


def test_on_many_images_the_aucs_interval_is_delongs():
    targets, answers = noisy_answers(2, 6000)
    stated = answers.probabilities[:, 1]
    wins = stated[targets == 1, None] > stated[targets == 0]
    error = np.hypot(stats.sem(wins.mean(axis=0)), stats.sem(wins.mean(axis=1)))
    scores = score_with_intervals(targets, answers, np.full(6000, ""), 1)
    assert limits(scores, "auc") == pytest.approx(stats.norm.interval(0.95, wins.mean(), error), abs=0.001)


def test_on_many_images_a_difference_has_the_paired_t_interval():
    (targets, first), (_, other) = noisy_answers(2, 4000), noisy_answers(2, 4000, seed=1)
    second = Predictions.most_likely(0.7 * first.probabilities + 0.3 * other.probabilities)
    expected = stats.ttest_rel(1.0 * (first.choices == targets), 1.0 * (second.choices == targets))
    differences = differences_with_intervals(targets, first, second, np.full(4000, ""), 1)
    assert limits(differences, "accuracy") == pytest.approx(expected.confidence_interval(), abs=0.001)


def test_models_that_agree_on_a_few_images_are_not_shown_to_be_equal():
    targets, answers = noisy_answers(2, 30)
    differences = differences_with_intervals(targets, answers, answers, np.full(30, ""), 1)
    for metric in METRICS:
        assert differences[f"{metric}_low"] < -0.05 < differences[metric] == 0 < 0.05 < differences[f"{metric}_high"]


@pytest.mark.parametrize(
    "design",
    [
        Design(patients=40, rate=0.95),
        Design(patients=60, rate=0.8, prevalence=0.05, other_rate=0.99),
        Design(patients=10, rate=0.99, num_classes=3),
        Design(patients=10, images=10, rate=0.5, correlation=0.95, has_unequal_sizes=True),
        Design(patients=30, images=10, rate=0.95, correlation=0, has_hopeless_patients=True),
        Design(patients=100, images=10, rate=0.99, prevalence=0.05, correlation=0.95, has_mixed_labels=True),
        replace(FAMILIES["difference, 10 images, correlation 0.8"], patients=20, rate=0.95),
    ],
)
def test_every_interval_covers_the_truth_93_times_in_100(design):
    assert simulate(design, true_scores(design), samples=300, seed=0).coverage.min() >= 0.93


@pytest.mark.parametrize("rate", [0.5, 0.95, 0.99])
def test_with_50_independent_cases_a_class_no_interval_is_a_fifth_wider_than_wilsons(rate):
    design = Design(patients=110, rate=rate)
    assert (simulate(design, true_scores(design), samples=100, seed=0).width <= 1.2).all()
