"""Giving each model the temperature and threshold that the settings ask for, and measuring what they reach."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from raytrain.combining import fit_calibration
from raytrain.data.notes import some
from raytrain.results.folds import Fold, scores_without_intervals
from raytrain.store.folder import HELD_OUT, RunFolder

logger = logging.getLogger(__name__)

IMBALANCE = 2
REACHED = [f"{split}_{name}" for split in HELD_OUT for name in ("sensitivity", "specificity", "log_loss")]
CALIBRATION_COLUMNS = ["model", "fold", "temperature", "threshold", *REACHED]


def calibrated(folder: RunFolder, fold: Fold, usually_balanced: bool = False) -> Fold:
    """Fitted on the fold's validation images, after every choice among its models has been made."""
    wanted, catalog = folder.settings.calibration, fold.catalog
    counts, balance = folder.images_in("train", fold.number).label.value_counts(), wanted.balance
    if balance is None:
        is_imbalanced = counts.max() >= IMBALANCE * counts.min()
        balance = usually_balanced and is_imbalanced and folder.settings.selection_metric != "accuracy"
    if not (wanted.is_wanted or balance):
        return fold
    wanted.check(folder.info.classes)
    targets = folder.images_in("val", fold.number).target.to_numpy()
    calibrations = {
        name: fit_calibration(
            catalog.combiner(name),
            fold.logits["val"],
            targets,
            temperature=wanted.temperature,
            sensitivity=wanted.sensitivity,
            positive=folder.info.positive,
            balance=balance,
        )
        for name in fold.models("val")
    }
    if unvalidated := [name for name in catalog.names if name not in calibrations]:
        logger.warning(f"Left uncalibrated, having trained on the validation images: {some(unvalidated)}.")
    if calibrations and wanted.sensitivity is not None and folder.info.positive not in targets:
        logger.warning(f"No threshold can be set: no validation image is of {folder.info.positive_class}.")
    return replace(fold, catalog=replace(catalog, calibrations=calibrations))


def calibration_table(folder: RunFolder, folds: Sequence[Fold]) -> pd.DataFrame | None:
    """A row for each calibrated model and fold, or None where no calibration is asked for."""

    def reached(fold: Fold, model: str, split: str) -> dict[str, float]:
        return {
            f"{split}_{name}": value for name, value in scores_without_intervals(folder, fold, model, split).items()
        }

    if not folder.settings.calibration.is_wanted:
        return None
    rows = [
        {"model": model, "fold": fold.number, **vars(calibration)}
        | reached(fold, model, "val")
        | reached(fold, model, "test")
        for fold in folds
        for model, calibration in fold.catalog.calibrations.items()
    ]
    return pd.DataFrame(rows, columns=CALIBRATION_COLUMNS).astype({"threshold": float})
