import shutil

import pytest
import yaml

from raytrain.jobs import driver, job_named
from raytrain.report import build, grid
from raytrain.store import RunFolder
from tests.report.reading import text


class Mirror:
    """Stands in for the tracker."""

    def __init__(self, *_):
        self.runs = []

    def mirror(self, *runs):
        self.runs += runs

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass


@pytest.fixture
def run(grid_report, tmp_path):
    return shutil.copytree(grid_report.path, tmp_path / "grid")


def change_settings(run, **sections):
    written = yaml.safe_load((run / "config.yaml").read_text())
    (run / "config.yaml").write_text(yaml.safe_dump(written | sections))


def publish(run):
    """The files that go to MLflow."""
    driver.publish(job_named("grid"), RunFolder.open(run), tracker := Mirror())
    return tracker.runs[0].files


def break_the_report(monkeypatch, error):
    def compose(*_):
        raise error

    monkeypatch.setattr(grid, "compose", compose)


@pytest.mark.parametrize("sections", [{}, {"resources": {"max_hours": 2}}, {"report": {"automatic": False}}])
def test_a_current_report_is_kept_without_building_it_again(run, monkeypatch, sections):
    page = (run / "report.html").read_bytes()
    break_the_report(monkeypatch, RuntimeError())
    change_settings(run, **sections)
    assert publish(run)["report.html"] == page


def test_a_new_margin_builds_it_again(run):
    change_settings(run, report={"margin": 0.2})
    assert b"The margin is 20 points" in publish(run)["report.html"]


def test_without_automatic_reports_a_stale_one_is_removed_until_asked_for(run, monkeypatch):
    change_settings(run, report={"automatic": False})
    next(run.glob("records/retinet-lr0.001-r0-entropy-*.json")).unlink()
    assert "report.html" not in publish(run)
    assert not any((run / name).exists() for name in ("report.html", "figures", "tables"))
    monkeypatch.setattr(driver, "Tracker", Mirror)
    driver.rebuild_report(run)
    assert "1 of 24 results missing" in text(RunFolder.open(run))


def test_a_fault_in_the_report_loses_neither_tables_nor_mirror(run, monkeypatch):
    notices = []
    monkeypatch.setattr(build.logger, "warning", notices.append)
    break_the_report(monkeypatch, RuntimeError("no ink"))
    change_settings(run, report={"margin": 0.2})
    assert set(publish(run)) == {"trials.csv", "epochs.csv", "comparison.csv"}
    assert "RuntimeError: no ink" in notices[0]


def test_ctrl_c_during_the_report_still_mirrors_the_run(run, monkeypatch):
    break_the_report(monkeypatch, KeyboardInterrupt())
    change_settings(run, report={"margin": 0.2})
    with pytest.raises(KeyboardInterrupt):
        driver.publish(job_named("grid"), RunFolder.open(run), tracker := Mirror())
    assert len(tracker.runs) == 1 + 24


def test_asking_for_the_report_builds_it_even_when_current_and_shows_its_faults(run, monkeypatch):
    monkeypatch.setattr(driver, "Tracker", Mirror)
    break_the_report(monkeypatch, RuntimeError("no ink"))
    with pytest.raises(RuntimeError, match="no ink"):
        driver.rebuild_report(run)
