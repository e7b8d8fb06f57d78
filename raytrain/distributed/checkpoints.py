"""When and how a worker saves its state."""

import io
import time
from typing import Any, Protocol

import torch
from upath import UPath

from raytrain.files import write_bytes

type State = dict[str, Any]


class Checkpoints(Protocol):
    def load(self) -> State | None:
        """None if there is none, or a damaged one: training from the start gives the same result."""

    def save(self, state: State) -> None: ...


class CheckpointFile:
    def __init__(self, path: UPath) -> None:
        self.path = path

    def load(self) -> State | None:
        if not self.path.exists():
            return None
        content = io.BytesIO(self.path.read_bytes())
        try:
            return torch.load(content, map_location="cpu", weights_only=True)
        except Exception:
            return None

    def save(self, state: State) -> None:
        torch.save(state, buffer := io.BytesIO())
        write_bytes(self.path, buffer.getvalue())


class CheckpointTimer:
    def __init__(self, interval_seconds: float, deadline: float) -> None:
        self.interval, self.deadline, self.saved = interval_seconds, deadline, time.monotonic()

    def is_due(self, epoch_seconds: float) -> bool:
        """After the interval, and whenever the budget may end before the next epoch does."""
        if time.monotonic() - self.saved < self.interval and time.time() + 2 * epoch_seconds + 1 < self.deadline:
            return False
        self.saved = time.monotonic()
        return True
