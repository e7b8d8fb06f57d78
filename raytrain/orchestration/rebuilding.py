"""From a run folder's records to its tables, its report and its mirror in MLflow."""

import logging
from collections.abc import Callable

from raytrain.console import show_notices
from raytrain.files import Place
from raytrain.report import build_report, discard_report, is_current
from raytrain.store import RunFolder
from raytrain.store.ensemble_results import EnsembleResult, derive_ensemble
from raytrain.store.grid_results import GridResult, derive_grid
from raytrain.store.lock import locked
from raytrain.store.weights import read_weights
from raytrain.tracking import Destination, Tracker, runs

logger = logging.getLogger(__name__)

Reporter = Callable[[RunFolder, GridResult | EnsembleResult], None]


def refresh_report(folder: RunFolder, result: GridResult | EnsembleResult) -> None:
    """Leave a current report or none. Hours of training do not end in an error on the report's account."""
    try:
        if is_current(folder):
            return
        if folder.settings.report.automatic:
            logger.info("Building the report.")
            build_report(folder, result)
        else:
            discard_report(folder)
    except Exception as error:
        logger.warning(
            f"The report could not be built ({type(error).__name__}: {error}). The tables are complete, and "
            f"`raytrain report {folder.path}` tries again."
        )


def publish_grid(folder: RunFolder, tracker: Tracker, report: Reporter = refresh_report) -> GridResult:
    result = derive_grid(folder)
    try:
        report(folder, result)
    finally:
        tracker.mirror(*runs.grid_runs(folder, result))
    return result


def publish_ensemble(folder: RunFolder, tracker: Tracker, report: Reporter = refresh_report) -> EnsembleResult:
    result = derive_ensemble(folder)
    try:
        report(folder, result)
    finally:
        tracker.mirror(*runs.ensemble_runs(folder, result))
    return result


def rebuild_report(run: Place) -> GridResult | EnsembleResult:
    """Rebuild a run's tables, figures and report from its records, and fill in whatever MLflow lacks."""
    show_notices()
    folder = RunFolder.open(run)
    publish = publish_grid if folder.info.job == "grid" else publish_ensemble
    with locked(folder), Tracker(Destination.of(folder.path), folder) as tracker:
        for unit in {member.id for member in folder.members} & folder.finished() if folder.info.job != "grid" else ():
            read_weights(folder.weights_path(unit))
        return publish(folder, tracker, build_report)
