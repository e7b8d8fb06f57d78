"""The workers that train one model together. Most groups are one worker, for which all of this does nothing."""

from dataclasses import dataclass

import torch
from torch import distributed, nn


@dataclass(frozen=True)
class WorkerGroup:
    rank: int = 0
    size: int = 1

    def share_of(self, positions: torch.Tensor) -> torch.Tensor:
        """This worker's part. The parts differ in length by at most one, and nothing is repeated to even them out."""
        return positions.tensor_split(self.size)[self.rank]

    def gather[T](self, value: T) -> list[T]:
        """Every worker's `value`, in order of rank."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    def wrap(self, model: nn.Module) -> nn.Module:
        return nn.parallel.DistributedDataParallel(model) if self.size > 1 else model

    def agree_on_buffers(self, model: nn.Module) -> None:
        """Give everyone the first worker's BatchNorm statistics, so that all score the same model."""
        if self.size > 1:
            for buffer in model.buffers():
                distributed.broadcast(buffer, src=0)


SOLO = WorkerGroup()
