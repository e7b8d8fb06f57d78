"""A member as each worker of its `TorchTrainer` runs it."""

import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import ray.train
import torch
from upath import UPath

from raytrain.config.plan import PlannedMember
from raytrain.files import file_digest, write_bytes
from raytrain.models.architectures import Shape
from raytrain.orchestration.placement import check_reachable
from raytrain.orchestration.process_group import joined_team
from raytrain.orchestration.session import cropping_size
from raytrain.orchestration.shipping import Shipment
from raytrain.orchestration.worker import CheckpointTimer, Orders, read_checkpoint, take_hardware, write_checkpoint
from raytrain.stopping import Epoch
from raytrain.store import RunFolder
from raytrain.store.folder import outputs_table
from raytrain.store.lock import check_held, is_held
from raytrain.store.records import MemberRecord, to_json
from raytrain.training.two_stage import MemberImages, TwoStages

CHECKPOINT_FILE = "state.pt"
SECONDS_BETWEEN_NOTES = 1


@dataclass(frozen=True)
class Note:
    """How far a member has come, for the driver, to which Ray Train shows no report until `fit` returns."""

    device: str
    histories: dict[int, list[Epoch]]


def note_path(folder: RunFolder, member: PlannedMember) -> UPath:
    return folder.work / "notes" / f"{member.id}.json"


def train_member(config: dict[str, Any]) -> None:
    from raytrain.models.member import Member  # imports timm, which each trainer's controller can do without

    member: PlannedMember = config["member"]
    orders: Orders = config["orders"]
    weights: Shipment = config["weights"]
    settings, folder = orders.settings, orders.folder
    check_reachable(str(folder.path), orders.lock)
    hardware = take_hardware(settings)
    with joined_team(hardware.device) as team:
        torch.manual_seed(member.seed)
        model = Member(member.architecture, Shape(len(orders.classes), 3, settings.image_size), weights.here())
        sizes = settings.image_size, cropping_size(settings.image_size)
        images = MemberImages(orders.folds[member.fold], *(orders.pixels[size].here() for size in sizes))
        training = TwoStages(model, member.recipe, images, settings.selection_metric, member.seed, hardware, team)
        digest = file_digest(weights.here())
        identity = member.written() | {"digest": digest, "workers": team.size}
        _resume(training, identity)

        timer, noted = CheckpointTimer(orders), time.monotonic()
        _leave_note(training, member, folder)
        for epoch in training.epochs():
            wants_checkpoint, wants_note = timer.is_due(epoch.seconds), time.monotonic() - noted > SECONDS_BETWEEN_NOTES
            is_orphan = wants_note and not is_held(folder, orders.lock)
            wants_checkpoint, is_orphan = team.gather((wants_checkpoint, is_orphan))[0]  # all must act alike
            if is_orphan:
                return
            if wants_checkpoint:
                _report_checkpoint(training, identity, epoch)
            if wants_note:
                _leave_note(training, member, folder)
                noted = time.monotonic()
        _save(training, member, digest, orders)


def _resume(training: TwoStages, identity: dict[str, Any]) -> None:
    if checkpoint := ray.train.get_checkpoint():
        with checkpoint.as_directory() as directory:
            state = read_checkpoint(UPath(directory, CHECKPOINT_FILE))
        if state and state["identity"] == identity:  # an unfinished member's own settings may have been changed
            training.resume(state)


def _report_checkpoint(training: TwoStages, identity: dict[str, Any], epoch: Epoch) -> None:
    with tempfile.TemporaryDirectory() as directory:
        checkpoint = None
        if training.team.rank == 0:
            write_checkpoint(UPath(directory, CHECKPOINT_FILE), training.state_dict() | {"identity": identity})
            checkpoint = ray.train.Checkpoint.from_directory(directory)
        ray.train.report({"stage": max(training.histories), "epoch": epoch.epoch}, checkpoint)


def _leave_note(training: TwoStages, member: PlannedMember, folder: RunFolder) -> None:
    if training.team.rank == 0:
        with suppress(Exception):  # a note is not worth a retry
            write_bytes(note_path(folder, member), to_json(Note(training.hardware.name, training.histories)))


def _save(training: TwoStages, member: PlannedMember, digest: str, orders: Orders) -> None:
    logits = training.finish()
    if training.team.rank > 0:
        return
    check_held(orders.folder, orders.lock)
    selected_stage, selected_epoch = training.selected() or (0, 0)
    record = MemberRecord(
        label=member.label,
        architecture=member.architecture,
        recipe=member.written(),
        fold=member.fold,
        pretrained_digest=digest,
        seed=member.seed,
        stop_reason=training.stop_reason(max(training.histories)) or "max_epochs",
        selected_stage=selected_stage,
        selected_epoch=selected_epoch,
        device=training.hardware.name,
        precision=training.hardware.precision,
        workers=training.team.size,
        histories=training.histories,
    )
    names = orders.classes[-logits["val"].shape[1] :]  # of two classes, only the second has a logit
    outputs = outputs_table(logits, orders.folds[member.fold].rows, [f"logit_{name}" for name in names])
    orders.folder.save_unit(record, outputs, training.model.state_dict())
