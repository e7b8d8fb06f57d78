"""The grid's driver."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from raytrain.config import Config
from raytrain.config.plan import plan_trials, rule_labels, unit_id
from raytrain.files import Place
from raytrain.orchestration.rebuilding import publish_grid
from raytrain.orchestration.session import Prepared, prepare
from raytrain.store.grid_results import GridResult


def run_grid(
    data: Place, config: Config = None, *, overrides: Mapping[str, Any] | None = None, out: Place | None = None
) -> GridResult:
    """Train every architecture at every learning rate, and compare the stopping rules. Calling it again continues.

    `config` is a YAML file or a mapping of the same form, and `overrides` has dotted keys such as `grid.max_epochs`.
    """
    run = prepare("grid", data, config, overrides, out)
    trials = run.remaining_trials()
    if trials:  # a finished run needs neither torch nor Ray, which take seconds to import
        from raytrain.orchestration.preflight import check_architectures, shape_of

        footprints = check_architectures(trials, shape_of(run.dataset))
    with run.session() as session:
        try:
            if trials:
                from raytrain.orchestration.sweep import run_sweep

                run_sweep(trials, footprints, session)
        finally:
            result = publish_grid(session.folder, session.tracker)
        if result.is_complete:
            session.folder.drop_checkpoints()
    return result


def plan_grid(run: Prepared) -> pd.DataFrame:
    """Make every check that `run_grid` would, and return a row for each result that it would give."""
    from raytrain.orchestration.preflight import check_architectures, shape_of

    trials, finished = plan_trials(run.settings), run.folder.finished()
    footprints = check_architectures(trials, shape_of(run.dataset))
    labels = rule_labels(run.settings.grid.stoppers)
    return pd.DataFrame(
        vars(trial.cell)
        | {"trial_id": trial.id, "stopper": labels[rule], "finished": unit_id(trial.cell, rule) in finished}
        | {"parameters": footprints[trial.cell.architecture].parameters}
        for trial in trials
        for rule in trial.rules
    )
