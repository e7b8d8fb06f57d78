"""Before a search: which backbones the minutes allow, their weights, and how fast this machine is."""

import logging
import math
import os
import sys
import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch

from raytrain.config import Settings
from raytrain.data import Dataset
from raytrain.errors import DownloadError, InputError
from raytrain.models.architectures import Shape
from raytrain.models.classifier import Classifier
from raytrain.models.footprint import Footprint
from raytrain.progress import duration
from raytrain.results.fit import candidates_of
from raytrain.search.backbones import Backbone, examine, wanted_backbones
from raytrain.search.clock import Clock
from raytrain.search.planner import Planner
from raytrain.store import RunFolder
from raytrain.training.examples import Splits
from raytrain.training.features import Features
from raytrain.training.hardware import Hardware
from raytrain.units import CandidateUnit
from raytrain.units.pretrained_weights import starting_weights

logger = logging.getLogger(__name__)

CLUSTER_SECONDS_PER_WORK = 2e-11
"""About a recent core's. A cluster's first candidate replaces it with what it measures."""


@dataclass(frozen=True)
class Search:
    clock: Clock
    planners: list[Planner]
    weights: dict[str, Path]
    hardware: Hardware | None
    """This machine's, unless a cluster does the work."""

    @property
    def footprints(self) -> dict[str, Footprint]:
        return {one.settings.label: one.footprint for one in self.planners[0].backbones}

    @property
    def cores(self) -> int:
        return _cores(self.hardware)

    def expected(self) -> list[CandidateUnit]:
        return self.planners[0].expected_frozen(self.clock.frozen_seconds, self.cores)


def prepare_search(settings: Settings, dataset: Dataset, folder: RunFolder, clock: Clock, may_download: bool) -> Search:
    hardware, num_classes = _own_hardware(settings), len(dataset.classes)
    sizes = [Splits.of(dataset, fold).sizes for fold in range(dataset.num_folds)]
    records = partial(candidates_of, folder)
    planner = Planner(settings, [], 0, sizes[0], list, CLUSTER_SECONDS_PER_WORK, clock, len(sizes) if hardware else 1)
    backbones, weights, problems = list[Backbone](), dict[str, Path](), list[str]()
    for wanted in wanted_backbones(settings):
        try:
            backbone = examine(wanted, settings, num_classes)
            if hardware and not backbones:
                planner.seconds_per_work = _measure(backbone, dataset, hardware)
            if (
                hardware
                and backbone.is_optional
                and not planner.frozen_recipe(backbone, 0, clock.frozen_seconds / 2, _cores(hardware), False)
            ):
                break
            if may_download or wanted.weights:
                asked = time.time()
                weights[wanted.label] = starting_weights(wanted.name, wanted.weights, dataset.table)
                clock.began += time.time() - asked
                if wanted.weights:
                    examine(wanted, settings, num_classes, weights[wanted.label])
            backbones.append(backbone)
        except DownloadError as error:
            logger.warning(f"Skipped {wanted.label}. {error}")
            problems.append(wanted.label)
    if not backbones:
        raise InputError(f"No backbone could be downloaded: {', '.join(problems)}. Give fit.backbones local weights.")
    planner.backbones = (
        backbones if settings.fit.backbones is None else sorted(backbones, key=lambda one: one.footprint.work)
    )
    if hardware and not any((folder.path / "weights").glob("*")):
        needed = clock.elapsed + planner.least_seconds(_cores(hardware)) + clock.closing_seconds
        if needed > 60 * settings.fit.minutes:
            raise InputError(
                f"{settings.fit.minutes:g} minutes are too few for any model of this data on this machine, which needs "
                f"about {duration(needed)}. Try --minutes {math.ceil(1.3 * needed / 30) / 2:g}."
            )
    planners = [replace(planner, fold=fold, split_sizes=own, records=records) for fold, own in enumerate(sizes)]
    return Search(clock, planners, weights, hardware)


def _own_hardware(settings: Settings) -> Hardware | None:
    has_own_ray = "ray" in sys.modules and sys.modules["ray"].is_initialized() and len(sys.modules["ray"].nodes()) > 1
    if has_own_ray or os.environ.get("RAY_ADDRESS", "local") not in ("", "local"):
        return None
    uses_gpu = torch.cuda.is_available() and settings.resources.gpus_per_trial != 0
    return Hardware.choose("cuda" if uses_gpu else "cpu", settings.precision)


def _cores(hardware: Hardware | None) -> int:
    return torch.get_num_threads() if hardware and hardware.name == "cpu" else 1


def _measure(backbone: Backbone, dataset: Dataset, hardware: Hardware) -> float:
    size, full = backbone.sizes[-1], dataset.preprocessing.image_size
    with torch.random.fork_rng(devices=[]):
        model = Classifier(backbone.settings.name, Shape(2, 3, full), size).to(hardware.device)
    return Features(model, dataset.pixels[full], "", math.inf).measure(hardware) / backbone.work(size)
