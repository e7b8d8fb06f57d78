"""Each stopping rule against the baseline, architecture by architecture."""

from math import nan

import pandas as pd
from scipy import stats

CELL = ["architecture", "learning_rate", "seed", "fold"]
TRAINED = ["ok", "collapsed", "diverged"]
DEAD = ["collapsed", "diverged", "failed"]
COLUMNS = [
    *("architecture", "stopper", "baseline", "pairs"),
    *("epochs", "baseline_epochs", "epoch_reduction", "accuracy", "baseline_accuracy", "accuracy_change"),
    *("shapiro_p", "baseline_shapiro_p", "kruskal_h", "kruskal_p", "failures", "baseline_failures"),
    *("all_pairs", "all_epoch_reduction", "all_accuracy_change"),
]


def compare_rules(trials: pd.DataFrame, baseline: str, num_classes: int) -> pd.DataFrame:
    """One row per architecture and other rule, from the cells where both rows are `ok`.

    The `all_` columns count collapsed and diverged rows too; a model with no finite output scores as chance there.
    """
    rows = []
    for (architecture, stopper), own in trials.groupby(["architecture", "stopper"], sort=False):
        if stopper == baseline:
            continue
        cells = own.merge(trials[trials.stopper == baseline], on=CELL, suffixes=("", "_baseline"))
        pairs = cells[(cells.status == "ok") & (cells.status_baseline == "ok")]
        trained = cells[cells.status.isin(TRAINED) & cells.status_baseline.isin(TRAINED)]
        trained = trained.fillna(dict.fromkeys(["test_accuracy", "test_accuracy_baseline"], 1 / num_classes))
        rows.append(
            {"architecture": architecture, "stopper": stopper, "baseline": baseline}
            | _means(pairs)
            | _paper_tests(pairs.epochs.astype(float), pairs.epochs_baseline.astype(float))
            | {"failures": cells.status.isin(DEAD).sum(), "baseline_failures": cells.status_baseline.isin(DEAD).sum()}
            | {f"all_{name}": value for name, value in _means(trained).items()}
        )
    return pd.DataFrame(rows, columns=COLUMNS)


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
        return stats.shapiro(sample).pvalue if len(sample) >= 3 and sample.nunique() > 1 else nan

    if len(epochs) < 2:
        statistic, p = nan, nan
    elif len({*epochs, *baseline_epochs}) == 1:
        statistic, p = 0.0, 1.0
    else:
        statistic, p = stats.kruskal(epochs, baseline_epochs)
    return {
        "shapiro_p": shapiro_p(epochs),
        "baseline_shapiro_p": shapiro_p(baseline_epochs),
        "kruskal_h": statistic,
        "kruskal_p": p,
    }
