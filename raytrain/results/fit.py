"""A search's candidates, and the few of them that make its model."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import TypeAdapter, ValidationError

from raytrain.combining.combiners import Logits
from raytrain.combining.weighted import fit_weights, weighted_stack
from raytrain.files import list_files, remove, write_json
from raytrain.results.combination import Combination, combination_of
from raytrain.results.ensemble import EnsembleResult, combined, ensemble_tables
from raytrain.results.folds import Fold
from raytrain.results.result import write_results
from raytrain.statistics.intervals import patient_numbers
from raytrain.statistics.scores import SELECTION_METRICS
from raytrain.store.catalog import Catalog
from raytrain.store.folder import RunFolder
from raytrain.store.records import UnitRecord

KEPT = {False: 1, True: 2}
"""Of each backbone, by whether they are fine-tuned: the candidates that keep their weights and may join the model."""
LEAST_WEIGHT = 0.03
"""A network with a smaller share of the sum is not worth its time in predicting."""
SEARCH_COLUMNS = [
    *("candidate", "fold", "backbone", "status", "stop_reason", "image_size", "images", "epochs", "learning_rate"),
    *("layer_decay", "weight_decay", "min_crop_area", "rotation", "intensity", "horizontal_flip", "vertical_flip"),
    *(
        "class_weights",
        "head_strength",
        "seconds",
        "elapsed",
        "val_loss",
        *(f"val_{name}" for name in SELECTION_METRICS),
    ),
    *("weight", "device", "precision"),
]


@dataclass(frozen=True)
class Ending:
    """`search.json`: how the latest search ended. It is absent while one is under way or was interrupted."""

    minutes: float
    seconds: float
    reason: str

    @classmethod
    def read(cls, folder: RunFolder) -> Ending | None:
        with suppress(FileNotFoundError, ValidationError):
            return TypeAdapter(cls).validate_json((folder.path / "search.json").read_bytes())
        return None

    def write(self, folder: RunFolder) -> None:
        write_json(folder.path / "search.json", asdict(self))


@dataclass(frozen=True, kw_only=True)
class FitResult(EnsembleResult):
    """Its members are the networks of the final model."""

    search: pd.DataFrame
    ending: Ending | None
    candidates: list[UnitRecord] = field(repr=False)

    @property
    def is_complete(self) -> bool:
        return bool(self.ending) and len(self.combinations) == len(self.folds)


def candidates_of(folder: RunFolder) -> list[UnitRecord]:
    """In the order in which they ended."""
    return sorted(folder.records().values(), key=lambda record: record.elapsed)


def finalists(folder: RunFolder, fold: int) -> list[UnitRecord]:
    """One that drops out never returns, so its weights can go."""

    def family(record: UnitRecord) -> tuple[str, bool]:
        return record.recipe["backbone"], bool(record.history)

    own = [record for record in candidates_of(folder) if record.fold == fold and record.status == "ok"]
    own = [record for record in own if folder.weights_path(record.id).exists()]
    ranked = sorted(own, key=lambda record: (family(record), record.scores["val_loss"]))
    return [record for (_, is_tuned), records in groupby(ranked, family) for record in [*records][: KEPT[is_tuned]]]


def choose(folder: RunFolder, number: int) -> tuple[list[UnitRecord], Fold, Combination | None]:
    """A fold's networks and models, from validation alone."""
    images, records = folder.images_in("val", number), {record.label: record for record in finalists(folder, number)}
    if not records:
        return [], Fold.of(folder, number, []), None
    evidence, is_balanced = (
        patient_numbers(images.group.to_numpy()).max() + 1,
        folder.settings.fit.class_weights == "balanced",
    )
    logits: Logits = {label: folder.logits(record.id)["val"] for label, record in records.items()}
    while True:
        weights, _ = fit_weights(list(logits.values()), images.target.to_numpy(), is_balanced, evidence)
        weakest = min(zip(weights, logits, strict=True))[1]
        if len(logits) == 1 or (
            len(logits) <= folder.settings.fit.max_networks and weights.min() > LEAST_WEIGHT * weights.sum()
        ):
            break
        logits = {label: own for label, own in logits.items() if label != weakest}
    stack = weighted_stack(logits, weights if len(weights) > 1 else np.ones(1))
    combination = combination_of(folder, number, logits, lambda: (stack, []), [weights.round(6).tolist()])
    chosen = [records[label] for label in logits]
    return chosen, combined(folder, Fold.of(folder, number, chosen), combination), combination


def drop_outgrown_weights(folder: RunFolder, in_use: Catalog) -> None:
    """Workers may save at any moment, so only candidates that had ended before the finalists were chosen can lose."""
    ended, named = folder.finished(), {Path(network.weights).stem for network in in_use.networks.values()}
    losers = ended - named - {record.id for fold in range(folder.num_folds) for record in finalists(folder, fold)}
    for path in list_files(folder.path / "weights"):
        if path.stem in losers:
            remove(path)


def derive_fit(folder: RunFolder) -> FitResult:
    """Write every table, and `models.json`."""
    candidates, choices = candidates_of(folder), [choose(folder, number) for number in range(folder.num_folds)]
    records, folds = [record for own, _, _ in choices for record in own], [fold for _, fold, _ in choices]
    for record in records:
        folder.check_weights(record.id)
    combinations = {fold.number: combination for _, fold, combination in choices if combination}
    pooled, tables = ensemble_tables(folder, records, folds)
    fields = write_results(folder, folds, pooled, tables | {"search": _search_table(candidates, combinations)})
    return FitResult(
        records=records, candidates=candidates, combinations=combinations, ending=Ending.read(folder), **fields
    )


def _search_table(candidates: Sequence[UnitRecord], combinations: dict[int, Combination]) -> pd.DataFrame:
    weights = {(fold, name): weight for fold, own in combinations.items() for name, weight in own.stack_weights.items()}
    rows = [
        vars(record)
        | record.recipe
        | record.scores
        | {
            "candidate": record.label,
            "epochs": len(record.history[1:]),
            "weight": weights.get((record.fold, record.label)),
        }
        | {"seconds": round(record.seconds, 3), "elapsed": round(record.elapsed, 1)}
        for record in candidates
    ]
    return pd.DataFrame(rows, columns=SEARCH_COLUMNS)
