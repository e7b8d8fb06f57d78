"""What can be scored without looking at an image, and whether a model does better.

Models are judged by balanced accuracy: with 5% positives, one that never finds any has an accuracy of 95%.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from raytrain.data.shortcuts import FORMAT, SIZE, shortcut_predictions
from raytrain.report.phrases import listed, percent, sentences, when, with_interval
from raytrain.results.folds import Fold, pooled_answers, scores_of
from raytrain.statistics.intervals import differences_with_intervals
from raytrain.statistics.scores import Predictions, score
from raytrain.store import RunFolder
from raytrain.store.folder import HELD_OUT
from raytrain.store.names import RECOMMENDED

COMMONEST, FORMAT_ALONE, FORMAT_AND_SIZE = (
    f"baseline: {name}" for name in ("commonest class", "file format", "format and size")
)
RULES = {
    COMMONEST: "always answering the commonest class",
    FORMAT_ALONE: "going by file format alone",
    FORMAT_AND_SIZE: "going by file format and image size",
}
EXPLANATION = "Rows named baseline see no pixels: they answer the commonest training class, or go by format and size."


def score_baselines(folder: RunFolder) -> pd.DataFrame:
    """A row for each `model` and `split`, as in `metrics.csv`. A baseline ranks no images, and so has no AUC."""
    rows = [
        {"model": name, "split": split} | scores_of(folder, folder.images_in(split), answers)
        for split in HELD_OUT
        for name, answers in _answers(folder, split).items()
    ]
    return pd.DataFrame(rows).assign(auc=np.nan, auc_low=np.nan, auc_high=np.nan)


def _answers(folder: RunFolder, split: str) -> dict[str, Predictions]:
    images, classes = folder.images, pd.Index(folder.info.classes)
    rows, used = np.flatnonzero(images.split == split), images[images.split != "excluded"]
    commonest = [np.bincount(folder.images_in("train", fold).target).argmax() for fold in range(folder.num_folds)]
    choices = dict.fromkeys(RULES, np.array(commonest)[images.fold.iloc[rows]])
    for name, clues in ((FORMAT_ALONE, FORMAT), (FORMAT_AND_SIZE, FORMAT + SIZE)):
        if (used[list(clues)].nunique() > 1).any():
            choices[name] = classes.get_indexer(shortcut_predictions(images, rows, clues))
    return {name: Predictions(np.eye(len(classes))[own], own) for name, own in choices.items()}


def describe_baselines(folder: RunFolder, baselines: pd.DataFrame) -> str:
    test = baselines[baselines.split == "test"].set_index("model")
    scores, chance = test.balanced_accuracy, 1 / folder.images_in("test").target.nunique()
    return sentences(
        f"Without looking at the images, the commonest class has a balanced accuracy of {percent(scores[COMMONEST])}, "
        f"file format alone {percent(scores[FORMAT_ALONE])}, and format and size {percent(scores[FORMAT_AND_SIZE])}.",
        when(
            test.balanced_accuracy_low.max() > chance + 1e-9,
            "The files partly give the class away, and a model may have learnt that.",
        ),
    )


def baseline_warning(folder: RunFolder, folds: Sequence[Fold]) -> str:
    """Empty only if there is no model yet, or the one that `predict` gives is shown to beat every baseline."""
    model = pooled_answers(folds, "test").get(RECOMMENDED if len(folds) > 1 else folds[0].catalog.recommended or "")
    if model is None:
        return ""
    test = folder.images_in("test")
    targets, groups, scores = test.target.to_numpy(), test.group.to_numpy(), pd.Series(scores_of(folder, test, model))
    unbeaten = []
    for name, baseline in _answers(folder, "test").items():
        level = score(targets, baseline)["balanced_accuracy"]
        is_beaten = scores.balanced_accuracy_low > level
        if is_beaten and np.ptp(baseline.choices):  # its score has a sampling error too, unless it has one answer
            lead = differences_with_intervals(targets, model, baseline, groups, folder.info.positive)
            is_beaten = lead["balanced_accuracy_low"] > 0
        if not is_beaten:
            unbeaten.append((level, RULES[name]))
    if not unbeaten:
        return ""
    answers = np.array(folder.info.classes)[model.choices]
    return describe_shortfall(scores, *max(unbeaten, key=lambda entry: entry[0]), test.label, answers)


def describe_shortfall(scores: pd.Series, level: float, rule: str, labels: pd.Series, answers: np.ndarray) -> str:
    """For a model that does not clearly beat the balanced accuracy, `level`, of the baseline that follows `rule`."""
    if labels.nunique() == 1:
        return "The model cannot be compared with a baseline that sees no pixels: the images are all of one class."
    verdict = "not shown to be better" if scores.balanced_accuracy > level + 1e-9 else "no better"
    missed = sorted({*labels} - {*labels[labels == answers]})
    return sentences(
        f"The model is {verdict} than a baseline that sees no pixels. Its balanced accuracy is "
        f"{with_interval(scores, 'balanced_accuracy')}, and {rule} scores {percent(level)}.",
        when(missed, f"It finds none of the images of {listed(missed)}."),
    )
