"""What a run folder looks like in MLflow. A server is shared, so no image, file name or patient id goes there."""

import hashlib
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from raytrain.config.changes import flatten, identity
from raytrain.config.plan import PlannedMember, in_fold, member_id, rule_labels, trial_id, unit_id
from raytrain.stopping import Epoch, Rule
from raytrain.store import RunFolder
from raytrain.store.ensemble_results import EnsembleResult
from raytrain.store.folder import optional_tables
from raytrain.store.grid_results import GridResult, grid_units
from raytrain.store.records import MemberRecord, TrialRecord
from raytrain.training.recipes import Cell

PARENT = "parent"
CURVES = (
    *("train_loss", "train_accuracy", "val_loss", "val_accuracy", "val_balanced_accuracy", "val_auc"),
    *("entropy", "churn"),
)
SHARED_FILES = {
    "grid": ("trials.csv", "epochs.csv", "comparison.csv", "pooled.csv", "calibration.csv", "report.html"),
    "ensemble": ("members.csv", "epochs.csv", "metrics.csv", "pooled.csv", "calibration.csv", "report.html"),
}
OUTCOME_TAGS = ("status", "stop_reason", "averaged", "device", "precision")
STATUSES = {"ok": "FINISHED", "collapsed": "FINISHED", "diverged": "FINISHED", "failed": "FAILED"}


@dataclass(frozen=True)
class MirroredRun:
    """The state that one MLflow run should reach."""

    key: str
    name: str
    status: str = "RUNNING"
    params: Mapping[str, Any] = field(default_factory=dict)
    """These can never change; whatever can is a tag."""
    tags: Mapping[str, Any] = field(default_factory=dict)
    metrics: Mapping[str, float] = field(default_factory=dict)
    curves: Sequence[Epoch] = ()
    """A step for each."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    model: str | None = None
    """The name of a model of the run folder to log."""
    children: frozenset[str] | None = None
    """The keys of all its finished children, where the tables can lose one. Any other has been superseded."""

    @property
    def version(self) -> str:
        content = [self.name, self.status, self.tags, self.metrics, len(self.curves), self.model]
        digest = hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode())
        for file in self.files.values():
            digest.update(file)
        return digest.hexdigest()[:16]


def parent_run(folder: RunFolder) -> MirroredRun:
    info = folder.info
    tags = {"job": info.job, "data_fingerprint": info.data_fingerprint, "classes": ", ".join(info.classes)}
    params = identity(folder.settings, info.job, from_grid=info.from_grid is not None)
    return MirroredRun(PARENT, folder.path.name, params=params, tags=tags)


def _ended_parent(folder: RunFolder, statuses: Sequence[str]) -> MirroredRun:
    status = "FAILED" if "failed" in statuses else "KILLED" if "unfinished" in statuses else "FINISHED"
    is_own = optional_tables(folder.settings)
    paths = [folder.path / name for name in SHARED_FILES[folder.info.job] if is_own.get(name, True)]
    files = {path.name: path.read_bytes() for path in paths if path.exists()}
    return replace(parent_run(folder), status=status, files=files)


def trial_run(cell: Cell, rule: Rule, label: str, history: Sequence[Epoch] = ()) -> MirroredRun:
    params = vars(cell) | {"trial_id": trial_id(cell), "stopper": rule.name}
    params |= {f"stopper.{name}": value for name, value in rule.settings.items() if name != "rule"}
    tags = {"seed": params.pop("seed")}  # as a parameter, it would push the rule off the UI's parallel coordinates
    return MirroredRun(unit_id(cell, rule), f"{trial_id(cell)} {label}", params=params, tags=tags, curves=history)


def finished_trial_run(record: TrialRecord, label: str) -> MirroredRun:
    run = trial_run(record.cell, record.rule, label, record.history)
    return replace(
        run,
        status=STATUSES[record.status],
        tags={**run.tags, **{name: getattr(record, name) for name in OUTCOME_TAGS}},
        metrics=_final(record.scores)
        | {
            "epochs": record.history[-1].epoch,
            "selected_epoch": record.selected_epoch,
            "images_seen": record.images_seen,
            "seconds": sum(epoch.seconds for epoch in record.history),
        },
    )


def grid_runs(folder: RunFolder, result: GridResult) -> Iterator[MirroredRun]:
    records, failures = result.records, folder.failures()
    units = grid_units(folder, records)
    labels = rule_labels(rule for _, rule in units)
    parent = _ended_parent(folder, list(result.trials.status))
    yield replace(parent, tags={**parent.tags, "best_model": result.best or ""})
    for cell, rule in units:
        if record := records.get(unit_id(cell, rule)):
            yield finished_trial_run(record, labels[rule])
        elif failure := failures.get(trial_id(cell)):
            yield _failed(trial_run(cell, rule, labels[rule]), failure)


def member_run(
    label: str, fold: int, recipe: Mapping[str, Any], histories: Mapping[int, Sequence[Epoch]]
) -> MirroredRun:
    """Its steps count on through both stages."""
    epochs = [epoch for history in histories.values() for epoch in history[1:]]
    curves = [replace(epoch, epoch=step) for step, epoch in enumerate(epochs, start=1)]
    settings = hashlib.sha256(json.dumps(recipe, sort_keys=True).encode()).hexdigest()[:8]
    params = {"model": label, "fold": fold, "kind": "member"} | dict(flatten(recipe))
    name = in_fold(label, fold, num_folds=fold + 1)  # fold 0 is named in full by callers that know of others
    return MirroredRun(f"{member_id(label, fold)}-{settings}", name, params=params, curves=curves)


def running_member_run(member: PlannedMember, histories: Mapping[int, Sequence[Epoch]]) -> MirroredRun:
    return replace(member_run(member.label, member.fold, member.written(), histories), name=member.title)


def finished_member_run(record: MemberRecord, scores: Mapping[str, float] | None = None) -> MirroredRun:
    run = member_run(record.label, record.fold, record.recipe, record.histories)
    return replace(
        run,
        status="FINISHED",
        tags={"status": "ok"} | {name: getattr(record, name) for name in ("stop_reason", "device", "precision")},
        metrics=_final(scores or {})
        | {"selected_epoch": record.selected_epoch, "seconds": sum(epoch.seconds for epoch in run.curves)},
    )


def ensemble_runs(folder: RunFolder, result: EnsembleResult) -> Iterator[MirroredRun]:
    parent, children = _ended_parent(folder, list(result.members.status)), list(_model_runs(folder, result))
    if best := result.recommended:
        tags = {**parent.tags, "recommended_model": best}
        model = best if folder.settings.tracking.log_model else None
        parent = replace(parent, tags=tags, metrics=_final(_by_split(result.pooled, best)), model=model)
    yield replace(parent, children=frozenset(child.key for child in children))
    yield from children


def _model_runs(folder: RunFolder, result: EnsembleResult) -> Iterator[MirroredRun]:
    def scores_in(fold: int, model: str) -> dict[str, float]:
        return _by_split(result.metrics[result.metrics.fold == fold].drop(columns="fold"), model)

    failures = folder.failures()
    for member in folder.members:
        if record := result.records.get(member.id):
            run = finished_member_run(record, scores_in(member.fold, member.label))
            yield replace(run, name=in_fold(member.label, member.fold, folder.num_folds))
        elif isinstance(member, PlannedMember) and member.id in failures:
            yield _failed(running_member_run(member, {}), failures[member.id])
    for fold, combination in result.combinations.items():
        for name, combiner in combination.combiners.items():
            params = {"model": name, "fold": fold, "kind": "combiner"}
            title = in_fold(name, fold, folder.num_folds)
            tags = {"status": "ok", "members": ", ".join(combiner["members"])}
            yield MirroredRun(title, title, "FINISHED", params, tags, _final(scores_in(fold, name)))


def _by_split(scores: pd.DataFrame, model: str) -> dict[str, float]:
    own = scores[scores.model == model].drop(columns="model").set_index("split")
    return {f"{split}_{name}": value for split, row in own.iterrows() for name, value in row.items()}


def _failed(run: MirroredRun, failure: str) -> MirroredRun:
    return replace(run, status="FAILED", tags={**run.tags, "status": "failed", "stop_reason": failure})


def _final(scores: Mapping[str, float]) -> dict[str, float]:
    """The returned model's scores. Its validation scores get names of their own, since `val_` ones are curves."""
    named = {f"selected_{name}" if name.startswith("val_") else name: value for name, value in scores.items()}
    return {name: value for name, value in named.items() if math.isfinite(value)}
