"""The report of `fit`: what is the best classifier that the minutes gave, and how good is it really?"""

from typing import Any

import pandas as pd

from raytrain.data.notes import count
from raytrain.progress import duration
from raytrain.report.appendix import closing_sections
from raytrain.report.document import Block, Picture, Report, Section, Table
from raytrain.report.ensemble import result_sections
from raytrain.report.ensemble.answer import answer
from raytrain.report.ensemble.findings import Findings
from raytrain.report.ensemble.methods import describe_recommending, describe_statistics
from raytrain.report.phrases import (
    METRIC_NAMES,
    MISSING,
    heading,
    hundredfold,
    listed,
    number,
    sentences,
    thousandths,
    when,
    whole,
)
from raytrain.report.plots import INK, key, legend, palette, panels, picture, short
from raytrain.report.provenance import describe_data, fold_column, has_patients, run_warnings, subtitle
from raytrain.report.terminal import describe_search
from raytrain.results.fit import FitResult
from raytrain.store import RunFolder

SEARCHED = [
    "image_size",
    "epochs",
    "learning_rate",
    "layer_decay",
    "weight_decay",
    "min_crop_area",
    "rotation",
    "intensity",
]
FEWEST_TO_CORRELATE, MOST_ROWS = 8, 30


def compose(folder: RunFolder, result: FitResult) -> Report:
    findings, has_model = Findings(folder, result), len(result.combinations) == folder.num_folds
    interrupted = "The search was interrupted. Running the same command again continues it."
    search: list[Block] = (
        [_over_time(folder, result), _candidates(folder, result), *_what_mattered(result)] if has_model else []
    )
    return Report(
        title=f"The best classifier in {duration(60 * (result.ending or folder.settings.fit).minutes)}",
        subtitle=subtitle(folder),
        warnings=[interrupted] * (not result.ending) + run_warnings(folder, result.members.status, "network"),
        answer=[*answer(findings), describe_search(result)] if has_model else ["There is no model yet."],
        sections=[
            *(result_sections(findings) if has_model else []),
            Section("Search", search),
            *closing_sections(folder, _methods(folder, result), result.search),
        ],
    )


def _over_time(folder: RunFolder, result: FitResult) -> Picture:
    metric, rows = folder.settings.selection_metric, result.search[result.search.status == "ok"]
    figure, (scores, losses) = panels(2, 2, 2.6, 4.8)
    colours = palette(rows.backbone)
    for axes, values, best in ((scores, 100 * rows[f"val_{metric}"], "cummax"), (losses, rows.val_loss, "cummin")):
        for _, own in values.groupby(rows.fold):
            axes.step(rows.elapsed[own.index] / 60, getattr(own, best)(), where="post", color=INK, linewidth=0.8)
        for row, value in zip(rows.itertuples(), values, strict=True):
            look: dict[str, Any] = {"color": colours[row.backbone], "fillstyle": "full" if row.epochs else "none"}
            axes.plot(row.elapsed / 60, value, "o", markersize=8 if pd.notna(row.weight) else 4, **look)
        axes.set(xlabel="Minutes", xlim=(0, None))
    scores.set_ylabel(f"Validation {METRIC_NAMES[metric]} (%)")
    losses.set_ylabel("Validation log loss")
    marks = [
        ("frozen", key(marker="o", fillstyle="none")),
        ("fine-tuned", key(marker="o")),
        ("best so far", key(linewidth=0.8)),
    ]
    legend(figure, [*((short(name, 24), key(colour, marker="s")) for name, colour in colours.items()), *marks])
    caption = "Each candidate alone, at the time when it ended. The large ones are in the final model."
    return picture("score_against_time", caption, figure)


def _candidates(folder: RunFolder, result: FitResult) -> Table:
    """An error's text may name a file, so it is left out."""
    rows, metric = result.search.drop(columns="stop_reason").sort_values("val_loss"), folder.settings.selection_metric
    shown = rows.head(MOST_ROWS)
    names = {"Candidate": shown.candidate} | fold_column(folder, shown) | {"Status": shown.status}
    columns = {
        "Epochs": shown.epochs.map(whole),
        "Rate": shown.learning_rate.map(lambda rate: number(rate, ".2g")),
        "Seconds": shown.seconds.map(whole),
        "Log loss": shown.val_loss.map(thousandths),
        f"{heading(metric)} (%)": shown[f"val_{metric}"].map(hundredfold),
        "Weight": shown.weight.map(lambda weight: MISSING if pd.isna(weight) else f"{weight:.2f}"),
    }
    caption = (
        "Candidates by validation log loss, with their weights in the stack. search.csv has all, with every setting."
    )
    return Table("candidates", caption, rows, names | columns, len(names))


def _what_mattered(result: FitResult) -> list[Block]:
    rows = result.search[result.search.status == "ok"]
    best = rows.assign(kind=rows.epochs.gt(0).map({False: "frozen", True: "fine_tuned"}))
    best = (
        best.pivot_table("val_loss", "backbone", "kind", "min").reindex(columns=["frozen", "fine_tuned"]).reset_index()
    )
    columns = {
        "Backbone": best.backbone,
        "Frozen": best.frozen.map(thousandths),
        "Fine-tuned": best.fine_tuned.map(thousandths),
    }
    blocks: list[Block] = [Table("backbones", "The lowest validation log loss of each backbone.", best, columns)]
    tuned = rows[rows.epochs > 0]
    if len(tuned) < FEWEST_TO_CORRELATE:
        return [*blocks, f"With fewer than {FEWEST_TO_CORRELATE} fine-tunings, nothing can be said of single settings."]
    groups = tuned.groupby(["backbone", "fold"])[[*SEARCHED, "val_loss"]]
    ranks = groups.rank() - groups.rank(ascending=False)  # centred in each group
    values = (
        ranks.corr()
        .val_loss[SEARCHED]
        .dropna()
        .sort_values(key=abs, ascending=False)
        .rename_axis("setting")
        .reset_index(name="correlation")
    )
    caption = (
        f"Rank correlation of each setting with the validation log loss, within backbones, over {len(tuned)} "
        "fine-tunings. Below zero, more of it went with a lower loss. Settings varied together, so these are hints."
    )
    columns = {"Setting": values.setting, "Correlation": values.correlation.map(lambda value: number(value, "+.2f"))}
    return [*blocks, Table("what_mattered", caption, values, columns)]


def _methods(folder: RunFolder, result: FitResult) -> list[str]:
    licences = {record.architecture: record.licence or "not stated" for record in result.candidates}
    backbones = listed(f"{name} (licence: {licence})" for name, licence in licences.items())
    training = sentences(
        describe_data(folder),
        f"The pretrained backbones were {backbones}. A frozen one had a logistic regression on its "
        "standardised features, whose strength was chosen by cross-validation within the training set"
        f"{when(has_patients(folder), ', grouped by patient')}. After answering for the validation images, that "
        "regression was fitted again with them.",
        when(
            result.search.epochs.any(),
            "Fine-tunings started from such a head, and used the training set alone, AdamW with layer-wise rate decay, "
            "a warm-up and a cosine schedule, random crops, flips, rotations and changes of intensity, and their last "
            "weights. Up to two known good settings for each backbone came first.",
        ),
        when(
            (result.search.groupby(["backbone", "fold"]).learning_rate.count() > 2).any(),
            "Others were drawn, at random and then by TPE, and ASHA could end those that trailed.",
        ),
        f"The stack is a weighted sum of the logits of at most {count(folder.settings.fit.max_networks, 'network')}. "
        "Its weights are at least zero, and were fitted on the validation images under a prior that draws them towards "
        "equal shares. The search follows the clock, so a second run may try other candidates.",
        describe_recommending(folder, result),
    )
    return [training, describe_statistics(folder)]
