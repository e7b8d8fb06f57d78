"""Either kind of unit under either of Ray's libraries."""

import pytest

from raytrain.files import cache_folder
from raytrain.jobs.driver import run_job
from raytrain.jobs.ensemble import Ensemble
from raytrain.jobs.grid import Grid
from raytrain.jobs.job import TRAIN, TUNE
from tests.support.runs import MEMBERS, assert_same_tables, ensemble_config, grid_config

pytestmark = pytest.mark.usefixtures("shared_ray")


def run_on(supervisor, job, data, config, out):
    job.runs_on = supervisor
    return run_job(job, data, config | {"tracking": {"log_model": False}}, None, out)


@pytest.mark.parametrize("job", [Grid, Ensemble])
def test_tune_and_train_give_the_same_tables(job, scans, tmp_path):
    config = ensemble_config(tmp_path, MEMBERS[:1]) | grid_config(learning_rates=[0.01])
    tuned, trained = (run_on(one, job(), scans, config, tmp_path / one[-15:]) for one in (TUNE, TRAIN))
    assert tuned.is_complete
    assert_same_tables(tuned.folder, trained.folder)


@pytest.mark.parametrize("supervisor", [TUNE, TRAIN], ids=["tune", "train"])
def test_an_error_that_would_come_again_is_met_once(supervisor, scans, tmp_path):
    config = grid_config(architectures=["tests.support.networks:misshapen"], learning_rates=[0.01])
    result = run_on(supervisor, Grid(), scans, config, tmp_path / "run")
    assert set(result.trials.status) == {"failed"}
    assert "shape '[-1, 7, 11]' is invalid" in result.trials.stop_reason[0]
    attempts = list(cache_folder().glob("attempt-*"))
    assert len(attempts) == 1
    attempts[0].unlink()
