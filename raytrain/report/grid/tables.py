"""Each architecture under each rule: its means, its kept model, and its most typical run."""

import pandas as pd

from raytrain.report.baselines import EXPLANATION
from raytrain.report.class_tables import HOW_TO_READ, class_columns, class_rows
from raytrain.report.document import Table
from raytrain.report.phrases import (
    hundredfold,
    number,
    sentences,
    thousandths,
    when,
    whole,
    with_intervals,
    without_repeats,
)
from raytrain.results.folds import scores_of
from raytrain.results.grid import GridResult, kept_rows
from raytrain.results.pooled_cells import answers_on_test
from raytrain.statistics.scores import METRICS
from raytrain.store import RunFolder
from raytrain.store.names import RECOMMENDED

GROUP = ["architecture", "stopper"]


def means(folder: RunFolder, trials: pd.DataFrame, baselines: pd.DataFrame) -> Table:
    is_ok = trials.status == "ok"
    measured = trials[["test_accuracy", "epochs", "images_seen", "seconds"]].astype(float).where(is_ok, axis=0)
    groups = measured.assign(
        healthy=is_ok,
        capped=is_ok & (trials.stop_reason == "max_epochs"),
        dead=trials.status.isin(["collapsed", "diverged"]),
        **trials[GROUP],
    ).groupby(GROUP, sort=False)
    models = groups[["healthy", "capped", "dead"]].sum().join(groups[list(measured)].mean())
    models = models.assign(test_accuracy_sd=groups.test_accuracy.std(), epochs_sd=groups.epochs.std()).reset_index()
    test = baselines[baselines.split == "test"]
    below = pd.DataFrame({"architecture": test.model, "stopper": "", "test_accuracy": test.accuracy})
    rows = pd.concat([_by_architecture(models, trials), below], ignore_index=True)
    columns = {
        "Architecture": without_repeats(rows.architecture),
        "Rule": rows.stopper,
        "Healthy": rows.healthy.map(whole),
        "Of them\ncapped": rows.capped.map(whole),
        "Dead": rows.dead.map(whole),
        "Test accuracy\n(%)": _with_deviations(100 * rows.test_accuracy, 100 * rows.test_accuracy_sd),
        "Epochs": _with_deviations(rows.epochs, rows.epochs_sd),
        "Images\nprocessed": rows.images_seen.map(whole),
        "Seconds": rows.seconds.map(number),
    }
    caption = (
        "Means and standard deviations of the healthy trials, as in the entropy paper's Table 1. A capped trial "
        "reached max_epochs before its rule fired; a dead one collapsed or diverged. Seconds include measuring the "
        f"signals of all rules that shared a trial. {EXPLANATION}"
    ) + when(folder.num_folds > 1, " A cell counts once, with its folds' pooled accuracy and their mean costs.")
    return Table("means", caption, rows, columns, name_columns=2)


def _with_deviations(values: pd.Series, deviations: pd.Series) -> list[str]:
    return [number(value) + when(pd.notna(sd), f" (SD {sd:.1f})") for value, sd in zip(values, deviations, strict=True)]


def _by_architecture(rows: pd.DataFrame, trials: pd.DataFrame) -> pd.DataFrame:
    """In the order of the settings."""
    return rows.sort_values(GROUP, key=lambda names: pd.Index(trials[names.name].unique()).get_indexer(names))


def score_kept_models(folder: RunFolder, rows: pd.DataFrame) -> pd.DataFrame:
    """The kept models with each test score and its interval."""
    test, columns = folder.images_in("test"), [metric + end for metric in METRICS for end in ("", "_low", "_high")]
    scores = [scores_of(folder, test, answers_on_test(folder, record)) for record in rows.record]
    return rows.join(pd.DataFrame(scores, rows.index, columns))


def kept_by_fold(result: GridResult) -> pd.DataFrame:
    """Each fold's kept models, with the `choice` that they are."""
    rows = kept_rows(result.trials, result.folds).rename(columns=lambda column: column.removeprefix("test_"))
    return rows.assign(
        choice=[f"{row.architecture}/{row.stopper} at {row.learning_rate:g}" for row in rows.itertuples()]
    )


def kept(folder: RunFolder, models: pd.DataFrame, baselines: pd.DataFrame) -> Table:
    val = baselines[baselines.split == "val"].set_index("model").add_prefix("val_")
    rows = pd.concat([models, baselines[baselines.split == "test"].join(val, on="model")], ignore_index=True)
    scores = [metric + end for metric in ("accuracy", "balanced_accuracy", "auc") for end in ("", "_low", "_high")]
    columns = {
        "Model": rows.model,
        "Learning\nrate": rows.learning_rate.map(lambda rate: number(rate, "g")),
        "Validation\naccuracy (%)": rows.val_accuracy.map(hundredfold),
        "Validation\nbalanced (%)": rows.val_balanced_accuracy.map(hundredfold),
        "Test\naccuracy (%)": with_intervals(rows, "accuracy"),
        "Test\nbalanced (%)": with_intervals(rows, "balanced_accuracy"),
        "Test\nAUC": with_intervals(rows, "auc", thousandths),
    }
    caption = sentences(
        "The model kept for each architecture and rule, with 95% intervals.",
        when(
            folder.num_folds > 1,
            f"Each fold keeps its own, and {RECOMMENDED} is each fold's best. Test scores are pooled, validation "
            "scores are means, and a rate is shown where all folds chose it.",
        ),
        "Validation scores were used for selection, and so are optimistic.",
        when(models.val_accuracy.isna().any(), "A model without them trained on those images, and is unvalidated."),
    )
    return Table(
        "kept_models",
        caption,
        rows[["model", "learning_rate", "val_accuracy", "val_balanced_accuracy", *scores]],
        columns,
    )


def nearest_the_mean(folder: RunFolder, trials: pd.DataFrame) -> list[Table]:
    targets, classes, parts = folder.images_in("test").target.to_numpy(), folder.info.classes, []
    for _, own in _by_architecture(trials[trials.status == "ok"], trials).groupby(GROUP, sort=False):
        run = own.loc[(own.test_accuracy - own.test_accuracy.mean()).abs().round(12).sort_index().idxmin()]
        answers = answers_on_test(folder, run.record)
        about = pd.DataFrame([run[[*GROUP, "learning_rate", "seed", "test_accuracy"]]])
        parts.append(about.merge(class_rows(targets, answers, classes), how="cross"))
    if not parts:
        return []
    rows = pd.concat(parts, ignore_index=True)
    runs = without_repeats(f"{row.architecture}/{row.stopper}" for row in rows.itertuples())
    rates = [f"{rate:g}" if run else "" for run, rate in zip(runs, rows.learning_rate, strict=True)]
    caption = (
        "Confusion matrix and per-class scores on the test set, for the healthy run nearest its group's mean accuracy, "
        "as in the entropy paper's Table 1. These runs only illustrate the means. " + HOW_TO_READ
    )
    columns = {"Run": runs, "Rate": rates} | class_columns(rows, classes)
    return [Table("nearest_the_mean", caption, rows, columns, name_columns=3)]
