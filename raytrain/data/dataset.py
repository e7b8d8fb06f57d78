"""A data set that is ready to train on."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from raytrain.data.notes import Notes, count, log_notes
from raytrain.data.options import DataOptions
from raytrain.data.pixels.cache import apply_range, digest_of
from raytrain.data.pixels.colour import fit_saturation
from raytrain.data.pixels.decoder import Preprocessing
from raytrain.data.pixels.intensity import DECODER, Range, fit_range
from raytrain.data.survey import Survey, survey_data
from raytrain.errors import InputError
from raytrain.files import Place


@dataclass(frozen=True, eq=False)
class Dataset:
    table: pd.DataFrame
    """One row per fold and listed image, sorted by fold and path: path, label, group, fold, split, reason, format,
    mode, width, height and digest."""
    classes: tuple[str, ...]
    positive_class: str | None
    preprocessing: Preprocessing
    pixels: dict[int, Path]
    """For each size, a uint8 `.npy` of shape (listed images, size, size, channels), named after its content."""
    fingerprint: str
    """Of the paths, labels, patients, given splits and pixels, wherever they lie."""
    audit: dict[str, Any]
    """Counts and decisions, without any file name or patient id."""

    @property
    def num_folds(self) -> int:
        return int(self.table["fold"].max()) + 1

    def rows(self, *splits: str, fold: int = 0) -> np.ndarray:
        """The rows of the pixel cache that are in `splits` in that fold."""
        return np.flatnonzero(self.table["split"][self.table["fold"] == fold].isin(splits)).astype(np.int64)

    def targets(self) -> np.ndarray:
        """For each row of the pixel cache, its index in `classes`, or -1."""
        return pd.Index(self.classes).get_indexer(self.table["label"][self.table["fold"] == 0]).astype(np.int64)


def load_dataset(source: Place, options: DataOptions, *, seed: int, extra_sizes: tuple[int, ...] = ()) -> Dataset:
    """Read, check, split and cache a folder, manifest or `.npz` file."""
    assert options.image_size is not None, "the job chooses the default size"
    survey = survey_data(source, options, seed=seed, sizes=(options.image_size, *extra_sizes))
    log_notes(survey.notes)
    if survey.problems:
        raise InputError(survey.problems[0])  # the later ones may only follow from it
    notes = Notes()
    preprocessing = _fit_preprocessing(survey, options.image_size, options, notes)
    log_notes(notes.all)
    images = survey.table[survey.table["fold"] == 0]
    columns = [images[name].tolist() for name in ("path", "label", "group", "digest")]
    given_splits = [entry.split for entry in survey.listing.entries]
    return Dataset(
        table=survey.table,
        classes=survey.classes,
        positive_class=survey.positive_class,
        preprocessing=preprocessing,
        pixels=apply_range(survey.scan, survey.listing, preprocessing).pixels,
        fingerprint=digest_of(map(digest_of, [*columns, given_splits])),
        audit=replace(survey, notes=survey.notes + notes.all).audit(),
    )


def _fit_preprocessing(survey: Survey, size: int, options: DataOptions, notes: Notes) -> Preprocessing:
    """From the training images alone. All folds share one cache of pixels, so the first fold's stand for them all."""
    facts, channels, scaling = survey.scan.facts, survey.scan.channels, options.scaling
    training = facts[(survey.table["split"][survey.table["fold"] == 0] == "train").to_numpy()]
    shown = _shared_range(training) if scaling.shared_range else scaling.intensity_range
    deep = facts[facts["takes_range"]]
    if len(deep) and shown:
        origin = "the first fold's training images" if options.folds > 1 else "the training images"
        notes.say(
            f"Scaling {count(len(deep), 'DICOM, 16-bit or float image')} to 8 bits by one range from {origin}, "
            f"{shown[0]:g} to {shown[1]:g}; data.intensity_range changes it."
        )
        grey_levels = 255 * (deep["high"].clip(*shown) - deep["low"].clip(*shown)) / (shown[1] - shown[0])
        if len(flat := deep.index[(grey_levels < 4) & (deep["low"] < deep["high"])]):
            notes.warn(
                f"That range leaves almost no contrast in {count(len(flat), 'image')}. If the images are not all on "
                "one scale, as in MRI, set data.intensity_range to per_image.",
                (survey.listing.entries[row].path for row in flat),
            )
    elif len(deep):
        notes.warn(f"Scaling {count(len(deep), 'deep image')} by its own range, as no training image is deep.")
    saturations = fit_saturation(training["saturation"].to_numpy(), channels)
    return Preprocessing(size, channels, options.resize, shown, scaling.shared_range, saturations, DECODER)


def _shared_range(training: pd.DataFrame) -> Range | None:
    """If every training image has a window, a file without one is shown in their usual window."""
    deep, windows = training[training["takes_range"]], training.dropna(subset="low")
    if len(deep):
        return fit_range(deep["low"].to_numpy(), deep["high"].to_numpy())
    return (float(windows["low"].median()), float(windows["high"].median())) if len(windows) else None
