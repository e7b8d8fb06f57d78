"""An untrained network from its name: a built-in one, `timm:NAME` or `package.module:factory`."""

import inspect
from dataclasses import asdict
from pkgutil import resolve_name

from torch import nn

from raytrain.errors import InputError, suggestion
from raytrain.models.architectures import ARCHITECTURES, Shape
from raytrain.models.layers import Standardise, with_input


def build_network(architecture: str, shape: Shape) -> nn.Sequential:
    """A model from cached pixels to logits, drawn from torch's global random state."""
    if architecture.startswith("timm:"):
        from raytrain.models.pretrained import timm_network

        name = architecture.removeprefix("timm:")
        network = timm_network(name, shape.image_size, num_classes=shape.num_classes, in_chans=shape.in_channels)
    elif ":" in architecture:
        network = _from_factory(architecture, shape)
    else:
        network = _built_in(architecture, shape)
    standardise = Standardise((0.0,) * shape.in_channels, (1.0,) * shape.in_channels)
    return with_input(network, standardise, shape.image_size)


def _built_in(name: str, shape: Shape) -> nn.Module:
    if name not in ARCHITECTURES:
        raise InputError(
            f"Unknown architecture {name!r}.{suggestion(name, ARCHITECTURES)} "
            f"Choose from {', '.join(ARCHITECTURES)}, timm:NAME or package.module:factory."
        )
    network = ARCHITECTURES[name](shape)
    for layer in network.modules():
        if isinstance(layer, nn.Linear):  # as in Keras, which the paper used
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
    return network


def _from_factory(reference: str, shape: Shape) -> nn.Module:
    try:
        factory = resolve_name(reference)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"Cannot import the architecture {reference!r}: {error}.") from error
    parameters = inspect.signature(factory).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    named = {*parameters, "num_classes"} if takes_any else set(parameters)
    network = factory(**{name: value for name, value in asdict(shape).items() if name in named})
    if not isinstance(network, nn.Module):
        raise InputError(f"The architecture {reference!r} returned a {type(network).__name__}, not a torch.nn.Module.")
    return network
