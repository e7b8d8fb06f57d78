"""Errors and calibration on test images, as an ensemble's report and an external test's both show them."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.metrics import brier_score_loss, confusion_matrix, precision_recall_curve, roc_curve

from raytrain.report.class_tables import HOW_TO_READ, class_columns, class_rows
from raytrain.report.document import Picture, Table
from raytrain.report.phrases import thousandths
from raytrain.report.plots import GREY, key, legend, matrix, palette, panels, picture, short
from raytrain.statistics.diagnostics import calibration_error, reliability
from raytrain.statistics.scores import Predictions
from raytrain.store import RunFolder

FEWEST_IMAGES_IN_A_BIN = 5
UNIT_SQUARE: dict[str, Any] = {"xlim": (-0.02, 1.02), "ylim": (-0.02, 1.02)}


class Answered(Protocol):
    """Some of a run's models, and what they answered for images of known classes."""

    @property
    def folder(self) -> RunFolder: ...

    @property
    def targets(self) -> np.ndarray: ...

    @property
    def answers(self) -> Mapping[str, Predictions]: ...

    @property
    def recommended(self) -> str: ...

    @property
    def featured(self) -> Sequence[str]:
        """The models that figures single out."""


def _looks(findings: Answered) -> dict[str, dict[str, Any]]:
    """The featured models in colour, the recommended one heaviest, and the other members in grey."""
    colours = palette(findings.featured)
    return {model: {"color": GREY, "linewidth": 0.6} for model in findings.answers if model not in colours} | {
        model: {"color": colour, "linewidth": 2.4 if model == findings.recommended else 1.1}
        for model, colour in colours.items()
    }


def _name_models(figure: Figure, findings: Answered, *, has_others: bool) -> None:
    entries = [(short(model), key(colour)) for model, colour in palette(findings.featured).items()]
    legend(figure, entries + [("other members", key(GREY, linewidth=0.6))] * has_others)


def ranking_curves(findings: Answered) -> Picture:
    figure, (roc, precision_recall) = panels(2, 2, 3.5, 4.3)
    looks, positive = _looks(findings), findings.folder.info.positive
    for model, look in looks.items():
        is_positive, stated = _one_against_rest(findings.targets, findings.answers[model], positive)
        if 0 < is_positive.mean() < 1 and np.isfinite(stated).all():
            roc.plot(*roc_curve(is_positive, stated)[:2], **look)
            precision, recall, _ = precision_recall_curve(is_positive, stated, drop_intermediate=True)
            precision_recall.plot(recall, precision, drawstyle="steps-post", **look)
    roc.plot([0, 1], [0, 1], ":", color=GREY)
    precision_recall.axhline(is_positive.mean(), linestyle=":", color=GREY)
    roc.set(title="ROC", xlabel="1 − specificity", ylabel="Sensitivity", **UNIT_SQUARE)
    precision_recall.set(title="Precision-recall", xlabel="Recall (sensitivity)", ylabel="Precision", **UNIT_SQUARE)
    _name_models(figure, findings, has_others=len(looks) > len(findings.featured))
    about = (
        ", with each class against the rest pooled into one curve (a micro average, where the tables' AUC is macro)"
        if positive is None
        else f", for {findings.folder.info.positive_class}"
    )
    caption = f"ROC and precision-recall curves on the test images{about}. The dotted lines are chance."
    return picture("roc_and_precision_recall", caption, figure)


def _one_against_rest(targets: np.ndarray, answers: Predictions, positive: int | None) -> tuple[np.ndarray, np.ndarray]:
    classes = np.arange(answers.probabilities.shape[1]) if positive is None else np.array([positive])
    return (targets[:, None] == classes).ravel(), answers.probabilities[:, classes].ravel()


def confusion_matrices(findings: Answered) -> Picture:
    classes, models = findings.folder.info.classes, findings.featured
    is_small = len(classes) <= 3
    figure, all_axes = panels(len(models), 4 if is_small else 2, 2.0 if is_small else 3.2, 4.4)
    for axes, model in zip(all_axes, models, strict=True):
        counts = confusion_matrix(findings.targets, findings.answers[model].choices, labels=range(len(classes)))
        shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
        texts = np.where((counts > 0) | is_small, counts.astype(str), "")
        matrix(axes, shares, texts, [short(name, 16) for name in classes], classes)
        axes.set(title=short(model, 24 if is_small else 40), xlabel="Predicted", ylabel="True")
    caption = "Test images by true and predicted class, shaded by their share of the true class."
    return picture("confusion_matrices", caption, figure)


def reliability_plot(findings: Answered) -> Picture:
    figure, (curves, counts) = panels(2, 2, 3.2, 4.3)
    looks, positive = _looks(findings), findings.folder.info.positive_class
    for model in findings.featured:
        bins = reliability(findings.targets, findings.answers[model], findings.folder.info.positive)
        filled = bins[bins.images >= FEWEST_IMAGES_IN_A_BIN]
        curves.plot(filled.stated, filled.observed, marker="o", markersize=4, **looks[model])
        counts.plot(bins.stated, bins.images, marker="o", markersize=4, **looks[model])
    curves.plot([0, 1], [0, 1], ":", color=GREY)
    stated = f"Stated probability of {short(positive) if positive else 'the class answered'}"
    curves.set(title="Reliability", xlabel=stated, ylabel="Observed share", **UNIT_SQUARE)
    counts.set(title="Images in each bin", xlabel=stated, xlim=UNIT_SQUARE["xlim"], ylabel="Images", ylim=(0, None))
    _name_models(figure, findings, has_others=False)
    caption = (
        "Test images in ten bins of stated probability. A calibrated model follows the diagonal. The left panel leaves "
        f"out bins of fewer than {FEWEST_IMAGES_IN_A_BIN} images."
    )
    return picture("reliability", caption, figure)


def per_class(findings: Answered) -> Table:
    model, classes = findings.recommended, findings.folder.info.classes
    rows = class_rows(findings.targets, findings.answers[model], classes)
    caption = f"Confusion matrix and per-class scores of {model} on the test images. {HOW_TO_READ}"
    return Table("per_class", caption, rows, class_columns(rows, classes))


def reliability_table(findings: Answered) -> Table:
    targets, positive = findings.targets, findings.folder.info.positive
    classes = range(len(findings.folder.info.classes))
    rows = pd.DataFrame(
        [
            (
                model,
                brier_score_loss(targets, answers.probabilities, labels=classes),
                calibration_error(reliability(targets, answers, positive)),
            )
            for model, answers in findings.answers.items()
        ],
        columns=["model", "brier", "calibration_error"],
    )
    columns = {
        "Model": rows.model,
        "Brier score": rows.brier.map(thousandths),
        "Expected\ncalibration error": rows.calibration_error.map(thousandths),
    }
    caption = "Calibration on the test images; lower is better. The hard vote's probabilities are shares of the vote."
    return Table("calibration", caption, rows, columns)
