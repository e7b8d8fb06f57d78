"""A grid's tables and kept weights, derived from its records."""

import logging
from collections.abc import Container, Sequence
from dataclasses import asdict, dataclass, field, replace
from math import inf, nan

import pandas as pd

from raytrain.files import list_files, remove
from raytrain.results.calibration import calibrated
from raytrain.results.folds import Fold
from raytrain.results.pooled_cells import POOLED_COLUMNS, pool, pool_cells, right_answers
from raytrain.results.result import Result, with_failures, write_results
from raytrain.statistics.comparison import compare_rules, judge_rules
from raytrain.stopping import Epoch, Rule
from raytrain.store.folder import HELD_OUT, RunFolder
from raytrain.store.names import RECOMMENDED, rule_labels
from raytrain.store.records import UnitRecord
from raytrain.units import plan_trials

logger = logging.getLogger(__name__)

SCORES = [f"{split}_{metric}" for split in HELD_OUT for metric in ("accuracy", "balanced_accuracy", "auc")]
TRIAL_COLUMNS = [
    *("trial_id", "architecture", "learning_rate", "repeat", "seed", "fold", "stopper", "trained_on", "status"),
    *("epochs", "selected_epoch", "stop_reason", "images_seen", "seconds", "device", "precision"),
    *(*SCORES, "weights_kept", "record", "averaged"),
]
EPOCH_COLUMNS = ["trial_id", "architecture", "learning_rate", "seed", "trained_on", "fold", *asdict(Epoch(0))]


@dataclass(frozen=True, kw_only=True)
class GridResult(Result):
    trials: pd.DataFrame
    comparison: pd.DataFrame
    kept: pd.DataFrame
    """As `pooled` has a row for each cell and rule, a row for each `model` that all folds have kept."""
    lost: list[UnitRecord] = field(repr=False)
    """The winners whose weights are missing or damaged, and that are therefore no models."""

    @property
    def best(self) -> str | None:
        """As `architecture/stopper`; with folds, `recommended`."""
        return self.recommended

    @property
    def is_complete(self) -> bool:
        return not self.lost and super().is_complete


class Winners:
    """The best `ok` cell so far of each architecture, rule and fold. Only these keep their weights.

    While a grid is being extended, `spared` are the earlier records, which `models.json` may still name.
    """

    def __init__(self, folder: RunFolder, spared: Container[str] = ()) -> None:
        self.folder, self.spared = folder, spared
        self.best: dict[tuple[str, Rule | None, int], UnitRecord] = {}
        self.losers = {loser.id for record in folder.records().values() if (loser := self._contest(record))}

    def rank(self, record: UnitRecord) -> tuple[bool, float, float, str]:
        """Higher is better: any validated model beats any that is not, and those are ranked by training loss."""
        selected, metric = record.history[record.selected_epoch or 0], self.folder.settings.selection_metric
        if record.trained_on == "train":
            return True, record.scores.get(f"val_{metric}", -inf), -selected.val_loss, record.id
        return False, -inf, -selected.train_loss, record.id

    def add(self, record: UnitRecord) -> None:
        if (loser := self._contest(record)) and loser.id not in self.spared:
            remove(self.folder.weights_path(loser.id))

    def without_weights(self) -> list[UnitRecord]:
        return [record for record in self.best.values() if not self.folder.has_weights(record.id)]

    def labelled(self) -> list[UnitRecord]:
        """As `architecture/rule`."""
        labels = rule_labels(record.rule for record in grid_records(self.folder))
        labelled = (
            replace(record, label=f"{record.architecture}/{labels[record.rule]}") for record in self.best.values()
        )
        return sorted(labelled, key=lambda record: record.id)

    def _contest(self, record: UnitRecord) -> UnitRecord | None:
        """Returns the loser, if there is one."""
        key = record.architecture, record.rule, record.fold
        if record.status != "ok" or self.best.setdefault(key, record).id == record.id:
            return None
        loser, self.best[key] = sorted([self.best[key], record], key=self.rank)
        return loser


def grid_records(folder: RunFolder) -> list[UnitRecord]:
    """What the settings ask for, then whatever earlier settings left finished."""
    planned = [record for trial in plan_trials(folder.settings) for record in trial.records]
    return with_failures(folder, {record.key: record for record in [*planned, *folder.records().values()]}.values())


def derive_grid(folder: RunFolder) -> GridResult:
    """Write every table, and `models.json`."""
    records, winners = grid_records(folder), Winners(folder)
    labels, lost = rule_labels(record.rule for record in records), winners.without_weights()
    models = [record for record in winners.labelled() if folder.has_weights(record.id)]
    for path in list_files(folder.path / "weights"):
        if path.stem in winners.losers:
            remove(path)
    for record in lost:
        logger.warning(f"{record.id} has no usable weights, so it is no model. The training command trains it anew.")

    trials = pd.DataFrame([_row(record, labels[record.rule]) for record in records], columns=TRIAL_COLUMNS)
    trials = trials.astype(
        dict.fromkeys(["epochs", "selected_epoch", "images_seen"], "Int64") | dict.fromkeys(SCORES, float)
    )
    trials["weights_kept"] = trials.record.isin([record.id for record in models])
    pooled, folds = pool_cells(folder, trials), []
    for number in range(folder.num_folds):
        own = [record for record in models if record.fold == number]
        folds.append(
            calibrated(folder, Fold.of(folder, number, own, max(own, key=winners.rank).label if own else None))
        )
    tables = {
        "trials": trials,
        "epochs": _epochs([record for record in records if record.is_finished]),
        "comparison": _compare(folder, pooled, labels[folder.settings.grid.stoppers[0]]),
    }
    kept = _pool_kept(folder, kept_rows(trials, folds))
    return GridResult(records=records, kept=kept, lost=lost, **write_results(folder, folds, pooled, tables))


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


def _compare(folder: RunFolder, trials: pd.DataFrame, baseline: str) -> pd.DataFrame:
    """`trials` are pooled."""
    comparison, settings = compare_rules(trials, baseline, len(folder.info.classes)), folder.settings
    is_right = right_answers(folder, trials.record.dropna() if len(comparison) else ())
    groups = folder.images_in("test").group.to_numpy()
    return comparison.join(judge_rules(trials, baseline, is_right, groups, settings.report.margin, settings.seed))


def _row(record: UnitRecord, stopper: str) -> dict[str, object]:
    row = vars(record) | vars(record.cell) | record.scores | {"trial_id": record.unit, "stopper": stopper}
    if not record.is_finished:
        return row | {"seconds": nan, "averaged": None}
    return row | {"epochs": record.history[-1].epoch, "seconds": round(record.seconds, 3), "record": record.id}


def _epochs(records: list[UnitRecord]) -> pd.DataFrame:
    """Each trial once, for as long as its last rule watched."""
    longest = {record.unit: record for record in records}
    for record in records:
        longest[record.unit] = max(longest[record.unit], record, key=lambda one: len(one.history))
    settling = {  # a longer history may lack these, if it is from a command without the rule that reads them
        (record.unit, epoch.epoch): {"churn": epoch.churn, "loss_share": epoch.loss_share}
        for record in records
        if record.rule and record.rule.needs_average
        for epoch in record.history
    }
    rows = [
        vars(epoch) | vars(record.cell) | {"trial_id": unit} | settling.get((unit, epoch.epoch), {"churn": nan})
        for unit, record in longest.items()
        for epoch in record.history
    ]
    return pd.DataFrame(rows, columns=list(dict.fromkeys(EPOCH_COLUMNS)))
