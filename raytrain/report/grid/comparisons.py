"""Each rule against the baseline: the verdict, its figure, and the tests behind it."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from raytrain.report.document import Block, Picture, Table
from raytrain.report.phrases import (
    margin_in_points,
    number,
    p_value,
    points,
    whole,
    with_intervals,
    without_repeats,
)
from raytrain.report.plots import COLOURS, GREY, forest, key, legend, picture, short
from raytrain.report.provenance import independent_unit
from raytrain.store import RunFolder

VERDICT_MARKS = {"non-inferior": (COLOURS[2], "o"), "inconclusive": (GREY, "s"), "inferior": (COLOURS[1], "v")}


def blocks(folder: RunFolder, comparison: pd.DataFrame) -> list[Block]:
    with_dead = comparison[comparison.all_pairs > comparison.pairs]
    return [
        *([_figure(comparison)] if comparison.pairs.any() else []),
        _verdicts(comparison, independent_unit(folder)),
        *([_with_the_dead(with_dead)] if len(with_dead) else []),
        _paired_tests(comparison),
        _paper_tests(comparison),
    ]


def _figure(comparison: pd.DataFrame) -> Picture:
    baseline, margin = comparison.baseline.iloc[0], comparison.margin.iloc[0]
    names = [f"{short(row.architecture)}, {short(row.stopper)}" for row in comparison.itertuples()]
    looks = [{"color": colour, "marker": marker} for colour, marker in comparison.verdict.map(VERDICT_MARKS)]
    figure, (epochs, accuracy) = forest(comparison, names, ("epoch_reduction", "accuracy_change"), looks)
    for axes in (epochs, accuracy):
        axes.axvline(0, color=GREY, linewidth=0.6)
    epochs.set_xlabel(f"Epochs saved against {short(baseline)} (%)")
    lowest = 100 * min(comparison.epoch_reduction.min() - 0.2, -1)  # few pairs can give a vast interval
    epochs.set_xlim(*np.clip(epochs.get_xlim(), lowest, 105))
    accuracy.set_xlabel("Change in test accuracy (points)")
    line = accuracy.axvline(-100 * margin, color=COLOURS[1], linestyle="--", linewidth=1)
    marks = [(verdict, key(colour, marker=marker)) for verdict, (colour, marker) in VERDICT_MARKS.items()]
    legend(figure, [*marks, (f"margin of {margin_in_points(margin)}", line)])
    caption = (
        f"Each rule against {baseline}, with 95% intervals where there are pairs enough. A rule is non-inferior where "
        "its whole interval for accuracy lies to the right of the dashed margin."
    )
    return picture("comparison", caption, figure)


def _table(name: str, caption: str, comparison: pd.DataFrame, pattern: str, columns: dict[str, Iterable[str]]) -> Table:
    """Its CSV file has the columns of `comparison` that match `pattern`."""
    names = {"Architecture": without_repeats(comparison.architecture), "Rule": comparison.stopper}
    values = comparison.filter(regex=f"^(architecture|stopper|baseline)$|{pattern}")
    return Table(name, caption, values, names | columns, name_columns=2)


def _hundreds(fraction: float) -> str:
    return whole(100 * fraction)


def _both_sides(comparison: pd.DataFrame, column: str) -> list[str]:
    return [f"{own} / {other}" for own, other in comparison[[column, f"baseline_{column}"]].to_numpy()]


def _verdicts(comparison: pd.DataFrame, unit: str) -> Table:
    caption = (
        f"Savings and change in test accuracy against {comparison.baseline.iloc[0]}, on the pairs where both results "
        f"are healthy, with 95% intervals. Those for accuracy resample pairs and test {unit} together. The margin is "
        f"{margin_in_points(comparison.margin.iloc[0])}, and each verdict stands alone, uncorrected for the others."
    )
    columns = {
        "Pairs": comparison.pairs.map(whole),
        "Capped,\nrule / baseline": _both_sides(comparison, "capped"),
        "Epochs\nsaved (%)": with_intervals(comparison, "epoch_reduction", _hundreds),
        "Images\nsaved (%)": comparison.images_reduction.map(_hundreds),
        "Seconds\nsaved (%)": comparison.seconds_reduction.map(_hundreds),
        "Accuracy change\n(points)": with_intervals(comparison, "accuracy_change", points),
        "Verdict": comparison.verdict,
    }
    return _table("verdicts", caption, comparison, "^(?!all_).*(pairs|capped|reduction|change|margin|verdict)", columns)


def _with_the_dead(comparison: pd.DataFrame) -> Table:
    caption = (
        "The same with collapsed and diverged trials counted; a model with no finite output scores as chance. Where "
        "this interval and the one above lead to different verdicts, the verdict is inconclusive."
    )
    columns = {
        "Pairs": comparison.all_pairs.map(whole),
        "Dead or failed,\nrule / baseline": _both_sides(comparison, "failures"),
        "Epochs\nsaved (%)": comparison.all_epoch_reduction.map(_hundreds),
        "Accuracy change\n(points)": with_intervals(comparison, "all_accuracy_change", points),
    }
    return _table("with_dead_trials", caption, comparison, "^all_|failures", columns)


def _paired_tests(comparison: pd.DataFrame) -> Table:
    caption = (
        "Wilcoxon signed-rank tests, with Holm's correction down each column. The effect size r, the rank-biserial "
        "correlation, is −1 where the rule's value is lower in every pair. With fewer than six pairs p cannot fall "
        "below 0.05. The test of accuracy holds for this test set only."
    )
    columns = {"Pairs": comparison.pairs.map(whole)}
    for measure in ("epochs", "accuracy"):
        columns |= {
            f"{measure.title()},\nr": comparison[f"{measure}_rank_biserial"].map(lambda r: number(r, "z.2f")),
            f"{measure.title()},\np": comparison[f"{measure}_wilcoxon_p"].map(p_value),
            f"{measure.title()},\nHolm p": comparison[f"{measure}_holm_p"].map(p_value),
        }
    return _table("paired_tests", caption, comparison, "^pairs|wilcoxon|holm|biserial", columns)


def _paper_tests(comparison: pd.DataFrame) -> Table:
    caption = (
        "Tests on the number of epochs, as in the entropy paper's Table 2. They ignore the pairing. Shapiro-Wilk needs "
        "three values that are not all equal."
    )
    columns = {
        "Shapiro-Wilk p,\nrule": comparison.shapiro_p.map(p_value),
        "Shapiro-Wilk p,\nbaseline": comparison.baseline_shapiro_p.map(p_value),
        "Kruskal-Wallis\nH": comparison.kruskal_h.map(lambda statistic: number(statistic, ".2f")),
        "Kruskal-Wallis\np": comparison.kruskal_p.map(p_value),
    }
    return _table("epoch_tests", caption, comparison, "shapiro|kruskal", columns)
