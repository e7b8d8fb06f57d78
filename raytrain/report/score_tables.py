"""Tables of every score with its interval, and what their captions say."""

from collections.abc import Iterable, Mapping

import pandas as pd

from raytrain.evaluation.scores import METRICS
from raytrain.report.document import Table
from raytrain.report.wording import heading, with_intervals


def scores_table(name: str, caption: str, scores: pd.DataFrame, names: Mapping[str, Iterable[str]]) -> Table:
    """`names` are the columns that come before the scores."""
    columns = {heading(metric).replace(" ", "\n"): with_intervals(scores, metric) for metric in METRICS}
    return Table(name, caption, scores, {**names, **columns}, len(names))


def about_classes(positive: str | None) -> str:
    return f"{positive} is the positive class." if positive else "All but accuracy are macro averages."


def about_patients(num_cases: int) -> str:
    return (
        f"Test scores of {num_cases:,} patients, each from the mean of the probabilities of their images. A model's "
        "threshold, if it has one, applies to that mean. A patient with images of several classes counts once for each."
    )
