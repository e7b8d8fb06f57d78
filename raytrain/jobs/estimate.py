"""`--estimate`: the time and disk space that a run's unfinished work would take on this machine."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, fields

import numpy as np
from rich.filesize import decimal

from raytrain.distributed.resources import Node
from raytrain.jobs.driver import Run
from raytrain.models.footprint import Footprint
from raytrain.progress import duration
from raytrain.stopping import Epoch, Rule
from raytrain.training.examples import Splits
from raytrain.training.hardware import Hardware, dedicate_process
from raytrain.training.speed import Speed, measure_speed
from raytrain.units import Unit
from raytrain.units.preflight import shape_of

logger = logging.getLogger(__name__)

Range = np.ndarray
"""The least and the most."""

SLACK = np.array([0.75, 1.5])
"""A few steps alone on the machine do not run quite as thousands do, beside other workers."""
STARTING_SECONDS, REPORT_BYTES, EPOCH_BYTES = np.array([10, 40]), np.array([0, 20e6]), 2000
WORKING_COPIES = 10
"""Of the weights, at most, on disk for a running unit: two checkpoints, with the optimizer's state, best and mean."""


@dataclass(frozen=True)
class _Worker:
    """How one network would be trained here."""

    speed: Speed
    device: str
    at_once: int
    speedup: int
    """What working at once gains. Units that share a GPU only take turns on it."""
    weight_bytes: int


def show_estimate(run: Run) -> None:
    work = run.job.check(run.remaining(), run.dataset, may_download=False)
    networks = {unit.network: unit for unit in work.units}
    workers = {name: _try_out(run, unit, work.footprints[name]) for name, unit in networks.items()}
    device, seconds = "this machine", np.zeros(2)
    run_bytes: Range = np.zeros(2)
    if workers:
        costs = [(workers[unit.network], *_cost(run, unit, workers[unit.network].speed)) for unit in work.units]
        longest = np.max([own for _, own, _ in costs], axis=0)
        seconds = np.maximum(longest, sum(own / worker.speedup for worker, own, _ in costs)) + STARTING_SECONDS
        kept = {(unit.network, unit.fold, record.rule) for unit in work.units for record in unit.records}
        copies = np.array([1, 1 + (run.job.logs_model and run.settings.tracking.log_model)])
        working = max(WORKING_COPIES * one.weight_bytes * min(one.at_once, len(costs)) for one in workers.values())
        run_bytes = copies * sum(workers[name].weight_bytes for name, _, _ in kept) + sum(own for _, _, own in costs)
        device, run_bytes = costs[0][0].device, run_bytes + REPORT_BYTES + np.array([0, working])
    cache = decimal(sum(path.stat().st_size for path in run.dataset.pixels.values()))
    print(f"Time left on {device}: {' to '.join(map(duration, seconds))}.")
    growth = " to ".join(decimal(int(size), precision=1) for size in run_bytes)
    print(f"Disk: {growth} more for the run, beside {cache} of cached pixels.")


def _cost(run: Run, unit: Unit, speed: Speed) -> tuple[Range, Range]:
    """Its seconds, and the bytes of its records."""
    sizes, most = Splits.of(run.dataset, unit.fold).sizes, unit.max_epochs[2]
    epochs = np.max([epoch_range(rule, most) for rule in unit.rules] or [np.array([most, most])], axis=0)
    trained, scored, in_fp32 = np.array([unit.workload(sizes, unit.max_epochs | {2: count}) for count in epochs]).T
    seconds = trained * speed.training + scored * speed.scoring + in_fp32 * speed.final_scoring
    record_bytes = 4 * len(run.dataset.classes) * in_fp32 + EPOCH_BYTES * len(unit.records) * epochs
    return SLACK * seconds + unit.overhead_seconds, record_bytes


def epoch_range(rule: Rule, max_epochs: int) -> Range:
    """When `rule` fires if nothing changes after the first epoch, and when if every signal keeps falling."""

    def stop(level: Callable[[int], float]) -> int:
        signals = [field.name for field in fields(Epoch)[1:]]
        history = [Epoch(epoch, **dict.fromkeys(signals, level(epoch))) for epoch in range(max_epochs + 1)]
        return rule.stop_epoch(history) or max_epochs

    return np.array([stop(lambda epoch: 0.0 if epoch else 1.0), stop(lambda epoch: 1.0 + max_epochs - epoch)])


def _try_out(run: Run, unit: Unit, footprint: Footprint) -> _Worker:
    logger.info(f"Timing {unit.network}.")
    node, settings = Node.this_machine(), run.settings
    request = node.request(footprint, unit.recipe.batch_size, len(run.job.plan(settings)), settings.resources)
    node.check_can_run(request, workers=1)
    dedicate_process(request.cpus)
    hardware = Hardware.choose("cuda" if request.gpus else "cpu", settings.precision)
    examples = Splits.of(run.dataset, 0).examples("train", run.dataset.pixels[settings.image_size], hardware.device)
    speed = measure_speed(unit.build(shape_of(run.dataset)), footprint, unit.recipe, examples, hardware)
    device, at_once = f"{node.gpus} × {hardware.name}" if request.gpus else f"{node.cpus} CPUs", node.room_for(request)
    speedup = node.gpus if request.gpus else at_once
    return _Worker(speed, f"{device}, {hardware.precision}", at_once, speedup, 4 * footprint.parameters)
