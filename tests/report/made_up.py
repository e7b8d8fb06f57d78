"""Run folders with made-up records, written through the store as a real run's are."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from raytrain.combining import softmax
from raytrain.config import load_settings
from raytrain.data import Dataset, Preprocessing
from raytrain.data.survey import Survey
from raytrain.files import locate
from raytrain.statistics.scores import Predictions, score
from raytrain.stopping import Epoch, Rule
from raytrain.store import RunFolder
from raytrain.store.continuation import check_settings, start
from raytrain.store.folder import GridOrigin, outputs_table
from raytrain.store.records import UnitRecord
from raytrain.training.recipes import Cell
from raytrain.units import plan_members, plan_trials

SPLITS = ("train", "val", "test")
SECRET = "hush"
"""In every file name and patient id, and in the path to the data."""


def start_run(
    place: Path | str,
    job: str,
    settings: Mapping,
    classes: Sequence[str] = ("ill", "well"),
    images_per_split: int = 60,
    has_patients: bool = True,
    grid: GridOrigin | None = None,
) -> RunFolder:
    """Patients have two images each. The first class is the commonest, and most of it, and no other, is JPEG.

    There is one fold, or three.
    """
    folder, rows = RunFolder(locate(place)), np.arange(3 * images_per_split)
    resolved = load_settings(job, settings, inherited=folder.settings.written() if folder.holds_work() else {})
    check_settings(folder, resolved)
    patients = rows // 2
    targets = patients % (len(classes) + 1) % len(classes)
    table = pd.DataFrame(
        {
            "path": [f"{SECRET}-scan-{row}.png" for row in rows],
            "label": np.array(classes)[targets],
            "group": [f"{SECRET}-patient-{patient}" if has_patients else "" for patient in patients],
            "format": np.where((targets == 0) & (patients % 5 > 0), "JPEG", "PNG"),
        }
    ).assign(reason="", mode="L", width=64, height=64, digest="")
    splits, folds = np.repeat(SPLITS, images_per_split), range(resolved.data.folds)
    table = pd.concat(
        [table.assign(fold=n, split=np.roll(splits, n * images_per_split)) for n in folds], ignore_index=True
    )
    positive = classes[0] if len(classes) == 2 else None
    audit = _audit(table, classes, positive, has_patients, resolved.data.leakage == "keep")
    dataset = Dataset(table, tuple(classes), positive, Preprocessing(32, 1, "stretch", None), {}, "f" * 32, audit)
    source = f"/data/{SECRET}-ward/scans"
    start(folder, job, resolved, dataset, source, f"raytrain {job} {source}", grid)
    return folder


def _audit(
    table: pd.DataFrame, classes: Sequence[str], positive: str | None, has_patients: bool, is_kept: bool
) -> dict:
    class Nothing:
        channels, files_without_row, rows_without_file = 1, (), ()

    origin = "a manifest" if has_patients else ""
    return Survey(Nothing, Nothing, table, tuple(classes), positive, origin, {}, [], is_kept, [], [], [], []).audit()


def fill_grid(folder: RunFolder, status_of: Callable[[Cell, Rule], str | None] = lambda cell, rule: "ok") -> RunFolder:
    """A record for each unit whose status is not None."""
    for trial in plan_trials(folder.settings):
        cell = trial.cell
        history = _history(
            np.random.default_rng(cell.seed + cell.fold), folder.settings.grid.max_epochs, cell.trained_on == "train"
        )
        for record in trial.records:
            if status := status_of(cell, record.rule):
                _save_trial(folder, record, status, history)
    return folder


def _save_trial(folder: RunFolder, record: UnitRecord, status: str, history: list[Epoch]) -> None:
    cell, rule = record.cell, record.rule
    fired = rule.stop_epoch(history)
    watched = history[: (fired or len(history)) + 1]
    random = np.random.default_rng([cell.seed + cell.fold, len(watched)])
    skill = {"ok": 4 * watched[-1].train_accuracy, "collapsed": 0, "diverged": np.nan}[status]
    splits = ("val", "test") if cell.trained_on == "train" else ("test",)
    outputs = {split: _logits(folder, split, cell.fold, skill, random) * (status != "collapsed") for split in splits}
    scores = {
        f"{split}_{metric}": value
        for split, values in outputs.items()
        for metric, value in score(
            folder.images_in(split, cell.fold).target.to_numpy(), Predictions.most_likely(softmax(values))
        ).items()
        if metric in ("accuracy", "balanced_accuracy", "auc") and np.isfinite(value)
    }
    reason = status if status != "ok" else rule.name if fired else "max_epochs"
    images_seen = watched[-1].epoch * sum(
        len(folder.images_in(split, cell.fold)) for split in cell.trained_on.split("+")
    )
    outcome = {"stop_reason": reason, "selected_epoch": rule.selected_epoch(watched), "images_seen": images_seen}
    _save(folder, replace(record, status=status, scores=scores, histories={2: watched}, **outcome), outputs)


def fill_ensemble(folder: RunFolder, count: int | None = None) -> RunFolder:
    """A record for each of the first `count` members."""
    for member in plan_members(folder.settings)[:count]:
        random, recipe = np.random.default_rng(member.seed + member.fold), member.recipe
        stages = {1: recipe.head_epochs, 2: recipe.finetune_epochs}
        histories = {stage: _history(random, epochs, True) for stage, epochs in stages.items() if epochs}
        logits = {split: _logits(folder, split, member.fold, 1.5, random) for split in SPLITS}
        if len(folder.info.classes) == 2:
            logits = {split: np.diff(values) for split, values in logits.items()}
        outcome = {"status": "ok", "stop_reason": "max_epochs", "selected_epoch": 1, "histories": histories}
        _save(folder, replace(member.records[0], **outcome), logits)
    return folder


def _save(folder: RunFolder, record: UnitRecord, logits: dict[str, np.ndarray]) -> None:
    splits = folder.images.split[folder.images.fold == record.fold]
    rows = {split: np.flatnonzero(splits == split) for split in logits}
    logits = {split: values.astype(np.float32) for split, values in logits.items()}
    record = replace(record, selected_stage=max(record.histories), device="cpu", precision="fp32", threads=1, workers=1)
    folder.save(record, outputs_table(logits, rows, folder.info.classes), {"weight": torch.zeros(1)})


def _logits(folder: RunFolder, split: str, fold: int, skill: float, random: np.random.Generator) -> np.ndarray:
    truth = np.eye(len(folder.info.classes))[folder.images_in(split, fold).target]
    return skill * truth + random.normal(size=truth.shape)


def _history(random: np.random.Generator, epochs: int, is_validated: bool) -> list[Epoch]:
    pace, history = random.uniform(3, 9), [Epoch(0, entropy=5.0)]
    for epoch in range(1, epochs + 1):
        left, luck = np.exp(-epoch / pace).item(), random.normal(0, 0.02)
        signals = {"train_loss": left, "train_accuracy": 1 - left / 2, "entropy": 6 - left, "seconds": 2.0}
        if is_validated:
            signals |= {"val_loss": left + epoch / 100 + luck, "val_accuracy": 0.9 - left / 2 - luck}
        history.append(Epoch(epoch, **signals))
    return history


def paper_sized_grid(place: Path) -> RunFolder:
    """720 trials on 1,000 test images, of which those of two architectures die at high rates."""

    def status_of(cell: Cell, rule: Rule) -> str:
        dies = {"deepoct": "collapsed", "vgg19": "diverged"}
        return dies.get(cell.architecture, "ok") if cell.learning_rate > 0.005 else "ok"

    settings = {"grid": {"paired": False, "max_epochs": 30}}
    return fill_grid(start_run(place, "grid", settings, ("CNV", "DME", "DRUSEN", "NORMAL"), 1000), status_of)
