"""Plans and results as they are printed."""

from collections.abc import Iterable, Sequence

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table

from raytrain.config.plan import RECOMMENDED
from raytrain.console import printable
from raytrain.store.ensemble_results import EnsembleResult
from raytrain.store.grid_results import GridResult, kept_rows

WIDTH_OF_A_LOG = 160


def show_result(result: GridResult | EnsembleResult) -> None:
    if isinstance(result, GridResult):
        _show_grid(result)
    else:
        _show_ensemble(result)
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


def _show_grid(result: GridResult) -> None:
    trials = result.trials
    _say_if_pooled(result)
    rows = []
    for (architecture, stopper), own in result.pooled.groupby(["architecture", "stopper"], sort=False):
        ok = own[own.status == "ok"]
        remarks = own.status.mask((own.status == "ok") & (own.stop_reason == "max_epochs"), "capped").value_counts()
        notes = ", ".join(f"{count} {remark}" for remark, count in remarks.items() if remark != "ok")
        epochs, accuracy = _number(ok.epochs.mean(), ".1f"), _number(ok.test_accuracy.mean(), ".1%")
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
        _say(f"Best model{_of_fold(result, best.fold)}, {basis}: {model}, test accuracy {best.test_accuracy:.1%}.")
    for accuracy in result.kept.test_accuracy[result.kept.model == RECOMMENDED]:
        _say(f"Pooled, their test accuracy is {accuracy:.1%}. `predict` uses their mean.")
    _say_calibration(result)
    _say_what_is_missing(trials.status, "results")


def _show_comparison(comparison: pd.DataFrame) -> None:
    _say(f"Against {comparison.baseline.iloc[0]}, on the pairs where both are ok (the tests are on epochs):")
    headers = ["architecture", "rule", "pairs", "epochs\nsaved", "accuracy\n(points)", "Kruskal-\nWallis p"]
    rows = [
        (
            *(row.architecture, row.stopper, row.pairs, _number(row.epoch_reduction, ".0%")),
            *(_number(100 * row.accuracy_change, "+.1f"), _p_value(row.kruskal_p)),
            f"{_p_value(row.shapiro_p)} / {_p_value(row.baseline_shapiro_p)}",
        )
        for row in comparison.itertuples()
    ]
    _table([*headers, "Shapiro-Wilk p\nrule / baseline"], rows, texts=2)
    for row in comparison[comparison.all_pairs > comparison.pairs].itertuples():
        _say(
            f"{row.architecture}, {row.stopper}, with its {row.failures} dead rows and the baseline's "
            f"{row.baseline_failures}: {row.all_epoch_reduction:.0%} of epochs saved, "
            f"{100 * row.all_accuracy_change:+.1f} points of accuracy."
        )


def _show_ensemble(result: EnsembleResult) -> None:
    if len(result.pooled):
        _say_if_pooled(result)
        val = result.pooled[result.pooled.split == "val"].set_index("model")
        rows = [
            (
                row.model + " *" * (row.model == result.recommended),
                f"{val.balanced_accuracy[row.model]:.1%}",
                f"{row.accuracy:.1%} ({100 * row.accuracy_low:.0f}–{100 * row.accuracy_high:.0f})",
                _number(row.f1, ".1%"),
                f"{_number(row.auc, '.3f')} ({_number(row.auc_low, '.2f')}–{_number(row.auc_high, '.2f')})",
            )
            for row in result.pooled[result.pooled.split == "test"].itertuples()
        ]
        _table(["model", "validation\nbal. acc.", "test accuracy\n(95%)", "test F1", "test AUC\n(95%)"], rows)
    for fold, combination in result.combinations.items():
        members = combination.combiners.get(combination.recommended, {}).get("members", ())
        model = combination.recommended + f" of {', '.join(members)}" * bool(members)
        _say(f"* Recommended{_of_fold(result, fold)}, chosen on validation: {model}")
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


def _number(value: float, spec: str) -> str:
    return "–" if pd.isna(value) else format(value, spec)


def _p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else _number(p, ".3f")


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
