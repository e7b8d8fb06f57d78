"""After each fault, the tables are those of an undisturbed run."""

import subprocess
import time
from contextlib import suppress

import pandas as pd
import psutil
import pytest

from tests.support.processes import finished, free_port, mlflow_server, raytrain, settings_file, wait_until
from tests.support.runs import assert_mirrored, assert_same_tables, grid_config, mlflow_runs

slow = pytest.mark.slow


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


def store_of(run):
    return f"sqlite:///{run.parent}/mlflow.db"


def assert_continues(experiment, run):
    assert finished(*experiment.words, "--out", run).status == 0
    assert_same_tables(run, experiment.reference)
    assert not experiment.has_checkpoint(run)
    if experiment.words[0] == "grid":
        assert_mirrored(store_of(run), run)


def test_a_killed_worker_is_replaced_and_a_second_command_is_refused_meanwhile(experiment, run):
    with raytrain(*experiment.words, "--out", run) as command:
        command.wait_for(lambda: experiment.has_checkpoint(run))
        command.named(experiment.worker)[0].kill()
        second = finished(*experiment.words, "--out", run)
        assert (second.status, "is in use by process" in second.stderr) == (2, True)
        assert command.finish() == 0
        wait_until(lambda: not command.living(), 20)
    assert_continues(experiment, run)


@slow
def test_a_killed_driver_leaves_no_process_and_its_run_continues(experiment, run):
    with raytrain(*experiment.words, "--out", run) as command:
        command.wait_for(lambda: experiment.has_checkpoint(run))
        time.sleep(2)
        command.living()
        command.process.kill()
        command.finish()
        assert_continues(experiment, run)
        wait_until(lambda: not command.living(), 90)


def test_ctrl_c_ends_with_130_and_a_half_written_checkpoint_costs_only_time(experiment, run):
    with raytrain(*experiment.words, "--out", run) as command:
        command.wait_for(lambda: experiment.has_checkpoint(run))
        time.sleep(1.5)
        command.interrupt()
        assert (command.finish(60), "Traceback" in command.stderr) == (130, False)
        wait_until(lambda: not command.living(), 20)
    _, parent, children = mlflow_runs(store_of(run), "run")
    assert parent.info.status == "KILLED"
    assert "RUNNING" not in {child.info.status for child in children.values()}
    for pattern in ("*.pt", "checkpoint_manager_snapshot.json"):
        for path in sorted((run / "_work/checkpoints").rglob(pattern))[:1]:
            path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert_continues(experiment, run)


@slow
def test_a_spent_budget_ends_the_run_with_checkpoints_to_continue_from(grid, run):
    budget = ["--set", "resources.checkpoint_seconds=3600", "--set", "grid.max_epochs=500"]
    budget += ["--set", "grid.stoppers=[{rule: fixed, epochs: 500}]", "--set", "resources.max_hours=0.012"]
    command = finished(*grid.words, *budget, "--out", run)
    assert (command.status, "max_hours is spent" in command.stderr) == (1, True)
    assert set(pd.read_csv(run / "trials.csv").status) == {"unfinished"}
    assert grid.has_checkpoint(run)


@pytest.fixture
def small_disk(tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", tmp_path], capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


@slow
def test_a_full_disk_ends_the_run_with_one_message_and_loses_nothing(grid, small_disk):
    run = small_disk / "run"
    with raytrain(*grid.words, "--out", run) as command:
        command.wait_for(lambda: any(run.glob("records/*.json")))
        with (small_disk / "filler").open("wb", buffering=0) as filler:
            while command.process.poll() is None:
                with suppress(OSError):
                    filler.write(bytes(2**24))
                time.sleep(0.01)
        assert (command.finish(), "The disk is full" in command.stderr, "Traceback" in command.stderr) == (
            1,
            True,
            False,
        )
    (small_disk / "filler").unlink()
    assert_continues(grid, run)


@slow
def test_a_tracking_server_that_is_down_for_a_while_is_filled_in(grid, run, tmp_path):
    port = free_port()
    uri = f"http://someone:hunter2@127.0.0.1:{port}"
    with (
        mlflow_server(tmp_path, port) as server,
        raytrain(*grid.words, "--out", run, MLFLOW_TRACKING_URI=uri) as command,
    ):
        command.wait_for(lambda: any(run.glob("records/*.json")))
        time.sleep(2)
        for process in server.living():
            process.kill()
        assert command.finish() == 0
    assert "lacks part of this run" in command.stderr
    assert_same_tables(run, grid.reference)
    with mlflow_server(tmp_path, port):
        report = finished("report", run, MLFLOW_TRACKING_URI=uri)
        assert_mirrored(uri, run)
    written = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    printed = [text.encode() for ran in (command, report) for text in (ran.stdout, ran.stderr)]
    assert not any(b"hunter2" in content for content in written + printed)


@slow
def test_720_trials_complete_with_720_mlflow_runs_and_flat_memory(scans, run, tmp_path):
    rates = [round(0.001 * (k / 5 + 1), 4) for k in range(30)]
    config = grid_config(learning_rates=rates, repeats=24, stoppers=["fixed"], max_epochs=10, batch_size=128)
    resident = {}
    with raytrain("grid", scans, "--config", settings_file(tmp_path, config), "--out", run) as command:
        for count in (144, 700):
            command.wait_for(lambda count=count: len(list(run.glob("records/*.json"))) >= count, 900)
            resident[count] = psutil.Process(command.process.pid).memory_info().rss
        assert command.finish() == 0
    print(resident)
    assert resident[700] < 1.1 * resident[144]
    assert len(pd.read_csv(run / "trials.csv")) == 720
    assert_mirrored(store_of(run), run)
