"""CUDA graphs: a training step is recorded once and then replayed, so that the GPU never waits for Python."""

import warnings
from collections.abc import Callable
from functools import cache

import torch
from torch import nn

Step = Callable[..., None]

KNOWN_LIBRARIES = ("torch", "torchvision", "timm", "raytrain")


def can_use_graphs(model: nn.Module) -> bool:
    """A replay skips the model's Python. That is safe only for layers known to decide nothing there."""
    return all(type(layer).__module__.partition(".")[0] in KNOWN_LIBRARIES for layer in model.modules())


class GraphedStep:
    """Runs one step, whose arguments are tensors and whose only effects are on tensors that stay where they are.

    For each shape of the arguments, the first call is an ordinary one and the second is recorded. A step that waits
    for the device cannot be recorded, and always runs in the ordinary way.
    """

    def __init__(self) -> None:
        self._waits: dict[torch.Size, bool] = {}
        self._recorded: dict[torch.Size, tuple[torch.cuda.CUDAGraph, list[torch.Tensor]]] = {}
        self._memory = torch.cuda.graph_pool_handle()

    def __call__(self, step: Step, *arguments: torch.Tensor) -> None:
        shape = arguments[0].shape
        if shape not in self._waits:
            self._waits[shape] = _rehearse(step, arguments)
        elif self._waits[shape]:
            step(*arguments)
        else:
            graph, slots = self._recorded.get(shape) or self._record(step, arguments)
            for slot, argument in zip(slots, arguments, strict=True):
                slot.copy_(argument)
            graph.replay()

    def _record(
        self, step: Step, arguments: tuple[torch.Tensor, ...]
    ) -> tuple[torch.cuda.CUDAGraph, list[torch.Tensor]]:
        graph, slots = torch.cuda.CUDAGraph(), [argument.clone() for argument in arguments]
        with torch.cuda.graph(graph, self._memory, _side_stream(slots[0].device), "thread_local"):
            step(*slots)
        self._recorded[slots[0].shape] = graph, slots
        return graph, slots


def _rehearse(step: Step, arguments: tuple[torch.Tensor, ...]) -> bool:
    """Take the step on the stream that will record it, so that libraries set up there. Returns whether it waited."""
    torch.cuda.synchronize()
    with torch.cuda.stream(_side_stream(arguments[0].device)), warnings.catch_warnings(record=True) as notices:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            step(*arguments)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    torch.cuda.synchronize()
    return any("called a synchronizing" in str(notice.message) for notice in notices)


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
