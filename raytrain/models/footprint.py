"""What a model costs, which decides the order of trials and their share of a GPU."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from raytrain.models.architectures import Shape


@dataclass(frozen=True)
class Footprint:
    parameters: int
    multiplications: int
    """Per image, in the forward pass."""
    activations: int
    """Values that the layers put out per image."""

    def training_bytes(self, batch_size: int) -> int:
        """A generous guess: seven fp32 copies of the weights, the activations, and the libraries."""
        return 4 * (7 * self.parameters + batch_size * self.activations) + 2**30

    def gpu_bytes(self, batch_size: int) -> int:
        """A recorded step keeps its memory, so the large batches of scoring need their own."""
        return self.training_bytes(batch_size) + 4 * batch_size * self.activations + 2 * 2**30

    @property
    def work(self) -> int:
        """A stand-in for time. Small networks are bound by memory traffic, not arithmetic."""
        return self.multiplications + 50 * self.activations


@contextmanager
def shapes_only(unless: bool = False) -> Iterator[None]:
    """Networks built and run in here have no values, which is enough to measure them."""
    with nullcontext() if unless else torch.device("meta"), nullcontext() if unless else _SkippingBatchNorm():
        yield


class _SkippingBatchNorm(TorchFunctionMode):
    """It changes no shape, yet on the meta device PyTorch works through it in Python, for most of the time taken."""

    def __torch_function__(self, function: Callable[..., Any], _: Any, args: Any = (), kwargs: Any = None) -> Any:
        return args[0] if function is nn.functional.batch_norm else function(*args, **kwargs or {})


def measure(model: nn.Module, shape: Shape) -> Footprint:
    """Run two blank images through a throwaway `model` in training mode, and check what comes out."""
    multiplications = activations = 0

    def count(layer: nn.Module, _: object, output: object) -> None:
        nonlocal multiplications, activations
        if isinstance(output, torch.Tensor):
            activations += output.numel() // 2
            if isinstance(layer, nn.Conv2d | nn.Linear):
                multiplications += output.numel() // 2 * layer.weight[0].numel()

    for layer in model.modules():
        if not any(layer.children()):
            layer.register_forward_hook(count)
    with torch.no_grad():
        logits = model.train()(torch.zeros(2, shape.image_size, shape.image_size, shape.in_channels))
    allowed = [(2, shape.num_classes), (2, 1)] if shape.num_classes == 2 else [(2, shape.num_classes)]
    if not isinstance(logits, torch.Tensor) or logits.shape not in allowed:
        found = tuple(logits.shape) if isinstance(logits, torch.Tensor) else f"a {type(logits).__name__}"
        raise ValueError(f"two images must give logits of shape {allowed[0]}, not {found}")
    return Footprint(sum(parameter.numel() for parameter in model.parameters()), multiplications, activations)
