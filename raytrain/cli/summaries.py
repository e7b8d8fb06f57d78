"""Plans and results as they are printed."""

from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table

from raytrain.config.plan import RECOMMENDED
from raytrain.console import printable
from raytrain.report.baselines import baseline_warning
from raytrain.report.wording import number, p_value, percent, points, when, with_intervals
from raytrain.store import RunFolder
from raytrain.store.ensemble_results import EnsembleResult
from raytrain.store.grid_results import GridResult, kept_rows

WIDTH_OF_A_LOG = 160


def show_result(result: GridResult | EnsembleResult) -> None:
    if warning := baseline_warning(RunFolder.open(result.folder), result.folds):
        _say(f"Warning: {warning}")
    caveat = when(warning, "; not shown to beat a baseline that sees no pixels")
    if isinstance(result, GridResult):
        _show_grid(result, caveat)
    else:
        _show_ensemble(result, caveat)
    report = result.folder / "report.html"
    _say(f"Report: {report}" if report.exists() else f"Tables: {result.folder}")


def show_grid_plan(plan: pd.DataFrame) -> None:
    rows = [
        (name, f"{own.parameters.iloc[0]:,}", own.learning_rate.nunique(), own.trial_id.nunique(), len(own))
        for name, own in plan.groupby("architecture", sort=False)
    ]
    _table(["architecture", "parameters", "rates", "trials", "results"], rows)
    for (stopper, images), _ in plan.groupby(["stopper", "trained_on"], sort=False):
        _say(f"{stopper} trains on {images}.")
    shared = " shared" if plan.trial_id.duplicated().any() else ""
    trials = f"{plan.trial_id.nunique()}{shared} trials{_in_folds(plan)}"
    _say(f"{len(plan)} results from {trials}; {plan.finished.sum()} are finished.")


def show_ensemble_plan(plan: pd.DataFrame) -> None:
    if "record" in plan:  # they come from a grid
        _table(["member", "record in the grid", "fold"], plan[["member", "record", "fold"]].to_numpy(), texts=2)
    else:
        members = plan.drop_duplicates("member").itertuples()
        rows = [(row.member, f"{row.parameters:,}", row.head_epochs, row.finetune_epochs) for row in members]
        _table(["member", "parameters", "stage 1 epochs", "stage 2 epochs"], rows)
    _say(f"{len(plan)} members{_in_folds(plan)}, then two votes and the stack; {plan.finished.sum()} are finished.")


def _in_folds(rows: pd.DataFrame) -> str:
    return f" in {rows.fold.nunique()} folds" if rows.fold.any() else ""


def _show_grid(result: GridResult, caveat: str) -> None:
    trials = result.trials
    _say_if_pooled(result)
    rows = []
    for (architecture, stopper), own in result.pooled.groupby(["architecture", "stopper"], sort=False):
        ok = own[own.status == "ok"]
        remarks = own.status.mask((own.status == "ok") & (own.stop_reason == "max_epochs"), "capped").value_counts()
        notes = ", ".join(f"{count} {remark}" for remark, count in remarks.items() if remark != "ok")
        epochs, accuracy = number(ok.epochs.mean()), percent(ok.test_accuracy.mean())
        rows.append((architecture, stopper, len(ok), epochs, accuracy, notes))
    _table(["architecture", "rule", "ok", "epochs", "test accuracy", "notes"], rows, texts=2)
    if len(result.comparison):
        _show_comparison(result.comparison)
    if (trials.trained_on == "train+val").any():
        _say("Unpaired: rules that need no validation data trained on it too, and so on more images per epoch.")
    kept = kept_rows(trials, result.folds)
    for best in kept[kept.model == result.best].sort_values("fold").itertuples():
        basis = "chosen on validation" if best.trained_on == "train" else "unvalidated, chosen on training loss"
        model = f"{best.architecture}/{best.stopper} at {best.learning_rate:g}"
        where = _of_fold(result, best.fold)
        _say(f"Best model{where}, {basis}: {model}, {_accuracies(best)}{when(not where, caveat)}.")
    for pooled in result.kept[result.kept.model == RECOMMENDED].itertuples():
        _say(f"Pooled over the folds: {_accuracies(pooled)}{caveat}. `predict` uses their mean.")
    _say_calibration(result)
    _say_what_is_missing(trials.status, "results")


def _accuracies(row: Any) -> str:
    return f"test accuracy {percent(row.test_accuracy)} (balanced {percent(row.test_balanced_accuracy)})"


def _show_comparison(comparison: pd.DataFrame) -> None:
    _say(f"Against {comparison.baseline.iloc[0]}, on the pairs where both are ok (the tests are on epochs):")
    headers = ["architecture", "rule", "pairs", "epochs\nsaved", "accuracy\n(points)", "Kruskal-\nWallis p"]
    rows = [
        (
            *(row.architecture, row.stopper, row.pairs, number(row.epoch_reduction, ".0%")),
            *(points(row.accuracy_change), p_value(row.kruskal_p)),
            f"{p_value(row.shapiro_p)} / {p_value(row.baseline_shapiro_p)}",
        )
        for row in comparison.itertuples()
    ]
    _table([*headers, "Shapiro-Wilk p\nrule / baseline"], rows, texts=2)
    for row in comparison[comparison.all_pairs > comparison.pairs].itertuples():
        _say(
            f"{row.architecture}, {row.stopper}, with its {row.failures} dead rows and the baseline's "
            f"{row.baseline_failures}: {row.all_epoch_reduction:.0%} of epochs saved, "
            f"{points(row.all_accuracy_change)} points of accuracy."
        )


def _show_ensemble(result: EnsembleResult, caveat: str) -> None:
    if len(result.pooled):
        _say_if_pooled(result)
        val, test = (result.pooled[result.pooled.split == split].set_index("model") for split in ("val", "test"))
        columns = {
            "model": [model + when(model == result.recommended, " *") for model in test.index],
            "validation\nbal. acc.": val.balanced_accuracy[test.index].map(percent),
            "test bal. acc.\nin % (95%)": _with_intervals(test, "balanced_accuracy"),
            "test\naccuracy": test.accuracy.map(percent),
            "test AUC\nin % (95%)": _with_intervals(test, "auc"),
        }
        _table(list(columns), zip(*columns.values(), strict=True))
    for fold, combination in result.combinations.items():
        members = combination.combiners.get(combination.recommended, {}).get("members", ())
        model = combination.recommended + f" of {', '.join(members)}" * bool(members)
        where = _of_fold(result, fold)
        _say(f"* Recommended{where}, chosen on validation: {model}{when(not where, caveat)}")
    _say_calibration(result)
    _say_what_is_missing(result.members.status, "members")


def _say_if_pooled(result: GridResult | EnsembleResult) -> None:
    if len(result.folds) > 1:
        _say(f"Pooled over {len(result.folds)} folds, which test each image once:")


def _of_fold(result: GridResult | EnsembleResult, fold: int) -> str:
    return f" in fold {fold}" if len(result.folds) > 1 else ""


def _say_calibration(result: GridResult | EnsembleResult) -> None:
    for row in () if result.calibration is None else result.calibration.itertuples():
        if row.model == result.folds[row.fold].catalog.recommended:
            found = f"temperature {row.temperature:.2f}"
            if pd.notna(row.threshold):
                found += f", threshold {row.threshold:.3g}, sensitivity {row.val_sensitivity:.1%} on validation"
                found += f" and {row.test_sensitivity:.1%} on test"
            _say(f"Calibration{_of_fold(result, row.fold)}: {found}.")


def _say_what_is_missing(statuses: pd.Series, noun: str) -> None:
    counts = statuses[statuses.isin(["failed", "unfinished"])].value_counts()
    if len(counts):
        missing = " and ".join(f"{count} {status}" for status, count in counts.items())
        _say(f"Of {len(statuses)} {noun}: {missing}. Running the same command again takes them up.")


def _with_intervals(scores: pd.DataFrame, metric: str) -> list[str]:
    """Narrower than on the page, so that the table fits a terminal."""
    return [cell.replace(" to ", "–") for cell in with_intervals(scores, metric)]


def _stdout() -> Console:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = WIDTH_OF_A_LOG
    return console


def _say(line: str) -> None:
    _stdout().print(printable(line), soft_wrap=True)


def _table(headers: Sequence[str], rows: Iterable[Sequence[object]], texts: int = 1) -> None:
    """The first `texts` columns are names, and the others figures."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for column, header in enumerate(headers):
        table.add_column(header, justify="left" if column < texts or header == "notes" else "right", overflow="fold")
    for row in rows:
        table.add_row(*(printable(str(cell)) for cell in row))
    _stdout().print(table)
