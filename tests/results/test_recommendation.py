import numpy as np
import pytest

from raytrain.config import load_settings
from raytrain.results.ensemble import derive_ensemble
from raytrain.results.recommendation import recommend
from raytrain.statistics.scores import Predictions
from raytrain.store.catalog import Catalog
from tests.report.made_up import fill_ensemble, start_run

TARGETS = np.arange(100) % 2


def recommended(**mistakes):
    """Among models that are wrong on the first so many of 100 validation images."""
    answers = {
        name: Predictions.most_likely(np.eye(2)[TARGETS ^ (np.arange(100) < count)]) for name, count in mistakes.items()
    }
    return recommend(answers, TARGETS, np.full(100, ""), "balanced_accuracy")


def test_a_lead_that_may_be_luck_does_not_displace_the_stack():
    assert recommended(stacked=20, a=18, b=30) == "stacked"


def test_the_largest_clear_lead_does():
    assert recommended(stacked=40, a=20, b=10) == "b"


def test_a_hard_vote_is_never_recommended(tmp_path):
    members = {"ensemble": {"members": list("abcde"), "stack_epochs": 0}}
    for seed in range(3):
        folder = fill_ensemble(start_run(tmp_path / str(seed), "ensemble", members | {"seed": seed}))
        assert derive_ensemble(folder).recommended == "stacked"


@pytest.mark.parametrize(
    ("settings", "weights", "is_balanced"),
    [
        ({}, "balanced", True),
        ({"selection_metric": "accuracy"}, "none", False),
        ({"calibration.balance": False}, "balanced", False),
    ],
)
def test_training_and_the_decision_serve_the_selection_metric(tmp_path, settings, weights, is_balanced):
    folder = fill_ensemble(start_run(tmp_path / "run", "ensemble", settings | {"ensemble.members": ["a"]}))
    assert list(np.bincount(folder.images_in("train").target)) == [40, 20]
    assert folder.settings.ensemble.class_weights == load_settings("grid", settings).grid.class_weights == weights
    derive_ensemble(folder)
    assert any(one.offsets for one in Catalog.read(folder.path).calibrations.values()) == is_balanced
