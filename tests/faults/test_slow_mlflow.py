"""A real MLflow server behind a proxy that holds requests. These tests go by the order of events, not by the clock."""

import json
import shutil
import threading
import uuid
from dataclasses import replace

import pandas as pd
import pytest
import yaml
from mlflow import MlflowClient

from raytrain.jobs import driver, job_named
from raytrain.store import RunFolder
from raytrain.tracking import Destination, Tracker, runs
from raytrain.tracking import tracker as tracker_module
from tests.faults.proxy import proxy_to
from tests.support.processes import ROOT, finished, free_port, mlflow_server, raytrain, wait_until
from tests.support.runs import assert_mirrored, assert_same_tables, mlflow_runs

NEW_RUN, POINTS, TAGS, STATUS = (
    ("runs/create", "tags"),
    ("runs/log-batch", "metrics"),
    ("runs/log-batch", "tags"),
    ("runs/update", "status"),
)


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    port = free_port()
    with mlflow_server(tmp_path_factory.mktemp("mlflow"), port):
        yield port


@pytest.fixture
def proxy(port):
    with proxy_to(port) as proxy:
        yield proxy


@pytest.fixture
def run(tmp_path):
    return tmp_path / uuid.uuid4().hex


@pytest.fixture
def folder(run, monkeypatch):
    """A finished grid that MLflow has not seen."""
    monkeypatch.setattr(tracker_module, "SECONDS_BETWEEN_ROUNDS", 0.05)
    shutil.copytree(ROOT / "tests/store/released/format-1/grid", run)
    (run / "run.json").write_text(json.dumps(json.loads((run / "run.json").read_text()) | {"id": run.name}))
    settings = yaml.safe_load((run / "config.yaml").read_text())
    (run / "config.yaml").write_text(yaml.safe_dump(settings | {"report": {"automatic": False}}))
    return RunFolder.open(run)


def stored_runs(proxy, run):
    """Every run of the folder that is not deleted, whatever its parent."""
    client = MlflowClient(proxy.uri)
    ours = f"tags.`raytrain.folder_id` = '{RunFolder.open(run).info.id}'"
    return client.search_runs([found.experiment_id for found in client.search_experiments()], ours)


def assert_logged_once(proxy, run):
    client, _, children = mlflow_runs(proxy.uri, run.name)
    stored = stored_runs(proxy, run)
    assert [each.info.status for each in stored] == ["FINISHED"] * (1 + len(children))
    for each in stored:
        for name in each.data.metrics:
            steps = sorted(point.step for point in client.get_metric_history(each.info.run_id, name))
            assert steps == list(range(steps[0], steps[-1] + 1)), name
    if RunFolder.open(run).info.job == "grid":
        assert_mirrored(proxy.uri, run)
    else:
        assert set(children) == set(pd.read_csv(run / "metrics.csv").model)


def publish(proxy, folder, **options):
    with Tracker(Destination(proxy.uri), folder) as tracker:
        driver.publish(job_named("grid"), folder, tracker, **options)


def training(folder):
    """The parent, and a trial after its second epoch."""
    record = next(iter(folder.records().values()))
    running = replace(record, status="unfinished", histories={2: record.history[:3]})
    return runs.parent_run(folder), runs.trial_run(running, {record.rule: "running"})


def wait_for_finished_runs(proxy, run):
    expected = 1 + len(pd.read_csv(run / "trials.csv"))
    wait_until(lambda: sum(each.info.status == "FINISHED" for each in stored_runs(proxy, run)) == expected)


@pytest.mark.slow
def test_training_ends_and_the_tables_are_written_while_mlflow_has_not_answered(experiment, run, proxy):
    hold = proxy.hold(*NEW_RUN)
    variables = {"MLFLOW_TRACKING_URI": proxy.uri, "MLFLOW_HTTP_REQUEST_TIMEOUT": 3600}
    records = len(list(experiment.reference.glob("records/*.json")))
    with raytrain(*experiment.words, "--out", run, **variables) as command:
        command.wait_for(lambda: hold.client)
        assert len(list(run.glob("records/*.json"))) < records, "there was no training left to hold up"
        command.wait_for(lambda: all((run / table.name).exists() for table in experiment.reference.glob("*.csv")), 300)
        assert_same_tables(run, experiment.reference)
        assert (hold.client_is_waiting(), stored_runs(proxy, run)) == (True, [])
        hold.release()
        assert (command.finish(), "MLflow at" in command.stderr) == (0, False)
    assert_logged_once(proxy, run)


@pytest.mark.slow
def test_requests_that_time_out_and_take_effect_after_the_command_are_put_right_by_report(grid, run, proxy):
    holds = [proxy.hold(*NEW_RUN), proxy.hold(*POINTS)]
    with raytrain(*grid.words, "--out", run, MLFLOW_TRACKING_URI=proxy.uri, MLFLOW_HTTP_REQUEST_TIMEOUT=3) as command:
        assert (command.finish(), "Training goes on" in command.stderr) == (0, True)
    assert_same_tables(run, grid.reference)
    for hold in holds:
        assert not hold.client_is_waiting()
        hold.release()
    assert "RUNNING" in {each.info.status for each in stored_runs(proxy, run)}
    assert finished("report", run, MLFLOW_TRACKING_URI=proxy.uri).status == 0
    assert_logged_once(proxy, run)


@pytest.mark.parametrize("late", [NEW_RUN, POINTS, TAGS], ids=["run", "points", "tags"])
def test_a_request_that_takes_effect_after_its_retry_leaves_no_duplicate(folder, run, proxy, late):
    hold = proxy.hold(*late)
    with Tracker(Destination(proxy.uri), folder) as tracker:
        tracker.mirror(*training(folder))
        hold.drop_client()
        driver.publish(job_named("grid"), folder, tracker)
        wait_for_finished_runs(proxy, run)
        hold.release()
    assert_logged_once(proxy, run)


def test_scores_that_arrive_after_their_retry_are_stored_once(folder, run, proxy):
    hold = proxy.hold(*POINTS)
    with Tracker(Destination(proxy.uri), folder) as tracker:
        driver.publish(job_named("grid"), folder, tracker)
        hold.drop_client()
        wait_for_finished_runs(proxy, run)
        hold.release()
    assert_logged_once(proxy, run)


def test_a_score_that_changes_shows_its_newest_value_even_if_lower(folder, run, proxy):
    for score in (0.9, 0.5, 0.9, 0.2):
        with Tracker(Destination(proxy.uri), folder) as tracker:
            tracker.mirror(replace(runs.parent_run(folder), status="FINISHED", metrics={"test_auc": score}))
        assert [each.data.metrics for each in stored_runs(proxy, run)] == [{"test_auc": score}]


def test_a_late_request_to_reopen_a_run_does_not_leave_it_running(folder, run, proxy):
    publish(proxy, folder)
    hold = proxy.hold(*STATUS)
    with Tracker(Destination(proxy.uri), folder) as tracker:
        tracker.mirror(runs.parent_run(folder))
        hold.drop_client()
        wait_until(lambda: mlflow_runs(proxy.uri, run.name)[1].info.status == "RUNNING")
        driver.publish(job_named("grid"), folder, tracker)
        wait_for_finished_runs(proxy, run)
        hold.release()
    assert_logged_once(proxy, run)


@pytest.mark.parametrize("late", [NEW_RUN, POINTS], ids=["run", "points"])
def test_a_command_ends_without_an_answer_and_its_late_request_spoils_nothing(folder, run, proxy, monkeypatch, late):
    notices, hold = [], proxy.hold(*late)
    with monkeypatch.context() as patch:
        patch.setattr(tracker_module, "GRACE_SECONDS", 0)
        patch.setattr(tracker_module.logger, "warning", notices.append)
        with Tracker(Destination(proxy.uri), folder) as tracker:
            tracker.mirror(*training(folder))
            wait_until(lambda: hold.client)
    assert (hold.client_is_waiting(), "lacks part of this run (it is slow)" in notices[0]) == (True, True)
    publish(proxy, folder)
    hold.release()
    wait_until(lambda: "raytrain-mlflow" not in {thread.name for thread in threading.enumerate()})
    publish(proxy, folder)
    assert_logged_once(proxy, run)


@pytest.mark.parametrize("store", ["server", "database"])
def test_a_report_that_the_folder_has_discarded_leaves_mlflow_too(folder, run, proxy, store):
    uri = proxy.uri if store == "server" else f"sqlite:///{run.parent}/mlflow.db"

    def files_after(**options):
        with Tracker(Destination(uri), folder) as tracker:
            driver.publish(job_named("grid"), folder, tracker, **options)
        client, parent, _ = mlflow_runs(uri, run.name)
        return {file.path for file in client.list_artifacts(parent.info.run_id)}

    tables = {"trials.csv", "epochs.csv", "comparison.csv"}
    assert files_after(report=lambda *_: (run / "report.html").write_text("Old.")) == tables | {"report.html"}
    assert files_after() == tables
