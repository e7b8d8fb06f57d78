"""A grid's tables and kept weights, derived from its records."""

import logging
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from math import inf, nan

import pandas as pd
from upath import UPath

from raytrain.combining import logits_of
from raytrain.config.plan import RECOMMENDED, plan_trials, rule_labels, trial_id, unit_id
from raytrain.evaluation.comparison import compare_rules, judge_rules
from raytrain.evaluation.scores import SelectionMetric
from raytrain.files import list_files, remove
from raytrain.stopping import Epoch, Rule
from raytrain.store.calibrating import calibrated, calibration_table
from raytrain.store.catalog import Catalog, Network
from raytrain.store.folder import RunFolder
from raytrain.store.folds import HELD_OUT, Fold, joined_catalog
from raytrain.store.pooling import POOLED_COLUMNS, pool, pool_cells, right_answers
from raytrain.store.records import TrialRecord
from raytrain.training.recipes import Cell

logger = logging.getLogger(__name__)

SCORES = [f"{split}_{metric}" for split in HELD_OUT for metric in ("accuracy", "balanced_accuracy", "auc")]
TRIAL_COLUMNS = [
    *("trial_id", "architecture", "learning_rate", "repeat", "seed", "fold", "stopper", "trained_on", "status"),
    *("epochs", "selected_epoch", "stop_reason", "images_seen", "seconds", "device", "precision"),
    *(*SCORES, "weights_kept", "record", "averaged"),
]
EPOCH_COLUMNS = ["trial_id", "architecture", "learning_rate", "seed", "trained_on", "fold", *asdict(Epoch(0))]


@dataclass(frozen=True)
class GridResult:
    folder: UPath
    trials: pd.DataFrame
    epochs: pd.DataFrame
    comparison: pd.DataFrame
    best: str | None
    """The model that `load_model` gives by default, as `architecture/stopper`; with folds, `recommended`."""
    pooled: pd.DataFrame
    """A row for each cell and rule, over all folds. Without folds it is `trials`."""
    kept: pd.DataFrame
    """Likewise for each `model` that all folds have kept."""
    calibration: pd.DataFrame | None
    folds: list[Fold] = field(repr=False)
    records: dict[str, TrialRecord] = field(repr=False)
    lost: list[TrialRecord] = field(repr=False)
    """The winners whose weights are missing or damaged, and that are therefore no models."""

    @property
    def is_complete(self) -> bool:
        return not self.lost and not self.trials.status.isin(["failed", "unfinished"]).any()


def merit(record: TrialRecord, metric: SelectionMetric) -> tuple[bool, float, float, str]:
    """Higher is better: any validated model beats any that is not, and those are ranked by training loss."""
    selected = record.history[record.selected_epoch]
    if record.cell.trained_on == "train":
        return True, record.scores.get(f"val_{metric}", -inf), -selected.val_loss, record.id
    return False, -inf, -selected.train_loss, record.id


class Winners:
    """The best `ok` cell so far of each architecture, rule and fold. Only these keep their weights.

    While a grid is being extended, `spared` are the earlier units, which `models.json` may still name.
    """

    def __init__(self, folder: RunFolder, records: Iterable[TrialRecord], spared: Container[str] = ()) -> None:
        self.folder, self.spared, self.metric = folder, spared, folder.settings.selection_metric
        self.best: dict[tuple[str, Rule, int], TrialRecord] = {}
        losers = {loser.id for record in records if (loser := self._contest(record))}
        for path in list_files(folder.path / "weights"):
            if path.stem in losers and path.stem not in spared:
                remove(path)

    def add(self, record: TrialRecord) -> None:
        if (loser := self._contest(record)) and loser.id not in self.spared:
            remove(self.folder.weights_path(loser.id))

    def without_weights(self) -> list[TrialRecord]:
        return [record for record in self.best.values() if not self.folder.has_weights(record.id)]

    def _contest(self, record: TrialRecord) -> TrialRecord | None:
        """Returns the loser, if there is one."""
        if record.status != "ok":
            return None
        key = record.cell.architecture, record.rule, record.cell.fold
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
    contest = Winners(folder, records.values())
    lost = contest.without_weights()
    winners = sorted((record for record in contest.best.values() if record not in lost), key=lambda record: record.id)
    for record in lost:
        logger.warning(f"{record.id} has no usable weights, so it is no model. The training command trains it anew.")

    trials = pd.DataFrame(
        [_row(cell, labels[rule], records.get(unit_id(cell, rule)), failures) for cell, rule in units],
        columns=TRIAL_COLUMNS,
    ).astype(dict.fromkeys(["epochs", "selected_epoch", "images_seen"], "Int64") | dict.fromkeys(SCORES, float))
    trials["weights_kept"] = trials.record.isin([record.id for record in winners])
    epochs = _epochs([records[unit] for unit in trials.record.dropna()])
    pooled = pool_cells(folder, trials)
    comparison = _compare(folder, pooled, labels[folder.settings.grid.stoppers[0]])
    folds = [calibrated(folder, _fold(folder, number, winners, labels)) for number in range(folder.num_folds)]
    calibration, catalog = calibration_table(folder, folds), joined_catalog(folds)
    folder.write_tables(trials=trials, epochs=epochs, comparison=comparison)
    folder.write_tables(pooled=pooled if len(folds) > 1 else None, calibration=calibration)
    catalog.write(folder.path)
    kept = _pool_kept(folder, kept_rows(trials, folds))
    return GridResult(
        folder.path, trials, epochs, comparison, catalog.recommended, pooled, kept, calibration, folds, records, lost
    )


def kept_rows(trials: pd.DataFrame, folds: Sequence[Fold]) -> pd.DataFrame:
    """The rows whose weights are kept, with their `model`. With folds, each one's choice is there again as
    `recommended`."""
    rows = trials.assign(model=trials.architecture + "/" + trials.stopper)
    order = pd.Index(rows.model.unique())
    rows = rows[rows.weights_kept].sort_values("model", key=order.get_indexer, kind="stable")
    chosen = rows[rows.model == rows.fold.map({fold.number: fold.catalog.recommended for fold in folds})]
    return pd.concat([rows, chosen.assign(model=RECOMMENDED)]) if len(folds) > 1 else rows


def _pool_kept(folder: RunFolder, rows: pd.DataFrame) -> pd.DataFrame:
    models = [(name, own) for name, own in rows.groupby("model", sort=False) if len(own) == folder.num_folds]
    return pd.DataFrame(
        [{"model": name} | pool(folder, own) for name, own in models], columns=["model", *POOLED_COLUMNS]
    )


def _fold(folder: RunFolder, number: int, winners: Iterable[TrialRecord], labels: Mapping[Rule, str]) -> Fold:
    own = [record for record in winners if record.cell.fold == number]
    models = {f"{record.cell.architecture}/{labels[record.rule]}": record for record in own}
    best = max(models, key=lambda name: merit(models[name], folder.settings.selection_metric), default=None)
    networks = {
        name: Network(
            "scratch", record.cell.architecture, f"weights/{record.id}.safetensors", record.cell.trained_on == "train"
        )
        for name, record in models.items()
    }
    outputs = {name: folder.outputs(record.id) for name, record in models.items()}
    logits = {
        split: {name: logits_of(own[split]) for name, own in outputs.items() if split in own} for split in HELD_OUT
    }
    return Fold(number, Catalog(folder.info.classes, folder.info.preprocessing, best, networks), logits)


def _compare(folder: RunFolder, trials: pd.DataFrame, baseline: str) -> pd.DataFrame:
    """`trials` are pooled."""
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
    settling = {  # a longer history may lack these, if it is from a command without the rule that reads them
        (record.cell, epoch.epoch): {"churn": epoch.churn, "loss_share": epoch.loss_share}
        for record in records
        if record.rule.needs_average
        for epoch in record.history
    }
    rows = [
        vars(epoch) | vars(cell) | {"trial_id": trial_id(cell)} | settling.get((cell, epoch.epoch), {"churn": nan})
        for cell, history in longest.items()
        for epoch in history
    ]
    return pd.DataFrame(rows, columns=list(dict.fromkeys(EPOCH_COLUMNS)))
