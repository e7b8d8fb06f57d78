"""The steps that both drivers take before and after training."""

import logging
import math
import shlex
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from raytrain.config import Config, Job, Settings, load_settings
from raytrain.config.changes import flatten
from raytrain.config.plan import PlannedMember, PlannedTrial, plan_members, plan_trials, unit_id
from raytrain.console import show_notices
from raytrain.data import Dataset, load_dataset
from raytrain.files import Place, locate
from raytrain.orchestration.placement import check_durable
from raytrain.store import RunFolder
from raytrain.store.lock import check_free, locked
from raytrain.store.starting import check_calibration, check_settings, default_folder, start
from raytrain.tracking import Destination, Tracker

logger = logging.getLogger(__name__)


def cropping_size(image_size: int) -> int:
    """The size that an ensemble's training views are cut from: 256 for 224."""
    return round(image_size * 8 / 7)


@dataclass(frozen=True)
class Session:
    """A command at work on a run folder that it holds."""

    folder: RunFolder
    lock: str
    dataset: Dataset
    tracker: Tracker
    deadline: float

    @property
    def settings(self) -> Settings:
        return self.folder.settings


@dataclass(frozen=True)
class Prepared:
    """A command whose settings, folder and data are in order. Nothing has been written to the folder yet."""

    job: Job
    source: Place
    command: str
    settings: Settings
    folder: RunFolder
    destination: Destination
    dataset: Dataset
    deadline: float
    damaged: set[str]

    @property
    def finished(self) -> set[str]:
        return self.folder.finished() - self.damaged

    def remaining_trials(self) -> list[PlannedTrial]:
        """Each with only those of its rules that have no result yet."""
        finished = self.finished
        trials = [
            replace(trial, rules=tuple(rule for rule in trial.rules if unit_id(trial.cell, rule) not in finished))
            for trial in plan_trials(self.settings)
        ]
        return [trial for trial in trials if trial.rules]

    def remaining_members(self) -> list[PlannedMember]:
        finished = self.finished
        return [member for member in plan_members(self.settings) if member.id not in finished]

    @contextmanager
    def session(self) -> Iterator[Session]:
        with locked(self.folder) as lock:
            folder = start(self.folder, self.job, self.settings, self.dataset, self.source, self.command)
            logger.info(f"Run folder: {folder.path}")
            for unit in sorted(self.damaged):
                folder.forget(unit)
            with Tracker(self.destination, folder) as tracker:
                yield Session(folder, lock, self.dataset, tracker, self.deadline)


def prepare(job: Job, data: Place, config: Config, overrides: Mapping[str, Any] | None, out: Place | None) -> Prepared:
    """The quick checks first, then the data: listed, split and decoded into the cache."""
    show_notices()
    settings = load_settings(job, config, overrides)
    deadline = time.time() + 3600 * (settings.resources.max_hours or math.inf)
    folder = RunFolder(locate(out) if out else default_folder(job, data, config))
    destination = Destination.of(folder.path)
    check_durable(folder.path, destination.database)
    check_settings(folder, job, settings)
    check_free(folder)
    extra_sizes = (cropping_size(settings.image_size),) if job == "ensemble" else ()
    dataset = load_dataset(data, settings.data, seed=settings.seed, extra_sizes=extra_sizes)
    check_calibration(settings, dataset.classes)
    command = command_line(job, data, config, overrides or {}, out)
    return Prepared(job, data, command, settings, folder, destination, dataset, deadline, folder.damaged())


def command_line(job: Job, data: Place, config: Config, overrides: Mapping[str, Any], out: Place | None) -> str:
    """The command line that does the same, however it was called."""
    words = ["raytrain", job, str(data)]
    if config and not isinstance(config, Mapping):
        words += ["--config", str(config)]
    for key, value in [*flatten(config if isinstance(config, Mapping) else {}), *flatten(overrides)]:
        words += ["--set", f"{key}={_as_typed(value)}"]
    return shlex.join([*words, *(["--out", str(out)] if out else [])])


def _as_typed(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {_as_typed(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_as_typed, value))}]"
    return "null" if value is None else str(value)
