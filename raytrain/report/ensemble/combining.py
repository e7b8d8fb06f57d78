"""Whether the votes and the stack add anything to the best member, and how they were put together."""

import numpy as np
import pandas as pd

from raytrain.evaluation.diagnostics import disagreement
from raytrain.report.document import Block, Picture, Table
from raytrain.report.drawing import COLOURS, GREY, key, legend, matrix, palette, panels, picture, short
from raytrain.report.ensemble.findings import Findings
from raytrain.report.provenance import resampled_unit
from raytrain.report.wording import (
    METRIC_NAMES,
    heading,
    hundredfold,
    number,
    p_value,
    percent,
    points,
    with_intervals,
)

VOTE_LINES = {"hard_vote": "-", "soft_vote": "--"}


def blocks(findings: Findings) -> list[Block]:
    rows = _member_rows(findings)
    return [_gains(findings), _assembly(findings, rows), _roles(rows), _disagreement(findings)]


def _gains(findings: Findings) -> Table:
    gains, unit = findings.gains, resampled_unit(findings.folder)
    compared = ("accuracy", "balanced_accuracy", "f1", "auc")
    columns = (
        {"Model": gains.model}
        | {heading(metric): with_intervals(gains, metric, points) for metric in compared}
        | {f"{unit.title()},\nbetter / worse": [f"{row.better} / {row.worse}" for row in gains.itertuples()]}
        | {"Sign test\np": gains.sign_p.map(p_value)}
    )
    caption = (
        f"Test scores less those of {findings.best_member}, the member that validated best, in points, with 95% "
        f"intervals from a paired bootstrap over {unit}. They are not corrected for one another."
    )
    return Table("against_best_member", caption, gains, columns)


def _member_rows(findings: Findings) -> pd.DataFrame:
    """In order of validation rank. A member's weight in the stack is the mean over classes of that on its own logit."""
    combination, stack = findings.combination, findings.combination.combiners["stacked"]
    blocks_of_weights = np.hsplit(np.array(stack["weight"]), len(stack["members"]))
    weights = {name: block.diagonal().mean() for name, block in zip(stack["members"], blocks_of_weights, strict=True)}
    rows = pd.DataFrame({"rank": range(1, len(weights) + 1), "member": combination.ranking})
    for vote, scores in combination.progressive.items():
        rows[f"{vote}_val_score"] = scores
        rows[f"in_{vote}"] = rows.member.isin(combination.combiners[vote]["members"])
    return rows.assign(stack_weight=rows.member.map(weights))


def _assembly(findings: Findings, rows: pd.DataFrame) -> Picture:
    figure, (votes, stack) = panels(2, 2, max(2.5, 0.22 * len(rows)), 4.8)
    colours = palette(findings.combination.progressive)
    for vote, colour in colours.items():
        scores, size, line = 100 * rows[f"{vote}_val_score"], rows[f"in_{vote}"].sum(), VOTE_LINES[vote]
        votes.plot(rows["rank"], scores, line, marker=".", color=colour)
        votes.plot(
            size, scores.iloc[size - 1], "o", color=colour, markersize=11 if line == "-" else 8, fillstyle="none"
        )
    metric = METRIC_NAMES[findings.folder.settings.selection_metric]
    votes.set(title="Progressive validation", xlabel="Top members voting", ylabel=f"Validation {metric} (%)")
    votes.set_xticks(rows["rank"])
    votes.margins(0.1)
    stack.barh(rows["rank"], rows.stack_weight, 0.6, color=COLOURS[5], tick_label=[short(name) for name in rows.member])
    start = stack.axvline(1 / len(rows), color=GREY, linestyle=":")
    stack.set(title="Stack weights", xlabel="Weight on the member's logits")
    stack.invert_yaxis()
    entries = [(vote, key(colour, linestyle=VOTE_LINES[vote])) for vote, colour in colours.items()]
    legend(figure, [*entries, ("chosen", key(marker="o", fillstyle="none")), ("equal weights", start)])
    caption = (
        "Left: the validation score, used for selection, of a vote among the best members. Right: the stack's weights, "
        "which start equal."
    )
    if len(findings.folder.info.classes) > 2:
        caption += " Each bar is the mean of the weights that link a class's logit to that class's output."
    return picture("votes_and_stack", caption, figure)


def _roles(rows: pd.DataFrame) -> Table:
    columns = {"Member": [f"{row.rank}. {row.member}" for row in rows.itertuples()]}
    for vote, name in (("hard_vote", "Hard vote"), ("soft_vote", "Soft vote")):
        columns[f"{name}\ndown to here (%)"] = rows[f"{vote}_val_score"].map(hundredfold)
        columns[f"In the\n{name.lower()}"] = rows[f"in_{vote}"].map({True: "yes", False: "no"})
    columns["Stack\nweight"] = rows.stack_weight.map(lambda weight: number(weight, "z.3f"))
    return Table(
        "votes_and_stack", "Members in order of validation score, and their part in each ensemble.", rows, columns
    )


def _disagreement(findings: Findings) -> Picture:
    members = findings.combination.ranking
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
