"""Each stopping rule against the baseline, architecture by architecture."""

from collections.abc import Iterator, Mapping
from math import nan

import numpy as np
import pandas as pd
import scipy

from raytrain.statistics.noninferiority import change_interval, verdict
from raytrain.statistics.paired import holm, reduction_interval, signed_rank

CELL = ["architecture", "learning_rate", "seed"]
TRAINED = ["ok", "collapsed", "diverged"]
DEAD = ["collapsed", "diverged", "failed"]
COLUMNS = [
    *("architecture", "stopper", "baseline", "pairs"),
    *("epochs", "baseline_epochs", "epoch_reduction", "accuracy", "baseline_accuracy", "accuracy_change"),
    *("shapiro_p", "baseline_shapiro_p", "kruskal_h", "kruskal_p", "failures", "baseline_failures"),
    *("all_pairs", "all_epoch_reduction", "all_accuracy_change"),
    *("epoch_reduction_low", "epoch_reduction_high", "seconds_reduction", "images_reduction"),
    *("capped", "baseline_capped"),
    *("epochs_wilcoxon_p", "epochs_holm_p", "epochs_rank_biserial"),
    *("accuracy_wilcoxon_p", "accuracy_holm_p", "accuracy_rank_biserial"),
]
VERDICT_COLUMNS = [
    *("accuracy_change_low", "accuracy_change_high", "all_accuracy_change_low", "all_accuracy_change_high"),
    *("margin", "verdict"),
]


def compare_rules(trials: pd.DataFrame, baseline: str, num_classes: int) -> pd.DataFrame:
    """One row per architecture and other rule, from the cells where both rows are `ok`.

    `trials` has one row for each cell and rule: folds are not independent, and have to be pooled first.
    The `all_` columns count collapsed and diverged rows too; a model with no finite output scores as chance there.
    """
    rows = []
    for architecture, stopper, cells in _beside_baseline(trials, baseline):
        pairs, trained = _both(cells, ["ok"]), _both(cells, TRAINED)
        trained = trained.fillna(dict.fromkeys(["test_accuracy", "test_accuracy_baseline"], 1 / num_classes))
        rows.append(
            {"architecture": architecture, "stopper": stopper, "baseline": baseline}
            | _means(pairs)
            | _paper_tests(pairs.epochs.astype(float), pairs.epochs_baseline.astype(float))
            | {"failures": cells.status.isin(DEAD).sum(), "baseline_failures": cells.status_baseline.isin(DEAD).sum()}
            | {f"all_{name}": value for name, value in _means(trained).items()}
            | _costs(pairs)
            | _paired_tests(pairs)
        )
    table = pd.DataFrame(rows, columns=COLUMNS)
    for measure in ("epochs", "accuracy"):
        table[f"{measure}_holm_p"] = holm(table[f"{measure}_wilcoxon_p"].to_numpy(float))
    return table


def judge_rules(
    trials: pd.DataFrame,
    baseline: str,
    is_right: Mapping[str, np.ndarray],
    groups: np.ndarray,
    margin: float,
    seed: int,
) -> pd.DataFrame:
    """Further columns for the rows of `compare_rules`. `is_right` has the test images of each `record`.

    A verdict has to hold both with and without the dead trials, so that a rule cannot pass by dying where it is weak.
    """

    def interval_of(pairs: pd.DataFrame) -> tuple[float, float]:
        changes = [is_right[row.record] - is_right[row.record_baseline] for row in pairs.itertuples()]
        return change_interval(np.array(changes), groups, seed)

    rows = []
    for _, _, cells in _beside_baseline(trials, baseline):
        pairs, trained = _both(cells, ["ok"]), _both(cells, TRAINED)
        living = interval_of(pairs)
        everyone = interval_of(trained) if len(trained) > len(pairs) else living
        is_agreed = verdict(*living, margin) == verdict(*everyone, margin)
        rows.append([*living, *everyone, margin, verdict(*living, margin) if is_agreed else "inconclusive"])
    return pd.DataFrame(rows, columns=VERDICT_COLUMNS)


def _beside_baseline(trials: pd.DataFrame, baseline: str) -> Iterator[tuple[str, str, pd.DataFrame]]:
    of_baseline = trials[trials.stopper == baseline]
    for (architecture, stopper), own in trials.groupby(["architecture", "stopper"], sort=False):
        if stopper != baseline:
            yield architecture, stopper, own.merge(of_baseline, on=CELL, suffixes=("", "_baseline"), validate="1:1")


def _both(cells: pd.DataFrame, statuses: list[str]) -> pd.DataFrame:
    return cells[cells.status.isin(statuses) & cells.status_baseline.isin(statuses)]


def _sides(pairs: pd.DataFrame, column: str) -> tuple[np.ndarray, np.ndarray]:
    return pairs[column].to_numpy(float), pairs[f"{column}_baseline"].to_numpy(float)


def _means(pairs: pd.DataFrame) -> dict[str, float]:
    mean = pairs[["epochs", "epochs_baseline", "test_accuracy", "test_accuracy_baseline"]].astype(float).mean()
    return {
        "pairs": len(pairs),
        "epochs": mean.epochs,
        "baseline_epochs": mean.epochs_baseline,
        "epoch_reduction": 1 - mean.epochs / mean.epochs_baseline,
        "accuracy": mean.test_accuracy,
        "baseline_accuracy": mean.test_accuracy_baseline,
        "accuracy_change": mean.test_accuracy - mean.test_accuracy_baseline,
    }


def _paper_tests(epochs: pd.Series, baseline_epochs: pd.Series) -> dict[str, float]:
    """Shapiro-Wilk needs three values that vary, and Kruskal-Wallis two a side. Equal samples do not differ: p = 1."""

    def shapiro_p(sample: pd.Series) -> float:
        return scipy.stats.shapiro(sample).pvalue if len(sample) >= 3 and sample.nunique() > 1 else nan

    if len(epochs) < 2:
        statistic, p = nan, nan
    elif len({*epochs, *baseline_epochs}) == 1:
        statistic, p = 0.0, 1.0
    else:
        statistic, p = scipy.stats.kruskal(epochs, baseline_epochs)
    return {
        "shapiro_p": shapiro_p(epochs),
        "baseline_shapiro_p": shapiro_p(baseline_epochs),
        "kruskal_h": statistic,
        "kruskal_p": p,
    }


def _costs(pairs: pd.DataFrame) -> dict[str, float]:
    def reduction(costs: np.ndarray, baseline_costs: np.ndarray) -> float:
        return 1 - costs.sum() / baseline_costs.sum() if baseline_costs.any() else nan

    low, high = reduction_interval(*_sides(pairs, "epochs"))
    return {
        "epoch_reduction_low": low,
        "epoch_reduction_high": high,
        "seconds_reduction": reduction(*_sides(pairs, "seconds")),
        "images_reduction": reduction(*_sides(pairs, "images_seen")),
        "capped": (pairs.stop_reason == "max_epochs").sum(),
        "baseline_capped": (pairs.stop_reason_baseline == "max_epochs").sum(),
    }


def _paired_tests(pairs: pd.DataFrame) -> dict[str, float]:
    tests: dict[str, float] = {}
    for measure, column in (("epochs", "epochs"), ("accuracy", "test_accuracy")):
        p, effect = signed_rank(np.subtract(*_sides(pairs, column)))
        tests |= {f"{measure}_wilcoxon_p": p, f"{measure}_rank_biserial": effect}
    return tests
