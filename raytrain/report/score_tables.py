"""Tables of every score with its interval, and what their captions say."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from raytrain.data.notes import count
from raytrain.report.document import Block, Table
from raytrain.report.phrases import heading, when, with_intervals
from raytrain.statistics.diagnostics import by_patient
from raytrain.statistics.intervals import patient_numbers
from raytrain.statistics.scores import METRICS, Predictions
from raytrain.statistics.subgroups import score_set


def scores_table(name: str, caption: str, scores: pd.DataFrame, names: Mapping[str, Iterable[str]]) -> Table:
    """`names` are the columns that come before the scores."""
    columns = {heading(metric).replace(" ", "\n"): with_intervals(scores, metric) for metric in METRICS}
    return Table(name, caption, scores, {**names, **columns}, len(names))


def about_classes(positive: str | None) -> str:
    return f"{positive} is the positive class." if positive else "All but accuracy are macro averages."


def about_intervals(unit: str) -> str:
    return (
        f"The 95% intervals take {unit} as independent. Those for proportions and a single class's F1 are "
        "Clopper-Pearson intervals at the effective sample size, after Korn and Graubard (1998). Those for AUCs, means "
        "over classes and differences between two models are beta intervals after Fay and Feuer (1997), from a "
        "cluster-robust variance, which for an AUC is that of Obuchowski (1997)."
    )


def score_patients(
    targets: np.ndarray, answers: Mapping[str, Predictions], groups: np.ndarray, positive: int | None
) -> pd.DataFrame:
    """A row for each model, with the numbers of `cases` scored and `left_out`. No rows if all are left out."""
    rows, num_patients = [], patient_numbers(groups).max() + 1
    for model, own in answers.items():
        patients = by_patient(targets, own, groups)
        if num_scored := len(patients[0]):
            rows.append({"model": model, "left_out": num_patients - num_scored} | score_set(*patients, positive))
    return pd.DataFrame(rows).rename(columns={"images": "cases"})


def patients_blocks(scores: pd.DataFrame, models: Iterable[str]) -> list[Block]:
    """`scores` are from `score_patients`."""
    if scores.empty:
        return ["There are no scores per patient, since every patient has images of several classes."]
    left_out = scores.left_out.iloc[0]
    caption = (
        f"Test scores of {count(scores.cases.iloc[0], 'patient')}, each from the mean of the probabilities of all "
        "their images. A model's threshold, if it has one, applies to that mean."
    ) + when(left_out, f" This leaves out {count(left_out, 'patient')} with images of several classes.")
    return [scores_table("patient_scores", caption, scores, {"Model": list(models)})]
