"""Whether the votes and the stack add anything to the best member, and how they were put together."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from raytrain.report.document import Block, Picture, Table
from raytrain.report.ensemble.findings import Findings
from raytrain.report.phrases import (
    METRIC_NAMES,
    heading,
    hundredfold,
    number,
    p_value,
    percent,
    points,
    when,
    with_intervals,
)
from raytrain.report.plots import COLOURS, GREY, key, legend, matrix, palette, panels, picture, short
from raytrain.report.provenance import fold_column, independent_unit
from raytrain.results.combination import Combination
from raytrain.statistics.diagnostics import disagreement

VOTE_LINES = {"hard_vote": "-", "soft_vote": "--"}


def blocks(findings: Findings) -> list[Block]:
    combinations = findings.result.combinations
    rows = pd.concat(_member_rows(combination).assign(fold=fold) for fold, combination in combinations.items())
    return [_gains(findings), _assembly(findings, rows), _roles(findings, rows), _disagreement(findings)]


def _gains(findings: Findings) -> Table:
    gains, unit = findings.gains, independent_unit(findings.folder)
    compared = ("accuracy", "balanced_accuracy", "f1", "auc")
    columns = (
        {"Model": gains.model}
        | {heading(metric): with_intervals(gains, metric, points) for metric in compared}
        | {f"{unit.title()},\nbetter / worse": [f"{row.better} / {row.worse}" for row in gains.itertuples()]}
        | {"Sign test\np": gains.sign_p.map(p_value)}
    )
    caption = (
        f"Test scores less those of the member that validated best, {findings.best_member}, in points, with 95% "
        f"paired intervals that take {unit} as independent. They are not corrected for one another."
    )
    return Table("against_best_member", caption, gains, columns)


def _member_rows(combination: Combination) -> pd.DataFrame:
    """In order of validation rank."""
    weights = combination.stack_weights
    rows = pd.DataFrame({"rank": range(1, len(weights) + 1), "member": combination.ranking})
    for vote, scores in combination.progressive.items():
        rows[f"{vote}_val_score"] = scores
        rows[f"in_{vote}"] = rows.member.isin(combination.combiners[vote]["members"])
    return rows.assign(stack_weight=rows.member.map(weights))


def _assembly(findings: Findings, rows: pd.DataFrame) -> Picture:
    folds, metric = rows.groupby("fold"), METRIC_NAMES[findings.folder.settings.selection_metric]
    figure, all_axes = panels(2 * len(folds), 2, max(2.5 if len(folds) == 1 else 2.1, 0.22 * rows["rank"].max()), 4.8)
    for (fold, own), votes, stack in zip(folds, all_axes[::2], all_axes[1::2], strict=True):
        where = when(len(folds) > 1, f", fold {fold}")
        _draw_votes(votes, own)
        votes.set(title=f"Progressive validation{where}", xlabel="Top members voting")
        votes.set_ylabel(f"Validation {metric} (%)" if len(folds) == 1 else f"Validation\n{metric} (%)")
        stack.barh(
            own["rank"], own.stack_weight, 0.6, color=COLOURS[5], tick_label=[short(name) for name in own.member]
        )
        start = stack.axvline(1 / len(own), color=GREY, linestyle=":")
        stack.set(title=f"Stack weights{where}", xlabel="Weight on the member's logits")
        stack.invert_yaxis()
    entries = [(vote, key(colour, linestyle=VOTE_LINES[vote])) for vote, colour in palette(VOTE_LINES).items()]
    legend(figure, [*entries, ("chosen", key(marker="o", fillstyle="none")), ("equal weights", start)])
    caption = (
        "Left: the validation score, used for selection, of a vote among the best members. Right: the stack's weights, "
        "beside an equal share."
    )
    if len(findings.folder.info.classes) > 2:
        caption += " Each bar is the mean of the weights that link a class's logit to that class's output."
    return picture("votes_and_stack", caption, figure)


def _draw_votes(axes: Axes, rows: pd.DataFrame) -> None:
    for vote, colour in palette(VOTE_LINES).items():
        scores, size, line = 100 * rows[f"{vote}_val_score"], rows[f"in_{vote}"].sum(), VOTE_LINES[vote]
        axes.plot(rows["rank"], scores, line, marker=".", color=colour)
        axes.plot(size, scores.iloc[size - 1], "o", color=colour, markersize=11 if line == "-" else 8, fillstyle="none")
    axes.set_xticks(rows["rank"])
    axes.margins(0.1)


def _roles(findings: Findings, rows: pd.DataFrame) -> Table:
    names = fold_column(findings.folder, rows) | {"Member": [f"{row.rank}. {row.member}" for row in rows.itertuples()]}
    columns = {}
    for vote, name in (("hard_vote", "Hard vote"), ("soft_vote", "Soft vote")):
        columns[f"{name}\ndown to here (%)"] = rows[f"{vote}_val_score"].map(hundredfold)
        columns[f"In the\n{name.lower()}"] = rows[f"in_{vote}"].map({True: "yes", False: "no"})
    columns["Stack\nweight"] = rows.stack_weight.map(lambda weight: number(weight, "z.3f"))
    caption = "Members in order of validation score, and their part in each ensemble."
    return Table("votes_and_stack", caption, rows, names | columns, len(names))


def _disagreement(findings: Findings) -> Picture:
    members = [member for member in findings.result.combinations[0].ranking if member in findings.members]
    answers = [findings.answers[member] for member in members]
    shares, is_right = disagreement(answers), np.array([member.choices == findings.targets for member in answers])
    figure, (axes,) = panels(1, 1, 0.4 + 0.34 * min(len(members), 12), 3 + 0.5 * min(len(members), 12))
    texts = np.where(np.eye(len(members), dtype=bool), "", np.vectorize(hundredfold)(shares))
    ranks = [str(rank) for rank in range(1, len(members) + 1)]
    names = [f"{rank}. {member}" for rank, member in zip(ranks, members, strict=True)]
    matrix(axes, shares, texts, names, ranks, most=max(0.5, shares.max()))
    axes.set_title("Disagreement (%)")
    caption = (
        "The share of test images that two members answer differently. All members are right on "
        f"{percent(is_right.all(axis=0).mean())} of the images, and all are wrong on "
        f"{percent(1 - is_right.any(axis=0).mean())}."
    )
    return picture("disagreement", caption, figure)
