"""The report of an external test: how good is the model on images from elsewhere?"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from raytrain import __version__
from raytrain.data.notes import Note, count
from raytrain.files import remove
from raytrain.jobs.evaluate.output import Evaluation
from raytrain.report import diagnostics, plots
from raytrain.report.baselines import COMMONEST, RULES, describe_shortfall
from raytrain.report.build import write_files
from raytrain.report.document import Block, Picture, Report, Section, Table
from raytrain.report.phrases import percent, sentences, thousandths, when, whole, with_interval, without_repeats
from raytrain.report.score_tables import about_classes, about_intervals, patients_blocks, score_patients, scores_table
from raytrain.statistics.scores import Predictions
from raytrain.store import RunFolder
from raytrain.store.catalog import Catalog

MOST_SUBGROUPS_DRAWN = 40
OPTIONAL_FILES = (
    *("figures/subgroups.png", "figures/subgroups.pdf", "tables/subgroup_scores.csv", "tables/subgroup_scores.tex"),
    *("tables/patient_scores.csv", "tables/patient_scores.tex"),
)


@dataclass(frozen=True)
class ExternalFindings:
    """One model's answers, as `diagnostics.Answered`."""

    folder: RunFolder
    catalog: Catalog
    result: Evaluation
    data_name: str
    targets: np.ndarray
    groups: np.ndarray
    predictions: Predictions
    notes: Sequence[Note]

    @property
    def recommended(self) -> str:
        return self.result.model

    @property
    def featured(self) -> list[str]:
        return [self.result.model]

    @property
    def answers(self) -> dict[str, Predictions]:
        return {self.result.model: self.predictions}

    @cached_property
    def has_patients(self) -> bool:
        return bool((self.groups != "").any())

    @property
    def unit(self) -> str:
        return "patients" if self.has_patients else "images"


def write_report(findings: ExternalFindings) -> None:
    out, subgroups = findings.result.folder, findings.result.subgroups
    for name in ("report.html", *OPTIONAL_FILES):
        remove(out / name)
    with plots.style([*findings.catalog.classes, findings.result.model, *subgroups.column, *subgroups.value]):
        report = _compose(findings)
    write_files(report, out, findings.folder.info.id)


def describe_scores(result: Evaluation, positive: str | None) -> list[str]:
    """The answer, for the page and the terminal."""
    scores = result.metrics.iloc[0]
    patients = "" if pd.isna(scores.patients) else f" of {count(int(scores.patients), 'patient')}"
    rates = [f"{name} is {percent(scores[name])}" for name in ("sensitivity", "specificity") if pd.notna(scores[name])]
    labels, answers, chance = result.predictions.label, result.predictions.prediction.to_numpy(), 1 / scores.classes
    paragraphs = [
        when(
            not scores.balanced_accuracy_low > chance,
            describe_shortfall(scores, chance, RULES[COMMONEST], labels, answers),
        ),
        f"The accuracy of {result.model} on {count(int(scores.images), 'image')}{patients} is "
        f"{with_interval(scores, 'accuracy')}.",
        sentences(
            when(
                scores.classes > 1,
                f"Its balanced accuracy is {with_interval(scores, 'balanced_accuracy')}, where chance is "
                f"{percent(chance)}, and its AUC is {thousandths(scores.auc)}.",
            ),
            when(positive, f"For {positive}, {' and '.join(rates)}."),
        ),
    ]
    return list(filter(None, paragraphs))


def _compose(findings: ExternalFindings) -> Report:
    result, info = findings.result, findings.folder.info
    curves = [diagnostics.ranking_curves(findings)] if result.metrics.classes.item() > 1 else []
    decisions = sentences(*(note.sentence for note in findings.notes if not note.is_warning))
    return Report(
        title="An external test",
        subtitle=f"{result.model} of {findings.folder.path.name} · on {findings.data_name}",
        warnings=[note.sentence for note in findings.notes if note.is_warning],
        answer=describe_scores(result, info.positive_class),
        sections=[
            Section("Scores", _overall(findings)),
            Section("Subgroups", _subgroups(findings) if len(result.subgroups) else []),
            Section("Errors", [*curves, diagnostics.confusion_matrices(findings), diagnostics.per_class(findings)]),
            Section("Calibration", [diagnostics.reliability_plot(findings), diagnostics.reliability_table(findings)]),
            Section("Data audit", [*filter(None, [decisions]), _images_table(result)]),
            Section("Methods", [_methods(findings)]),
        ],
    )


def _overall(findings: ExternalFindings) -> list[Block]:
    result, info = findings.result, findings.folder.info
    caption = (
        f"Scores per image, in percent, with 95% intervals that take {findings.unit} as independent. "
        f"{about_classes(info.positive_class)}"
    )
    blocks: list[Block] = [scores_table("test_scores", caption, result.metrics, {"Model": [result.model]})]
    if findings.has_patients:
        scores = score_patients(findings.targets, findings.answers, findings.groups, info.positive)
        blocks += patients_blocks(scores, [result.model])
    return blocks


def _subgroups(findings: ExternalFindings) -> list[Block]:
    rows = findings.result.subgroups
    values = rows.value.replace("", "(blank)")
    sizes = rows.images.map(whole) + ((" / " + rows.patients.map(whole)) if findings.has_patients else "")
    names = {
        "Column": without_repeats(rows.column),
        "Value": values,
        "Images" + when(findings.has_patients, " /\npatients"): sizes,
    }
    caption = (
        "Scores in each subgroup, in percent, with 95% intervals. Subgroups differ in their mix of classes, which "
        "moves accuracy and precision. A dash is a score that the subgroup lacks the classes for."
    )
    table = scores_table("subgroup_scores", caption, rows, names)
    return [_figure(findings, rows.column + ": " + values), table] if len(rows) <= MOST_SUBGROUPS_DRAWN else [table]


def _figure(findings: ExternalFindings, labels: pd.Series) -> Picture:
    rows, overall = findings.result.subgroups, findings.result.metrics.iloc[0]
    metrics = (
        ("sensitivity", "specificity", "auc") if findings.folder.info.positive_class else ("accuracy", "f1", "auc")
    )
    figure, all_axes = plots.forest(rows, [plots.short(label) for label in labels], metrics)
    for axes, metric in zip(all_axes, metrics, strict=True):
        axes.axvline(100 * overall[metric], color=plots.GREY, linestyle=":")
    caption = "Scores in each subgroup, with 95% intervals. The dotted line is the score of all images."
    return plots.picture("subgroups", caption, figure)


def _images_table(result: Evaluation) -> Table:
    scored = "Scored: " + result.predictions.label
    left_out = "Left out: " + result.excluded.reason.astype(str).str.replace(r"^(unreadable):.*", r"\1", regex=True)
    rows = pd.concat([fates.value_counts().sort_index() for fates in (scored, left_out)])
    values = pd.DataFrame({"item": rows.index, "images": rows.to_numpy()})
    columns = {"Item": values["item"], "Images": values.images.map(whole)}
    return Table("audit", "What became of the images. excluded.csv names those left out.", values, columns)


def _methods(findings: ExternalFindings) -> str:
    catalog, folder = findings.catalog, findings.folder
    size, colour = catalog.preprocessing.image_size, "grey" if catalog.preprocessing.channels == 1 else "colour"
    calibrations = catalog.calibrations.values()
    return sentences(
        f"The images were read as in training, in {colour} at {size}×{size} pixels, and classified in fp32 by "
        f"{findings.result.model}"
        + when(len(catalog.networks) > 1, f", which has {len(catalog.networks)} networks")
        + ".",
        when(any(own.temperature != 1 for own in calibrations), "Its probabilities were scaled by a temperature."),
        when(
            any(own.threshold is not None or own.offsets for own in calibrations),
            "It answered at its stored operating point.",
        ),
        "Nothing was trained, fitted or chosen on these images.",
        about_intervals(findings.unit),
        f"The run's id is {folder.info.id}, and raytrain {__version__} scored it.",
    )
