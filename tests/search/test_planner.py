"""What the planner proposes, for made-up speeds and results."""

import time
from dataclasses import replace

import pytest

from raytrain.config import load_settings
from raytrain.config.schema import BackboneSettings
from raytrain.models.footprint import Footprint
from raytrain.search.backbones import Backbone
from raytrain.search.clock import Clock
from raytrain.search.planner import PATIENCE, Planner

SIZES = [96, 128, 160, 192, 224]


def planner_for(train=500, records=None, **space):
    """At 224 pixels, `small` takes 10 ms for an image, `medium` 100 ms and `large` 400 ms."""
    settings, records = load_settings("fit", {"fit": {"space": space}}), [] if records is None else records
    backbones = [
        Backbone(BackboneSettings(name=name), SIZES, Footprint(1, work, 0), 1e-3, 0.9, name == "large")
        for name, work in {"small": 10, "medium": 100, "large": 400}.items()
    ]
    sizes = {"train": train, "val": 100, "test": 100}
    return Planner(settings, backbones, 0, sizes, lambda: records, 1e-3, Clock(settings, time.time()))


def frozen(planner, seconds):
    units = iter(lambda: planner.frozen(time.time() + seconds, time.time() + seconds, speedup=1), None)
    return [(unit.network, unit.recipe.image_size, unit.recipe.images) for unit in units]


def ended(unit, loss, **fields):
    return replace(unit.records[0], status="ok", scores={"val_loss": loss}, **fields)


@pytest.mark.parametrize(
    ("train", "seconds", "expected"),
    [
        (500, 1000, [("small", 224, 500), ("medium", 224, 500), ("large", 224, 500)]),
        (500, 30, [("small", 224, 500), ("medium", 128, 500)]),
        (500, 6, [("small", 96, 500)]),
        (500, 3, []),
    ],
)
def test_frozen_backbones_are_as_many_and_as_large_as_the_time_allows(train, seconds, expected):
    assert frozen(planner_for(train), seconds) == expected


def test_a_large_data_set_is_sampled():
    (name, size, images), _ = frozen(planner_for(100_000), 60)
    assert (name, size, 10_000 < images < 15_000) == ("small", 96, True)


def test_the_measured_speed_replaces_the_first_guess():
    planner = planner_for(records=(records := []))
    records.append(ended(planner.frozen(time.time() + 300, time.time() + 300, 1), 0.5, seconds_per_image=0.1))
    assert frozen(planner, 290) == [("medium", 128, 500)]


def test_a_backbone_is_frozen_again_only_at_a_clearly_larger_size():
    first = planner_for()
    records = [ended(first.frozen(time.time() + 30, time.time() + 30, 1), 0.5) for _ in range(2)]
    assert frozen(planner_for(records=records), 33) == []
    assert frozen(planner_for(records=records), 100) == [("medium", 224, 500)]


def test_known_good_settings_come_first_for_the_backbone_that_validated_best_in_this_fold():
    planner, later = planner_for(records=(records := [])), time.time() + 10_000
    small, medium = (planner.frozen(later, later, 1) for _ in range(2))
    records += [ended(small, 0.5), ended(medium, 0.4), ended(small, 0.1, fold=1)]
    units = [planner.fine_tuning(later, 1) for _ in range(6)]
    assert [unit.network for unit in units[:4]] == ["medium", "small"] * 2
    assert [unit.may_be_pruned for unit in units] == [False] * 4 + [True] * 2
    assert len({unit.id for unit in units}) == 6


def test_every_fine_tuning_keeps_to_the_users_space_and_to_the_time():
    planner = planner_for(
        learning_rate={"log_uniform": ["1e-5", "2e-5"]}, rotation=0, epochs=[5, 7], horizontal_flip="false"
    )
    for _ in range(8):
        recipe = planner.fine_tuning(time.time() + 60, 1).recipe
        assert 1e-5 <= recipe.learning_rate <= 2e-5
        assert (recipe.augmentation.rotation, recipe.augmentation.horizontal_flip) == (0, False)
        assert recipe.epochs in (5, 7)
        assert recipe.image_size <= 160
    assert planner.fine_tuning(time.time() + 5, 1) is None


def test_the_search_ends_and_says_why_when_nothing_is_gained():
    planner, later = planner_for(records=(records := [])), time.time() + 10_000
    while unit := planner.fine_tuning(later, 1):
        records.append(ended(unit, 0.5))
    assert (len(records), planner.ending) == (PATIENCE + 4, "the last 20 candidates did not lower the validation loss")


def test_a_backbone_that_was_too_slow_comes_once_more_and_smaller():
    planner = planner_for(records=(records := []))
    late = ended(planner.frozen(time.time() + 100, time.time() + 100, 1), 0.5, seconds_per_image=0.2)
    records.append(replace(late, status="pruned"))
    assert frozen(planner, 90)[0] == ("small", 96, 500)


def test_folds_that_share_a_machine_are_all_counted():
    alone, folded = planner_for(), replace(planner_for(), folds_at_once=5)
    assert (frozen(alone, 14)[0][0], frozen(folded, 14)) == ("small", [])
    assert folded.least_seconds(1) == pytest.approx(5 * 3 + 700 * 0.01 * (96 / 224) ** 2)
