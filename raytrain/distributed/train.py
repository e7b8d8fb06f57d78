"""Units on Ray Train: each is a `TorchTrainer` of one or more workers, and recovers through its checkpoints."""

import logging
import tempfile
import time
from concurrent.futures import wait
from contextlib import suppress
from itertools import count
from queue import Empty, SimpleQueue
from typing import Any

import pyarrow.fs
import ray.train
from pydantic import TypeAdapter
from ray.train.torch import TorchTrainer
from upath import UPath

from raytrain.distributed.checkpoints import CheckpointFile, State
from raytrain.distributed.connection import in_background
from raytrain.distributed.failures import describe_failure, ends_the_run, is_transient
from raytrain.distributed.process_group import OwnGroup, joined_group
from raytrain.distributed.supervisor import Supervisor
from raytrain.distributed.worker import Update, WorkerConfig, take_hardware, train
from raytrain.files import is_local, remove, write_bytes
from raytrain.progress import Status
from raytrain.store.lock import is_held
from raytrain.store.placement import check_reachable
from raytrain.store.records import to_json

logger = logging.getLogger(__name__)

RETRIES = 3
SECONDS_BETWEEN_UPDATES = 1
WORKER_ENVIRONMENT = {"MALLOC_ARENA_MAX": "1"}
"""Ray Train trains in a second thread, whose own arena would still hand large tensors back to the kernel."""

_UPDATES = TypeAdapter(Update)


class TrainSupervisor(Supervisor):
    """Trainers end with the connection to Ray or, if that is the caller's, on seeing the folder's lock released."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        remove(self.config.folder.work / "updates")

    @property
    def workers_per_unit(self) -> int:
        return self.config.settings.ensemble.workers_per_member

    def run(self) -> None:
        """A cluster is asked for all at once, which is what makes it grow. One machine gets what it can start."""
        waiting: SimpleQueue[str] = SimpleQueue()
        for unit in self.units:
            waiting.put(unit)
        at_once = len(self.units)
        if self.cluster.is_this_machine:
            at_once = max(map(self.cluster.node.room_for, self.requests.values())) // self.workers_per_unit
        lanes = {in_background(self._take_turns, waiting) for _ in range(at_once)}
        while lanes and not self.is_cancelled:
            ended, lanes = wait(lanes, timeout=0.2)
            for lane in ended:
                lane.result()

    def poll(self) -> Status:
        """Ray Train shows the driver no report until `fit` returns, so workers leave their updates in files."""
        for unit in self.units.keys() - self._ended:
            with suppress(Exception):  # there is none yet, or storage has a hiccup
                self.updates.put((unit, _UPDATES.validate_json(_update_file(self.config, unit).read_bytes())))
        return super().poll()

    def _take_turns(self, waiting: SimpleQueue[str]) -> None:
        with suppress(Empty):
            while not self.is_cancelled:
                unit = waiting.get_nowait()
                for attempt in count():
                    if self._attempt(unit, is_last=attempt >= RETRIES):
                        break
                self.updates.put((unit, Update("ended")))

    def _attempt(self, unit: str, is_last: bool) -> bool:
        """Returns whether the unit is over. Ray Train's own retries would also repeat an error that must come again."""
        checkpoints = self.config.folder.work / "checkpoints" / unit
        try:
            self._trainer(unit).fit()
        except Exception as error:
            if self.is_cancelled:
                return True
            logging.getLogger("ray").exception(f"{unit} failed")
            remove(_update_file(self.config, unit))
            causes = list(getattr(error, "worker_failures", {}).values()) or [error]
            cause = min(causes, key=is_transient)  # one worker's error breaks the others' connections
            if ends_the_run(cause):
                raise cause from None
            if is_last or not is_transient(cause):
                return not self.may_retry(unit, describe_failure(cause))
            if getattr(error, "actor_init_failed", False):
                logger.warning(f"Ray Train cannot resume {unit} from its checkpoints. Starting it afresh.")
                remove(checkpoints)
            else:
                self.updates.put((unit, Update("lost")))
            return False
        if all(self.config.folder.has_record(record.id) for record in self.units[unit].records):
            remove(checkpoints)
        return True

    def _trainer(self, unit: str) -> TorchTrainer:
        request, storage = self.requests[unit], self.config.folder.work / "checkpoints"
        remote: Any = None if is_local(storage) else pyarrow.fs.PyFileSystem(pyarrow.fs.FSSpecHandler(storage.fs))
        return TorchTrainer(
            _train_in_worker,
            train_loop_config={"unit": self.units[unit], "config": self.config},
            torch_config=OwnGroup(),
            scaling_config=ray.train.ScalingConfig(
                num_workers=self.workers_per_unit, use_gpu=bool(request.gpus), resources_per_worker=request.resources
            ),
            run_config=ray.train.RunConfig(  # type: ignore[call-arg]  # mypy sees Train V1's class
                name=unit,  # the same name and storage resume from the last checkpoint
                storage_path=storage.path,
                storage_filesystem=remote,
                checkpoint_config=ray.train.CheckpointConfig(num_to_keep=1),
                worker_runtime_env={"env_vars": WORKER_ENVIRONMENT},
            ),
        )


class _TrainCheckpoints:
    def load(self) -> State | None:
        if checkpoint := ray.train.get_checkpoint():
            with checkpoint.as_directory() as directory:
                return CheckpointFile(UPath(directory, "state.pt")).load()
        return None

    def save(self, state: State) -> None:
        with tempfile.TemporaryDirectory() as directory:
            if is_first := ray.train.get_context().get_world_rank() == 0:
                CheckpointFile(UPath(directory, "state.pt")).save(state)
            ray.train.report({}, ray.train.Checkpoint.from_directory(directory) if is_first else None)


def _train_in_worker(arguments: dict[str, Any]) -> None:
    unit, config = arguments["unit"], arguments["config"]
    check_reachable(str(config.folder.path), config.lock)
    hardware = take_hardware(config.settings)
    with joined_group(hardware.device) as group:

        def report(update: Update) -> float:
            if group.rank == 0:
                with suppress(Exception):  # an update is not worth a retry
                    write_bytes(_update_file(config, unit.id), to_json(update))
            return time.monotonic()

        reported = report(Update(device=hardware.name))
        for update in train(unit, config, _TrainCheckpoints(), hardware, group):
            is_due = time.monotonic() - reported > SECONDS_BETWEEN_UPDATES
            is_orphan = group.gather(is_due and not is_held(config.folder, config.lock))[0]  # all must act alike
            if is_orphan or len(update.finished) == len(unit.records):
                return
            if is_due:
                reported = report(update)


def _update_file(config: WorkerConfig, unit: str) -> UPath:
    return config.folder.work / "updates" / f"{unit}.json"
