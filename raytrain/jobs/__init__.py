"""What the commands do. Importing this table imports no job, so that `--help` is instant."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from raytrain.errors import InputError

if TYPE_CHECKING:
    from raytrain.jobs.job import Job

JOBS = {
    "fit": ("raytrain.jobs.fit:Fit", "Find the best classifier in a given number of minutes."),
    "grid": ("raytrain.jobs.grid:Grid", "Train architectures × learning rates, and compare stopping rules."),
    "ensemble": ("raytrain.jobs.ensemble:Ensemble", "Fine-tune pretrained models in two stages, then vote and stack."),
}
"""For each command that makes a run folder: its class and its help."""
FROM_GRID = "raytrain.jobs.from_grid:FromGrid"


def job_named(name: str) -> Job[Any, Any]:
    if name not in JOBS:
        raise InputError(f"This raytrain has no job `{name}`. Upgrade raytrain.")
    return resolve_name(JOBS[name][0])()
