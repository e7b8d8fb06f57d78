"""How fast a model runs here, from a few real steps."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import nn

from raytrain.models.footprint import Footprint
from raytrain.training.examples import Examples
from raytrain.training.hardware import Hardware
from raytrain.training.loop import Learner, compute_outputs
from raytrain.training.recipes import Recipe

CPU_WORK_PER_STEP = 3e10
"""About a second on one core. A network that needs more for its batch is timed on a smaller one."""
SMALLEST_BATCH = 4
STEPS = {"cpu": 1, "cuda": 10}


@dataclass(frozen=True)
class Speed:
    """Seconds per image."""

    training: float
    scoring: float
    final_scoring: float
    """In fp32."""


def measure_speed(
    model: nn.Module, footprint: Footprint, recipe: Recipe, examples: Examples, hardware: Hardware
) -> Speed:
    """Trains `model` a little, so give it one to throw away."""
    if hardware.device.type == "cpu":
        affordable = max(SMALLEST_BATCH, int(CPU_WORK_PER_STEP * torch.get_num_threads() / footprint.work))
        recipe = replace(recipe, batch_size=min(recipe.batch_size, affordable))
    learner = Learner(model.to(hardware.device), recipe, examples.targets.bincount(), hardware)
    sample = examples.sample(STEPS[hardware.device.type] * recipe.batch_size, seed=0)

    def seconds_per_image(work: Callable[[], object]) -> float:
        for _ in range(1 + learner.uses_graphs):  # the first passes choose kernels, claim memory and record graphs
            work()
        started = time.perf_counter()
        work()
        return (time.perf_counter() - started) / len(sample)

    return Speed(
        training=seconds_per_image(lambda: learner.train_epoch(sample, 1e-5, seed=0)),
        scoring=seconds_per_image(lambda: compute_outputs(model, sample, hardware)),
        final_scoring=seconds_per_image(lambda: compute_outputs(model, sample, hardware.exact)),
    )
