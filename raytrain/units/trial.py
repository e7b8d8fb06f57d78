"""A grid's trial: one cell, trained from scratch and watched by the rules that share it."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Self

from raytrain.config import Settings
from raytrain.errors import InputError
from raytrain.stopping import Rule
from raytrain.store.names import in_fold, short_digest, trial_id
from raytrain.store.records import UnitRecord
from raytrain.training.recipes import WATCHED_IMAGES, Cell, TrainedOn, TrialRecipe, derive_seed
from raytrain.units.unit import Inputs, Unit, Workload

if TYPE_CHECKING:
    from torch import nn

    from raytrain.models.architectures import Shape
    from raytrain.training.outcome import Training


@dataclass(frozen=True, kw_only=True)
class TrialUnit(Unit):
    overhead_seconds = (0.1, 1)

    recipe: TrialRecipe
    cell: Cell

    @classmethod
    def of(cls, cell: Cell, rules: Sequence[Rule], settings: Settings) -> Self:
        return cls(
            id=trial_id(cell),
            title=f"{in_fold(cell.architecture, cell.fold, settings.data.folds)} at {cell.learning_rate:g}",
            network=cell.architecture,
            architecture=cell.architecture,
            fold=cell.fold,
            recipe=settings.grid,
            max_epochs={2: settings.grid.max_epochs},
            records=tuple(_record(cell, rule) for rule in rules),
            cell=cell,
        )

    def is_known(self) -> bool:
        from raytrain.models.architectures import ARCHITECTURES

        return self.architecture in ARCHITECTURES

    def build(self, shape: Shape, pretrained_weights: Path | None = None) -> nn.Module:
        from raytrain.models.scratch import build_network

        return build_network(self.architecture, shape)

    def check(self, model: nn.Module) -> None:
        from raytrain.stopping.weight_entropy import WeightEntropy

        if not self.is_known() and any("entropy" in rule.signals for rule in self.rules):
            try:
                WeightEntropy(model)
            except InputError as error:
                raise InputError(
                    f"The entropy rule cannot watch {self.architecture}: {error}. Leave out the network or the rule."
                ) from None

    def start(self, inputs: Inputs, finished: Collection[Rule | None]) -> Training:
        from raytrain.training.trial import Trial

        pixels = inputs.pixels[inputs.settings.image_size]
        return Trial(self.cell, self.rules, self.recipe, inputs.splits, pixels, inputs.hardware, finished)

    def workload(self, split_sizes: Mapping[str, int], epochs: Mapping[int, int]) -> Workload:
        train = sum(split_sizes[split] for split in self.cell.trained_on.split("+"))
        val, batchnorm = split_sizes["val"] * (self.cell.trained_on == "train"), self.recipe.batchnorm_images
        scored, count = val + min(train, batchnorm), epochs.get(2, 0)
        if any(rule.needs_average for rule in self.rules):
            scored += min(train, batchnorm) + min(train, WATCHED_IMAGES)
        return Workload(count * train, count * scored, len(self.records) * (val + split_sizes["test"]))


def _record(cell: Cell, rule: Rule) -> UnitRecord:
    """Its id covers all of the rule's settings, so a later change of their defaults cannot give it to another."""
    recipe = {"name": cell.architecture, "learning_rate": cell.learning_rate, "repeat": cell.repeat}
    return UnitRecord(
        id=f"{trial_id(cell)}-{rule.name}-{short_digest(json.dumps(rule.settings, sort_keys=True))}",
        unit=trial_id(cell),
        kind="scratch",
        architecture=cell.architecture,
        fold=cell.fold,
        seed=cell.seed,
        recipe=recipe | {"stopper": rule.settings},
        trained_on=cell.trained_on,
    )


def plan_trials(settings: Settings) -> list[TrialUnit]:
    """One trial for each cell and set of training images, shared by all the rules that train on those.

    The folds of a cell have one seed, and so differ in their images alone.
    """
    grid = settings.grid
    sharing: dict[TrainedOn, list[Rule]] = {}
    for rule in grid.stoppers:
        sharing.setdefault("train" if grid.paired or rule.needs_validation else "train+val", []).append(rule)
    return [
        TrialUnit.of(Cell(*place, derive_seed(settings.seed, *place), trained_on, fold), rules, settings)
        for place in product(grid.architectures, grid.learning_rates, range(grid.repeats))
        for fold in range(settings.data.folds)
        for trained_on, rules in sharing.items()
    ]
