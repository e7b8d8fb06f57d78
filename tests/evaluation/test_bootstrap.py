import numpy as np
import pytest
from scipy import special, stats

from raytrain.evaluation.bootstrap import (
    accuracy_intervals,
    differences_with_intervals,
    patient_numbers,
    resample_counts,
    score_with_intervals,
)
from raytrain.evaluation.scores import Predictions
from tests.evaluation.studies import clustered_groups, noisy_answers

NO_PATIENTS = np.full(200, "")


def test_an_image_without_a_patient_is_a_patient_of_its_own():
    numbers = patient_numbers(np.array(["b", "", "b", "", "a"]))
    assert numbers[0] == numbers[2]
    assert sorted(set(numbers)) == [0, 1, 2, 3]


def test_a_patients_images_are_drawn_together():
    counts = np.vstack(list(resample_counts(np.array(["a", "a", "b", "c"]), seed=0)))
    assert (counts[:, 0] == counts[:, 1]).all()
    assert (counts[:, 1:].sum(axis=1) == 3).all()


def test_without_patients_the_interval_is_scipys_percentile_bootstrap():
    targets, answers = noisy_answers(2)
    is_right = answers.choices == targets
    expected = stats.bootstrap([is_right], np.mean, method="percentile", random_state=0).confidence_interval
    scores = score_with_intervals(targets, answers, NO_PATIENTS, 1, seed=0)
    assert (scores["accuracy_low"], scores["accuracy_high"]) == pytest.approx(expected, abs=0.01)
    assert accuracy_intervals(is_right[None], NO_PATIENTS, seed=0) == [
        (scores["accuracy_low"], scores["accuracy_high"])
    ]


def test_copies_of_a_patients_image_do_not_narrow_the_interval():
    targets, answers = noisy_answers(2)
    copies = Predictions.most_likely(answers.probabilities.repeat(5, axis=0))
    patients = np.arange(len(targets))
    once = score_with_intervals(targets, answers, patients, 1, seed=0)
    assert score_with_intervals(targets.repeat(5), copies, patients.repeat(5), 1, seed=0) == pytest.approx(once)


def test_a_difference_is_resampled_in_pairs():
    (targets, first), (_, second) = noisy_answers(2), noisy_answers(2, seed=1)
    lead = (first.choices == targets).astype(float) - (second.choices == targets)
    expected = stats.bootstrap([lead], np.mean, method="percentile", random_state=0).confidence_interval
    differences = differences_with_intervals(targets, first, second, NO_PATIENTS, 1, seed=0)
    assert differences["accuracy"] == pytest.approx(lead.mean())
    assert (differences["accuracy_low"], differences["accuracy_high"]) == pytest.approx(expected, abs=0.012)
    assert set(differences_with_intervals(targets, first, first, NO_PATIENTS, 1, seed=0).values()) == {0}


@pytest.mark.parametrize(("studies", "tolerance"), [(200, 0.04), pytest.param(2000, 0.02, marks=pytest.mark.slow)])
def test_intervals_cover_the_truth_95_times_in_100_on_clustered_data(studies, tolerance):
    """A logit is ±0.8 plus standard normal noise, four fifths of whose variance is the patient's."""
    truth = {"accuracy": stats.norm.cdf(0.8), "auc": stats.norm.cdf(1.6 / np.sqrt(2))}
    random, covered, covered_by_images = np.random.default_rng(0), [], []
    for seed in range(studies):
        groups = clustered_groups(random, 100)
        targets = groups % 2
        noise = random.normal(0, np.sqrt(0.8), 100)[groups] + random.normal(0, np.sqrt(0.2), len(groups))
        second = special.expit(0.8 * (2 * targets - 1) + noise)
        answers = Predictions.most_likely(np.stack([1 - second, second], axis=1))
        scores = score_with_intervals(targets, answers, groups, 1, seed)
        covered.append([scores[f"{name}_low"] <= value <= scores[f"{name}_high"] for name, value in truth.items()])
        ((low, high),) = accuracy_intervals((answers.choices == targets)[None], np.full(len(groups), ""), seed)
        covered_by_images.append(low <= truth["accuracy"] <= high)
    print(f"accuracy and AUC covered: {np.mean(covered, axis=0)}; resampling images: {np.mean(covered_by_images)}")
    assert np.mean(covered, axis=0) == pytest.approx([0.95, 0.95], abs=tolerance)
    assert np.mean(covered_by_images) < 0.88
