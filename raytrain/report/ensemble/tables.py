"""The scores of members, votes and stack, side by side."""

import pandas as pd

from raytrain.evaluation.diagnostics import brier_score, calibration_error, reliability
from raytrain.evaluation.scores import METRICS
from raytrain.report.class_tables import HOW_TO_READ, class_columns, class_rows
from raytrain.report.document import Table
from raytrain.report.ensemble.findings import Findings
from raytrain.report.floors import EXPLANATION
from raytrain.report.provenance import resampled_unit
from raytrain.report.wording import MISSING, heading, number, thousandths, when, whole, with_intervals


def per_image(findings: Findings) -> Table:
    positive = findings.folder.info.positive_class
    caption = (
        f"Test scores per image, in percent, with 95% intervals from resampling {resampled_unit(findings.folder)}. "
        + (f"{positive} is the positive class. " if positive else "All but accuracy are macro averages. ")
        + f"The star marks the recommended model. {EXPLANATION}"
    )
    return _scores("test_scores", caption, findings.scores("test"), findings)


def per_patient(findings: Findings) -> Table:
    scores = findings.patient_scores
    caption = (
        f"Test scores of {scores.cases.iloc[0]:,} patients, each from the mean of the probabilities of their images. A "
        "patient with images of several classes counts once for each."
    )
    return _scores("patient_scores", caption, scores, findings)


def validation(findings: Findings) -> Table:
    caption = (
        "Validation scores. These were used for selection, of checkpoints, voters and the recommended model, and so "
        "are optimistic. Quote the test scores."
    )
    return _scores("validation_scores", caption, findings.scores("val"), findings)


def _scores(name: str, caption: str, scores: pd.DataFrame, findings: Findings) -> Table:
    models = [model + when(model == findings.combination.recommended, " *") for model in scores.model]
    columns = {heading(metric).replace(" ", "\n"): with_intervals(scores, metric) for metric in METRICS}
    return Table(name, caption, scores, {"Model": models} | columns)


def per_class(findings: Findings) -> Table:
    model, classes = findings.combination.recommended, findings.folder.info.classes
    rows = class_rows(findings.targets, findings.answers[model], classes)
    caption = f"Confusion matrix and per-class scores of {model} on the test images. {HOW_TO_READ}"
    return Table("per_class", caption, rows, class_columns(rows, classes))


def calibration(findings: Findings) -> Table:
    targets, positive = findings.targets, findings.folder.info.positive
    rows = pd.DataFrame(
        [
            (model, brier_score(targets, answers), calibration_error(reliability(targets, answers, positive)))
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


def members(findings: Findings) -> Table:
    rows = findings.result.members
    rows = rows.assign(stop_reason=rows.stop_reason.where(rows.status == "ok"))  # an error's text may name a file
    columns = {
        "Member": rows.member,
        "Status": rows.status,
        "Ended by": rows.stop_reason.fillna(MISSING),
        "Stage 1\nepochs": rows.head_epochs.map(whole),
        "Stage 2\nepochs": rows.finetune_epochs.map(whole),
        "Kept\nstage": rows.selected_stage.map(whole),
        "Kept\nepoch": rows.selected_epoch.map(whole),
        "Seconds": rows.seconds.map(number),
    }
    return Table("members", "How each member was trained.", rows, columns, name_columns=3)
