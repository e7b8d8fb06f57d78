"""From a run folder's records to its tables, its report and its mirror in MLflow."""

from raytrain.console import show_notices
from raytrain.files import Place
from raytrain.store import RunFolder
from raytrain.store.ensemble_results import EnsembleResult, derive_ensemble
from raytrain.store.grid_results import GridResult, derive_grid
from raytrain.store.lock import locked
from raytrain.tracking import Destination, Tracker, runs


def publish_grid(folder: RunFolder, tracker: Tracker) -> GridResult:
    result = derive_grid(folder)
    tracker.mirror(*runs.grid_runs(folder, result))
    return result


def publish_ensemble(folder: RunFolder, tracker: Tracker) -> EnsembleResult:
    result = derive_ensemble(folder)
    tracker.mirror(*runs.ensemble_runs(folder, result))
    return result


def rebuild_report(run: Place) -> GridResult | EnsembleResult:
    """Rebuild a run's tables, figures and report from its records, and fill in whatever MLflow lacks."""
    show_notices()
    folder = RunFolder.open(run)
    with locked(folder), Tracker(Destination.of(folder.path), folder) as tracker:
        return publish_grid(folder, tracker) if folder.info.job == "grid" else publish_ensemble(folder, tracker)
