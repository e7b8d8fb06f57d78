"""The figures that show each model of an ensemble."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from raytrain.report.document import Picture
from raytrain.report.ensemble.findings import Findings
from raytrain.report.phrases import sentences, when
from raytrain.report.plots import COLOURS, GREY, INK, forest, key, legend, panels, picture, short, whole_ticks
from raytrain.report.provenance import independent_unit


def side_by_side(findings: Findings) -> Picture:
    scores, recommended = findings.scores("test"), findings.recommended
    kinds = {"member": COLOURS[0], "ensemble": COLOURS[1], "baseline": GREY}
    kind_of = dict.fromkeys(findings.answers, "ensemble") | dict.fromkeys(findings.members, "member")
    looks = [
        {"color": kinds[kind_of.get(model, "baseline")]}
        | ({"marker": "*", "markersize": 11} if model == recommended else {"marker": "o"})
        for model in scores.model
    ]
    figure, _ = forest(scores, [short(model) for model in scores.model], ("balanced_accuracy", "f1", "auc"), looks)
    entries = [(kind, key(colour, marker="o")) for kind, colour in kinds.items()]
    legend(figure, [*entries, ("recommended", key(marker="*", markersize=9))])
    caption = f"Test scores, with 95% intervals that take {independent_unit(findings.folder)} as independent."
    return picture("scores", caption, figure)


def training_curves(findings: Findings) -> Picture:
    members, epochs, is_many = findings.result.members, findings.result.epochs, len(findings.members) > 2
    has_stages = not findings.folder.info.from_grid
    figure, all_axes = panels(2 * len(findings.members), 4 if is_many else 2, 2.1, 4.3)
    for index, name in enumerate(findings.members):
        folds = members[members.member == name]
        last_epoch = (folds.head_epochs + folds.finetune_epochs).max()
        for axes, signal in zip(all_axes[2 * index :], ("loss", "accuracy"), strict=False):
            for _, member in folds.iterrows():
                _draw_history(axes, member, epochs[(epochs.member == name) & (epochs.fold == member.fold)], signal)
            if has_stages:
                axes.axvspan(folds.head_epochs.max() + 0.5, last_epoch + 0.5, color="#e8ebef", linewidth=0)
            axes.set(title=short(name, 26 if is_many else 50), xlabel="Epoch", xlim=(0.5, last_epoch + 0.5))
            axes.set_ylabel("Loss" if signal == "loss" else "Accuracy (%)")
            whole_ticks(axes)
    marks = [("stage 2", key("#e8ebef", linewidth=8))] * has_stages + [
        ("kept checkpoint", key(linestyle=":", linewidth=1))
    ]
    legend(figure, [("training", key(COLOURS[0])), ("validation", key(COLOURS[1])), *marks])
    caption = sentences(
        "Both stages: the head on frozen features, then all layers." if has_stages else "The training in the grid.",
        when(findings.folder.num_folds > 1, "Each fold has its own curves."),
        "The validation curves were used for selection.",
    )
    return picture("training_curves", caption, figure)


def _draw_history(axes: Axes, member: pd.Series, history: pd.DataFrame, signal: str) -> None:
    steps, scale = history.epoch + np.where(history.stage == 2, member.head_epochs, 0), 1 if signal == "loss" else 100
    axes.plot(steps, scale * history[f"train_{signal}"], color=COLOURS[0])
    axes.plot(steps, scale * history[f"val_{signal}"], color=COLOURS[1])
    kept = member.selected_epoch + member.head_epochs * (member.selected_stage == 2)
    axes.axvline(kept, color=INK, linestyle=":", linewidth=1)
