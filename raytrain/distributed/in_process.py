"""A unit in the driver's own process, for work that is over before Ray would have started."""

from dataclasses import replace

import torch

from raytrain.distributed.checkpoints import State
from raytrain.distributed.failures import describe_failure, ends_the_run
from raytrain.distributed.worker import WorkerConfig, save_without_result, train
from raytrain.training.hardware import Hardware
from raytrain.units import Unit


class _NoCheckpoints:
    def load(self) -> None:
        return None

    def save(self, state: State) -> None:
        pass


def train_here(unit: Unit, config: WorkerConfig, hardware: Hardware) -> None:
    """A failure is recorded, and not raised."""
    try:
        with torch.random.fork_rng(devices=[]):
            list(train(unit, config, _NoCheckpoints(), hardware))
    except Exception as error:
        if ends_the_run(error):
            raise
        save_without_result(
            unit, replace(unit.records[0], status="failed", stop_reason=describe_failure(error)), config
        )
