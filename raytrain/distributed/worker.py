"""A unit as a worker trains it, under Ray Tune and Ray Train alike."""

import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import ray
import torch

from raytrain.combining import softmax
from raytrain.config import Settings
from raytrain.distributed.checkpoints import Checkpoints, CheckpointTimer
from raytrain.distributed.file_transfer import DriverFile
from raytrain.files import file_digest
from raytrain.statistics.scores import SELECTION_METRICS, Predictions, score
from raytrain.stopping import Epoch
from raytrain.store.folder import HELD_OUT, RunFolder, outputs_table
from raytrain.store.lock import check_held
from raytrain.store.placement import check_reachable
from raytrain.store.records import UnitRecord
from raytrain.store.session import Session
from raytrain.training.examples import Splits
from raytrain.training.hardware import Hardware, dedicate_process
from raytrain.training.outcome import Outcome
from raytrain.training.worker_group import SOLO, WorkerGroup
from raytrain.units import Inputs, Unit


@dataclass(frozen=True)
class WorkerConfig:
    """What every worker of a command is told. `pixels` are by image size, and pretrained `weights` by network."""

    folder: RunFolder
    lock: str
    settings: Settings
    classes: tuple[str, ...]
    folds: tuple[Splits, ...]
    pixels: dict[int, DriverFile]
    weights: dict[str, DriverFile]
    deadline: float

    @classmethod
    def of(cls, session: Session, weights: Mapping[str, Path]) -> WorkerConfig:
        dataset = session.dataset
        return cls(
            folder=session.folder,
            lock=session.lock,
            settings=session.folder.settings,
            classes=dataset.classes,
            folds=tuple(Splits.of(dataset, fold) for fold in range(dataset.num_folds)),
            pixels={size: DriverFile.of(path) for size, path in dataset.pixels.items()},
            weights={network: DriverFile.of(path) for network, path in weights.items()},
            deadline=session.deadline,
        )


@dataclass(frozen=True)
class Update:
    """How far a unit has come. `finished` are the records that it has saved."""

    state: Literal["running", "lost", "ended"] = "running"
    device: str = ""
    histories: dict[int, list[Epoch]] = field(default_factory=dict)
    finished: tuple[str, ...] = ()


def take_hardware(settings: Settings) -> Hardware:
    """The device that Ray assigned: a worker that was given no GPU may still see one."""
    dedicate_process(threads=max(1, int(ray.get_runtime_context().get_assigned_resources().get("CPU", 1))))
    assigned = [str(gpu) for gpu in ray.get_gpu_ids()]
    if not assigned or not torch.cuda.is_available():
        return Hardware.choose("cpu", settings.precision)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    device = torch.device("cuda", visible.split(",").index(assigned[0]) if visible else int(assigned[0]))
    torch.cuda.set_device(device)
    torch.cuda.empty_cache()  # an earlier unit's blocks, which a neighbour on this card may need
    return Hardware.choose(device, settings.precision)


def train(
    unit: Unit, config: WorkerConfig, checkpoints: Checkpoints, hardware: Hardware, group: WorkerGroup = SOLO
) -> Iterator[Update]:
    """An update after each epoch. It trains on until the caller stops asking, or no epoch is left."""
    check_reachable(str(config.folder.path), config.lock)
    finished = {record.rule: record.id for record in unit.records if config.folder.has_record(record.id)}
    if len(finished) == len(unit.records):
        return
    pixels = {size: file.fetch() for size, file in config.pixels.items()}
    weights = config.weights[unit.network].fetch() if unit.network in config.weights else None
    origin: dict[str, Any] = {"pretrained_digest": file_digest(weights) if weights else "", "workers": group.size}
    training = unit.start(
        Inputs(config.settings, config.folds[unit.fold], pixels, weights, origin["pretrained_digest"], hardware, group),
        finished,
    )
    identity = unit.identity and unit.identity | origin
    if (state := checkpoints.load()) and state.get("identity") == identity:
        training.resume(state)
    del state

    origin |= {"device": hardware.name, "precision": hardware.precision, "threads": torch.get_num_threads()}
    timer = CheckpointTimer(config.settings.resources.checkpoint_seconds, config.deadline)
    while not training.is_over:
        for outcome in training.train_epoch():
            (record,) = (record for record in unit.records if record.rule == outcome.rule)
            finished[record.rule] = record.id
            if group.rank == 0:
                _save(unit.completed(replace(record, **origin)), outcome, config)
        histories = {stage: list(history) for stage, history in training.histories.items()}
        is_due = len(finished) < len(unit.records) and timer.is_due(histories[max(histories)][-1].seconds)
        if group.gather(is_due)[0]:  # all must act alike
            checkpoints.save(training.state_dict() | {"identity": identity})
        yield Update("running", hardware.name, histories, tuple(finished.values()))


def _save(record: UnitRecord, outcome: Outcome, config: WorkerConfig) -> None:
    splits = config.folds[record.fold]
    scores = {
        f"{split}_{metric}": value
        for split, logits in outcome.logits.items()
        if split in HELD_OUT
        for metric, value in score(splits.targets[splits.rows[split]], Predictions.most_likely(softmax(logits))).items()
        if metric in SELECTION_METRICS and math.isfinite(value)
    }
    facts = {name: value for name, value in vars(outcome).items() if name not in ("rule", "logits", "weights", "facts")}
    facts |= {"scores": scores} | outcome.facts
    outputs, weights = outputs_table(outcome.logits, splits.rows, config.classes), outcome.weights
    check_held(config.folder, config.lock)
    config.folder.save(replace(record, **facts), outputs, weights if outcome.status == "ok" else None)


def save_without_result(unit: Unit, record: UnitRecord, config: WorkerConfig) -> None:
    """For a candidate that failed or was ended, so that the search remembers it."""
    config.folder.save(unit.completed(record), outputs_table({}, {}, config.classes), None)
