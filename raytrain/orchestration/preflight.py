"""Building each network once in the driver, so that a bad one is refused before anything trains."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

import torch

from raytrain.config.plan import PlannedMember, PlannedTrial
from raytrain.config.schema import PAPER_MEMBERS
from raytrain.data import Dataset
from raytrain.errors import InputError
from raytrain.models.architectures import ARCHITECTURES, Shape
from raytrain.models.footprint import Footprint, measure, shapes_only
from raytrain.models.scratch import build_network
from raytrain.stopping.weight_entropy import WeightEntropy

SIGNS_OF_A_SMALL_IMAGE = ("too small", "Kernel size can't be greater")


def shape_of(dataset: Dataset) -> Shape:
    return Shape(len(dataset.classes), dataset.preprocessing.channels, dataset.preprocessing.image_size)


def check_architectures(trials: Sequence[PlannedTrial], shape: Shape) -> dict[str, Footprint]:
    watched = {trial.cell.architecture for trial in trials for rule in trial.rules if "entropy" in rule.signals}
    footprints = {}
    for architecture in dict.fromkeys(trial.cell.architecture for trial in trials):
        is_built_in = architecture in ARCHITECTURES  # these need no weights to be measured, and entropy suits them all
        with _blaming(architecture, shape), shapes_only() if is_built_in else nullcontext():
            model = build_network(architecture, shape)
            footprints[architecture] = measure(model, shape)
        if architecture in watched and not is_built_in:
            try:
                WeightEntropy(model)
            except InputError as error:
                raise InputError(
                    f"The entropy rule cannot watch {architecture}: {error}. Leave out the network or the rule."
                ) from None
    return footprints


def gather_weights(members: Sequence[PlannedMember]) -> dict[str, Path]:
    """Each member's pretrained weights as a local file. All that cannot be had are named together."""
    from raytrain.models.pretrained import published

    for member in members:
        published(member.architecture)
    weights, problems = {}, []
    for member in members:
        try:
            weights[member.label] = _weights_of(member)
        except InputError as error:
            problems.append(str(error))
    if problems:
        raise InputError("\n".join(problems))
    return weights


def check_members(members: Sequence[PlannedMember], weights: dict[str, Path], shape: Shape) -> dict[str, Footprint]:
    from raytrain.models.member import Member

    footprints = {}
    for member in {member.label: member for member in members}.values():  # once for all folds
        is_known = member.architecture.partition(".")[0] in PAPER_MEMBERS and not member.weights  # to need no weights
        with _blaming(member.label, shape), shapes_only() if is_known else nullcontext():
            model = Member(member.architecture, shape, None if is_known else weights.get(member.label))
            footprints[member.label] = measure(model, shape)
    return footprints


def _weights_of(member: PlannedMember) -> Path:
    from raytrain.models.pretrained import fetch_weights

    if member.weights_file is None:
        return fetch_weights(member.architecture)
    if not member.weights_file.is_file():
        raise InputError(f"There is no weights file {member.weights_file}.")
    return member.weights_file


@contextmanager
def _blaming(name: str, shape: Shape) -> Iterator[None]:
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
