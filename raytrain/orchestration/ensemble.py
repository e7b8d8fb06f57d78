"""The ensemble's driver."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from raytrain.config import Config
from raytrain.config.plan import plan_members
from raytrain.files import Place
from raytrain.orchestration.from_grid import run_from_grid
from raytrain.orchestration.rebuilding import publish_ensemble
from raytrain.orchestration.session import Prepared, prepare
from raytrain.store.ensemble_results import EnsembleResult
from raytrain.store.lock import check_held


def run_ensemble(
    data: Place,
    config: Config = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    out: Place | None = None,
    from_grid: Place | None = None,
) -> EnsembleResult:
    """Fine-tune each member in two stages, then vote and stack them. Calling it again continues.

    `config` is a YAML file or a mapping of the same form, and `overrides` has dotted keys such as `ensemble.members`.
    With `from_grid`, a grid's run folder, the members are the models that it kept, as they are.
    """
    if from_grid is not None:
        return run_from_grid(from_grid, data, config, overrides, out)
    run = prepare("ensemble", data, config, overrides, out)
    members = run.remaining_members()
    if members:  # a finished run needs neither torch nor Ray, which take seconds to import
        from raytrain.orchestration.preflight import check_members, gather_weights, shape_of

        weights = gather_weights(members)
        footprints = check_members(members, weights, shape_of(run.dataset))
    with run.session() as session:
        try:
            if members:
                from raytrain.orchestration.members import run_members

                run_members(members, weights, footprints, session)
        finally:
            check_held(session.folder, session.lock)
            result = publish_ensemble(session.folder, session.tracker)
        if result.is_complete:
            session.folder.drop_checkpoints()
    return result


def plan_ensemble(run: Prepared) -> pd.DataFrame:
    """Make every check that `run_ensemble` would, short of downloading weights, and return a row for each member."""
    from raytrain.orchestration.preflight import check_members, gather_weights, shape_of

    members = plan_members(run.settings)
    own_files = gather_weights([member for member in members if member.weights])
    footprints = check_members(members, own_files, shape_of(run.dataset))
    return pd.DataFrame(
        {
            "member": member.label,
            "fold": member.fold,
            "parameters": footprints[member.label].parameters,
            "head_epochs": member.recipe.head_epochs,
            "finetune_epochs": member.recipe.finetune_epochs,
            "finished": member.id in run.finished,
        }
        for member in members
    )
