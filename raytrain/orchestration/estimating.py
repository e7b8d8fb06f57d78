"""The time and disk space that an experiment would take on this machine."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import partial

import numpy as np
from torch import nn

from raytrain.config.plan import plan_members, plan_trials
from raytrain.models.footprint import Footprint
from raytrain.models.scratch import build_network
from raytrain.orchestration.cluster import splits_of
from raytrain.orchestration.preflight import check_architectures, check_members, shape_of
from raytrain.orchestration.resources import Node
from raytrain.orchestration.session import Prepared
from raytrain.stopping import Epoch, Rule
from raytrain.training.averaging import WATCHED_IMAGES
from raytrain.training.hardware import Hardware, dedicate_process
from raytrain.training.pace import Pace, measure_pace
from raytrain.training.recipes import Recipe

logger = logging.getLogger(__name__)

Range = np.ndarray
"""The least and the most."""

SLACK = np.array([0.75, 1.5])
"""A few steps alone on the machine do not run quite as thousands do, beside other workers."""
STARTING_SECONDS, TRIAL_SECONDS, MEMBER_SECONDS = np.array([10, 40]), np.array([0.1, 1]), np.array([5, 20])
REPORT_BYTES, EPOCH_BYTES = np.array([0, 20e6]), 2000
WORKING_COPIES = 10
"""Of the weights, at most, on disk for a running unit: two checkpoints, with the optimizer's state, best and mean."""


@dataclass(frozen=True)
class Estimate:
    device: str
    seconds: Range
    run_bytes: Range
    cache_bytes: int


@dataclass(frozen=True)
class _Worker:
    """How one network would be trained here."""

    pace: Pace
    device: str
    at_once: int
    speedup: int
    """What working at once gains. Trials that share a GPU only take turns on it."""
    weight_bytes: int


def estimate_grid(run: Prepared) -> Estimate:
    grid, shape, trials = run.settings.grid, shape_of(run.dataset), run.remaining_trials()
    planned = len(plan_trials(run.settings))
    workers = {
        name: _try_out(run, name, partial(build_network, name, shape), footprint, grid, planned)
        for name, footprint in check_architectures(trials, shape).items()
    }
    units, run_bytes = [], np.zeros(2)
    for trial in trials:
        worker, cell = workers[trial.cell.architecture], trial.cell
        train = len(run.dataset.rows(*cell.trained_on.split("+"), fold=cell.fold))
        val = len(run.dataset.rows("val", fold=cell.fold)) if cell.trained_on == "train" else 0
        scored = len(trial.rules) * (val + len(run.dataset.rows("test", fold=cell.fold)))
        epochs = np.max([epoch_range(rule, grid.max_epochs) for rule in trial.rules], axis=0)
        measured = val + min(train, grid.batchnorm_images)
        if any(rule.needs_average for rule in trial.rules):
            measured += min(train, grid.batchnorm_images) + min(train, WATCHED_IMAGES)
        epoch = train * worker.pace.training + measured * worker.pace.scoring
        units.append((worker, SLACK * (epochs * epoch + scored * worker.pace.final_scoring) + TRIAL_SECONDS))
        run_bytes += 4 * shape.num_classes * scored + EPOCH_BYTES * len(trial.rules) * epochs
    kept = {(trial.cell.architecture, trial.cell.fold, rule) for trial in trials for rule in trial.rules}
    return _total(run, units, run_bytes + sum(workers[name].weight_bytes for name, _, _ in kept))


def estimate_ensemble(run: Prepared) -> Estimate:
    from raytrain.models.member import Member  # imports timm

    shape, members, planned = shape_of(run.dataset), run.remaining_members(), len(plan_members(run.settings))
    footprints = check_members(members, {}, shape)
    workers = {
        label: _try_out(run, label, partial(Member, one.architecture, shape), footprints[label], one.recipe, planned)
        for label, one in {member.label: member for member in members}.items()
    }
    units = []
    for member in members:
        worker, recipe, most = workers[member.label], member.recipe, member.recipe.finetune_epochs or 0
        train, val, test = (len(run.dataset.rows(split, fold=member.fold)) for split in ("train", "val", "test"))
        epochs = epoch_range(recipe.stopper, most) if recipe.stopper else np.array([most, most])
        scored = min(recipe.feature_views, recipe.head_epochs) * train + (1 + epochs) * val
        seconds = epochs * train * worker.pace.training + scored * worker.pace.scoring
        units.append((worker, SLACK * (seconds + (train + val + test) * worker.pace.final_scoring) + MEMBER_SECONDS))
    copies = np.array([1, 1 + run.settings.tracking.log_model])
    return _total(run, units, copies * sum(worker.weight_bytes for worker, _ in units))


def epoch_range(rule: Rule, max_epochs: int) -> Range:
    """When `rule` fires if nothing changes after the first epoch, and when if every signal keeps falling."""

    def stop(level: Callable[[int], float]) -> int:
        signals = [field.name for field in fields(Epoch)[1:]]
        history = [Epoch(epoch, **dict.fromkeys(signals, level(epoch))) for epoch in range(max_epochs + 1)]
        return rule.stop_epoch(history) or max_epochs

    return np.array([stop(lambda epoch: 0.0 if epoch else 1.0), stop(lambda epoch: 1.0 + max_epochs - epoch)])


def _try_out(
    run: Prepared, name: str, build: Callable[[], nn.Module], footprint: Footprint, recipe: Recipe, planned: int
) -> _Worker:
    logger.info(f"Timing {name}.")
    node, settings = Node.this_machine(), run.settings
    request = node.request(footprint, recipe.batch_size, planned, settings.resources)
    node.check_can_run(request, workers=1)
    dedicate_process(request.cpus)
    hardware = Hardware.choose("cuda" if request.gpus else "cpu", settings.precision)
    examples = splits_of(run.dataset, 0).examples("train", run.dataset.pixels[settings.image_size], hardware.device)
    pace, at_once = measure_pace(build(), footprint, recipe, examples, hardware), node.room_for(request)
    device = f"{node.gpus} × {hardware.name}" if request.gpus else f"{node.cpus} CPUs"
    speedup = node.gpus if request.gpus else at_once
    return _Worker(pace, f"{device}, {hardware.precision}", at_once, speedup, 4 * footprint.parameters)


def _total(run: Prepared, units: Sequence[tuple[_Worker, Range]], run_bytes: Range) -> Estimate:
    cache_bytes = sum(path.stat().st_size for path in run.dataset.pixels.values())
    if not units:
        return Estimate("this machine", np.zeros(2), np.zeros(2), cache_bytes)
    longest = np.max([seconds for _, seconds in units], axis=0)
    shared_out = sum(seconds / worker.speedup for worker, seconds in units)
    working = max(WORKING_COPIES * worker.weight_bytes * min(worker.at_once, len(units)) for worker, _ in units)
    return Estimate(
        device=units[0][0].device,
        seconds=np.maximum(longest, shared_out) + STARTING_SECONDS,
        run_bytes=run_bytes + REPORT_BYTES + np.array([0, working]),
        cache_bytes=cache_bytes,
    )
