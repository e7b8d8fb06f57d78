"""The scores of members, votes and stack, side by side."""

from collections.abc import Iterable

import pandas as pd

from raytrain.report.baselines import EXPLANATION
from raytrain.report.document import Block, Table
from raytrain.report.ensemble.findings import Findings
from raytrain.report.phrases import MISSING, number, when, whole
from raytrain.report.provenance import fold_column, independent_unit
from raytrain.report.score_tables import about_classes, patients_blocks, scores_table


def per_image(findings: Findings) -> Table:
    caption = (
        f"Test scores per image, in percent, with 95% intervals that take {independent_unit(findings.folder)} as "
        f"independent. {about_classes(findings.folder.info.positive_class)} "
        + when(findings.folder.num_folds > 1, "Each image is answered by the models of the fold that tests it. ")
        + f"The star marks the recommended model. {EXPLANATION}"
    )
    return _scores("test_scores", caption, findings.scores("test"), findings)


def per_patient(findings: Findings) -> list[Block]:
    return patients_blocks(findings.patient_scores, _starred(findings.answers, findings))


def validation(findings: Findings) -> Table:
    caption = (
        "Validation scores. These were used for selection, of checkpoints, voters and the recommended model, and so "
        "are optimistic. Quote the test scores."
    ) + when(findings.folder.num_folds > 1, " All folds' validation images are pooled.")
    return _scores("validation_scores", caption, findings.scores("val"), findings)


def _scores(name: str, caption: str, scores: pd.DataFrame, findings: Findings) -> Table:
    return scores_table(name, caption, scores, {"Model": _starred(scores.model, findings)})


def _starred(models: Iterable[str], findings: Findings) -> list[str]:
    return [model + when(model == findings.recommended, " *") for model in models]


def members(findings: Findings) -> Table:
    rows = findings.result.members
    rows = rows.assign(stop_reason=rows.stop_reason.where(rows.status == "ok"))  # an error's text may name a file
    names = {"Member": rows.member} | fold_column(findings.folder, rows)
    names |= {"Status": rows.status, "Ended by": rows.stop_reason.fillna(MISSING)}
    stages = {"Stage 1\nepochs": "head_epochs", "Stage 2\nepochs": "finetune_epochs", "Kept\nstage": "selected_stage"}
    counts = ({"Epochs": "finetune_epochs"} if findings.folder.info.from_grid else stages) | {
        "Kept\nepoch": "selected_epoch"
    }
    columns = {title: rows[column].map(whole) for title, column in counts.items()} | {
        "Seconds": rows.seconds.map(number)
    }
    return Table("members", "How each member was trained.", rows, names | columns, len(names))
