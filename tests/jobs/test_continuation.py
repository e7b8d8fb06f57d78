"""Running a command again on a folder that holds work."""

import shutil

import pandas as pd
import pytest
from upath import UPath

import raytrain
from raytrain.demo import write_digits
from raytrain.jobs.driver import run_job
from raytrain.jobs.grid import Grid
from raytrain.store import RunFolder
from tests.store.test_formats import RELEASED, data_of
from tests.support.runs import grid_config, write_weights

pytestmark = pytest.mark.usefixtures("shared_ray")
NEWEST = {path.name: path for path in RELEASED}
OLDEST = {path.name: path for path in reversed(RELEASED)}


def test_keys_that_the_command_leaves_out_keep_the_runs_values_whatever_the_defaults(scans, tmp_path, monkeypatch):
    run = tmp_path / "run"
    first = raytrain.run_grid(scans, grid_config(learning_rates=[0.01], max_epochs=2), out=run)
    monkeypatch.setattr(Grid, "defaults", {"grid.optimizer": "sgd"})
    grown = raytrain.run_grid(scans, overrides={"grid.learning_rates": [0.01, 0.02]}, out=run)
    folder = RunFolder.open(run)
    assert (folder.settings.grid.optimizer, list(grown.trials.epochs)) == ("adam", [2] * 4)
    assert list(grown.trials.seconds[:2]) == list(first.trials.seconds)
    assert "grid.max_epochs=2" in folder.info.command


@pytest.mark.parametrize(
    "original", [OLDEST["grid"], NEWEST["grid"], OLDEST["ensemble"]], ids=lambda path: str(path)[-17:]
)
def test_a_released_run_grows_without_its_settings_file(original, tmp_path):
    run = shutil.copytree(original, tmp_path / "run")
    data, folder = data_of(run, write_digits(UPath(tmp_path / "all")), tmp_path / "digits"), RunFolder.open(run)
    overrides = {"report.automatic": False, "tracking.log_model": False}
    if folder.info.job == "grid":
        overrides["grid.learning_rates"] = [*folder.settings.grid.learning_rates, 0.0123]
    else:
        added = {"name": "test_resnet", "alias": "new", "weights": str(write_weights(tmp_path, "test_resnet"))}
        overrides["ensemble.members"] = [*folder.settings.written()["ensemble"]["members"], added]
    result = getattr(raytrain, f"run_{folder.info.job}")(data, overrides=overrides, out=run)
    old = {path.stem for path in original.glob("records/*.json")}
    new = [record for record in result.records if record.id not in old]
    assert (result.is_complete, len(result.records) - len(new)) == (True, len(old))
    assert {record.label or record.cell.learning_rate for record in new} in ({"new"}, {0.0123})
    assert set(pd.read_csv(original / "epochs.csv").train_loss.dropna()) < set(
        pd.read_csv(run / "epochs.csv").train_loss
    )


def test_a_lost_winner_is_trained_again_under_a_rule_that_is_no_longer_asked_for(scans, tmp_path):
    first = raytrain.run_grid(scans, grid_config(learning_rates=[0.01], max_epochs=3), out=tmp_path / "run")
    next(first.folder.glob("weights/*entropy*")).unlink()
    again = raytrain.run_grid(scans, overrides={"grid.stoppers": ["fixed"]}, out=first.folder)
    assert again.trials.set_index("stopper").weights_kept.to_dict() == dict.fromkeys(
        ["fixed", "entropy", "patience"], True
    )


def test_a_folder_that_another_command_filled_in_the_meantime_is_left_alone(scans, tmp_path):
    run, config = tmp_path / "run", grid_config(learning_rates=[0.01], max_epochs=1)

    class Slow(Grid):
        def load(self, data, settings):
            raytrain.run_grid(scans, config, overrides={"seed": 1}, out=run)
            return super().load(data, settings)

    with pytest.raises(raytrain.InputError, match="Another command has just trained"):
        run_job(Slow(), scans, config, None, run)
    assert RunFolder.open(run).settings.seed == 1
