"""Where the entropy rule would have stopped with another δ, from the recorded curves."""

import pandas as pd

from raytrain.report.document import Block, Picture, Table
from raytrain.report.grid.methods import rules_of
from raytrain.report.phrases import number, when
from raytrain.report.plots import COLOURS, GREY, key, legend, panels, picture, short
from raytrain.results.grid import GridResult
from raytrain.stopping import Entropy, Epoch
from raytrain.store import RunFolder

FACTORS = {1 / 8: "δ/8", 1 / 4: "δ/4", 1 / 2: "δ/2", 1: "δ", 2: "2δ", 4: "4δ", 8: "8δ"}


def blocks(folder: RunFolder, result: GridResult) -> list[Block]:
    rule = next((rule for rule in rules_of(folder) if isinstance(rule, Entropy)), None)
    stops = replay(rule, _curves(result)) if rule else pd.DataFrame()
    if stops.empty:
        return []
    summary = stops.groupby(["architecture", "factor"], sort=False).agg(
        trials=("epoch", "size"),
        not_fired=("not_fired", "sum"),
        mean_epoch=("epoch", "mean"),
        mean_val_accuracy=("val_accuracy", "mean"),
    )
    source = (
        "The curves are the baseline's, since the entropy rule's own end where it fired."
        if result.trials.trained_on.nunique() > 1
        else "Nothing was trained again."
    )
    return [_figure(stops, source), _table(summary.reset_index())]


def replay(rule: Entropy, epochs: pd.DataFrame) -> pd.DataFrame:
    """A row for each trial and factor of δ. Where the curve ends before the rule fires, `epoch` is its last."""
    rows = []
    for (architecture, trial), curve in epochs.groupby(["architecture", "trial_id"], sort=False):
        history = [Epoch(row.epoch, entropy=row.entropy, val_accuracy=row.val_accuracy) for row in curve.itertuples()]
        for factor in FACTORS:
            stop = Entropy(rule.min_epochs, delta=factor * rule.threshold(history)).stop_epoch(history)
            last = history[stop or -1]
            rows.append([architecture, trial, factor, last.epoch, stop is None, last.val_accuracy])
    return pd.DataFrame(rows, columns=["architecture", "trial_id", "factor", "epoch", "not_fired", "val_accuracy"])


def _curves(result: GridResult) -> pd.DataFrame:
    """Those of healthy trials; in the unpaired protocol, the ones that ran on under the other rule."""
    healthy = result.trials[result.trials.status == "ok"]
    validated = healthy[healthy.trained_on == "train"]
    return result.epochs[result.epochs.trial_id.isin((healthy if validated.empty else validated).trial_id)]


def _figure(stops: pd.DataFrame, source: str) -> Picture:
    architectures = stops.groupby("architecture", sort=False)
    figure, all_axes = panels(len(architectures), 4, 2.0, 3.2 if len(architectures) > 1 else 5)
    for axes, (architecture, own) in zip(all_axes, architectures, strict=True):
        by_trial = own.pivot(index="factor", columns="trial_id", values="epoch").to_numpy()
        means, is_bound = by_trial.mean(axis=1), own.groupby("factor").not_fired.any().to_numpy()
        axes.plot(by_trial, color=GREY, linewidth=0.5, alpha=0.6)
        axes.plot(means, "o-", color=COLOURS[0], markevery=list(~is_bound))
        axes.plot(means, "^", color=COLOURS[0], markerfacecolor="white", markevery=list(is_bound))
        axes.set_xticks(range(len(FACTORS)), list(FACTORS.values()))
        axes.set(title=short(architecture, 26), ylabel="Stopping epoch", ylim=(0, None))
    bound = key(COLOURS[0], marker="^", markerfacecolor="white")
    legend(figure, [("a trial", key(GREY, linewidth=0.5)), ("mean", key(COLOURS[0], marker="o")), ("at least", bound)])
    caption = (
        "The epoch at which the entropy rule would have stopped with a smaller or larger δ, replayed from the recorded "
        f"entropy curves. {source} Where a curve ends before the rule fires, its last epoch stands in, and the mean is "
        "a lower bound."
    )
    return picture("delta_replay", caption, figure)


def _table(summary: pd.DataFrame) -> Table:
    columns = {"Architecture": list(summary.architecture.unique())}
    for factor, own in summary.groupby("factor"):
        columns[FACTORS[factor]] = [
            when(row.not_fired, "≥ ")
            + number(row.mean_epoch)
            + when(pd.notna(row.mean_val_accuracy), f" ({row.mean_val_accuracy:.1%})")
            for row in own.itertuples()
        ]
    caption = "The mean stopping epoch for each δ, and in brackets the validation accuracy there, if it was measured."
    return Table("delta_replay", caption, summary, columns)
