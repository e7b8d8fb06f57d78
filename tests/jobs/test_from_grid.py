"""Ensembles of a made-up grid's models."""

import numpy as np
import pytest

from raytrain.errors import InputError
from raytrain.jobs import from_grid, job_named
from raytrain.jobs.driver import publish
from raytrain.results.ensemble import derive_ensemble
from raytrain.results.grid import derive_grid
from raytrain.tracking import Destination, Tracker
from tests.report.made_up import fill_grid, start_run
from tests.support.runs import mlflow_runs

CLASSES = ("a", "b", "c")
QUIET = {"ensemble.stack_epochs": 1, "report.automatic": False, "tracking.log_model": False}


def run_grid(root, rates=(0.001,)):
    settings = {"grid": {"architectures": ["net"], "learning_rates": rates, "max_epochs": 9}}
    grid = fill_grid(start_run(root / "grid", "grid", settings, CLASSES))
    derive_grid(grid)
    return grid


def adopted(grid, settings=QUIET, count=None):
    """The ensemble, once it has taken the first `count` of the grid's models."""
    origin = from_grid.origin_of(grid)
    folder = start_run(grid.path.parent / "ensemble", "ensemble", settings, CLASSES, grid=origin)
    for member in origin.members[:count]:
        from_grid.adopt(member, grid, folder, lambda rows: np.zeros((len(rows), 3), np.float32))
    return folder


@pytest.mark.parametrize(("size", "counts"), [(3, [1, 1, 1]), (30, [16, 7, 7])])
def test_the_stacks_sample_has_every_class_and_keeps_their_shares(tmp_path, monkeypatch, size, counts):
    monkeypatch.setattr(from_grid, "STACK_IMAGES", size)
    folder = adopted(run_grid(tmp_path))
    assert list(np.bincount(folder.images_in("train").target)) == [30, 16, 14]
    for member in folder.info.from_grid.members:
        sample = np.bincount(folder.targets(member.id, "train"))
        assert (sample.sum(), sample.all()) == (size, True)
        assert list(sample) == pytest.approx(counts, abs=size / 30)


def test_a_later_member_looks_at_the_same_images_as_the_earlier_ones(tmp_path, monkeypatch):
    grid = run_grid(tmp_path)
    with monkeypatch.context() as earlier:
        earlier.setattr(from_grid, "_stack_rows", lambda *_: np.arange(8))
        adopted(grid, count=1)
    folder = adopted(grid)
    assert [list(folder.rows(member.id, "train")) for member in folder.info.from_grid.members] == [list(range(8))] * 2


def test_only_settings_that_are_used_are_held_fixed(tmp_path):
    grid = run_grid(tmp_path)
    before = derive_ensemble(adopted(grid))
    unused = {"precision": "fp32", "ensemble.head_epochs": 0, "ensemble.finetune_epochs": 0}
    assert derive_ensemble(adopted(grid, QUIET | unused)).metrics.equals(before.metrics)
    with pytest.raises(InputError, match=r"ensemble\.batch_size was 32 and is now 8"):
        adopted(grid, QUIET | {"ensemble.batch_size": 8})


def test_mlflow_marks_a_member_that_a_new_winner_replaced(tmp_path):
    def mirrored(rates):
        folder = adopted(run_grid(tmp_path, rates))
        with Tracker(Destination.of(folder.path), folder) as tracker:
            result = publish(job_named("ensemble"), folder, tracker)
        return result, mlflow_runs(f"sqlite:///{tmp_path}/mlflow.db", "ensemble")[2]

    first, before = mirrored([0.001])
    grown, after = mirrored([0.001, 0.002, 0.003, 0.004, 0.005, 0.006])
    replaced = [record.label for record in first.records if record not in grown.records]
    marked = {name: child for name, child in after.items() if child.data.tags["status"] == "superseded"}
    assert replaced
    assert {child.info.run_id for child in marked.values()} == {before[label].info.run_id for label in replaced}
    assert all("superseded" in name for name in marked)
    assert after.keys() - marked.keys() == set(grown.metrics.model)
