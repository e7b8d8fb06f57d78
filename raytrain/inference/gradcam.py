"""Where in an image a network finds evidence for a class: Grad-CAM, with three changes that put it on target.

Each cell of a feature map is weighed by its own gradient, as in HiResCAM. Before global average pooling all cells
have the same one. Before dense layers, Grad-CAM's mean over cells would throw away what those have learnt: where to
look. Activations count from their channel's median, or plain background would be evidence wherever a lesion is not.
And the last few resolutions are added up, as in LayerCAM, since a cell of the coarsest sees most of the image.
"""

import math
from collections import Counter
from dataclasses import dataclass
from itertools import dropwhile
from typing import NamedTuple

import torch
from torch import nn

from raytrain.models.layers import class_logits

COARSEST_SIDE = 5
"""A map with fewer cells across locates too little."""
RESOLUTIONS = 3


class _Call(NamedTuple):
    layer: nn.Module
    depth: int
    shape: torch.Size

    @property
    def side(self) -> int:
        """Of the output if it is a square feature map, else 0."""
        return self.shape[2] if len(self.shape) == 4 and self.shape[2] == self.shape[3] else 0


@dataclass(frozen=True)
class GradCam:
    network: nn.Module
    layers: list[nn.Module]

    def maps(self, pixels: torch.Tensor, classes: torch.Tensor) -> torch.Tensor:
        """Images × size × size: the evidence for each image's class, peaking at the network's probability of it."""
        from captum.attr import LayerActivation, LayerGradientXActivation

        beliefs = []

        def log_odds(inputs: torch.Tensor) -> torch.Tensor:
            logits = class_logits(self.network(inputs))
            is_class = nn.functional.one_hot(classes, logits.shape[1]).bool()
            odds = logits[is_class] - logits.masked_fill(is_class, -torch.inf).logsumexp(dim=1)
            beliefs.append(odds.detach().sigmoid())
            return odds

        gradients = LayerGradientXActivation(log_odds, self.layers, multiply_by_inputs=False).attribute(pixels)
        activations = LayerActivation(self.network, self.layers).attribute(pixels)
        pairs = zip(self.layers, gradients, activations, strict=True)
        maps = [
            _evidence(_as_map(layer, slope), _as_map(layer, level), pixels.shape[1]) for layer, slope, level in pairs
        ]
        return peaking_at_one(torch.stack(maps).sum(dim=0)) * beliefs[0][:, None, None]


def _as_map(layer: nn.Module, values: torch.Tensor) -> torch.Tensor:
    """Images × channels × rows × columns. A transformer's patches are its last tokens."""
    if values.ndim == 3:
        side = math.isqrt(values.shape[1])
        return values[:, -(side**2) :].unflatten(1, (side, side)).permute(0, 3, 1, 2)
    return values.permute(0, 3, 1, 2) if _is_before_attention(layer) else values


def _is_before_attention(layer: nn.Module) -> bool:
    return isinstance(layer, nn.LayerNorm) and "2d" not in type(layer).__name__


def _evidence(gradient: torch.Tensor, activation: torch.Tensor, size: int) -> torch.Tensor:
    usual = activation.flatten(2).median(dim=2).values[:, :, None, None]
    cells = (gradient.detach() * (activation - usual)).sum(dim=1, keepdim=True).relu()
    return peaking_at_one(nn.functional.interpolate(cells, size, mode="bilinear")[:, 0])


def peaking_at_one(maps: torch.Tensor) -> torch.Tensor:
    """A map without any evidence stays at zero."""
    return (maps / maps.amax(dim=(1, 2), keepdim=True)).nan_to_num(0)


def last_feature_maps(network: nn.Module, example: torch.Tensor) -> list[nn.Module]:
    """For each of the last resolutions, the outermost layer that ends it. Of a transformer, what its last
    blocks attend to. A dense network has none."""
    calls = _trace(network, example)
    sides = sorted({call.side for call in calls if isinstance(call.layer, nn.Conv2d) and call.side > 1})
    last = max((index for index, call in enumerate(calls) if call.side in sides), default=0)
    if not sides or any(isinstance(call.layer, nn.Linear) and len(call.shape) > 2 for call in calls[last:]):
        named = network.named_modules()
        return [layer for name, layer in named if name.endswith(".norm1") and _is_before_attention(layer)][
            -RESOLUTIONS:
        ]
    uses = Counter(call.layer for call in calls)
    convolved = dropwhile(lambda call: not isinstance(call.layer, nn.Conv2d), calls)
    outermost_last = sorted((call for call in convolved if uses[call.layer] == 1), key=lambda call: -call.depth)
    layers = {call.side: call.layer for call in outermost_last}
    wanted = [side for side in sides if side >= COARSEST_SIDE][:RESOLUTIONS] or sides[-1:]
    return [layers[side] for side in wanted if side in layers]


def _trace(network: nn.Module, example: torch.Tensor) -> list[_Call]:
    """In the order in which the layers finish."""
    calls, depths = [], {layer: name.count(".") for name, layer in network.named_modules()}

    def note(layer: nn.Module, _: object, output: object) -> None:
        if isinstance(output, torch.Tensor):
            calls.append(_Call(layer, depths[layer], output.shape))

    hooks = [layer.register_forward_hook(note) for layer in depths]
    network(example)
    for hook in hooks:
        hook.remove()
    return calls
