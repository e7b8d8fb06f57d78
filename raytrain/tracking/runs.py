"""What a run folder looks like in MLflow. A server is shared, so no image, file name or patient id goes there."""

import hashlib
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from raytrain.config.changes import flatten, identity
from raytrain.results.ensemble import EnsembleResult
from raytrain.results.fit import FitResult
from raytrain.results.grid import GridResult
from raytrain.results.result import Result
from raytrain.stopping import Epoch, Rule
from raytrain.store import RunFolder
from raytrain.store.names import in_fold, member_id, rule_labels, short_digest
from raytrain.store.records import UnitRecord

PARENT = "parent"
CURVES = (
    *("train_loss", "train_accuracy", "val_loss", "val_accuracy", "val_balanced_accuracy", "val_auc"),
    *("entropy", "churn"),
)
OPTIONAL_FILES = {"pooled.csv", "calibration.csv", "report.html"}
OUTCOME_TAGS = ("status", "stop_reason", "averaged", "device", "precision")
STATUSES = {"ok": "FINISHED", "collapsed": "FINISHED", "diverged": "FINISHED", "pruned": "FINISHED", "failed": "FAILED"}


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
    params = identity(folder.settings, from_grid=info.from_grid is not None)
    return MirroredRun(PARENT, folder.path.name, params=params, tags=tags)


def _ended_parent(folder: RunFolder, result: Result) -> MirroredRun:
    statuses = {record.status for record in result.records}
    status = "FAILED" if "failed" in statuses else "FINISHED" if result.is_complete else "KILLED"
    paths = [folder.path / name for name in [*result.table_files, "report.html"] if name != "predictions.csv"]
    return replace(
        parent_run(folder), status=status, files={path.name: path.read_bytes() for path in paths if path.exists()}
    )


def trial_run(record: UnitRecord, labels: Mapping[Rule | None, str]) -> MirroredRun:
    rule = dict(record.rule.settings if record.rule else {})
    params = (
        vars(record.cell) | {"trial_id": record.unit, "stopper": rule.pop("rule")} | dict(flatten({"stopper": rule}))
    )
    tags = {"seed": params.pop("seed")}  # as a parameter, it would push the rule off the UI's parallel coordinates
    run = MirroredRun(
        record.id,
        f"{record.unit} {labels.get(record.rule, params['stopper'])}",
        params=params,
        tags=tags,
        curves=record.history,
    )
    return _with_outcome(
        run, record, {**record.scores, "epochs": len(record.history) - 1, "images_seen": record.images_seen or 0}
    )


def member_run(record: UnitRecord, num_folds: int, scores: Mapping[str, float] | None = None) -> MirroredRun:
    """Its steps count on through both stages."""
    epochs = [epoch for history in record.histories.values() for epoch in history[1:]]
    curves = [replace(epoch, epoch=step) for step, epoch in enumerate(epochs, start=1)]
    key = f"{member_id(record.label, record.fold)}-{short_digest(json.dumps(record.recipe, sort_keys=True), 8)}"
    params = {"model": record.label, "fold": record.fold, "kind": "member"} | dict(flatten(record.recipe))
    run = MirroredRun(key, in_fold(record.label, record.fold, num_folds), params=params, curves=curves)
    return _with_outcome(run, record, scores or {})


def candidate_run(record: UnitRecord, num_folds: int, scores: Mapping[str, float] | None = None) -> MirroredRun:
    """Only the networks of the final model are given `scores` of the test images."""
    used = {
        "epochs": len(record.history[1:]),
        "head_strength": record.head_strength or math.nan,
        "elapsed": record.elapsed,
    }
    run = member_run(record, num_folds, record.scores | used | dict(scores or {}))
    return replace(run, params={**run.params, "kind": "candidate"}, curves=record.history[1:])


def _with_outcome(run: MirroredRun, record: UnitRecord, scores: Mapping[str, float]) -> MirroredRun:
    if record.status == "unfinished":
        return run
    tags = {**run.tags, **{name: value for name in OUTCOME_TAGS if (value := getattr(record, name)) is not None}}
    metrics = _final(scores) | {"selected_epoch": record.selected_epoch or 0, "seconds": record.seconds}
    return replace(run, status=STATUSES[record.status], tags=tags, metrics=metrics if record.is_finished else {})


def grid_runs(folder: RunFolder, result: GridResult) -> list[MirroredRun]:
    parent, labels = _ended_parent(folder, result), rule_labels(record.rule for record in result.records)
    trials = [trial_run(record, labels) for record in result.records if record.status != "unfinished"]
    return [replace(parent, tags={**parent.tags, "best_model": result.best or ""}), *trials]


def ensemble_runs(folder: RunFolder, result: EnsembleResult) -> list[MirroredRun]:
    ended = (record for record in result.records if record.status != "unfinished")
    return _with_combiners(
        folder, result, [member_run(one, folder.num_folds, _scores(result, one.fold, one.label)) for one in ended]
    )


def fit_runs(folder: RunFolder, result: FitResult) -> list[MirroredRun]:
    candidates = [
        candidate_run(one, folder.num_folds, _scores(result, one.fold, one.label)) for one in result.candidates
    ]
    return _with_combiners(folder, result, candidates)


def _with_combiners(folder: RunFolder, result: EnsembleResult, networks: list[MirroredRun]) -> list[MirroredRun]:
    parent, children = _ended_parent(folder, result), [*networks, *_combiner_runs(folder, result)]
    if best := result.recommended:
        tags = {**parent.tags, "recommended_model": best}
        model = best if folder.settings.tracking.log_model else None
        parent = replace(parent, tags=tags, metrics=_final(_by_split(result.pooled, best)), model=model)
    return [replace(parent, children=frozenset(child.key for child in children)), *children]


def _scores(result: EnsembleResult, fold: int, model: str) -> dict[str, float]:
    return _by_split(result.metrics[result.metrics.fold == fold].drop(columns="fold"), model)


def _combiner_runs(folder: RunFolder, result: EnsembleResult) -> Iterator[MirroredRun]:
    for fold, combination in result.combinations.items():
        for name, combiner in combination.combiners.items():
            params = {"model": name, "fold": fold, "kind": "combiner"}
            title = in_fold(name, fold, folder.num_folds)
            tags = {"status": "ok", "members": ", ".join(combiner["members"])}
            yield MirroredRun(title, title, "FINISHED", params, tags, _final(_scores(result, fold, name)))


def _by_split(scores: pd.DataFrame, model: str) -> dict[str, float]:
    own = scores[scores.model == model].drop(columns="model").set_index("split")
    return {f"{split}_{name}": value for split, row in own.iterrows() for name, value in row.items()}


def _final(scores: Mapping[str, float]) -> dict[str, float]:
    """The returned model's scores. Its validation scores get names of their own, since `val_` ones are curves."""
    named = {f"selected_{name}" if name.startswith("val_") else name: value for name, value in scores.items()}
    return {name: value for name, value in named.items() if math.isfinite(value)}
