"""An ensemble's tables and models, derived from its members' records."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from raytrain.combining import Stack
from raytrain.results.calibration import calibrated
from raytrain.results.combination import Combination, combination_of
from raytrain.results.folds import Fold, pooled_answers, scores_of
from raytrain.results.result import Result, with_failures, write_results
from raytrain.statistics.scores import METRICS
from raytrain.stopping import Epoch
from raytrain.store.folder import HELD_OUT, RunFolder
from raytrain.store.records import UnitRecord
from raytrain.training.recipes import Recipe
from raytrain.units import plan_members

MEMBER_COLUMNS = [
    *("member", "architecture", "fold", "status", "head_epochs", "finetune_epochs", "selected_stage"),
    *("selected_epoch", "stop_reason", "seconds", "device", "precision", "workers"),
]
METRIC_COLUMNS = ["model", "fold", "split", *(metric + end for metric in METRICS for end in ("", "_low", "_high"))]
EPOCH_COLUMNS = ["member", "stage", "fold", *asdict(Epoch(0))]


@dataclass(frozen=True, kw_only=True)
class EnsembleResult(Result):
    members: pd.DataFrame
    metrics: pd.DataFrame
    predictions: pd.DataFrame
    combinations: dict[int, Combination] = field(repr=False)
    """By fold, once a member has finished in it."""

    @property
    def combination(self) -> Combination | None:
        """That of a run without folds. None until a member has finished."""
        return self.combinations.get(0) if len(self.folds) == 1 else None


def member_records(folder: RunFolder) -> list[UnitRecord]:
    """Those that the run should have. Their labels are today's, since a grid may rename its rules."""
    if origin := folder.info.from_grid:
        planned = [UnitRecord(**vars(member), unit=member.id, kind="scratch") for member in origin.members]
    else:
        planned = [record for member in plan_members(folder.settings) for record in member.records]
    finished = folder.finished()
    records = (replace(folder.record(one.id), label=one.label) if one.id in finished else one for one in planned)
    return with_failures(folder, records)


def derive_ensemble(folder: RunFolder) -> EnsembleResult:
    """Combine the members that have finished. Write every table, and `models.json`."""
    records, folds, combinations = member_records(folder), [], {}
    for number in range(folder.num_folds):
        own = [record for record in records if record.fold == number and record.is_finished]
        for record in own:
            folder.check_weights(record.id)
        fold = Fold.of(folder, number, own)
        if own:
            settings = [folder.settings.ensemble.stack_epochs, folder.settings.ensemble.stack_learning_rate]
            make_stack = partial(_train_stack, folder, fold, own[0])
            combinations[number] = combination_of(folder, number, fold.logits["val"], make_stack, settings)
        folds.append(combined(folder, fold, combinations.get(number)))
    fields = write_results(folder, folds, *ensemble_tables(folder, records, folds))
    return EnsembleResult(records=records, combinations=combinations, **fields)


def _train_stack(folder: RunFolder, fold: Fold, member: UnitRecord) -> tuple[Stack, list[Epoch]]:
    from raytrain.training.stack import fit_stack  # imports torch

    settings, ensemble = folder.settings, folder.settings.ensemble
    return fit_stack(
        list(fold.logits["val"]),
        (fold.logits["train"], folder.targets(member.id, "train")),
        (fold.logits["val"], folder.images_in("val", fold.number).target.to_numpy()),
        recipe=Recipe(
            batch_size=ensemble.batch_size, optimizer="adamw", weight_decay=0.01, class_weights=ensemble.class_weights
        ),
        learning_rate=ensemble.stack_learning_rate,
        epochs=ensemble.stack_epochs,
        metric=settings.selection_metric,
        seed=settings.seed,
    )


def combined(folder: RunFolder, fold: Fold, combination: Combination | None) -> Fold:
    """With its votes and its stack, and calibrated."""
    if combination:
        fold = replace(
            fold, catalog=replace(fold.catalog, recommended=combination.recommended, combiners=combination.combiners)
        )
    return calibrated(folder, fold, usually_balanced=True)


def ensemble_tables(
    folder: RunFolder, records: Sequence[UnitRecord], folds: Sequence[Fold]
) -> tuple[pd.DataFrame, dict[str, pd.DataFrame]]:
    """The pooled scores, and the others by name."""
    members = pd.DataFrame(map(_row, records), columns=MEMBER_COLUMNS).convert_dtypes()
    epochs = pd.DataFrame(
        [
            vars(epoch) | {"member": record.label, "stage": stage, "fold": record.fold}
            for record in records
            for stage, history in record.histories.items()
            for epoch in history[1:]
        ],
        columns=EPOCH_COLUMNS,
    )
    metrics, predictions = _score(folder, folds)
    pooled = (_score_pooled(folder, folds) if len(folds) > 1 else metrics).drop(columns="fold")
    return pooled, {"members": members, "epochs": epochs, "metrics": metrics, "predictions": predictions}


def _row(record: UnitRecord) -> dict[str, object]:
    trained = {stage: history[-1].epoch for stage, history in record.histories.items()}
    spent = {
        "head_epochs": trained.get(1, 0),
        "finetune_epochs": trained.get(2, 0),
        "seconds": round(record.seconds, 3),
    }
    return vars(record) | {"member": record.label} | (spent if record.is_finished else {})


def _score(folder: RunFolder, folds: Sequence[Fold]) -> tuple[pd.DataFrame, pd.DataFrame]:
    classes, shares = np.array(folder.info.classes), [f"p_{name}" for name in folder.info.classes]
    metrics, predictions = [], []
    for fold in folds:
        for model, split in product(fold.catalog.names, HELD_OUT):
            images, answers = folder.images_in(split, fold.number), fold.answers(model, split)
            metrics.append({"model": model, "fold": fold.number, "split": split} | scores_of(folder, images, answers))
            per_class = dict(zip(shares, answers.probabilities.T, strict=True))
            predictions.append(images.assign(model=model, prediction=classes[answers.choices], **per_class))
    columns = ["model", "fold", "split", "path", "label", "prediction", *shares]
    table = pd.concat(predictions, ignore_index=True)[columns] if predictions else pd.DataFrame(columns=columns)
    return pd.DataFrame(metrics, columns=METRIC_COLUMNS), table


def _score_pooled(folder: RunFolder, folds: Sequence[Fold]) -> pd.DataFrame:
    answers = {split: pooled_answers(folds, split) for split in HELD_OUT}
    rows = [
        {"model": model, "split": split} | scores_of(folder, folder.images_in(split), answers[split][model])
        for model, split in product(answers["test"], HELD_OUT)
    ]
    return pd.DataFrame(rows, columns=METRIC_COLUMNS)
