"""A grid's tables and kept weights, derived from its records."""

from collections.abc import Container, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from math import inf, nan

import numpy as np
import pandas as pd
from upath import UPath

from raytrain.config.plan import plan_trials, rule_labels, trial_id, unit_id
from raytrain.evaluation.comparison import compare_rules, judge_rules
from raytrain.evaluation.scores import SelectionMetric
from raytrain.files import is_local, list_files, remove, write_csv
from raytrain.stopping import Epoch, Rule
from raytrain.store.catalog import Catalog, Network
from raytrain.store.folder import RunFolder
from raytrain.store.records import TrialRecord
from raytrain.training.recipes import Cell

SCORES = [f"{split}_{metric}" for split in ("val", "test") for metric in ("accuracy", "balanced_accuracy", "auc")]
TRIAL_COLUMNS = [
    *("trial_id", "architecture", "learning_rate", "repeat", "seed", "fold", "stopper", "trained_on", "status"),
    *("epochs", "selected_epoch", "stop_reason", "images_seen", "seconds", "device", "precision"),
    *(*SCORES, "weights_kept", "record"),
]
EPOCH_COLUMNS = ["trial_id", "architecture", "learning_rate", "seed", "trained_on", "fold", *asdict(Epoch(0))]


@dataclass(frozen=True)
class GridResult:
    folder: UPath
    trials: pd.DataFrame
    epochs: pd.DataFrame
    comparison: pd.DataFrame
    best: str | None
    """The model that `load_model` gives by default, as `architecture/stopper`."""

    @property
    def is_complete(self) -> bool:
        return not self.trials.status.isin(["failed", "unfinished"]).any()


def merit(record: TrialRecord, metric: SelectionMetric) -> tuple[bool, float, float, str]:
    """Higher is better: any validated model beats any that is not, and those are ranked by training loss."""
    selected = record.history[record.selected_epoch]
    if record.cell.trained_on == "train":
        return True, record.scores.get(f"val_{metric}", -inf), -selected.val_loss, record.id
    return False, -inf, -selected.train_loss, record.id


class Winners:
    """The best `ok` cell so far of each architecture and rule. Only these keep their weights.

    While a grid is being extended, `spared` are the earlier units, which `models.json` may still name.
    """

    def __init__(self, folder: RunFolder, records: Iterable[TrialRecord], spared: Container[str] = ()) -> None:
        self.folder, self.spared, self.metric = folder, spared, folder.settings.selection_metric
        self.best: dict[tuple[str, Rule], TrialRecord] = {}
        losers = {loser.id for record in records if (loser := self._contest(record))}
        for path in list_files(folder.path / "weights"):
            if path.stem in losers and path.stem not in spared:
                remove(path)

    def add(self, record: TrialRecord) -> None:
        if (loser := self._contest(record)) and loser.id not in self.spared:
            remove(self.folder.weights_path(loser.id))

    def _contest(self, record: TrialRecord) -> TrialRecord | None:
        """Returns the loser, if there is one."""
        if record.status != "ok":
            return None
        key = record.cell.architecture, record.rule
        holder = self.best.setdefault(key, record)
        if holder.id == record.id:
            return None
        loser, self.best[key] = sorted([holder, record], key=lambda entrant: merit(entrant, self.metric))
        return loser


def grid_units(folder: RunFolder, records: dict[str, TrialRecord]) -> list[tuple[Cell, Rule]]:
    """What the settings ask for, then whatever earlier settings left finished."""
    planned = [(trial.cell, rule) for trial in plan_trials(folder.settings) for rule in trial.rules]
    return list(dict.fromkeys([*planned, *((record.cell, record.rule) for record in records.values())]))


def derive_grid(folder: RunFolder) -> GridResult:
    """Write every table, and `models.json`."""
    records, failures = folder.records(TrialRecord), folder.failures()
    units = grid_units(folder, records)
    labels = rule_labels(rule for _, rule in units)
    winners = sorted(Winners(folder, records.values()).best.values(), key=lambda record: record.id)

    trials = pd.DataFrame(
        [_row(cell, labels[rule], records.get(unit_id(cell, rule)), failures) for cell, rule in units],
        columns=TRIAL_COLUMNS,
    ).astype(dict.fromkeys(["epochs", "selected_epoch", "images_seen"], "Int64") | dict.fromkeys(SCORES, float))
    trials["weights_kept"] = trials.record.isin([record.id for record in winners])
    epochs = _epochs([records[unit] for unit in trials.record.dropna()])
    comparison = _compare(folder, trials, labels[folder.settings.grid.stoppers[0]])
    for name, table in (("trials", trials), ("epochs", epochs), ("comparison", comparison)):
        write_csv(folder.path / f"{name}.csv", table)

    models = {f"{record.cell.architecture}/{labels[record.rule]}": record for record in winners}
    best = max(models, key=lambda name: merit(models[name], folder.settings.selection_metric), default=None)
    networks = {
        name: Network(
            "scratch", record.cell.architecture, f"weights/{record.id}.safetensors", record.cell.trained_on == "train"
        )
        for name, record in models.items()
    }
    Catalog(folder.info.classes, folder.info.preprocessing, best, networks).write(folder.path)
    return GridResult(folder.path, trials, epochs, comparison, best)


def right_answers(folder: RunFolder, units: Iterable[str]) -> dict[str, np.ndarray]:
    """By unit: 1 for each test image that it answers rightly, else 0. Without finite outputs it scores as chance."""
    targets = folder.images_in("test").target.to_numpy()

    def mark(unit: str) -> tuple[str, np.ndarray]:
        probabilities = folder.outputs(unit)["test"]
        chance = 1 / probabilities.shape[1]
        return unit, np.where(np.isfinite(probabilities).all(), probabilities.argmax(axis=1) == targets, chance)

    with ThreadPoolExecutor(1 if is_local(folder.path) else 16) as pool:
        return dict(pool.map(mark, units))


def _compare(folder: RunFolder, trials: pd.DataFrame, baseline: str) -> pd.DataFrame:
    comparison, settings = compare_rules(trials, baseline, len(folder.info.classes)), folder.settings
    is_right = right_answers(folder, trials.record.dropna() if len(comparison) else ())
    groups = folder.images_in("test").group.to_numpy()
    return comparison.join(judge_rules(trials, baseline, is_right, groups, settings.report.margin, settings.seed))


def _row(cell: Cell, stopper: str, record: TrialRecord | None, failures: dict[str, str]) -> dict[str, object]:
    row = asdict(cell) | {"trial_id": trial_id(cell), "stopper": stopper}
    if record is None:
        failure = failures.get(trial_id(cell))
        return row | {"status": "failed" if failure else "unfinished", "stop_reason": failure, "seconds": nan}
    return (row | vars(record) | record.scores) | {
        "epochs": record.history[-1].epoch,
        "seconds": round(sum(epoch.seconds for epoch in record.history), 3),
        "record": record.id,
    }


def _epochs(records: list[TrialRecord]) -> pd.DataFrame:
    """Each trial once, for as long as its last rule watched."""
    longest = {record.cell: record.history for record in records}
    for record in records:
        longest[record.cell] = max(longest[record.cell], record.history, key=len)
    rows = [
        vars(epoch) | vars(cell) | {"trial_id": trial_id(cell)}
        for cell, history in longest.items()
        for epoch in history
    ]
    return pd.DataFrame(rows, columns=list(dict.fromkeys(EPOCH_COLUMNS)))
