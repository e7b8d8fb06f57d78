"""Jobs through the real `ray job submit`, on nodes with logical GPUs, S3 and an MLflow server."""

import re
import shutil
import time

import pandas as pd
import pytest
import s3fs
import yaml
from upath import UPath

from tests.support.cluster import JobServer, confined, job_server
from tests.support.processes import ROOT, Command, free_port, mlflow_server, serving, settings_file, wait_until
from tests.support.runs import assert_mirrored, assert_same_tables, fit_config, grid_config, mlflow_runs

slow = pytest.mark.slow


@pytest.fixture(scope="module")
def s3():
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with serving(url, "moto.server", "-H", "127.0.0.1", "-p", port):
        s3fs.S3FileSystem(endpoint_url=url).mkdir("bucket")
        yield UPath("s3://bucket/", endpoint_url=url, use_listings_cache=False)


@pytest.fixture(scope="module")
def tracking(tmp_path_factory):
    port = free_port()
    with mlflow_server(tmp_path_factory.mktemp("mlflow"), port):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture(scope="module")
def caches(tmp_path_factory):
    return tmp_path_factory.mktemp("nodes")


@pytest.fixture(scope="module")
def cluster(s3, tracking, caches):
    with job_server(AWS_ENDPOINT_URL=s3.storage_options["endpoint_url"], MLFLOW_TRACKING_URI=tracking) as server:
        for name in ("first", "second"):
            server.add_node(name, caches / name)
        yield server


def assert_no_workers_left(cluster):
    wait_until(lambda: not cluster.owner.named(r"ray::\w*(Train|Synchronization|PlacementGroup|JobSupervisor)"), 60)


def test_a_job_from_a_checkout_reads_and_writes_s3_and_logs_to_the_server(experiment, cluster, s3, tracking, caches):
    job, data, *settings = experiment.words
    s3.fs.put(f"{data if data.is_dir() else data.parent}/", f"bucket/{job}-data", recursive=True)
    source, run = s3 / f"{job}-data" / ("" if data.is_dir() else data.name), s3 / f"{job}-run"
    with cluster.submit(job, source, *settings, "--out", run, options=["--working-dir", "."], cwd=ROOT) as submitted:
        assert submitted.finish() == 0
    assert "Asking the Ray cluster for 0.25 GPU and 1 CPU" in submitted.stdout
    assert "cannot use the GPU that it was given" in submitted.stdout
    assert not re.search(r"Traceback|pid=|not-a-real-secret", submitted.stdout)
    assert_same_tables(run, experiment.reference)
    assert all(any((caches / name / "shipped").glob("*.npy")) for name in ("first", "second"))
    assert mlflow_runs(tracking, run.name)[1].info.status == "FINISHED"
    if job == "grid":
        assert_mirrored(tracking, run)
    assert not any(
        b"not-a-real-secret" in content for content in s3.fs.cat(run.path, recursive=True, on_error="omit").values()
    )


def test_a_run_folder_that_would_vanish_with_the_job_is_refused(cluster, scans, tmp_path):
    (tmp_path / "note.txt").write_text("something to upload")
    with cluster.submit("grid", scans, options=["--working-dir", "."], cwd=tmp_path) as submitted:
        assert submitted.finish() != 0
    assert re.search("temporary folder, and would be lost. Give --out an s3://", submitted.stdout)


@slow
def test_a_run_folder_that_workers_cannot_reach_is_refused(cluster, grid, tmp_path):
    """/proc/self/cwd is another folder in each process, as a local path is on each node."""
    entrypoint = ["env", "-C", tmp_path, "python", "-m", "raytrain", *grid.words, "--out", "/proc/self/cwd/run"]
    with cluster.job("submit", "--", *entrypoint) as submitted:
        assert submitted.finish() != 0
    assert "cannot reach /proc/self/cwd/run. Give --out an s3://" in submitted.stdout


@slow
def test_losing_a_node_loses_no_work(experiment, cluster, caches, tmp_path):
    run = tmp_path / f"lost-{experiment.words[0]}"
    with cluster.submit(*experiment.words, "--out", run) as submitted:
        submitted.wait_for(lambda: experiment.has_checkpoint(run) and len(cluster.owner.named(experiment.worker)) == 2)
        cluster.lose_node("first")
        shutil.rmtree(caches / "first", ignore_errors=True)
        cluster.add_node("first", caches / "first")
        assert submitted.finish() == 0
    assert_same_tables(run, experiment.reference)
    assert_no_workers_left(cluster)


@slow
def test_a_search_keeps_both_nodes_busy_writes_s3_and_outlives_one(cluster, scans, s3, tracking, caches, tmp_path):
    config, run = fit_config(tmp_path, epochs=15), s3 / "fit-run"
    config["resources"]["gpus_per_trial"] = 1
    with cluster.submit("fit", scans, "--config", settings_file(tmp_path, config), "--out", run) as submitted:
        submitted.wait_for(
            lambda: len(cluster.owner.named(r"ray::\w+Trainable")) == 2 and "-tuned-" in submitted.stdout, 300
        )
        cluster.lose_node("first")
        cluster.add_node("first", caches / "first")
        assert submitted.finish() == 0
    search = pd.read_csv((run / "search.csv").open("rb"))
    assert (len(search), "failed" in set(search.status)) == (6, False)
    assert mlflow_runs(tracking, run.name)[1].info.status == "FINISHED"
    assert_no_workers_left(cluster)


@slow
def test_a_stopped_job_leaves_nothing_running_and_continues(grid, cluster, tracking, tmp_path):
    run = tmp_path / "stopped"
    words = [*grid.words, "--set", "resources.cpus_per_trial=1", "--set", "grid.repeats=4", "--out", run]
    with cluster.submit(*words, options=["--submission-id", "stopped"]) as submitted:
        submitted.wait_for(lambda: grid.has_checkpoint(run))
        with cluster.job("stop", "stopped") as stop:
            assert stop.finish() == 0
        assert_no_workers_left(cluster)
    _, parent, children = mlflow_runs(tracking, "stopped")
    assert parent.info.status == "KILLED"
    assert "RUNNING" not in {child.info.status for child in children.values()}
    with cluster.submit(*words) as again:
        assert again.finish() == 0
    for name in ("trials.csv", "epochs.csv"):
        ours, theirs = (pd.read_csv(folder / name) for folder in (run, grid.reference))
        ours, shared = ours[ours.trial_id.isin(theirs.trial_id)], theirs.columns.difference(["seconds", "weights_kept"])
        pd.testing.assert_frame_equal(ours[shared].reset_index(drop=True), theirs[shared], check_exact=True)
    assert_mirrored(tracking, run)


@slow
def test_a_trial_that_runs_out_of_gpu_memory_gets_a_larger_share(cluster, scans, tmp_path):
    config = settings_file(
        tmp_path, grid_config(architectures=["tests.support.networks:hungry"], learning_rates=[0.01])
    )
    with cluster.submit("grid", scans, "--config", config, "--out", tmp_path / "hungry") as submitted:
        assert submitted.finish() == 0
    assert re.findall(r"again with ([\d.]+) GPU", submitted.stdout) == ["0.5", "1"]
    assert set(pd.read_csv(tmp_path / "hungry/trials.csv").status) == {"ok"}


@slow
def test_an_unmet_request_is_explained_and_ends_the_run(experiment, cluster, tmp_path):
    impossible = ["--set", "resources.cpus_per_trial=64", "--set", "resources.wait_minutes=0.1"]
    with cluster.submit(*experiment.words, *impossible, "--out", tmp_path / "unmet") as submitted:
        assert submitted.finish() != 0
    assert re.search(r"Waiting for 0.25 GPU and 64 CPUs: no live node has that.*Gave up after", submitted.stdout, re.S)
    assert_no_workers_left(cluster)


@slow
def test_the_autoscaler_adds_gpu_workers_from_zero_and_removes_them(grid, tmp_path):
    from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID, FakeMultiNodeProvider

    port, dashboard = free_port(), free_port()
    provider = {"type": "external", "module": f"{FakeMultiNodeProvider.__module__}.FakeMultiNodeProvider"}
    provider |= {"gcs_address": f"127.0.0.1:{port}", "head_node_id": FAKE_HEAD_NODE_ID}
    provider |= dict.fromkeys(["launch_multiple", "use_node_id_as_ip", "disable_node_updaters"], True)
    commands = ["initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray"]
    worker = {"CPU": 1, "GPU": 1, "object_store_memory": 200 * 2**20}
    config = {
        "cluster_name": "local",
        "max_workers": 2,
        "idle_timeout_minutes": 0.1,
        "provider": provider | {"disable_launch_config_check": True},
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 2}, "node_config": {}, "max_workers": 0},
            "gpu": {"resources": worker, "node_config": {}, "min_workers": 0, "max_workers": 2},
        },
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
    } | {f"{stage}_commands": [] for stage in commands}
    (tmp_path / "cluster.yaml").write_text(yaml.safe_dump(config))
    words = ["ray", "start", "--head", "--block", "--num-cpus=2", f"--port={port}", f"--dashboard-port={dashboard}"]
    words += [
        f"--autoscaling-config={tmp_path}/cluster.yaml",
        "--dashboard-agent-listen-port=0",
        "--disable-usage-stats",
    ]
    variables = {"RAY_FAKE_CLUSTER": 1, "AUTOSCALER_UPDATE_INTERVAL_S": 1, "RAY_enable_autoscaler_v2": 1}
    variables |= dict.fromkeys(["RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"], FAKE_HEAD_NODE_ID)
    variables |= {"RAYTRAIN_WORKER_GPUS": 1, "RAYTRAIN_WORKER_CPUS": 1}
    with confined() as confinement, Command(*words, **confinement, **variables) as head:
        server = JobServer(head, f"http://127.0.0.1:{dashboard}", confinement)

        def workers():
            return len(head.named(".*/raylet$")) - 1

        head.wait_for(lambda: "Ray runtime started" in head.stdout and workers() == 0)
        time.sleep(5)
        assert workers() == 0
        with server.submit(*grid.words, "--out", tmp_path / "run") as submitted:
            submitted.wait_for(lambda: workers() == 2)
            assert submitted.finish() == 0
        head.wait_for(lambda: workers() == 0)
    assert "Asking the Ray cluster for 0.25 GPU and 1 CPU" in submitted.stdout
    assert_same_tables(tmp_path / "run", grid.reference)
