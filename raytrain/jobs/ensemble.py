"""The ensemble: pretrained members, fine-tuned in two stages on Ray Train, then voted and stacked."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name

from raytrain.config import Config, Settings
from raytrain.config.changes import differences
from raytrain.data import Dataset, load_dataset
from raytrain.errors import InputError
from raytrain.files import Place, file_digest
from raytrain.jobs import FROM_GRID
from raytrain.jobs.driver import run_job
from raytrain.jobs.job import TRAIN, Job, Overrides, Work
from raytrain.report import terminal
from raytrain.results.ensemble import EnsembleResult, derive_ensemble
from raytrain.store import RunFolder
from raytrain.store.records import UnitRecord
from raytrain.tracking import Tracker, runs
from raytrain.training.recipes import cropping_size
from raytrain.units import MemberUnit, plan_members
from raytrain.units.member import gather_weights


def run_ensemble(
    data: Place,
    config: Config = None,
    *,
    overrides: Overrides = None,
    out: Place | None = None,
    from_grid: Place | None = None,
) -> EnsembleResult:
    """Fine-tune each member in two stages, then vote and stack them. Calling it again continues.

    `config` is a YAML file or a mapping of the same form, and `overrides` has dotted keys such as `ensemble.members`.
    With `from_grid`, a grid's run folder, the members are the models that it kept, as they are.
    """
    return run_job(
        Ensemble() if from_grid is None else resolve_name(FROM_GRID)(from_grid), data, config, overrides, out
    )


class Ensemble(Job[MemberUnit, EnsembleResult]):
    name = section = "ensemble"
    noun, runs_on, report, logs_model = "members", TRAIN, "raytrain.report.ensemble:compose", True

    derive = staticmethod(derive_ensemble)
    tracked_runs = staticmethod(runs.ensemble_runs)
    show_result = staticmethod(terminal.show_ensemble)

    def changes(self, folder: RunFolder, settings: Settings) -> list[str]:
        changes = []
        for member in self.plan(settings):
            with suppress(InputError):  # it has no record to contradict
                record, weights = folder.record(member.id), Path(member.weights or "").expanduser()
                changes += [f"{member.network}'s {change}" for change in differences(record.recipe, member.identity)]
                if weights.is_file() and file_digest(weights) != record.pretrained_digest:
                    changes.append(f"{member.network} started from other weights than {weights}")
        return list(dict.fromkeys(changes))

    def load(self, data: Place, settings: Settings) -> Dataset:
        return load_dataset(data, settings.data, seed=settings.seed, extra_sizes=(cropping_size(settings.image_size),))

    def plan(self, settings: Settings) -> list[MemberUnit]:
        return plan_members(settings)

    def pretrained_weights(self, units: Sequence[MemberUnit], dataset: Dataset, may_download: bool) -> dict[str, Path]:
        return gather_weights([member for member in units if may_download or member.weights], dataset.table)

    def show_plan(self, work: Work[MemberUnit], finished: set[str]) -> None:
        terminal.show_ensemble_plan(work.units, work.footprints, len(finished))

    def observer(self, folder: RunFolder, tracker: Tracker) -> Callable[[UnitRecord], None]:
        return lambda record: tracker.mirror(runs.member_run(record, folder.num_folds))
