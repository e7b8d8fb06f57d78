"""An ensemble's member: a pretrained network, fine-tuned in two stages."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from raytrain.combining import COMBINERS
from raytrain.config import Settings
from raytrain.config.fields import build
from raytrain.config.loader import merge
from raytrain.config.schema import PAPER_MEMBERS, MemberSettings, RecipeSettings, recipe_values
from raytrain.errors import InputError
from raytrain.stopping import Rule
from raytrain.store.names import RECOMMENDED, in_fold, member_id
from raytrain.store.records import UnitRecord
from raytrain.training.recipes import cropping_size, derive_seed
from raytrain.units.pretrained_weights import starting_weights
from raytrain.units.unit import Inputs, Unit, Workload

if TYPE_CHECKING:
    from raytrain.models.architectures import Shape
    from raytrain.models.member import Member
    from raytrain.training.outcome import Training


@dataclass(frozen=True, kw_only=True)
class MemberUnit(Unit):
    overhead_seconds = (5, 20)

    recipe: RecipeSettings
    identity: dict[str, Any]
    seed: int
    weights: str | None
    """The user's own, in place of the download. It may move, so it is no part of the identity."""

    def is_known(self) -> bool:
        return self.architecture.partition(".")[0] in PAPER_MEMBERS and not self.weights

    def build(self, shape: Shape, pretrained_weights: Path | None = None) -> Member:
        from raytrain.models.member import Member

        return Member(self.architecture, shape, pretrained_weights)

    def start(self, inputs: Inputs, finished: Collection[Rule | None]) -> Training:
        import torch

        from raytrain.models.architectures import Shape
        from raytrain.training.two_stage import MemberImages, TwoStages

        size, metric = inputs.settings.image_size, inputs.settings.selection_metric
        torch.manual_seed(self.seed)
        model = self.build(Shape(inputs.splits.num_classes, 3, size), inputs.pretrained_weights)
        images = MemberImages(inputs.splits, inputs.pixels[size], inputs.pixels[cropping_size(size)])
        return TwoStages(model, self.recipe, images, metric, self.seed, inputs.hardware, inputs.group)

    def completed(self, record: UnitRecord) -> UnitRecord:
        from raytrain.models.pretrained import blueprint

        return replace(record, blueprint=blueprint(self.architecture))

    def workload(self, split_sizes: Mapping[str, int], epochs: Mapping[int, int]) -> Workload:
        views, count, train = min(self.recipe.feature_views, epochs.get(1, 0)), epochs.get(2, 0), split_sizes["train"]
        scored = views * train + (bool(views) + count) * split_sizes["val"]
        return Workload(count * train, scored, sum(split_sizes.values()))


def paper_finetune_epochs(architecture: str) -> int:
    return 30 if "inception" in architecture else 20


def plan_members(settings: Settings) -> list[MemberUnit]:
    """Each member once for each fold."""
    return [
        _unit(member, fold, settings) for member in settings.ensemble.members for fold in range(settings.data.folds)
    ]


def _unit(member: MemberSettings, fold: int, settings: Settings) -> MemberUnit:
    recipe, name, label = _recipe(member, settings), member_id(member.label, fold), member.label
    written, seed = {"name": member.name} | recipe_values(recipe), derive_seed(settings.seed, label)
    shared: dict[str, Any] = {"id": name, "architecture": member.name, "fold": fold, "seed": seed}
    return MemberUnit(
        title=in_fold(label, fold, settings.data.folds),
        network=label,
        recipe=recipe,
        max_epochs={1: recipe.head_epochs, 2: recipe.finetune_epochs or 0},
        records=(UnitRecord(unit=name, label=label, kind="member", recipe=written, **shared),),
        identity=written,
        weights=member.weights,
        **shared,
    )


def _recipe(member: MemberSettings, settings: Settings) -> RecipeSettings:
    values = merge(recipe_values(settings.ensemble), member.own)
    values["class_weights"] = values["class_weights"] or settings.usual_class_weights
    if values["finetune_epochs"] is None:
        values["finetune_epochs"] = paper_finetune_epochs(member.name)
    recipe = build(RecipeSettings, values)
    if not recipe.head_epochs and not recipe.finetune_epochs:
        raise InputError(f"{member.label} would not train: head_epochs and finetune_epochs are both 0.")
    if recipe.batch_size < 2 * settings.ensemble.workers_per_member:
        raise InputError(f"{member.label}: batch_size {recipe.batch_size} gives a worker fewer than two images.")
    if member.label in COMBINERS:
        raise InputError(f"A member's alias cannot be {member.label}, which names a combiner.")
    if settings.data.folds > 1 and re.fullmatch(rf"{RECOMMENDED}|.*/fold\d+", member.label):
        raise InputError(f"A member's alias cannot be {member.label}, which names a model of the folds.")
    return recipe


def gather_weights(members: Sequence[MemberUnit], images: pd.DataFrame) -> dict[str, Path]:
    """Each member's pretrained weights as a local file. All that cannot be had are named together."""
    from raytrain.models.pretrained import published

    for member in members:
        published(member.architecture)
    weights, problems = {}, []
    for member in {member.network: member for member in members}.values():
        try:
            weights[member.network] = starting_weights(member.architecture, member.weights, images)
        except InputError as error:
            problems.append(str(error))
    if problems:
        raise InputError("\n".join(problems))
    return weights
