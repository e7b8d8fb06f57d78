"""Each fold's models, and what they make together. A run without folds has one.

One fold's validation images are another's test images, so nothing is ever chosen or fitted across folds.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from raytrain.combining import Calibration, Combiner
from raytrain.combining.combiners import Logits
from raytrain.data.split.splitter import SPLITS
from raytrain.statistics.intervals import score_with_intervals
from raytrain.statistics.scores import Predictions, log_loss, score
from raytrain.store.catalog import Catalog, Network
from raytrain.store.folder import RunFolder
from raytrain.store.names import RECOMMENDED, in_fold
from raytrain.store.records import UnitRecord


def answer(combiner: Combiner, logits: Logits) -> Predictions:
    return Predictions(combiner.probabilities(logits), combiner.choices(logits), combiner.decision_scores(logits))


def scores_of(folder: RunFolder, images: pd.DataFrame, answers: Predictions) -> dict[str, float]:
    """With intervals. An image without a patient that several folds validate on still counts as one."""
    groups = images.group.mask((images.group == "") & images.path.duplicated(keep=False), images.path)
    targets = images.target.to_numpy()
    return score_with_intervals(targets, answers, groups.to_numpy(), folder.info.positive)


@dataclass(frozen=True)
class Fold:
    number: int
    catalog: Catalog
    """Its own models, under their plain names."""
    logits: Mapping[str, Logits]
    """Its networks', by split."""

    @classmethod
    def of(cls, folder: RunFolder, number: int, records: Sequence[UnitRecord], recommended: str | None = None) -> Fold:
        logits = {record.label: folder.logits(record.id) for record in records}
        by_split = {split: {name: own[split] for name, own in logits.items() if split in own} for split in SPLITS}
        return cls(number, Catalog.of(folder.info, records, recommended), by_split)

    def models(self, split: str) -> list[str]:
        """Those with answers for the split. A network that trained on `val` has none there."""
        return [
            name for name in self.catalog.names if set(self.catalog.combiner(name).members) <= {*self.logits[split]}
        ]

    def answers(self, model: str, split: str) -> Predictions:
        return answer(self.catalog.combiner(model), self.logits[split])


def scores_without_intervals(folder: RunFolder, fold: Fold, model: str, split: str) -> dict[str, float]:
    targets, answers = folder.images_in(split, fold.number).target.to_numpy(), fold.answers(model, split)
    return score(targets, answers, folder.info.positive) | {"log_loss": log_loss(targets, answers)}


def pooled_answers(folds: Sequence[Fold], split: str) -> dict[str, Predictions]:
    """The answers of each model that all folds have, in the order of `RunFolder.images_in`."""
    choices = {model: [model] * len(folds) for model in folds[0].catalog.names}
    if len(folds) > 1:
        choices[RECOMMENDED] = [fold.catalog.recommended or "" for fold in folds]
    available = [fold.models(split) for fold in folds]
    return {
        name: Predictions.joined([fold.answers(model, split) for fold, model in zip(folds, models, strict=True)])
        for name, models in choices.items()
        if all(model in own for model, own in zip(models, available, strict=True))
    }


def joined_catalog(folds: Sequence[Fold]) -> Catalog:
    """Each fold's models as `NAME/foldN`, and under each plain name the mean of those that the folds have."""
    if len(folds) == 1:
        return folds[0].catalog
    networks: dict[str, Network] = {}
    calibrations: dict[str, Calibration] = {}
    combiners: dict[str, dict[str, Any]] = {}
    means: dict[str, list[str]] = {}
    chosen = []
    for fold in folds:
        own = fold.catalog
        full = {name: in_fold(name, fold.number, len(folds)) for name in own.names}
        networks |= {full[name]: network for name, network in own.networks.items()}
        calibrations |= {full[name]: calibration for name, calibration in own.calibrations.items()}
        for name, fields in own.combiners.items():
            combiners[full[name]] = fields | {"kind": name, "members": [full[member] for member in fields["members"]]}
        for name in own.names:
            means.setdefault(name, []).append(full[name])
        if own.recommended:
            chosen.append(full[own.recommended])
    return replace(
        folds[0].catalog,
        recommended=RECOMMENDED if chosen else None,
        networks=networks,
        combiners=combiners,
        means=means | ({RECOMMENDED: chosen} if chosen else {}),
        calibrations=calibrations,
    )
