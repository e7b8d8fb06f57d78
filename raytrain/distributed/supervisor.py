"""The driver's main thread while Ray works: it owns Ctrl-C, the budget, the display and the patience for resources."""

import logging
import signal
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import wait
from contextlib import contextmanager
from dataclasses import replace
from queue import SimpleQueue
from statistics import mean

from raytrain.distributed.cluster import Cluster
from raytrain.distributed.connection import in_background
from raytrain.distributed.failures import OUT_OF_GPU_MEMORY
from raytrain.distributed.resources import Request
from raytrain.distributed.worker import Update
from raytrain.errors import InputError
from raytrain.models.footprint import Footprint
from raytrain.progress import Progress, Status, duration
from raytrain.stopping import Epoch
from raytrain.store.lock import check_held
from raytrain.store.records import UnitRecord
from raytrain.tracking import Tracker
from raytrain.units import Unit

logger = logging.getLogger(__name__)

TICK_SECONDS = 0.5
EXPLANATION_SECONDS = 90


class Supervisor(ABC):
    """Runs units, the largest first. `observe` is shown each record as it grows, and once it is finished."""

    out_of_time = "resources.max_hours is spent. Run the same command again to continue."

    def __init__(
        self,
        units: Sequence[Unit],
        footprints: Mapping[str, Footprint],
        cluster: Cluster,
        observe: Callable[[UnitRecord], None],
        num_planned: int,
    ) -> None:
        self.cluster, self.config, self.footprints, self.observe = cluster, cluster.config, footprints, observe
        self._most_work = {unit.id: self._work(unit, unit.max_epochs) for unit in units}
        self.units = {unit.id: unit for unit in sorted(units, key=lambda unit: -self._most_work[unit.id])}
        workers = self.workers_per_unit
        needs = {unit.network: (footprints[unit.network], unit.recipe.batch_size // workers) for unit in units}
        by_network = cluster.requests(needs, num_planned, workers) if units else {}
        self.requests = {unit.id: by_network[unit.network] for unit in units}
        self.updates: SimpleQueue[tuple[str, Update]] = SimpleQueue()
        self.failures: dict[str, str] = {}
        self.fatal: BaseException | None = None
        self.is_cancelled = False
        self.histories: dict[str, dict[int, list[Epoch]]] = {}
        self._running: dict[str, Update] = {}
        self._ended: set[str] = set()
        self._work_done: dict[str, int] = {}
        self._observed: set[str] = set()

    @property
    def workers_per_unit(self) -> int:
        return 1

    @abstractmethod
    def run(self) -> None:
        """Train everything, in a thread of its own, and report to `updates`. Return soon once `is_cancelled`."""

    def add(self, unit: Unit, request: Request) -> None:
        """From Ray's thread, so the tables that the main thread walks through are replaced and not changed."""
        self.requests[unit.id] = request
        self.units = self.units | {unit.id: unit}
        self._most_work = self._most_work | {unit.id: self._work(unit, unit.max_epochs)}

    def may_retry(self, unit: str, failure: str) -> bool:
        """Only with more of a GPU. Otherwise the failure is final."""
        if failure == OUT_OF_GPU_MEMORY and (larger := self.requests[unit].with_more_gpu()):
            logger.warning(f"{unit} ran out of GPU memory. Trying it again with {larger}.")
            self.requests[unit] = larger
            return True
        logger.warning(f"{unit} failed: {failure}")
        self.failures[unit] = failure
        return False

    def supervise(self, noun: str, tracker: Tracker) -> None:
        """Returns when the work is done or the budget spent."""
        folder, lock, training = self.config.folder, self.config.lock, in_background(self.run)
        try:
            with Progress(noun) as progress, _terminate_as_interrupt():
                waiting = _ResourceWait(60 * self.config.settings.resources.wait_minutes)
                while wait([training], TICK_SECONDS).not_done:
                    progress.show(status := self.poll())
                    waiting.check(status, set(self.requests.copy().values()))
                    check_held(folder, lock)
                    if time.time() > self.config.deadline:
                        logger.warning(self.out_of_time)
                        return
            self.poll()
            training.result()
        finally:
            if not training.done():
                tracker.end_running()  # first, since `ray job stop` leaves only three seconds
            self.is_cancelled = True
            wait([training], timeout=20)
            check_held(folder, lock)
            folder.save_failures(self.failures)

    def poll(self) -> Status:
        if self.fatal:
            raise self.fatal
        latest = {}
        while not self.updates.empty():
            unit, update = self.updates.get()
            if unit in self._ended and update.device:  # it was read just before the unit ended
                continue
            self._running.pop(unit, None)
            self._ended.discard(unit)
            latest[unit] = update
            if update.state == "running":
                self._running[unit] = update
            elif update.state == "ended":
                self._ended.add(unit)
            else:
                logger.warning(f"{unit} lost its worker, and will go on from its last checkpoint.")
            if update.histories:
                self.histories[unit] = update.histories
                self.cluster.note_device(update.device, self.requests[unit])
                epochs = {stage: len(history) - 1 for stage, history in update.histories.items()}
                self._work_done[unit] = self._work(self.units[unit], epochs)
        for unit, update in latest.items():
            self._observe(self.units[unit], update)
        return self._status()

    def _observe(self, unit: Unit, update: Update) -> None:
        for record in (record for record in unit.records if record.id not in self._observed):
            if record.id in update.finished or (update.state == "ended" and self.config.folder.has_record(record.id)):
                self._observed.add(record.id)
                self.observe(self.config.folder.record(record.id))
            elif update.state == "running":
                self.observe(replace(record, histories=update.histories))

    def _work(self, unit: Unit, epochs: Mapping[int, int]) -> int:
        """A training step counts as three forward passes."""
        workload = unit.workload(self.config.folds[unit.fold].sizes, epochs)
        return self.footprints[unit.network].work * (3 * workload.trained + workload.scored)

    def _status(self) -> Status:
        """Where rules end the training, the units to come are expected to take the share that the ended ones took."""
        most, done = self._most_work, self._work_done
        ruled = {name for name, unit in self.units.items() if unit.rules}
        shares = [done[name] / most[name] for name in self._ended & ruled & done.keys()]
        expected = dict.fromkeys(ruled, mean(shares or [1]))
        left = sum(
            max(most[name] / 100, expected.get(name, 1) * most[name] - done.get(name, 0))
            for name in most.keys() - self._ended
        )
        spent = sum(done.get(name, 0) if name in ruled else most[name] for name in self._ended)
        spent += sum(done[name] for name in done.keys() - self._ended)
        lines = [f"{self.units[name].title}: {_describe(update)}" for name, update in self._running.items()]
        return Status(len(self._ended), len(most), lines, spent / max(1, spent + left), bool(ruled and not shares))


def _describe(update: Update) -> str:
    if not update.histories:
        return "starting"
    last = update.histories[stage := max(update.histories)][-1]
    return f"stage {stage}, " * (1 in update.histories) + f"epoch {last.epoch}, loss {last.train_loss:.3f}"


class _ResourceWait:
    """Explains a request that the cluster does not meet, and gives up on it in the end."""

    def __init__(self, limit_seconds: float) -> None:
        self.limit, self.since, self.explanations = limit_seconds, time.monotonic(), 0

    def check(self, status: Status, requests: set[Request]) -> None:
        fits = any(request.fits_a_live_node() for request in requests)
        if not requests or (fits and (status.running or status.done == status.total)):
            self.since, self.explanations = time.monotonic(), 0
            return
        waited = time.monotonic() - self.since
        wanted = " or ".join(sorted(map(str, requests)))
        cause = "the nodes that have it are busy or starting" if fits else "no live node has that"
        if waited >= self.limit:
            raise InputError(
                f"Gave up after {duration(waited)} of waiting for {wanted}: {cause}. Check `ray status` and your cloud "
                "quota, or change resources.gpus_per_trial, cpus_per_trial or wait_minutes. The same command continues."
            )
        if waited >= EXPLANATION_SECONDS * (self.explanations + fits):
            logger.info(
                f"Waiting for {wanted}: {cause}. An autoscaler can take minutes to add a node; "
                f"giving up in {duration(self.limit - waited)}."
            )
            self.explanations += 1


@contextmanager
def _terminate_as_interrupt() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
