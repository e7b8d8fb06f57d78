import numpy as np
import pytest
import torch
from scipy.special import expit, logit
from scipy.special import softmax as scipy_softmax
from sklearn.metrics import recall_score, roc_curve
from upath import UPath

from raytrain.combining import Calibrated, Calibration, HardVote, SoftVote, fit_calibration, logits_of
from raytrain.data import Preprocessing
from raytrain.store.catalog import Catalog, Network

ALONE = SoftVote(["a"])


def noisy(count=400, members="abc"):
    random = np.random.default_rng(0)
    targets = random.integers(2, size=count)
    return {member: (2.0 * targets - 1 + random.normal(0, 1.5, count))[:, None] for member in members}, targets


@pytest.mark.parametrize("overconfidence", [0.5, 3])
def test_the_temperature_undoes_a_known_scaling(overconfidence):
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (20_000, 3))
    targets = random.multinomial(1, scipy_softmax(logits, axis=1)).argmax(axis=1)
    fitted = fit_calibration(ALONE, {"a": logits * overconfidence}, targets, temperature=True)
    assert fitted.temperature == pytest.approx(overconfidence, rel=0.03)


@pytest.mark.parametrize("size", [1, 4, 30])
def test_a_validation_set_without_a_mistake_does_not_give_certainty(size):
    targets = np.arange(18) % 2
    logits = {"a": size * (2.0 * targets[:, None] - 1)}
    model = Calibrated.of(ALONE, fit_calibration(ALONE, logits, targets, temperature=True))
    np.testing.assert_allclose(model.probabilities(logits).max(axis=1), 19 / 20, atol=1e-3)


@pytest.mark.parametrize("positive", [0, 1])
@pytest.mark.parametrize("wanted", [0.5, 0.95, 1])
def test_the_operating_point_is_the_most_specific_with_the_wanted_sensitivity(wanted, positive):
    logits, targets = noisy()
    fitted = fit_calibration(ALONE, logits, targets, temperature=True, sensitivity=wanted, positive=positive)
    model = Calibrated.of(ALONE, fitted)
    choices, scores = model.choices(logits), model.probabilities(logits)[:, positive]
    false_alarms, found, _ = roc_curve(targets == positive, scores, drop_intermediate=False)
    assert recall_score(targets, choices, pos_label=positive) >= wanted
    assert recall_score(targets, choices, pos_label=1 - positive) == pytest.approx(
        1 - false_alarms[found >= wanted].min()
    )
    np.testing.assert_array_equal(choices == positive, scores > fitted.threshold)


def test_separated_classes_get_a_threshold_between_them():
    logits = {"a": logit(np.array([[0.1], [0.2], [0.6], [0.9], [0.99]]))}
    fitted = fit_calibration(ALONE, logits, np.array([0, 0, 1, 1, 1]), sensitivity=0.5, positive=1)
    assert fitted.threshold == pytest.approx(0.4)


def test_a_positive_given_no_chance_is_still_found():
    logits = {"a": np.array([[-900.0], [-900.0], [3.0]])}
    fitted = fit_calibration(ALONE, logits, np.array([0, 1, 1]), sensitivity=1, positive=1)
    assert Calibrated.of(ALONE, fitted).choices(logits).tolist() == [1, 1, 1]


def test_a_hard_vote_keeps_its_shares_and_finds_positives_that_nobody_voted_for():
    (logits, targets), vote = noisy(), HardVote(["a", "b", "c"])
    assert (vote.probabilities(logits)[targets == 1, 1] == 0).any()
    model = Calibrated.of(vote, fit_calibration(vote, logits, targets, temperature=True, sensitivity=1, positive=1))
    np.testing.assert_array_equal(model.probabilities(logits), vote.probabilities(logits))
    assert recall_score(targets, model.choices(logits)) == 1
    assert recall_score(targets, model.choices(logits), pos_label=0) > 0.1


def test_a_recorded_probability_of_zero_has_a_finite_logit():
    logits = {"a": logits_of(np.array([[0, 1], [0.25, 0.75]], np.float32))}
    np.testing.assert_allclose(ALONE.probabilities(logits), [[0, 1], [0.25, 0.75]], atol=1e-7)


@pytest.fixture
def catalog(tmp_path):
    Catalog(
        ["no", "yes"],
        Preprocessing(image_size=8, channels=1),
        "both",
        {name: Network("member", "resnet18", f"weights/{name}") for name in "abc"},
        combiners={
            "vote/0": {"kind": "soft_vote", "members": ["a", "b"]},
            "hard_vote": {"members": ["a", "b", "c"]},
            "stacked": {"members": ["a", "c"], "weight": [[0.5, 2.0]], "bias": [0.1]},
        },
        means={"both": ["vote/0", "c"], "all": ["both", "hard_vote", "stacked"]},
        calibrations={"vote/0": Calibration(threshold=0.1), "c": Calibration(2.0, 0.3), "a": Calibration(5.0)},
    ).write(UPath(tmp_path))
    return Catalog.read(UPath(tmp_path))


def test_a_mean_averages_calibrated_probabilities_and_thresholds(catalog):
    logits, _ = noisy()
    expected = ((expit(logits["a"]) + expit(logits["b"])) / 2 + expit(logits["c"] / 2))[:, 0] / 2
    for model in (catalog.combiner("both"), catalog.only("both").combiner("both")):
        np.testing.assert_allclose(model.probabilities(logits)[:, 1], expected)
        np.testing.assert_array_equal(model.choices(logits), expected > 0.2)
    assert catalog.only("vote/0").names == ["a", "b", "vote/0"]


def test_tensors_get_the_answers_of_arrays(catalog):
    logits, _ = noisy()
    tensors = {member: torch.tensor(values, dtype=torch.float32) for member, values in logits.items()}
    for model in map(catalog.combiner, catalog.names):
        np.testing.assert_allclose(model.probabilities(tensors), model.probabilities(logits), atol=1e-6)
        np.testing.assert_array_equal(model.choices(tensors), model.choices(logits))


@pytest.mark.parametrize("counts", [(380, 20), (300, 80, 20)])
def test_balancing_finds_a_rare_class_and_leaves_the_probabilities(counts):
    """Normal evidence under the true priors: the most likely class is seldom the rare one."""
    random, model, priors = np.random.default_rng(0), SoftVote(["a"]), np.log(counts)

    def sample(times):
        targets = np.repeat(np.arange(len(counts)), np.multiply(counts, times))
        evidence = random.normal(np.eye(len(counts))[targets] * 1.2)
        return {"a": 1.2 * evidence + priors}, targets

    balanced, (logits, targets) = Calibrated.of(model, fit_calibration(model, *sample(1), balance=True)), sample(20)
    rare = len(counts) - 1
    before, after = (np.mean(one.choices(logits)[targets == rare] == rare) for one in (model, balanced))
    assert (before < 0.3, after > 0.6) == (True, True)
    np.testing.assert_array_equal(balanced.probabilities(logits), model.probabilities(logits))
