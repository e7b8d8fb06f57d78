"""What both reports say about the run and its data."""

from collections.abc import Iterable

import pandas as pd

from raytrain.data.notes import count
from raytrain.report.patients import describe_patients
from raytrain.report.phrases import listed, sentences, when, with_interval, without_repeats
from raytrain.report.score_tables import about_intervals
from raytrain.store import RunFolder
from raytrain.training.recipes import Recipe

SPLIT_NAMES = {"train": "Training", "val": "Validation", "test": "Test"}


def has_patients(folder: RunFolder) -> bool:
    return bool(folder.audit["patients_from"])


def independent_unit(folder: RunFolder) -> str:
    return "patients" if has_patients(folder) else "images"


def fold_column(folder: RunFolder, rows: pd.DataFrame) -> dict[str, Iterable[str]]:
    """A table's column of folds, if the run has any."""
    return {"Fold": without_repeats(rows.fold.map(str))} if folder.num_folds > 1 else {}


def describe_accuracy(folder: RunFolder, scores: pd.Series) -> str:
    patients = when(has_patients(folder), f" of {count(folder.audit['patients']['test'], 'patient')}")
    images = count(len(folder.images_in("test")), "test image")
    subject = "Its accuracy" if folder.num_folds == 1 else "With each image answered by its own fold's choice, accuracy"
    return f"{subject} on {images}{patients} is {with_interval(scores, 'accuracy')}."


def patients_caveat(folder: RunFolder) -> str:
    caveat = "No patient ids were used: if a patient has several images, scores are too high and intervals too narrow."
    return when(not has_patients(folder), caveat)


def subtitle(folder: RunFolder) -> str:
    info, folds = folder.info, when(folder.num_folds > 1, f" · {folder.num_folds} folds")
    images = f"{_num_images(folder):,} images in {len(info.classes)} classes"
    return f"{folder.path.name} · {images}{folds} · begun {info.created[:10]}"


def _num_images(folder: RunFolder) -> int:
    return folder.images.path[folder.images.split != "excluded"].nunique()


def run_warnings(folder: RunFolder, statuses: pd.Series, noun: str) -> list[str]:
    warnings = []
    missing = statuses[statuses.isin(["failed", "unfinished"])].value_counts().sort_index()
    if len(missing):
        warnings.append(
            f"Unfinished run: {missing.sum()} of {count(len(statuses), noun)} missing "
            f"({listed(f'{number} {status}' for status, number in missing.items())}). "
            "Running the same command again takes them up, and may change every figure below."
        )
    if folder.audit["leakage_kept"]:
        warnings.append(
            "Leakage was kept (data.leakage: keep): patients or images lie on both sides of a split, so the scores "
            "below are too high. They serve to reproduce a published figure, not to judge a model."
        )
    return warnings


def describe_data(folder: RunFolder) -> str:
    """The opening of a methods paragraph."""
    info, sizes = folder.info, [len(folder.images_in(split)) / folder.num_folds for split in SPLIT_NAMES]
    shares = f"{sizes[0]:,.0f} for training, {sizes[1]:,.0f} for validation and {sizes[2]:,.0f} for testing"
    size, colour = info.preprocessing.image_size, "grey" if info.preprocessing.channels == 1 else "colour"
    return sentences(
        f"The {_num_images(folder):,} images of {len(info.classes)} classes were read in {colour} at {size}×{size} "
        + (
            f"pixels, with {shares}."
            if folder.num_folds == 1
            else f"pixels, and cross-validated in {folder.num_folds} stratified folds, so that each was tested once. "
            f"Validation images were drawn from the other folds, which left on average {shares}. Every choice of "
            "model was made within a fold, and test scores pool the folds' predictions."
        ),
        describe_patients(folder.audit),
    )


def describe_optimizer(recipe: Recipe) -> str:
    name = {"adam": "Adam", "adamw": "AdamW", "sgd": f"SGD with momentum {recipe.momentum:g}"}[recipe.optimizer]
    details = [
        f"batch size {recipe.batch_size}",
        when(recipe.weight_decay, f"weight decay {recipe.weight_decay:g}"),
        when(recipe.class_weights == "balanced", "classes weighted by the inverse of their counts"),
    ]
    return f"{name} ({', '.join(filter(None, details))})"


def describe_intervals(folder: RunFolder) -> str:
    return sentences(
        about_intervals(independent_unit(folder)),
        "No model was chosen on the test set.",
        when(folder.num_folds > 1, "The intervals hold for the models as trained, and not for training them again."),
    )
