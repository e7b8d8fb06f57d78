"""The package as pip installs it, away from the checkout."""

import sys

import pandas as pd
import pytest

from tests.support.cluster import job_server
from tests.support.processes import ROOT, Command, settings_file
from tests.support.runs import grid_config

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with Command(sys.executable, "-m", "pip", "install", "--no-deps", "--target", folder, ROOT) as pip:
        assert pip.finish() == 0
    return folder


def test_the_demo_runs(site, tmp_path):
    """Downloads the demo's pretrained models."""
    with Command(site / "bin/raytrain", "demo", cwd=tmp_path, PYTHONPATH=site) as demo:
        assert demo.finish(600) == 0
    assert pd.read_csv(tmp_path / "runs/demo-grid/trials.csv").test_accuracy.min() > 0.9
    assert pd.read_csv(tmp_path / "runs/demo-ensemble/metrics.csv").accuracy.max() > 0.9
    assert pd.read_csv(tmp_path / "runs/demo-fit/metrics.csv").accuracy.max() > 0.9
    assert (tmp_path / "runs/demo-ensemble/report.html").exists()


def test_a_job_uploads_only_its_settings_to_a_cluster_that_has_the_package(site, scans, tmp_path):
    desk, run = tmp_path / "desk", tmp_path / "run"
    desk.mkdir()
    settings = settings_file(desk, grid_config(architectures=["aoctnet"]) | {"report": {"automatic": True}})
    upload = ["--working-dir", "."]
    with job_server(PYTHONPATH=f"{site}:{ROOT}") as cluster:
        cluster.add_node("worker", tmp_path / "cache")
        where = ["python", "-c", "import raytrain; print(raytrain.__file__)"]
        with cluster.job("submit", *upload, "--", *where, cwd=desk) as asked:
            assert (asked.finish(), str(site) in asked.stdout) == (0, True)
        with cluster.submit("grid", scans, "--config", settings.name, "--out", run, options=upload, cwd=desk) as job:
            assert job.finish() == 0
    assert set(pd.read_csv(run / "trials.csv").status) == {"ok"}
    assert (run / "report.html").exists()
