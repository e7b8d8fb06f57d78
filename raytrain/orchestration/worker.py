"""What the workers of both jobs share: their orders, their device, and when and how they checkpoint."""

import errno
import io
import os
import time
from dataclasses import dataclass
from typing import Any

import ray
import torch
from upath import UPath

from raytrain.config import Settings
from raytrain.errors import InputError
from raytrain.files import redact, write_bytes
from raytrain.orchestration.shipping import Shipment
from raytrain.store import RunFolder
from raytrain.training.examples import Splits
from raytrain.training.hardware import Hardware, dedicate_process

OUT_OF_GPU_MEMORY = "out of GPU memory"
_SIGNS_OF_NO_GPU_MEMORY = ("CUDA out of memory", "CUDA error: out of memory", "_STATUS_ALLOC_FAILED")


@dataclass(frozen=True)
class Orders:
    """What every worker of a command is told."""

    folder: RunFolder
    lock: str
    settings: Settings
    classes: tuple[str, ...]
    folds: tuple[Splits, ...]
    pixels: dict[int, Shipment]
    deadline: float
    """When the command's budget ends, in seconds since 1970."""


def take_hardware(settings: Settings) -> Hardware:
    """The device that Ray assigned: a worker that was given no GPU may still see one."""
    dedicate_process(threads=assigned_threads())
    assigned = [str(gpu) for gpu in ray.get_gpu_ids()]
    if not assigned or not torch.cuda.is_available():
        return Hardware.choose("cpu", settings.precision)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    device = torch.device("cuda", visible.split(",").index(assigned[0]) if visible else int(assigned[0]))
    torch.cuda.set_device(device)
    return Hardware.choose(device, settings.precision)


def assigned_threads() -> int:
    return max(1, int(ray.get_runtime_context().get_assigned_resources().get("CPU", 1)))


def ends_the_run(error: BaseException | None) -> bool:
    """Whether every other unit would fail the same way, after training for nothing."""
    return isinstance(error, InputError) or (isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT))


def describe_failure(error: BaseException) -> str:
    if any(sign in str(error) for sign in _SIGNS_OF_NO_GPU_MEMORY):
        return OUT_OF_GPU_MEMORY
    return redact(f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}")[:300]


class CheckpointTimer:
    def __init__(self, orders: Orders) -> None:
        self.interval, self.deadline = orders.settings.resources.checkpoint_seconds, orders.deadline
        self.saved = time.monotonic()

    def is_due(self, epoch_seconds: float) -> bool:
        """After the interval, and whenever the budget may end before the next epoch does."""
        if time.monotonic() - self.saved < self.interval and time.time() + 2 * epoch_seconds + 1 < self.deadline:
            return False
        self.saved = time.monotonic()
        return True


def write_checkpoint(path: UPath, state: dict[str, Any]) -> None:
    buffer = io.BytesIO()
    torch.save(state, buffer)
    write_bytes(path, buffer.getvalue())


def read_checkpoint(path: UPath) -> dict[str, Any] | None:
    """None if there is none, or a damaged one: training from the start gives the same result."""
    if not path.exists():
        return None
    content = io.BytesIO(path.read_bytes())
    try:
        state: dict[str, Any] = torch.load(content, map_location="cpu", weights_only=True)
    except Exception:
        return None
    return state
