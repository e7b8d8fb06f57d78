"""An ensemble's tables and models, derived from its members' records."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import product

import numpy as np
import pandas as pd
from upath import UPath

from raytrain.evaluation.scores import METRICS
from raytrain.stopping import Epoch
from raytrain.store.calibrating import calibrated, calibration_table
from raytrain.store.catalog import Catalog, Network
from raytrain.store.combination import Combination, combination_of
from raytrain.store.folder import RunFolder
from raytrain.store.folds import HELD_OUT, Fold, joined_catalog, pooled_answers, scores_of
from raytrain.store.records import MemberRecord

MEMBER_COLUMNS = [
    *("member", "architecture", "fold", "status", "head_epochs", "finetune_epochs", "selected_stage"),
    *("selected_epoch", "stop_reason", "seconds", "device", "precision", "workers"),
]
METRIC_COLUMNS = ["model", "fold", "split", *(metric + end for metric in METRICS for end in ("", "_low", "_high"))]
EPOCH_COLUMNS = ["member", "stage", "fold", *asdict(Epoch(0))]


@dataclass(frozen=True)
class EnsembleResult:
    folder: UPath
    members: pd.DataFrame
    metrics: pd.DataFrame
    predictions: pd.DataFrame
    epochs: pd.DataFrame
    pooled: pd.DataFrame
    """`metrics` of all folds' images together, each answered by its own fold's model."""
    calibration: pd.DataFrame | None
    recommended: str | None
    """The model with the best validation score, which `load_model` gives by default."""
    combinations: dict[int, Combination] = field(repr=False)
    """By fold, once a member has finished in it."""
    folds: list[Fold] = field(repr=False)
    records: dict[str, MemberRecord] = field(repr=False)

    @property
    def combination(self) -> Combination | None:
        """That of a run without folds. None until a member has finished."""
        return self.combinations.get(0) if len(self.folds) == 1 else None

    @property
    def is_complete(self) -> bool:
        return bool((self.members.status == "ok").all())


def derive_ensemble(folder: RunFolder) -> EnsembleResult:
    """Combine the members that the run should have and that have finished. Write every table, and `models.json`."""
    planned, finished, failures = folder.members, folder.finished(), folder.failures()
    records = {
        member.id: replace(folder.record(MemberRecord, member.id), label=member.label)  # a grid may rename its rules
        for member in planned
        if member.id in finished
    }
    folds, combinations = [], {}
    for number in range(folder.num_folds):
        fold, combination = _combined(folder, number, [record for record in records.values() if record.fold == number])
        folds.append(calibrated(folder, fold, usually_balanced=True))
        if combination:
            combinations[number] = combination
    members = pd.DataFrame(
        [
            {"member": member.label, "architecture": member.architecture, "fold": member.fold}
            | _outcome(records.get(member.id), failures.get(member.id))
            for member in planned
        ],
        columns=MEMBER_COLUMNS,
    ).convert_dtypes()
    epochs = pd.DataFrame(
        [
            vars(epoch) | {"member": record.label, "stage": stage, "fold": record.fold}
            for record in records.values()
            for stage, history in record.histories.items()
            for epoch in history[1:]
        ],
        columns=EPOCH_COLUMNS,
    )
    metrics, predictions = _score(folder, folds)
    pooled = (_score_pooled(folder, folds) if len(folds) > 1 else metrics).drop(columns="fold")
    calibration, catalog = calibration_table(folder, folds), joined_catalog(folds)
    folder.write_tables(members=members, epochs=epochs, metrics=metrics, predictions=predictions)
    folder.write_tables(pooled=pooled if len(folds) > 1 else None, calibration=calibration)
    catalog.write(folder.path)
    tables = members, metrics, predictions, epochs, pooled, calibration
    return EnsembleResult(folder.path, *tables, catalog.recommended, combinations, folds, records)


def _combined(folder: RunFolder, fold: int, records: Sequence[MemberRecord]) -> tuple[Fold, Combination | None]:
    outputs = {record.label: folder.outputs(record.id) for record in records}
    train, val, test = ({label: own[split] for label, own in outputs.items()} for split in ("train", *HELD_OUT))
    networks = {
        record.label: Network(
            "scratch" if record.grid_unit else "member", record.architecture, f"weights/{record.id}.safetensors"
        )
        for record in records
    }
    catalog, combination = Catalog(folder.info.classes, folder.info.preprocessing, None, networks), None
    if records:
        combination = combination_of(folder, fold, train, folder.targets(records[0].id, "train"), val)
        catalog = replace(catalog, recommended=combination.recommended, combiners=combination.combiners)
    return Fold(fold, catalog, {"val": val, "test": test}), combination


def _outcome(record: MemberRecord | None, failure: str | None) -> dict[str, object]:
    if record is None:
        return {"status": "failed" if failure else "unfinished", "stop_reason": failure}
    trained = {stage: history[-1].epoch for stage, history in record.histories.items()}
    return vars(record) | {
        "status": "ok",
        "head_epochs": trained.get(1, 0),
        "finetune_epochs": trained.get(2, 0),
        "seconds": round(sum(epoch.seconds for history in record.histories.values() for epoch in history), 3),
    }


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
