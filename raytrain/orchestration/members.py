"""The ensemble's members on Ray Train, as the driver sees them."""

import logging
from collections.abc import Mapping, Sequence
from concurrent.futures import wait
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

import pyarrow.fs
import ray.train
from pydantic import TypeAdapter
from ray.train.torch import TorchTrainer

from raytrain.config.plan import PlannedMember, plan_members
from raytrain.files import is_local, remove
from raytrain.models.footprint import Footprint
from raytrain.orchestration.cluster import Cluster, cluster_for
from raytrain.orchestration.member_worker import Note, note_path, train_member
from raytrain.orchestration.process_group import OwnGroup
from raytrain.orchestration.progress import Status
from raytrain.orchestration.runtime import in_background
from raytrain.orchestration.session import Session
from raytrain.orchestration.shipping import Shipment
from raytrain.orchestration.supervision import supervise
from raytrain.orchestration.worker import OUT_OF_GPU_MEMORY, describe_failure, ends_the_run
from raytrain.store.records import MemberRecord
from raytrain.tracking import runs

logger = logging.getLogger(__name__)
ray_log = logging.getLogger("ray")

RETRIES = 3
WORKER_ENVIRONMENT = {"MALLOC_ARENA_MAX": "1"}
"""Ray Train trains in a second thread, whose own arena would still hand large tensors back to the kernel."""

_NOTES = TypeAdapter(Note)


def run_members(
    members: Sequence[PlannedMember], weights: Mapping[str, Path], footprints: Mapping[str, Footprint], session: Session
) -> None:
    with cluster_for(session) as cluster:
        supervise(Members(members, weights, footprints, session, cluster), session)


class Members:
    noun = "members"

    def __init__(
        self,
        members: Sequence[PlannedMember],
        weights: Mapping[str, Path],
        footprints: Mapping[str, Footprint],
        session: Session,
        cluster: Cluster,
    ) -> None:
        self.session, self.cluster, ensemble = session, cluster, session.settings.ensemble
        self.weights = {label: Shipment.of(path) for label, path in weights.items()}
        self.work = {member.id: footprints[member.label].work * _passes(member) for member in members}
        self.members = sorted(members, key=lambda member: -self.work[member.id])
        self.workers = ensemble.workers_per_member
        needs = {
            member.label: (footprints[member.label], member.recipe.batch_size // self.workers) for member in members
        }
        self.requests = cluster.requests(needs, planned=len(plan_members(session.settings)), workers=self.workers)
        self.failures: dict[str, str] = {}
        self.ended: set[str] = set()
        self.mirrored: set[str] = set()
        self.is_cancelled = False
        remove(session.folder.work / "notes")
        session.tracker.mirror(runs.parent_run(session.folder))

    def run(self) -> None:
        """A cluster is asked for all at once, which is what makes it grow. One machine gets what it can start."""
        waiting: SimpleQueue[PlannedMember] = SimpleQueue()
        for member in self.members:
            waiting.put(member)
        at_once = len(self.members)
        if self.cluster.is_this_machine:
            at_once = max(self.cluster.node.room_for(request) for request in self.requests.values()) // self.workers
        lanes = {in_background(self._take_turns, waiting) for _ in range(at_once)}
        while lanes and not self.is_cancelled:
            ended, lanes = wait(lanes, timeout=0.2)
            for lane in ended:
                lane.result()

    def _take_turns(self, waiting: SimpleQueue[PlannedMember]) -> None:
        while not self.is_cancelled:
            try:
                member = waiting.get_nowait()
            except Empty:
                return
            self._train(member)
            self.ended.add(member.id)

    def _train(self, member: PlannedMember, may_start_afresh: bool = True) -> None:
        checkpoints = self.session.folder.work / "checkpoints" / member.id
        try:
            self._trainer(member).fit()
        except Exception as error:
            if self.is_cancelled:
                return
            ray_log.exception(f"{member.title} failed")
            remove(note_path(self.session.folder, member))
            cause = next(iter(getattr(error, "worker_failures", {}).values()), None)
            if cause and ends_the_run(cause):
                raise cause from None
            failure = describe_failure(cause or error)
            if failure == OUT_OF_GPU_MEMORY and (larger := self.requests[member.label].with_more_gpu()):
                logger.warning(f"{member.title} ran out of GPU memory. Trying it again with {larger}.")
                self.requests[member.label] = larger
                self._train(member)
            elif may_start_afresh and getattr(error, "actor_init_failed", False):
                logger.warning(f"Ray Train cannot resume {member.title} from its checkpoints. Starting it afresh.")
                remove(checkpoints)
                self._train(member, may_start_afresh=False)
            else:
                logger.warning(f"{member.title} failed: {failure}")
                self.failures[member.id] = failure
        if self.session.folder.has_record(member.id):
            remove(checkpoints)

    def _trainer(self, member: PlannedMember) -> TorchTrainer:
        request, storage = self.requests[member.label], self.session.folder.work / "checkpoints"
        remote: Any = None if is_local(storage) else pyarrow.fs.PyFileSystem(pyarrow.fs.FSSpecHandler(storage.fs))
        return TorchTrainer(
            train_member,
            train_loop_config={"member": member, "orders": self.cluster.orders, "weights": self.weights[member.label]},
            torch_config=OwnGroup(),
            scaling_config=ray.train.ScalingConfig(
                num_workers=self.workers, use_gpu=bool(request.gpus), resources_per_worker=request.resources
            ),
            run_config=ray.train.RunConfig(  # type: ignore[call-arg]  # mypy sees Train V1's class
                name=member.id,  # the same name and storage resume from the last checkpoint
                storage_path=storage.path,
                storage_filesystem=remote,
                failure_config=ray.train.FailureConfig(max_failures=RETRIES),
                checkpoint_config=ray.train.CheckpointConfig(num_to_keep=1),
                worker_runtime_env={"env_vars": WORKER_ENVIRONMENT},
            ),
        )

    def cancel(self) -> None:
        """Trainers end with the connection to Ray or, if that is the caller's, on seeing the folder's lock released."""
        self.is_cancelled = True

    def poll(self) -> Status:
        folder, lines, done = self.session.folder, [], 0.0
        ended = set(self.ended)
        for member in self.members:
            if member.id in ended:
                done += self.work[member.id]
                if member.id not in self.mirrored and folder.has_record(member.id):
                    self.session.tracker.mirror(runs.finished_member_run(folder.record(MemberRecord, member.id)))
                self.mirrored.add(member.id)
            elif note := self._read_note(member):
                self.cluster.note_device(note.device, self.requests[member.label])
                self.session.tracker.mirror(runs.running_member_run(member, note.histories))
                trained = {stage: history[-1].epoch for stage, history in note.histories.items()}
                done += self.work[member.id] * _passes(member, trained) / _passes(member)
                stage = max(trained, default=None)
                lines.append(f"{member.title}: " + (f"stage {stage}, epoch {trained[stage]}" if stage else "starting"))
        return Status(len(ended), len(self.members), lines, done / sum(self.work.values()))

    def _read_note(self, member: PlannedMember) -> Note | None:
        try:
            return _NOTES.validate_json(note_path(self.session.folder, member).read_bytes())
        except Exception:  # there is none yet, or storage has a hiccup: neither is worth ending the run for
            return None


def _passes(member: PlannedMember, trained: Mapping[int, int] | None = None) -> int:
    """Forward passes over the training images, a step counting as three: in all, or in those `trained` by stage."""
    recipe = member.recipe
    epochs = {1: recipe.head_epochs, 2: recipe.finetune_epochs or 0} if trained is None else trained
    return min(epochs.get(1, 0), recipe.feature_views) + 3 * epochs.get(2, 0)
