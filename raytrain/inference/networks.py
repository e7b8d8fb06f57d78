"""A run's trained networks, from pixels to the logits that combiners read."""

import safetensors.torch
import torch
from torch import nn
from upath import UPath

from raytrain.data import Preprocessing
from raytrain.errors import InputError
from raytrain.models.architectures import Shape
from raytrain.models.layers import log_probabilities
from raytrain.models.scratch import build_network
from raytrain.store.catalog import Catalog
from raytrain.store.weights import read_weights


class Networks(nn.Module):
    """Those that one of the catalogue's models needs, frozen and on the CPU."""

    def __init__(self, folder: UPath, catalog: Catalog, name: str) -> None:
        super().__init__()
        self.members = catalog.combiner(name).members
        self.scratch = {member for member in self.members if catalog.networks[member].kind == "scratch"}
        self.networks = nn.ModuleList(_load(folder, catalog, member) for member in self.members)
        self.eval().requires_grad_(False)

    def forward(self, pixels: torch.Tensor) -> dict[str, torch.Tensor]:
        outputs = {member: network(pixels) for member, network in zip(self.members, self.networks, strict=True)}
        return outputs | {member: log_probabilities(outputs[member]) for member in self.scratch}

    def fold_batchnorm(self, preprocessing: Preprocessing) -> Networks:
        """Merge each BatchNorm into the convolution before it, which spares a pass over every feature map."""
        self.networks = nn.ModuleList(_folded(network, noise(1, preprocessing)) for network in self.networks)
        return self


def noise(count: int, preprocessing: Preprocessing) -> torch.Tensor:
    """Images to try a network on."""
    shape = (count, preprocessing.image_size, preprocessing.image_size, preprocessing.channels)
    return torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def _load(folder: UPath, catalog: Catalog, member: str) -> nn.Module:
    network, preprocessing = catalog.networks[member], catalog.preprocessing
    shape = Shape(len(catalog.classes), preprocessing.channels, preprocessing.image_size)
    with torch.random.fork_rng(devices=[]):
        if network.kind == "member":
            from raytrain.models.member import Member  # imports timm

            model: nn.Module = Member(network.blueprint or network.architecture, shape)
        elif network.image_size:
            from raytrain.models.classifier import Classifier

            model = Classifier(network.blueprint or network.architecture, shape, network.image_size)
        else:
            model = build_network(network.architecture, shape)
    path = folder / network.weights
    try:
        model.load_state_dict(safetensors.torch.load(read_weights(path)))
    except RuntimeError as error:
        raise InputError(f"Cannot load the weights {path}: {' '.join(str(error).split())[:200]}") from error
    return model


def _folded(network: nn.Module, example: torch.Tensor) -> nn.Module:
    """`network` itself where its code cannot be traced, or where folding would change what it computes."""
    if not any(type(layer) is nn.BatchNorm2d for layer in network.modules()):
        return network
    from torch.fx.experimental.optimization import fuse

    try:
        folded = fuse(network).eval()
        return folded if torch.allclose(folded(example), network(example), rtol=1e-4, atol=1e-4) else network
    except Exception:  # tracing runs the network's own code on stand-ins for tensors
        return network
