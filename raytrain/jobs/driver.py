"""The steps of every job: prepare, check, train, and publish the tables, the report and the MLflow runs."""

import logging
import math
import time
from collections.abc import Callable, Mapping
from typing import Any

from raytrain.config import Config, Settings
from raytrain.config.changes import changed_values
from raytrain.config.command_line import command_line
from raytrain.console import show_notices
from raytrain.errors import InputError
from raytrain.files import Place, locate
from raytrain.jobs import job_named
from raytrain.jobs.job import Job, Overrides, Run
from raytrain.report import build_report, refresh_report
from raytrain.results.result import Result
from raytrain.store import RunFolder
from raytrain.store.continuation import check_folder, check_settings, start, with_own_split
from raytrain.store.lock import check_free, check_held, locked
from raytrain.store.placement import check_durable
from raytrain.store.session import Session
from raytrain.tracking import Destination, Tracker

logger = logging.getLogger(__name__)


def run_job[R: Result](job: Job[Any, R], data: Place, config: Config, overrides: Overrides, out: Place | None) -> R:
    run = prepare(job, data, config, overrides, out)
    work, folder = job.work(run, run.remaining()), run.folder
    with locked(folder) as lock:
        folder.reload()
        if not run.is_continued and folder.holds_work():
            raise InputError(
                f"Another command has just trained in {folder.path}. Run this one again, to continue that."
            )
        start(folder, job.name, run.settings, run.dataset, data, run.command, job.origin)
        logger.info(f"Run folder: {folder.path}")
        for name in sorted(run.damaged):
            folder.forget(name)
        with Tracker(run.destination, folder) as tracker:
            try:
                job.execute(work, Session(folder, lock, run.dataset, run.deadline), tracker)
            finally:
                check_held(folder, lock)
                result = publish(job, folder, tracker)
        if result.is_complete:
            folder.drop_checkpoints()
    return result


def prepare(job: Job[Any, Any], data: Place, config: Config, overrides: Overrides, out: Place | None) -> Run:
    """The quick checks first, then the data: listed, split and decoded into the cache."""
    show_notices()
    settings, overrides = job.settings(config, overrides, {}), dict(overrides or {})
    folder = RunFolder(locate(out) if out else job.default_folder(data, config))
    destination = Destination.of(folder.path)
    check_durable(folder.path, destination.database)
    check_folder(folder, job.name, job.origin)
    if is_continued := folder.holds_work():
        given, settings = settings, _over_own_settings(job, folder, config, overrides)
        if kept := changed_values(given.written(), settings.written()):
            logger.info(f"Keeping the run's own settings for {', '.join(kept)}.")
        overrides = kept | overrides
    deadline = time.time() + 3600 * (settings.resources.max_hours or math.inf)
    check_settings(folder, settings, job.changes(folder, settings) if is_continued else [])
    check_free(folder)
    dataset = job.load(data, settings)
    settings.calibration.check(dataset.classes)
    dataset = with_own_split(folder, dataset) if is_continued else dataset
    command = command_line(job.name, data, config, overrides, out, job.options)
    return Run(job, command, settings, folder, destination, dataset, deadline, is_continued, folder.damaged())


def _over_own_settings(job: Job[Any, Any], folder: RunFolder, config: Config, overrides: Overrides) -> Settings:
    """The run's own file is taken as the folder reads it, since an earlier format's may mean something else today."""
    is_own_file = config and not isinstance(config, Mapping) and locate(config) == folder.path / "config.yaml"
    return job.settings(None if is_own_file else config, overrides, folder.settings.written())


def dry_run(run: Run) -> None:
    """Make every check that a run would, short of downloading weights, and show its plan."""
    work = run.job.work(run, run.job.plan(run.settings), may_download=False)
    planned, left = (
        {record.id for unit in units for record in unit.records} for units in (work.units, run.remaining())
    )
    run.job.show_plan(work, (planned or run.folder.finished()) - left)


def publish[R: Result](
    job: Job[Any, R], folder: RunFolder, tracker: Tracker, report: Callable[..., None] = refresh_report
) -> R:
    result = job.derive(folder)
    try:
        report(folder, result, job.report)
    finally:
        tracker.mirror(*job.tracked_runs(folder, result))
    return result


def rebuild_report(run: Place) -> Any:
    """Rebuild a run's tables, figures and report from its records, and fill in whatever MLflow lacks."""
    show_notices()
    folder = RunFolder.open(run)
    with locked(folder), Tracker(Destination.of(folder.path), folder) as tracker:
        return publish(job_named(folder.info.job), folder, tracker, build_report)
