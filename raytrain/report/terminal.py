"""Plans and results as they are printed."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table

from raytrain.console import printable
from raytrain.data.notes import count
from raytrain.progress import duration
from raytrain.report.baselines import baseline_warning
from raytrain.report.phrases import listed, number, p_value, percent, points, when, with_intervals
from raytrain.results.ensemble import EnsembleResult
from raytrain.results.fit import FitResult
from raytrain.results.grid import GridResult, kept_rows
from raytrain.results.result import Result
from raytrain.store import RunFolder
from raytrain.store.folder import GridMember
from raytrain.store.names import RECOMMENDED, rule_labels
from raytrain.units import CandidateUnit, MemberUnit, TrialUnit, Unit

if TYPE_CHECKING:
    from raytrain.models.footprint import Footprint

WIDTH_OF_A_LOG = 160


def show_grid_plan(trials: Sequence[TrialUnit], footprints: Mapping[str, Footprint], num_finished: int) -> None:
    plan = pd.DataFrame(
        vars(one.cell) | {"id": one.unit, "rule": one.rule} for trial in trials for one in trial.records
    )
    rows = [
        (name, f"{footprints[str(name)].parameters:,}", own.learning_rate.nunique(), own.id.nunique(), len(own))
        for name, own in plan.groupby("architecture", sort=False)
    ]
    _table(["architecture", "parameters", "rates", "trials", "results"], rows)
    for rule, label in rule_labels(plan.rule).items():
        _say(f"{label} trains on {plan.trained_on[plan.rule == rule].iloc[0]}.")
    shared = when(len(plan) > len(trials), " shared")
    _say(f"{len(plan)} results from {len(trials)}{shared} trials{_in_folds(trials)}; {num_finished} are finished.")


def show_ensemble_plan(members: Sequence[MemberUnit], footprints: Mapping[str, Footprint], num_finished: int) -> None:
    first = (member for member in members if member.fold == 0)
    rows = [(one.network, f"{footprints[one.network].parameters:,}", *one.max_epochs.values()) for one in first]
    _table(["member", "parameters", "stage 1 epochs", "stage 2 epochs"], rows)
    _say_members(members, num_finished)


def show_fit_plan(frozen: Sequence[CandidateUnit], footprints: Mapping[str, Footprint], num_finished: int) -> None:
    rows = [
        (one.network, f"{footprints[one.network].parameters:,}", one.recipe.image_size, one.recipe.images)
        for one in frozen
    ]
    _table(["frozen backbone", "parameters", "image size", "training images"], rows)
    _say("The sizes follow the speed that is measured. In the time that is left, the best backbones are fine-tuned.")


def show_grid_members(members: Sequence[GridMember], num_finished: int) -> None:
    _table(["member", "record in the grid", "fold"], [(one.label, one.id, one.fold) for one in members], texts=2)
    _say_members(members, num_finished)


def _say_members(members: Sequence[Unit | GridMember], num_finished: int) -> None:
    _say(f"{len(members)} members{_in_folds(members)}, then two votes and the stack; {num_finished} are finished.")


def _in_folds(units: Sequence[Unit | GridMember]) -> str:
    return when(last := max(unit.fold for unit in units), f" in {last + 1} folds")


def _warn_of_baseline(result: Result) -> str:
    """Returns the caveat for the model that is named best."""
    if warning := baseline_warning(RunFolder.open(result.folder), result.folds):
        _say(f"Warning: {warning}")
    return when(warning, "; not shown to beat a baseline that sees no pixels")


def show_grid(result: GridResult) -> None:
    trials, caveat = result.trials, _warn_of_baseline(result)
    _say_if_pooled(result)
    rows = []
    for (architecture, stopper), own in result.pooled.groupby(["architecture", "stopper"], sort=False):
        ok = own[own.status == "ok"]
        remarks = own.status.mask((own.status == "ok") & (own.stop_reason == "max_epochs"), "capped").value_counts()
        notes = ", ".join(f"{times} {remark}" for remark, times in remarks.items() if remark != "ok")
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
    _conclude(result, "results")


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


def describe_search(result: FitResult) -> str:
    counts = listed(f"{number} {status}" for status, number in result.search.status.value_counts().items())
    ending = f" It ended after {duration(result.ending.seconds)}: {result.ending.reason}." if result.ending else ""
    return f"The search tried {count(len(result.search), 'candidate')} ({counts}).{ending}"


def show_fit(result: FitResult) -> None:
    _say(describe_search(result))
    show_ensemble(result)


def show_ensemble(result: EnsembleResult) -> None:
    caveat = _warn_of_baseline(result)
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
    _conclude(result, "members")


def _say_if_pooled(result: Result) -> None:
    if len(result.folds) > 1:
        _say(f"Pooled over {len(result.folds)} folds, which test each image once:")


def _of_fold(result: Result, fold: int) -> str:
    return f" in fold {fold}" if len(result.folds) > 1 else ""


def _conclude(result: Result, noun: str) -> None:
    for row in () if result.calibration is None else result.calibration.itertuples():
        if row.model == result.folds[row.fold].catalog.recommended:
            found = f"temperature {row.temperature:.2f}"
            if pd.notna(row.threshold):
                found += f", threshold {row.threshold:.3g}, sensitivity {row.val_sensitivity:.1%} on validation"
                found += f" and {row.test_sensitivity:.1%} on test"
            _say(f"Calibration{_of_fold(result, row.fold)}: {found}.")
    if counts := Counter(record.status for record in result.records if not record.is_finished):
        missing = " and ".join(f"{times} {status}" for status, times in counts.most_common())
        _say(f"Of {len(result.records)} {noun}: {missing}. Running the same command again takes them up.")
    report = result.folder / "report.html"
    _say(f"Report: {report}" if report.exists() else f"Tables: {result.folder}")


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
