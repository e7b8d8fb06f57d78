"""What a job is. `driver.py` takes every job through the same steps."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from pkgutil import resolve_name
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar

from upath import UPath

from raytrain.config import Config, Section, Settings, load_settings
from raytrain.data import Dataset, load_dataset
from raytrain.files import Place, locate
from raytrain.results.result import Result
from raytrain.store.folder import GridOrigin, RunFolder
from raytrain.store.names import default_folder
from raytrain.store.records import UnitRecord
from raytrain.store.session import Session
from raytrain.tracking import Destination, Tracker
from raytrain.tracking.runs import MirroredRun, parent_run
from raytrain.units import Unit

if TYPE_CHECKING:
    from raytrain.models.footprint import Footprint

type Overrides = Mapping[str, Any] | None

TUNE, TRAIN = "raytrain.distributed.tune:TuneSupervisor", "raytrain.distributed.train:TrainSupervisor"


@dataclass(frozen=True)
class Work[U: Unit]:
    """Units whose networks have been checked."""

    units: Sequence[U]
    weights: Mapping[str, Path]
    footprints: Mapping[str, Footprint]


@dataclass(frozen=True)
class Run:
    """A command whose settings, folder and data are in order. Nothing has been written to the folder yet."""

    job: Job[Any, Any]
    command: str
    settings: Settings
    folder: RunFolder
    destination: Destination
    dataset: Dataset
    deadline: float
    is_continued: bool
    damaged: set[str]
    """The records that have to be made again."""

    def remaining(self) -> Sequence[Unit]:
        """The units that lack a record, each with only those that it lacks."""
        done = {self.folder.record(name).key for name in self.folder.finished() - self.damaged}
        units = (
            replace(unit, records=tuple(record for record in unit.records if record.key not in done))
            for unit in self.job.plan(self.settings)
        )
        return [unit for unit in units if unit.records]


class Job[U: Unit, R: Result](ABC):
    """`runs_on` and `report` are given by name, since Ray and matplotlib take seconds to import."""

    name: ClassVar[str]
    section: ClassVar[Section]
    defaults: Mapping[str, Any] = MappingProxyType({})
    """By dotted key, where its defaults are not the schema's."""
    noun: ClassVar[str]
    """What its units are called."""
    runs_on: ClassVar[str]
    """`TUNE` or `TRAIN`."""
    report: ClassVar[str]
    """A function from the run folder and the result to a `Report`."""
    logs_model: ClassVar[bool] = False
    origin: GridOrigin | None = None
    options: Sequence[str] = ()
    """Its own, as they are typed."""

    def __init__(self) -> None:
        self.started = time.time()

    def default_folder(self, data: Place, config: Config) -> UPath:
        return default_folder([self.name], locate(data), config)

    def settings(self, config: Config, overrides: Overrides, inherited: Mapping[str, Any]) -> Settings:
        return load_settings(self.section, config, overrides, {**self.defaults, **inherited})

    def changes(self, folder: RunFolder, settings: Settings) -> list[str]:
        """How `settings` contradict single finished units. What all units share is compared for every job."""
        return []

    def load(self, data: Place, settings: Settings) -> Dataset:
        return load_dataset(data, settings.data, seed=settings.seed)

    @abstractmethod
    def plan(self, settings: Settings) -> Sequence[U]:
        """Every unit that the settings ask for."""

    def pretrained_weights(self, units: Sequence[U], dataset: Dataset, may_download: bool) -> dict[str, Path]:
        return {}

    def work(self, run: Run, units: Sequence[U], may_download: bool = True) -> Work[U]:
        """All that can be checked and fetched before the folder is touched."""
        return self.check(units, run.dataset, may_download)

    def check(self, units: Sequence[U], dataset: Dataset, may_download: bool = True) -> Work[U]:
        if not units:  # a finished run needs neither torch nor Ray
            return Work(units, {}, {})
        from raytrain.units.preflight import check_networks, shape_of

        weights = self.pretrained_weights(units, dataset, may_download)
        return Work(units, weights, check_networks(units, weights, shape_of(dataset)))

    @abstractmethod
    def show_plan(self, work: Work[U], finished: set[str]) -> None:
        """`finished` are the ids that the plan gives to the records that exist."""

    def execute(self, work: Work[U], session: Session, tracker: Tracker) -> None:
        """Train the units on Ray. Workers write the records."""
        if not work.units:
            return
        from raytrain.distributed.cluster import cluster_for

        supervisor, num_planned = resolve_name(self.runs_on), len(self.plan(session.folder.settings))
        with cluster_for(session, work.weights) as cluster:
            running = supervisor(
                work.units, work.footprints, cluster, self.observer(session.folder, tracker), num_planned
            )
            tracker.mirror(parent_run(session.folder))
            running.supervise(self.noun, tracker)

    @abstractmethod
    def observer(self, folder: RunFolder, tracker: Tracker) -> Callable[[UnitRecord], None]:
        """What to do with each record while training goes on."""

    @abstractmethod
    def derive(self, folder: RunFolder) -> R:
        """From the records alone, write every table and `models.json`."""

    @abstractmethod
    def tracked_runs(self, folder: RunFolder, result: R) -> Iterable[MirroredRun]: ...

    @abstractmethod
    def show_result(self, result: R) -> None: ...
