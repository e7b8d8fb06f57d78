"""`fit`: the best classifier in a given number of minutes. Frozen backbones, then a search, then a weighted few."""

import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from raytrain.config import Config, Settings
from raytrain.errors import InputError
from raytrain.files import Place, file_digest, list_files, remove
from raytrain.jobs.driver import run_job
from raytrain.jobs.job import Job, Overrides, Run, Work
from raytrain.progress import duration
from raytrain.report import terminal
from raytrain.report.phrases import METRIC_NAMES, percent
from raytrain.results.fit import Ending, FitResult, candidates_of, choose, derive_fit, drop_outgrown_weights
from raytrain.results.folds import joined_catalog, scores_without_intervals
from raytrain.search.clock import Clock
from raytrain.store import RunFolder
from raytrain.store.catalog import Catalog
from raytrain.store.records import UnitRecord
from raytrain.store.session import Session
from raytrain.tracking import Tracker, runs
from raytrain.training.recipes import speedup
from raytrain.units import CandidateUnit

if TYPE_CHECKING:
    from raytrain.search.preparation import Search

logger = logging.getLogger(__name__)

STARTING_RAY_SECONDS = 15
"""Until its workers have imported PyTorch."""
LEAST_STARTING_SECONDS = 12
"""Before any model can be there, however small the data."""
REPAIR_SECONDS = 180
"""A run that lacks a model, or files, gets this or a quarter of its minutes, even if they are spent."""
GRACE = 0.04
"""The share of the time by which a candidate may be late before it is dropped."""
GPU_IN_CORES = 30
"""A cautious guess, until a cluster's first candidate has measured its speed."""


def fit(
    data: Place,
    config: Config = None,
    *,
    minutes: float | None = None,
    overrides: Overrides = None,
    out: Place | None = None,
) -> FitResult:
    """Find the best classifier that `minutes` allow (default: 10). Calling it again with more minutes continues.

    `config` is a YAML file or a mapping of the same form, and `overrides` has dotted keys such as `fit.backbones`.
    """
    return run_job(
        Fit(), data, config, {**(overrides or {}), **({} if minutes is None else {"fit.minutes": minutes})}, out
    )


class Fit(Job[CandidateUnit, FitResult]):
    name = section = "fit"
    noun, report, logs_model = "candidates", "raytrain.report.fit:compose", True
    defaults = MappingProxyType({"calibration.temperature": True})

    derive = staticmethod(derive_fit)
    tracked_runs = staticmethod(runs.fit_runs)
    show_result = staticmethod(terminal.show_fit)

    search: Search | None = None
    best = ""
    """The validation score of the model so far, in words."""

    def settings(self, config: Config, overrides: Overrides, inherited: Mapping[str, Any]) -> Settings:
        settings = super().settings(config, overrides, inherited)
        if (least := LEAST_STARTING_SECONDS + Clock(settings, 0).closing_seconds) > 60 * settings.fit.minutes:
            raise InputError(
                f"{settings.fit.minutes:g} minutes are too few for any model: starting and ending take about "
                f"{least:.0f} seconds. Try --minutes {math.ceil(least / 30) / 2 + 0.5:g}."
            )
        return settings

    def changes(self, folder: RunFolder, settings: Settings) -> list[str]:
        digests = {one.recipe["backbone"]: one.pretrained_digest for one in folder.intact() if one.pretrained_digest}
        files = {one.label: Path(one.weights).expanduser() for one in settings.fit.backbones or () if one.weights}
        return [
            f"{name} started from other weights than {file}"
            for name, file in files.items()
            if name in digests and file.is_file() and file_digest(file) != digests[name]
        ]

    def plan(self, settings: Settings) -> list[CandidateUnit]:
        return []  # candidates are proposed as time passes

    def work(self, run: Run, units: Sequence[CandidateUnit], may_download: bool = True) -> Work[CandidateUnit]:
        ending, records = Ending.read(run.folder), run.folder.intact()
        has_models = len({record.fold for record in records if record.status == "ok"}) == run.settings.data.folds
        is_whole, budget = (
            has_models and not run.damaged and not _without_weights(run.folder),
            60 * run.settings.fit.minutes,
        )
        if ending and 60 * ending.minutes >= budget and is_whole:
            logger.info(f"The run has had its {ending.minutes:g} minutes. Raise --minutes to search on.")
            return Work([], {}, {})
        from raytrain.search.preparation import prepare_search

        spent = max([ending.seconds if ending else 0, *(record.elapsed for record in records)])
        if not is_whole:
            spent = max(0, min(spent, budget - max(REPAIR_SECONDS, budget / 4)))
        held_out = int(run.dataset.table.split.isin(["val", "test"]).sum())
        clock = Clock(run.settings, self.started - spent, held_out, run.deadline)
        self.search = prepare_search(run.settings, run.dataset, run.folder, clock, may_download)
        return Work(self.search.expected(), self.search.weights, self.search.footprints)

    def show_plan(self, work: Work[CandidateUnit], finished: set[str]) -> None:
        terminal.show_fit_plan(work.units, work.footprints, len(finished))

    def execute(self, work: Work[CandidateUnit], session: Session, tracker: Tracker) -> None:
        if not (search := self.search):
            return
        folder, clock = session.folder, search.clock
        remove(folder.path / "search.json")
        for record in _without_weights(folder):
            folder.forget(record.id)
        for record in candidates_of(folder):
            if record.status == "failed" or (record.status, record.stop_reason) == ("pruned", "out of time"):
                folder.discard(record.id)  # so that it can be tried again
        tracker.mirror(runs.parent_run(folder))
        session = replace(session, deadline=clock.end_of_training + GRACE * (clock.end_of_training - time.time()))
        if search.hardware:
            self._freeze_here(search, session, tracker)
        seconds = (clock.end_of_training - time.time() - STARTING_RAY_SECONDS) / folder.num_folds
        per_trial = speedup(max(1, min(4, search.cores // 2)))
        if not search.hardware or sum(planner.could_fine_tune(seconds, per_trial) for planner in search.planners):
            self._search_on_ray(search, session, tracker)
        reason = "; ".join(dict.fromkeys(planner.ending for planner in search.planners if planner.ending))
        if clock.end_of_training < clock.stop:
            Ending(folder.settings.fit.minutes, clock.elapsed, reason or "the minutes are spent").write(folder)
        else:
            logger.warning("resources.max_hours ends the search before its minutes. The same command continues it.")

    def _freeze_here(self, search: Search, session: Session, tracker: Tracker) -> None:
        """On one machine the first models do not wait for Ray. The first fold computes the features of all."""
        from raytrain.distributed.in_process import train_here
        from raytrain.distributed.worker import WorkerConfig

        assert search.hardware
        config, clock = WorkerConfig.of(session, search.weights), search.clock
        observe, deadlines = self.observer(session.folder, tracker), (clock.end_of_frozen(), clock.end_of_training)
        while unit := search.planners[0].frozen(*deadlines, search.cores):
            for own in [unit, *(planner.same_as(unit, clock.end_of_training) for planner in search.planners[1:])]:
                if not session.folder.has_record(own.id):
                    train_here(own, config, search.hardware)
                    observe(session.folder.record(own.id))

    def _search_on_ray(self, search: Search, session: Session, tracker: Tracker) -> None:
        """Fold by fold, since ASHA must not compare across them."""
        from raytrain.distributed.cluster import cluster_for
        from raytrain.distributed.search import SearchSupervisor

        clock, observe = search.clock, self.observer(session.folder, tracker)

        def describe() -> tuple[str, float]:
            return self._progress(), clock.elapsed / (clock.end - clock.began)

        with cluster_for(session, search.weights) as cluster:
            for planner in search.planners:
                if cluster.node.gpus and not search.hardware:
                    planner.seconds_per_work /= GPU_IN_CORES
                now, share = time.time(), 1 / (len(search.planners) - planner.fold)
                ends = now + share * clock.frozen_seconds, now + share * (clock.end_of_training - now)
                proposals = planner.proposals(*ends, freezes=not search.hardware)
                SearchSupervisor(proposals, describe, search.footprints, cluster, observe).supervise(self.noun, tracker)

    def observer(self, folder: RunFolder, tracker: Tracker) -> Callable[[UnitRecord], None]:
        """After each candidate, `models.json` holds the best model so far."""
        folds = {number: choose(folder, number)[1] for number in range(folder.num_folds)}
        metric = folder.settings.selection_metric

        def observe(record: UnitRecord) -> None:
            tracker.mirror(runs.candidate_run(record, folder.num_folds))
            if record.status == "ok":
                folds[record.fold] = fold = choose(folder, record.fold)[1]
                (catalog := joined_catalog(list(folds.values()))).write(folder.path, announce=False)
                drop_outgrown_weights(folder, catalog)
                so_far = scores_without_intervals(folder, fold, fold.catalog.recommended or "", "val")[metric]
                self.best = f"Best model so far: validation {METRIC_NAMES[metric]} {percent(so_far)}"
            if record.status != "unfinished":
                own = percent(record.scores.get(f"val_{metric}", math.nan))
                outcome = own if record.status == "ok" else f"{record.status}, {record.stop_reason}"
                logger.info(f"{record.id}: {outcome}. {self._progress()}.")

        return observe

    def _progress(self) -> str:
        assert self.search
        return f"{self.best or 'No model yet'}; {duration(max(0, self.search.clock.end - time.time()))} left"


def _without_weights(folder: RunFolder) -> list[UnitRecord]:
    """The candidates that `models.json` names, or would, and whose weights are missing or damaged."""
    named: set[str] = set()
    with suppress(InputError):
        named |= {Path(network.weights).stem for network in Catalog.read(folder.path).networks.values()}
    stored = {path.stem for path in list_files(folder.path / "weights")}
    return [record for record in folder.intact() if record.id in named | stored and not folder.has_weights(record.id)]
