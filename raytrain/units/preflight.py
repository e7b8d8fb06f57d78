"""Building each network once in the driver, so that a bad one is refused before anything trains."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch

from raytrain.data import Dataset
from raytrain.errors import InputError
from raytrain.models.architectures import Shape
from raytrain.models.footprint import Footprint, measure, shapes_only
from raytrain.units.unit import Unit

SIGNS_OF_A_SMALL_IMAGE = ("too small", "Kernel size can't be greater")


def shape_of(dataset: Dataset) -> Shape:
    return Shape(len(dataset.classes), dataset.preprocessing.channels, dataset.preprocessing.image_size)


def check_networks(units: Sequence[Unit], weights: Mapping[str, Path], shape: Shape) -> dict[str, Footprint]:
    footprints = {}
    for network, unit in {unit.network: unit for unit in units}.items():
        with blaming(network, shape), shapes_only(unless=not unit.is_known()):
            model = unit.build(shape, None if unit.is_known() else weights.get(network))
            footprints[network] = measure(model, shape)
        for other in units:
            if other.network == network:
                other.check(model)
    return footprints


@contextmanager
def blaming(name: str, shape: Shape) -> Iterator[None]:
    size = f"{shape.image_size}×{shape.image_size}"
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    except InputError:
        raise
    except Exception as error:
        if any(sign in str(error) for sign in SIGNS_OF_A_SMALL_IMAGE):
            raise InputError(
                f"{size} images are too small for {name}. Raise data.image_size, or leave it out."
            ) from error
        raise InputError(
            f"{name} fails on {size} images with {shape.in_channels} channel(s) and {shape.num_classes} classes: "
            f"{type(error).__name__}: {error}"
        ) from error
