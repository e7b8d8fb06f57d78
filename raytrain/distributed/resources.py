"""What each unit asks Ray for."""

import math
import os
from dataclasses import dataclass, replace

import psutil
import ray
from ray._private.utils import get_num_cpus

from raytrain.config.schema import ResourceSettings
from raytrain.errors import InputError
from raytrain.models.footprint import Footprint

GPU_SHARES = (0.25, 0.5, 1.0)
FILLS_A_GPU = 1e9
"""Multiplications per image from which a network keeps a card busy by itself."""
ASSUMED_GPU_GIGABYTES = 16
USABLE_MEMORY = 0.75


@dataclass(frozen=True)
class Request:
    cpus: int
    gpus: float

    def __str__(self) -> str:
        cpus = f"{self.cpus} CPU{'s' * (self.cpus > 1)}"
        return f"{self.gpus:g} GPU and {cpus}" if self.gpus else f"{cpus} and no GPU"

    @property
    def resources(self) -> dict[str, float]:
        return {"CPU": self.cpus} | ({"GPU": self.gpus} if self.gpus else {})

    def fits_a_live_node(self) -> bool:
        return any(all(node.get(name, 0) >= need for name, need in self.resources.items()) for node in live_nodes())

    def with_more_gpu(self) -> Request | None:
        return replace(self, gpus=min(1.0, 2 * self.gpus)) if 0 < self.gpus < 1 else None


@dataclass(frozen=True)
class Node:
    """The kind of machine that training will run on, which on an autoscaled cluster may not exist yet."""

    cpus: int
    gpus: int
    memory_bytes: float
    gpu_bytes: float

    @classmethod
    def this_machine(cls) -> Node:
        import torch

        cards = [torch.cuda.get_device_properties(index).total_memory for index in range(torch.cuda.device_count())]
        gpu_bytes = min(cards, default=ASSUMED_GPU_GIGABYTES * 2**30)
        return cls(int(get_num_cpus()), len(cards), USABLE_MEMORY * psutil.virtual_memory().total, gpu_bytes)

    @classmethod
    def expected(cls, is_this_machine: bool) -> Node:
        """What the cluster's files declare, else the largest live node."""
        largest = max(live_nodes(), key=lambda node: (node.get("GPU", 0), node.get("CPU", 0)))
        cpus, gpus = largest.get("CPU", 0), largest.get("GPU", 0)
        if is_this_machine:
            return replace(cls.this_machine(), cpus=int(cpus), gpus=int(gpus))
        return cls(
            cpus=max(1, int(_declared("RAYTRAIN_WORKER_CPUS", cpus))),
            gpus=int(_declared("RAYTRAIN_WORKER_GPUS", gpus)),
            memory_bytes=math.inf if cpus == 0 or "RAYTRAIN_WORKER_CPUS" in os.environ else largest["memory"],
            gpu_bytes=_declared("RAYTRAIN_GPU_MEMORY_GB", ASSUMED_GPU_GIGABYTES) * 2**30,
        )

    def request(self, footprint: Footprint, batch_size: int, planned: int, settings: ResourceSettings) -> Request:
        """`planned` counts the workers of the whole run, finished or not, so that continuing keeps the same threads."""
        if settings.gpus_per_trial != "auto":
            gpus = settings.gpus_per_trial
        elif not self.gpus:
            gpus = 0.0
        elif footprint.multiplications >= FILLS_A_GPU:
            gpus = 1.0
        else:
            # Ray fills one card before the next, so a few units with small shares would leave cards idle.
            spread = [share for share in GPU_SHARES if math.ceil(planned * share) >= min(planned, self.gpus)]
            gpus = next((share for share in spread if footprint.gpu_bytes(batch_size) <= share * self.gpu_bytes), 1.0)
        if settings.cpus_per_trial != "auto":
            return Request(settings.cpus_per_trial, gpus)
        at_once = min(self.cpus, planned, max(1, self.memory_bytes / footprint.training_bytes(batch_size)))
        return Request(1 if gpus else self.cpus // int(at_once), gpus)

    def room_for(self, request: Request) -> int:
        on_gpus = self.gpus * int(1 / request.gpus) if request.gpus else self.cpus
        return min(self.cpus // request.cpus, on_gpus)

    def check_can_run(self, request: Request, workers: int) -> None:
        """On one machine nothing more will ever come, and Ray would wait for ever."""
        if self.room_for(request) < workers:
            each = f"{workers} workers with {request} each" if workers > 1 else str(request)
            raise InputError(
                f"Training asks for {each}, but this machine has {self.cpus} CPUs and {self.gpus} GPUs. "
                "Lower resources.cpus_per_trial, resources.gpus_per_trial or ensemble.workers_per_member."
            )


def live_nodes() -> list[dict[str, float]]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _declared(variable: str, default: float) -> float:
    try:
        return float(os.environ.get(variable, default))
    except ValueError:
        raise InputError(f"{variable} must be a number, not {os.environ[variable]!r}.") from None
