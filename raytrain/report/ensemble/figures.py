"""The figures that show each model of an ensemble."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.metrics import precision_recall_curve, roc_curve

from raytrain.evaluation.diagnostics import confusion_matrix, reliability
from raytrain.evaluation.scores import Predictions
from raytrain.report.document import Picture
from raytrain.report.drawing import (
    COLOURS,
    GREY,
    INK,
    key,
    legend,
    matrix,
    palette,
    panels,
    picture,
    short,
    whole_ticks,
)
from raytrain.report.ensemble.findings import Findings
from raytrain.report.provenance import resampled_unit
from raytrain.report.wording import METRIC_NAMES, when

FEWEST_IMAGES_IN_A_BIN = 5
UNIT_SQUARE: dict[str, Any] = {"xlim": (-0.02, 1.02), "ylim": (-0.02, 1.02)}


def side_by_side(findings: Findings) -> Picture:
    scores, recommended = findings.scores("test"), findings.combination.recommended
    kinds = {"member": COLOURS[0], "ensemble": COLOURS[1], "floor": GREY}
    kind_of = dict.fromkeys(findings.answers, "ensemble") | dict.fromkeys(findings.members, "member")
    figure, all_axes = panels(3, 3, 0.6 + 0.25 * len(scores))
    for axes, metric in zip(all_axes, ("accuracy", "f1", "auc"), strict=True):
        values = 100 * scores[[metric, f"{metric}_low", f"{metric}_high"]].to_numpy(float)
        for row, (model, (value, low, high)) in enumerate(zip(scores.model, values, strict=True)):
            colour, is_recommended = kinds[kind_of.get(model, "floor")], model == recommended
            axes.plot([low, high], [row, row], color=colour)
            axes.plot(value, row, "*" if is_recommended else "o", color=colour, markersize=11 if is_recommended else 5)
        axes.set_yticks(range(len(scores)), [when(axes is all_axes[0], short(model)) for model in scores.model])
        axes.set(xlabel=f"Test {METRIC_NAMES[metric]} (%)", ylim=(len(scores) - 0.4, -0.6))
        axes.grid(axis="y", color="#eef0f3")
    entries = [(kind, key(colour, marker="o")) for kind, colour in kinds.items()]
    legend(figure, [*entries, ("recommended", key(marker="*", markersize=9))])
    caption = f"Test scores, with 95% intervals from resampling {resampled_unit(findings.folder)}."
    return picture("scores", caption, figure)


def _looks(findings: Findings) -> dict[str, dict[str, Any]]:
    """The featured models in colour, the recommended one heaviest, and the other members in grey."""
    colours = palette(findings.featured)
    return {model: {"color": GREY, "linewidth": 0.6} for model in findings.members if model not in colours} | {
        model: {"color": colour, "linewidth": 2.4 if model == findings.combination.recommended else 1.1}
        for model, colour in colours.items()
    }


def _name_models(figure: Figure, findings: Findings, *, has_others: bool) -> None:
    entries = [(short(model), key(colour)) for model, colour in palette(findings.featured).items()]
    legend(figure, entries + [("other members", key(GREY, linewidth=0.6))] * has_others)


def ranking_curves(findings: Findings) -> Picture:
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


def confusion_matrices(findings: Findings) -> Picture:
    classes, models = findings.folder.info.classes, findings.featured
    is_small = len(classes) <= 3
    figure, all_axes = panels(len(models), 4 if is_small else 2, 2.0 if is_small else 3.2, 4.4)
    for axes, model in zip(all_axes, models, strict=True):
        counts = confusion_matrix(findings.targets, findings.answers[model])
        shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
        texts = np.where((counts > 0) | is_small, counts.astype(str), "")
        matrix(axes, shares, texts, [short(name, 16) for name in classes], classes)
        axes.set(title=short(model, 24 if is_small else 40), xlabel="Predicted", ylabel="True")
    caption = "Test images by true and predicted class, shaded by their share of the true class."
    return picture("confusion_matrices", caption, figure)


def reliability_plot(findings: Findings) -> Picture:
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


def training_curves(findings: Findings) -> Picture:
    members = findings.result.members.set_index("member")
    figure, all_axes = panels(2 * len(findings.members), 4 if len(findings.members) > 2 else 2, 2.1, 4.3)
    for index, name in enumerate(findings.members):
        member, history = members.loc[name], findings.result.epochs[findings.result.epochs.member == name]
        steps = history.epoch + np.where(history.stage == 2, member.head_epochs, 0)
        kept = member.selected_epoch + member.head_epochs * (member.selected_stage == 2)
        loss, accuracy = all_axes[2 * index : 2 * index + 2]
        for axes, signal, scale in ((loss, "loss", 1), (accuracy, "accuracy", 100)):
            axes.plot(steps, scale * history[f"train_{signal}"], color=COLOURS[0])
            axes.plot(steps, scale * history[f"val_{signal}"], color=COLOURS[1])
            _mark_stages(axes, member.head_epochs, len(history), kept)
            axes.set(
                title=short(name, 26 if len(findings.members) > 2 else 50),
                xlabel="Epoch",
                ylabel="Loss" if axes is loss else "Accuracy (%)",
            )
    marks = [("stage 2", key("#e8ebef", linewidth=8)), ("kept checkpoint", key(linestyle=":", linewidth=1))]
    legend(figure, [("training", key(COLOURS[0])), ("validation", key(COLOURS[1])), *marks])
    caption = (
        "Both stages: the head on frozen features, then all layers. The validation curves were used for selection."
    )
    return picture("training_curves", caption, figure)


def _mark_stages(axes: Axes, head_epochs: int, all_epochs: int, kept: int) -> None:
    axes.axvspan(head_epochs + 0.5, all_epochs + 0.5, color="#e8ebef", linewidth=0)
    axes.axvline(kept, color=INK, linestyle=":", linewidth=1)
    axes.set_xlim(0.5, all_epochs + 0.5)
    whole_ticks(axes)
