"""A candidate of `fit`: a backbone at one image size, frozen or fine-tuned."""

import json
import math
import time
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from raytrain.config.schema import BackboneSettings
from raytrain.stopping import Rule
from raytrain.store.names import in_fold, member_id, short_digest
from raytrain.store.records import UnitRecord
from raytrain.training.recipes import EPOCH_VALIDATION_IMAGES, CandidateRecipe, derive_seed
from raytrain.units.unit import Inputs, Unit, Workload

if TYPE_CHECKING:
    from raytrain.models.architectures import Shape
    from raytrain.models.classifier import Classifier
    from raytrain.training.outcome import Training

OF_FROZEN = ("image_size", "images", "class_weights", "epochs")
"""The settings that bear on a candidate without fine-tuning."""


@dataclass(frozen=True, kw_only=True)
class CandidateUnit(Unit):
    overhead_seconds = (1, 4)

    recipe: CandidateRecipe
    began: float
    """When the run's clock was at zero, in seconds since 1970."""
    deadline: float
    most_seconds: float = math.inf
    """From its start on a worker, which may be long after it was proposed."""
    may_be_pruned: bool = False

    @classmethod
    def of(
        cls, backbone: BackboneSettings, recipe: CandidateRecipe, fold: int, num_folds: int, seed: int, **timing: Any
    ) -> Self:
        """Its label is the same for the same settings, in every fold and command."""
        values = asdict(recipe)
        values |= values.pop("augmentation")
        values = {
            key: value for key, value in values.items() if key != "momentum" and (recipe.epochs or key in OF_FROZEN)
        }
        digest = short_digest(json.dumps([backbone.label, values], sort_keys=True), 4)
        short = backbone.alias or backbone.name.rpartition("/")[2].partition(".")[0]
        label = f"{short}-{recipe.image_size}-{'tuned' if recipe.epochs else 'frozen'}-{digest}"
        shared: dict[str, Any] = {"id": member_id(label, fold), "architecture": backbone.name, "fold": fold}
        written = {"backbone": backbone.label} | values
        record = UnitRecord(
            unit=shared["id"], label=label, kind="candidate", recipe=written, seed=derive_seed(seed, label), **shared
        )
        return cls(
            title=in_fold(label, fold, num_folds),
            network=backbone.label,
            recipe=recipe,
            max_epochs={1: 1, 2: recipe.epochs},
            records=(record,),
            identity=written,
            **shared | timing,
        )

    def is_known(self) -> bool:
        return False

    def build(self, shape: Shape, pretrained_weights: Path | None = None) -> Classifier:
        from raytrain.models.classifier import Classifier

        return Classifier(self.architecture, shape, self.recipe.image_size, pretrained_weights)

    def start(self, inputs: Inputs, finished: Collection[Rule | None]) -> Training:
        from raytrain.models.architectures import Shape
        from raytrain.training.candidate import CandidateTraining

        size, splits = inputs.settings.image_size, inputs.splits
        model = self.build(Shape(splits.num_classes, 3, size), inputs.pretrained_weights)
        key = short_digest(f"{self.architecture} {inputs.pretrained_digest} {self.recipe.image_size}", 16)
        deadline = min(self.deadline, time.time() + self.most_seconds)
        shares_features = inputs.settings.data.folds > 1 and not self.recipe.epochs  # with folds that test on them
        hardware = inputs.hardware.exact if shares_features else inputs.hardware
        seed, pixels = self.records[0].seed, inputs.pixels[size]
        return CandidateTraining(model, self.recipe, splits, pixels, key, seed, hardware, deadline)

    def completed(self, record: UnitRecord) -> UnitRecord:
        from raytrain.models.pretrained import blueprint, published

        licence = published(self.architecture).licence
        return replace(
            record, elapsed=time.time() - self.began, blueprint=blueprint(self.architecture), licence=licence
        )

    def workload(self, split_sizes: Mapping[str, int], epochs: Mapping[int, int]) -> Workload:
        count, images, val = epochs.get(2, 0), self.recipe.images, split_sizes["val"]
        scored = images + count * min(val, EPOCH_VALIDATION_IMAGES)
        return Workload(count * images, scored, val * (1 + bool(count)) + split_sizes["test"])
