"""A data set that is ready to train on."""

import logging
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from raytrain.data.cache import digest_of
from raytrain.data.decoding import Preprocessing
from raytrain.data.options import DataOptions
from raytrain.data.survey import refuse_from_listing, survey_data
from raytrain.errors import InputError
from raytrain.files import Place

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Dataset:
    table: pd.DataFrame
    """One row per listed image, sorted by path: path, label, group, fold, split, reason, format, mode, width, height
    and digest."""
    classes: tuple[str, ...]
    positive_class: str | None
    preprocessing: Preprocessing
    pixels: dict[int, Path]
    """For each size, a uint8 `.npy` of shape (rows of the table, size, size, channels), named after its content."""
    fingerprint: str
    """Of the paths, labels, patients, given splits and pixels, wherever they lie."""
    audit: dict[str, Any]
    """Counts and decisions, without any file name or patient id."""

    def rows(self, *splits: str) -> np.ndarray:
        return np.flatnonzero(self.table["split"].isin(splits)).astype(np.int64)

    def targets(self) -> np.ndarray:
        """Each row's index in `classes`, or -1."""
        return pd.Index(self.classes).get_indexer(self.table["label"]).astype(np.int64)


def load_dataset(source: Place, options: DataOptions, *, seed: int, extra_sizes: tuple[int, ...] = ()) -> Dataset:
    """Read, check, split and cache a folder, manifest or `.npz` file."""
    assert options.image_size is not None, "the job chooses the default size"
    refuse_early = partial(refuse_from_listing, options=options, seed=seed)
    sizes = (options.image_size, *extra_sizes)
    survey = survey_data(source, options, seed=seed, sizes=sizes, before_decoding=refuse_early)
    for note in survey.notes:
        logger.log(logging.WARNING if note.is_warning else logging.INFO, "%s", note)
    if survey.problems:
        raise InputError(survey.problems[0])  # the later ones may only follow from it
    columns = [survey.table[name].tolist() for name in ("path", "label", "group", "digest")]
    given_splits = [entry.split for entry in survey.listing.entries]
    return Dataset(
        table=survey.table,
        classes=survey.classes,
        positive_class=survey.positive_class,
        preprocessing=Preprocessing(options.image_size, survey.scan.channels, options.resize, options.intensity_range),
        pixels=survey.scan.pixels,
        fingerprint=digest_of(map(digest_of, [*columns, given_splits])),
        audit=survey.audit(),
    )
