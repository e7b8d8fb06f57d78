"""The command as a user runs it, with a Ray of its own."""

import ipaddress
import re
import sys
from contextlib import suppress

import pandas as pd
import psutil
import pytest

from tests.support.processes import ROOT, Command, answers, finished, free_port, raytrain, settings_file, wait_until
from tests.support.runs import MEMBERS, ensemble_config, grid_config

pytestmark = pytest.mark.heavy
RECORD_CONNECTIONS = """
import os, sys
def record(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        address = arguments[1] if event == "socket.connect" else arguments[:1]
        if isinstance(address, tuple) and address[0] not in (None, "127.0.0.1", "::1", "localhost"):
            with open(os.environ["CONNECTIONS"], "a") as file:
                print(address[0], sys.argv, file=file)
            raise OSError("only loopback may be reached")
sys.addaudithook(record)
"""


def run_watched(tmp_path, *words):
    """From a home without Ray's bootstrap file. Any Python process's reach beyond loopback is stopped and noted."""
    (tmp_path / "sitecustomize.py").write_text(RECORD_CONNECTIONS)
    variables = {"HOME": tmp_path, "PYTHONPATH": f"{tmp_path}:{ROOT}", "CONNECTIONS": tmp_path / "connections"}
    listeners = set()
    with raytrain(
        *words, cwd=tmp_path, RAY_USAGE_STATS_ENABLED=None, MLFLOW_DISABLE_TELEMETRY=None, **variables
    ) as command:

        def has_ended():
            for process in command.living():
                with suppress(psutil.Error):
                    listeners.update(link.laddr.ip for link in process.net_connections() if link.status == "LISTEN")
            return command.process.poll() is not None

        wait_until(has_ended, 300)
        assert command.finish() == 0
        wait_until(lambda: not command.living(), 20)
    assert not (tmp_path / "connections").exists(), (tmp_path / "connections").read_text()
    assert listeners
    assert all(ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback for address in listeners), listeners
    return command


def test_a_grid_stays_on_this_machine_prints_calmly_and_shows_in_the_ui(scans, tmp_path):
    config = settings_file(tmp_path, grid_config() | {"report": {"automatic": True}})
    command = run_watched(tmp_path, "grid", scans, "--config", config)
    run = tmp_path / "runs/grid-scans-settings"
    assert len(pd.read_csv(run / "trials.csv")) == 4
    assert re.search(r"Against patience.*Wallis.*Best model, chosen on validation", command.stdout, re.S)
    assert "Asking this machine for 1 CPU and no GPU" in command.stderr
    assert len(command.stderr.splitlines()) < 12
    assert not re.search(r"\x1b|INFO|\wWarning|pid=", command.stdout + command.stderr)
    assert (run / "report.html").exists()
    assert "Started a local Ray instance" in (run / "_work/ray.log").read_text()
    port = free_port()
    with raytrain("ui", "--port", port, cwd=tmp_path) as ui:
        url = f"http://127.0.0.1:{port}/api/2.0/mlflow/experiments/get-by-name?experiment_name=raytrain"
        assert ui.wait_for(lambda: answers(url))


def test_an_ensemble_with_two_workers_stays_on_this_machine(manifest, tmp_path):
    config = settings_file(tmp_path, ensemble_config(tmp_path, MEMBERS[:1], workers_per_member=2))
    command = run_watched(tmp_path, "ensemble", manifest, "--config", config, "--out", "run")
    assert "Recommended, chosen on validation" in command.stdout
    assert not re.search(r"\x1b|INFO|\wWarning|pid=", command.stdout + command.stderr)


def test_a_dry_run_shows_the_papers_720_trials_and_writes_nothing(scans, tmp_path):
    command = finished("grid", scans, "--config", ROOT / "experiments/oct_paper.yaml", "--dry-run", cwd=tmp_path)
    assert (command.status, "720 results from 720 trials" in command.stdout) == (0, True)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("words", "variables", "message"),
    [
        (["grid", "nowhere"], {}, "nowhere"),
        (["grid", "DATA", "--set", "grid.max_epoch=1"], {}, "Did you mean grid.max_epochs?"),
        (["grid", "DATA", "--config", "gone.yaml"], {}, "no settings file"),
        (["grid", "DATA", "--out", "s3://bucket/run"], {}, "set MLFLOW_TRACKING_URI"),
        (["grid", "DATA", "--out", "s3://key:hunter2@bucket/run"], {}, "Leave credentials out"),
        (["grid", "DATA"], {"MLFLOW_TRACKING_URI": "./mlruns"}, "needs a server"),
        (["inspect", "."], {}, "images"),
        (["report", "."], {}, "not a run folder"),
        (["ui"], {}, "no MLflow store"),
    ],
)
def test_bad_input_gets_status_2_and_one_message(scans, tmp_path, words, variables, message):
    command = finished(*(scans if word == "DATA" else word for word in words), cwd=tmp_path, **variables)
    assert (command.status, command.stderr.count("Error:")) == (2, 1)
    assert message in command.stderr
    assert not re.search("Traceback|hunter2", command.stderr)
    assert not any(tmp_path.iterdir())


def test_a_terminal_that_takes_only_ascii_still_gets_its_answer(scans, tmp_path):
    command = finished("inspect", scans, cwd=tmp_path, PYTHONIOENCODING="ascii")
    assert (command.status, "NORMAL" in command.stdout) == (0, True)


def test_help_and_the_package_import_nothing_heavy():
    code = "import sys, raytrain.cli; print({'torch', 'ray', 'mlflow', 'pandas', 'pydantic'} & set(sys.modules))"
    with Command(sys.executable, "-c", code) as script:
        assert (script.finish(), script.stdout) == (0, "set()\n")


def test_the_training_layers_run_without_ray_mlflow_or_pydantic():
    modules = "raytrain.training.trial, raytrain.training.two_stage, raytrain.training.stack, raytrain.data"
    code = f"import sys; sys.modules.update(ray=None, mlflow=None, pydantic=None); import {modules}"
    with Command(sys.executable, "-c", code) as script:
        assert script.finish() == 0
