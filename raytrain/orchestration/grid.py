"""The grid's driver."""

import time
from collections import defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd

from raytrain.config import Config
from raytrain.config.plan import PlannedTrial, plan_trials, rule_labels, unit_id
from raytrain.data import Dataset
from raytrain.files import Place
from raytrain.orchestration.rebuilding import publish_grid
from raytrain.orchestration.session import Prepared, Session, prepare
from raytrain.store.grid_results import GridResult, Winners
from raytrain.store.lock import check_held
from raytrain.store.records import TrialRecord

if TYPE_CHECKING:
    from raytrain.models.footprint import Footprint


def run_grid(
    data: Place, config: Config = None, *, overrides: Mapping[str, Any] | None = None, out: Place | None = None
) -> GridResult:
    """Train every architecture at every learning rate, and compare the stopping rules. Calling it again continues.

    `config` is a YAML file or a mapping of the same form, and `overrides` has dotted keys such as `grid.max_epochs`.
    """
    run = prepare("grid", data, config, overrides, out)
    trials = run.remaining_trials()
    footprints = _check(trials, run.dataset)
    with run.session() as session:
        try:
            _train(trials, footprints, session)
            while trials := _reopen_lost_winners(session):
                _train(trials, _check(trials, run.dataset), session)
        finally:
            check_held(session.folder, session.lock)
            result = publish_grid(session.folder, session.tracker)
        if result.is_complete:
            session.folder.drop_checkpoints()
    return result


def _check(trials: list[PlannedTrial], dataset: Dataset) -> dict[str, Footprint]:
    if not trials:  # a finished run needs neither torch nor Ray, which take seconds to import
        return {}
    from raytrain.orchestration.preflight import check_architectures, shape_of

    return check_architectures(trials, shape_of(dataset))


def _train(trials: list[PlannedTrial], footprints: dict[str, Footprint], session: Session) -> None:
    if trials:
        from raytrain.orchestration.sweep import run_sweep

        run_sweep(trials, footprints, session)


def _reopen_lost_winners(session: Session) -> list[PlannedTrial]:
    """Only once all else has finished: until then, the runner-up to an unfinished trial passes for a winner."""
    folder, rules = session.folder, defaultdict(list)
    if time.time() < session.deadline and not folder.failures():
        for record in Winners(folder, folder.records(TrialRecord).values()).without_weights():
            folder.forget(record.id)
            rules[record.cell].append(record.rule)
    return [PlannedTrial(cell, tuple(own)) for cell, own in rules.items()]


def plan_grid(run: Prepared) -> pd.DataFrame:
    """Make every check that `run_grid` would, and return a row for each result that it would give."""
    from raytrain.orchestration.preflight import check_architectures, shape_of

    trials, finished = plan_trials(run.settings), run.finished
    footprints = check_architectures(trials, shape_of(run.dataset))
    labels = rule_labels(run.settings.grid.stoppers)
    return pd.DataFrame(
        vars(trial.cell)
        | {"trial_id": trial.id, "stopper": labels[rule], "finished": unit_id(trial.cell, rule) in finished}
        | {"parameters": footprints[trial.cell.architecture].parameters}
        for trial in trials
        for rule in trial.rules
    )
