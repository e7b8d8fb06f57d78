"""The grid's answer, in a few sentences."""

import pandas as pd

from raytrain.data.notes import count
from raytrain.report.baselines import baseline_warning, describe_baselines
from raytrain.report.calibration import describe_calibration
from raytrain.report.folds import ABOUT_PREDICT, describe_choices, describe_spread
from raytrain.report.grid.tables import kept_by_fold
from raytrain.report.phrases import listed, margin_in_points, number, percent, points, sentences, when, with_interval
from raytrain.report.provenance import describe_accuracy, patients_caveat
from raytrain.results.grid import GridResult
from raytrain.store import RunFolder

VERDICTS = {
    "non-inferior": "For {names} the rule is non-inferior: it loses less than {margin} of accuracy.",
    "inferior": "For {names} the rule is inferior: it loses more than {margin} of accuracy.",
    "inconclusive": "For {names} the data cannot tell whether the rule loses less than {margin} of accuracy.",
}


def answer(folder: RunFolder, result: GridResult, kept: pd.DataFrame, baselines: pd.DataFrame) -> list[str]:
    trials = result.pooled
    if trials.record.isna().all():
        return [f"No trial has finished{when(folder.num_folds > 1, ' in every fold')}, so there is no answer yet."]
    of_rules = [_about_rule(rows, folder.num_folds) for _, rows in result.comparison.groupby("stopper", sort=False)]
    paragraphs = of_rules[0] if len(of_rules) == 1 else [sentences(*parts) for parts in of_rules]
    if result.best in set(kept.model):
        best = kept[kept.model == result.best].iloc[0]
        paragraphs += [
            _about_best(folder, result, best),
            describe_calibration(folder, result.folds),
            describe_baselines(folder, baselines),
            when(folder.num_folds > 1, ABOUT_PREDICT),
        ]
    elif result.best:
        paragraphs.append("Some fold has no healthy model, so there is no pooled score. Try lower learning rates.")
    else:
        paragraphs.append("Every finished trial collapsed or diverged, so there is no model. Try lower learning rates.")
    return list(filter(None, [baseline_warning(folder, result.folds), *paragraphs, _caveats(folder, trials)]))


def _about_rule(rows: pd.DataFrame, num_folds: int) -> list[str]:
    """`rows` are one rule's in the comparison."""
    stopper, baseline, paired = rows.stopper.iloc[0], rows.baseline.iloc[0], rows[rows.pairs > 0]
    if paired.empty:
        return [f"The data cannot tell how {stopper} compares with {baseline}: no cell is healthy under both."]
    measures = ["epochs", "baseline_epochs", "accuracy", "baseline_accuracy", "accuracy_change"]
    mean = paired[measures].mul(paired.pairs, axis=0).sum() / paired.pairs.sum()
    saving = round(1 - mean.epochs / mean.baseline_epochs, 2)
    amount = f"{abs(saving):.0%} {'fewer' if saving > 0 else 'more'} epochs than" if saving else "as many epochs as"
    pairs = f"{count(paired.pairs.sum(), 'pair')} of results" + when(
        num_folds > 1, f", each pooled from {num_folds} folds"
    )
    overall = (
        f"Over {pairs}, the {stopper} rule trained {amount} {baseline} "
        f"({number(mean.epochs)} against {number(mean.baseline_epochs)}), and test accuracy changed by "
        f"{points(mean.accuracy_change)} points ({percent(mean.accuracy)} against {percent(mean.baseline_accuracy)})."
    )
    return [overall, sentences(_spread(paired), *_verdicts(rows), _significance(rows))]


def _spread(rows: pd.DataFrame) -> str:
    ends = rows.sort_values("accuracy_change", kind="stable").iloc[[0, -1]]
    worst, best = (f"{points(row.accuracy_change)} points for {row.architecture}" for row in ends.itertuples())
    return when(ends.accuracy_change.map(points).nunique() > 1, f"The change ranges from {worst} to {best}.")


def _names(rows: pd.DataFrame, chosen: pd.Series) -> str:
    return "every architecture" if chosen.all() and len(rows) > 1 else listed(rows.architecture[chosen])


def _verdicts(rows: pd.DataFrame) -> list[str]:
    margin = margin_in_points(rows.margin.iloc[0])
    return [
        sentence.format(names=_names(rows, rows.verdict == verdict), margin=margin)
        for verdict, sentence in VERDICTS.items()
        if (rows.verdict == verdict).any()
    ]


def _significance(rows: pd.DataFrame) -> str:
    is_significant = rows.epochs_holm_p < 0.05
    directions = {"shorter": rows.epochs_rank_biserial < 0, "longer": rows.epochs_rank_biserial > 0}
    findings = [
        f"{direction} for {_names(rows, is_significant & is_so)}"
        for direction, is_so in directions.items()
        if (is_significant & is_so).any()
    ]
    if findings:
        return f"Its training is significantly {', and '.join(findings)} (Wilcoxon with Holm's correction, p < 0.05)."
    return "No architecture's difference in epochs is significant" + (
        ": that takes at least six pairs each." if rows.pairs.max() < 6 else " after Holm's correction."
    )


def _about_best(folder: RunFolder, result: GridResult, best: pd.Series) -> str:
    basis = "chosen on validation" if best.trained_on == "train" else "unvalidated and chosen on training loss"
    accuracy = sentences(
        describe_accuracy(folder, best),
        f"Its balanced accuracy is {with_interval(best, 'balanced_accuracy')}.",
        when(folder.settings.calibration.sensitivity, "That is without a threshold."),
    )
    if folder.num_folds > 1:
        scores = kept_by_fold(result)
        choices = describe_choices(scores, f"best model, {basis}")
        return sentences(choices, accuracy, describe_spread(scores))
    return sentences(
        f"The best model, {basis}, is {best.model} at learning rate {best.learning_rate:g}.",
        accuracy,
    )


def _caveats(folder: RunFolder, trials: pd.DataFrame) -> str:
    def by_rule(rows: pd.DataFrame) -> str:
        shares = listed(f"{len(own)} under {stopper}" for stopper, own in rows.groupby("stopper", sort=False))
        return f"{len(rows)} of {count(trials.record.notna().sum(), 'result')} ({shares})"

    capped = trials[(trials.status == "ok") & (trials.stop_reason == "max_epochs")]
    dead = trials[trials.status.isin(["collapsed", "diverged"])]
    return sentences(
        when(len(capped), f"{by_rule(capped)} reached max_epochs; the rule would have trained for longer."),
        when(len(dead), f"{by_rule(dead)} collapsed or diverged; the means leave them out, but the verdicts do not."),
        patients_caveat(folder),
    )
