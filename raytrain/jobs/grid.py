"""The grid: architectures × learning rates from scratch on Ray Tune, under stopping rules that are then compared."""

import time
from collections import defaultdict
from collections.abc import Callable

from raytrain.config import Config
from raytrain.files import Place
from raytrain.jobs.driver import run_job
from raytrain.jobs.job import TUNE, Job, Overrides, Work
from raytrain.report import terminal
from raytrain.results.grid import GridResult, Winners, derive_grid
from raytrain.store import RunFolder
from raytrain.store.names import rule_labels
from raytrain.store.records import UnitRecord
from raytrain.store.session import Session
from raytrain.tracking import Tracker, runs
from raytrain.units import TrialUnit, plan_trials


def run_grid(
    data: Place, config: Config = None, *, overrides: Overrides = None, out: Place | None = None
) -> GridResult:
    """Train every architecture at every learning rate, and compare the stopping rules. Calling it again continues.

    `config` is a YAML file or a mapping of the same form, and `overrides` has dotted keys such as `grid.max_epochs`.
    """
    return run_job(Grid(), data, config, overrides, out)


class Grid(Job[TrialUnit, GridResult]):
    name = section = "grid"
    noun, runs_on, report = "trials", TUNE, "raytrain.report.grid:compose"

    plan = staticmethod(plan_trials)
    derive = staticmethod(derive_grid)
    tracked_runs = staticmethod(runs.grid_runs)
    show_result = staticmethod(terminal.show_grid)

    def show_plan(self, work: Work[TrialUnit], finished: set[str]) -> None:
        terminal.show_grid_plan(work.units, work.footprints, len(finished))

    def execute(self, work: Work[TrialUnit], session: Session, tracker: Tracker) -> None:
        """Lost weights are made again last: until then, the runner-up to an unfinished trial passes for a winner."""
        folder, retrained = session.folder, set[str]()
        super().execute(work, session, tracker)
        while time.time() < session.deadline and not folder.failures():
            rules = defaultdict(list)
            for record in Winners(folder).without_weights():
                if record.rule and record.id not in retrained:
                    retrained.add(record.id)
                    folder.forget(record.id)
                    rules[record.cell].append(record.rule)
            if not rules:
                return
            trials = [TrialUnit.of(cell, own, folder.settings) for cell, own in rules.items()]
            super().execute(self.check(trials, session.dataset), session, tracker)

    def observer(self, folder: RunFolder, tracker: Tracker) -> Callable[[UnitRecord], None]:
        winners = Winners(folder, spared=folder.finished())
        labels = rule_labels([*folder.settings.grid.stoppers, *(record.rule for record in folder.records().values())])

        def observe(record: UnitRecord) -> None:
            winners.add(record)
            tracker.mirror(runs.trial_run(record, labels))

        return observe
