"""How far the folds differ: in their scores, and in the model that each chose."""

import pandas as pd

from raytrain.report.document import Block, Picture, Table
from raytrain.report.phrases import heading, hundredfold, listed, percent, span, when
from raytrain.report.plots import COLOURS, INK, forest, key, legend, picture, short
from raytrain.store.names import RECOMMENDED

SHOWN = ("accuracy", "balanced_accuracy", "auc")
MOST_FOLDS_ACROSS = 10
ABOUT_PREDICT = (
    "By default, predict gives the mean of the folds' choices. That mean has no score of its own here, since some of "
    "its models have learnt from each image."
)


def describe_choices(scores: pd.DataFrame, noun: str) -> str:
    """`scores` are as `blocks` takes them."""
    chosen = scores[scores.model == RECOMMENDED]
    by_choice = chosen.groupby("choice", sort=False).fold
    choices = "; ".join(f"{name} in fold{when(len(folds) > 1, 's')} {listed(folds)}" for name, folds in by_choice)
    return f"Each fold has its own {noun}: {choices}."


def describe_spread(scores: pd.DataFrame) -> str:
    accuracy = scores.accuracy[scores.model == RECOMMENDED]
    return f"Fold by fold, accuracy runs from {span(accuracy.min(), accuracy.max(), percent)}."


def blocks(scores: pd.DataFrame, pooled: pd.DataFrame) -> list[Block]:
    """`scores` has the test scores of each `model` and `fold`, and for `recommended` that fold's `choice`. Shown are
    the models of `pooled`, which has their test scores over all folds."""
    pooled, scores = pooled.set_index("model"), scores[scores.model.isin(pooled.model)]
    return [_figure(scores, pooled), _table(scores, pooled)] if len(pooled) else []


def _figure(scores: pd.DataFrame, pooled: pd.DataFrame) -> Picture:
    look = {"color": INK, "marker": "|", "markersize": 12, "markeredgewidth": 1.6}
    figure, all_axes = forest(pooled, [short(model) for model in pooled.index], SHOWN, [look] * len(pooled))
    for axes, metric in zip(all_axes, SHOWN, strict=True):
        axes.plot(100 * scores[metric], pooled.index.get_indexer(scores.model), "o", color=COLOURS[0], alpha=0.55)
    legend(figure, [("a fold", key(COLOURS[0], marker="o", alpha=0.55)), ("pooled", key(marker="|", markersize=10))])
    caption = (
        "Test scores in each fold, and of all folds' predictions together with their 95% intervals. A pooled AUC ranks "
        "the probabilities of different models against each other, and so can lie below every fold's."
    )
    return picture("folds", caption, figure)


def _table(scores: pd.DataFrame, pooled: pd.DataFrame) -> Table:
    def mean_and_deviation(metric: str) -> list[str]:
        by_model = scores.groupby("model")[metric].agg(["mean", "std"]).loc[pooled.index]
        return [f"{hundredfold(mean)} (SD {hundredfold(deviation)})" for mean, deviation in by_model.to_numpy()]

    accuracy = scores.pivot(index="model", columns="fold", values="accuracy").loc[pooled.index]
    across = accuracy.columns if len(accuracy.columns) <= MOST_FOLDS_ACROSS else []
    columns = (
        {"Model": pooled.index}
        | {f"Accuracy,\nfold {fold}": accuracy[fold].map(hundredfold) for fold in across}
        | {f"{heading(metric)},\nmean": mean_and_deviation(metric) for metric in SHOWN}
    )
    caption = (
        "Test scores over the folds, in percent. Folds share most of their training images, so the standard deviation "
        f"describes them but gives no standard error. The row {RECOMMENDED} is each fold's own choice."
    )
    return Table("folds", caption, scores[["model", "fold", "choice", *SHOWN]], columns)
