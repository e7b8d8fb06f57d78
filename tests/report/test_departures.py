from pathlib import Path

import pytest

from raytrain.config import load_settings
from raytrain.report.departures import find_departures

EXPERIMENTS = Path(__file__).parents[2] / "experiments"
PAPERS = {"grid": EXPERIMENTS / "oct_paper.yaml", "ensemble": EXPERIMENTS / "covid_paper.yaml"}


@pytest.mark.parametrize("job", PAPERS)
def test_the_papers_own_settings_depart_in_nothing(job):
    assert find_departures(load_settings(job, PAPERS[job])).empty


@pytest.mark.parametrize(
    ("job", "key", "value", "row"),
    [
        ("grid", "grid.paired", True, ["grid.paired", "true", "false"]),
        (
            "grid",
            "grid.stoppers",
            [{"rule": "fixed", "epochs": 6}],
            ["grid.stoppers", "fixed(epochs=6)", "patience, entropy"],
        ),
        (
            "ensemble",
            "ensemble.augmentation.min_crop_area",
            0.5,
            ["ensemble.augmentation.min_crop_area", "0.5", "0.08"],
        ),
    ],
)
def test_one_changed_setting_is_one_departure(job, key, value, row):
    assert find_departures(load_settings(job, PAPERS[job], {key: value})).to_numpy().tolist() == [row]


def test_a_members_own_setting_is_listed_under_its_name():
    settings = load_settings(
        "ensemble", PAPERS["ensemble"], {"ensemble.members": [{"name": "net", "optimizer": "sgd"}]}
    )
    assert list(find_departures(settings).setting) == ["ensemble.members", "optimizer of net"]
