"""Predictions as a CSV file, for any number of images."""

import logging
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import pandas as pd
from upath import UPath

from raytrain.errors import InputError
from raytrain.files import Place, csv_text, is_local, locate, replacing
from raytrain.inference.model import Model
from raytrain.store import RunFolder
from raytrain.store.folder import RUNS_OWN_FOLDERS

logger = logging.getLogger(__name__)

RUNS_OWN_FILES = re.compile(
    r"(splits|trials|epochs|comparison|members|metrics|predictions|search|pooled|calibration)\.csv|.*\.(json|yaml|parquet|html)",
    re.IGNORECASE,
)


def write_predictions(model: Model, blocks: Iterable[pd.DataFrame], out: Place | None) -> int:
    """Write to `out`, or to standard output. Returns the number of files that got no answer."""
    count = unreadable = 0
    with _opened(out) as file:
        for block in blocks:
            file.write(csv_text(block, header=not count).encode(errors="backslashreplace"))
            count, unreadable = count + len(block), unreadable + block.error.count()
        if unreadable == count:
            raise InputError("None of the given files could be classified.")
    logger.info(f"{model.name} classified {count - unreadable:,} of {count:,} images.")
    return unreadable


@contextmanager
def _opened(out: Place | None) -> Iterator[IO[Any]]:
    """A file takes the place of an earlier one only once it is whole."""
    if out is None:
        yield sys.stdout.buffer
        return
    path = locate(out)
    if path.is_dir():
        raise InputError(f"--out takes the name of a CSV file, and {path} is a folder.")
    if _belongs_to_a_run(path):
        raise InputError(f"{path} is kept for the run's own tables and records. Give --out another name.")
    if is_local(path):
        with replacing(Path(path.path)) as scratch, scratch.open("wb") as file:
            yield file
    else:
        with path.fs.transaction, path.open("wb") as file:
            yield file


def _belongs_to_a_run(path: UPath) -> bool:
    """Whether or not the run has it yet: `raytrain report` writes or deletes these."""
    own = [folder for folder in path.parents if folder.name in RUNS_OWN_FOLDERS]
    if RUNS_OWN_FILES.fullmatch(path.name):
        own.append(path)
    return any(RunFolder(place.parent).exists() for place in own)
