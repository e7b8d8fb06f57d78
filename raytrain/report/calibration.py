"""The temperature and the threshold that each model was given, and what they reach."""

from collections.abc import Callable, Sequence

import pandas as pd

from raytrain.report.document import Table
from raytrain.report.phrases import hundredfold, number, percent, sentences, span, thousandths, when
from raytrain.report.provenance import SPLIT_NAMES, fold_column
from raytrain.results.folds import Fold, pooled_answers
from raytrain.statistics.scores import score
from raytrain.store import RunFolder
from raytrain.store.folder import HELD_OUT
from raytrain.store.names import RECOMMENDED


def describe_calibration(folder: RunFolder, folds: Sequence[Fold]) -> str:
    """That of the model that `predict` gives by default, which every fold must have."""
    wanted, positive = folder.settings.calibration, folder.info.positive
    if not wanted.is_wanted:
        return ""
    fitted = [fold.catalog.calibrations.get(fold.catalog.recommended or "") for fold in folds]
    if not all(fitted):
        return "That model is left uncalibrated where it trained on the validation images."
    temperatures = _across_folds([own.temperature for own in fitted if own], _temperature)
    parts = [when(wanted.temperature, f"Probabilities are scaled by a temperature of {temperatures}.")]
    if thresholds := [own.threshold for own in fitted if own and own.threshold is not None]:
        model = RECOMMENDED if len(folds) > 1 else folds[0].catalog.recommended or ""
        val, test = (
            score(folder.images_in(split).target.to_numpy(), pooled_answers(folds, split)[model], positive)
            for split in HELD_OUT
        )
        parts.append(
            f"For a sensitivity of {wanted.sensitivity:.4g}, the model answers {folder.info.positive_class} above a "
            f"threshold of {_across_folds(thresholds, _threshold)}. That reaches a sensitivity of "
            f"{percent(val['sensitivity'])} on validation and {percent(test['sensitivity'])} on the test images, at a "
            f"specificity of {percent(val['specificity'])} and {percent(test['specificity'])}."
        )
    is_short = wanted.sensitivity and len(thresholds) < len(folds)
    return sentences(*parts, when(is_short, "Where no validation image is positive, it has no threshold."))


def calibration_methods(folder: RunFolder) -> str:
    wanted = folder.settings.calibration
    return sentences(
        when(wanted.is_wanted, "Once chosen, models were calibrated on the validation images."),
        when(wanted.temperature, "Probabilities were scaled by the temperature with the least log loss."),
        when(wanted.sensitivity, f"The threshold was the most specific with a sensitivity of {wanted.sensitivity}."),
    )


def calibration_tables(folder: RunFolder, rows: pd.DataFrame | None, remark: str) -> list[Table]:
    """`rows` are those of `calibration.csv`."""
    if rows is None or rows.empty:
        return []
    wanted, names = folder.settings.calibration, fold_column(folder, rows) | {"Model": rows.model}
    columns = {"Temperature": rows.temperature.map(_temperature)} if wanted.temperature else {}
    if wanted.sensitivity:
        columns["Threshold"] = rows.threshold.map(_threshold)
        columns |= {
            f"{SPLIT_NAMES[split]}\n{metric} (%)": rows[f"{split}_{metric}"].map(hundredfold)
            for metric in ("sensitivity", "specificity")
            for split in HELD_OUT
        }
    columns |= {f"{SPLIT_NAMES[split]}\nlog loss": rows[f"{split}_log_loss"].map(thousandths) for split in HELD_OUT}
    caption = f"Each model's calibration, which was fitted on the validation images and which predict applies. {remark}"
    return [Table("operating_points", caption, rows, names | columns, len(names))]


def _across_folds(values: Sequence[float], show: Callable[[float], str]) -> str:
    low, high = min(values), max(values)
    return show(low) if show(low) == show(high) else f"{span(low, high, show)}, by fold"


def _temperature(value: float) -> str:
    return number(value, ".2f")


def _threshold(value: float) -> str:
    return number(value, ".3g")
