"""Predictions as a CSV file, for any number of images."""

import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import torch

from raytrain.errors import InputError
from raytrain.files import Place, csv_text, is_local, locate, replacing
from raytrain.inference.model import load_model
from raytrain.training.hardware import dedicate_process

logger = logging.getLogger(__name__)


def write_predictions(run: Place, images: Sequence[Place], name: str | None, out: Place | None) -> int:
    """Write to `out`, or to standard output. Returns the number of files that could not be read."""
    dedicate_process(torch.get_num_threads())
    count = unreadable = 0
    with _opened(out, run) as file:
        model = load_model(run, name)
        for block in model.stream(images):
            file.write(csv_text(block, header=not count).encode(errors="backslashreplace"))
            count, unreadable = count + len(block), unreadable + block.error.count()
        if unreadable == count:
            raise InputError("None of the given files could be read.")
    logger.info(f"{model.name} classified {count - unreadable:,} of {count:,} images.")
    return unreadable


@contextmanager
def _opened(out: Place | None, run: Place) -> Iterator[IO[Any]]:
    """A file takes the place of an earlier one only once it is whole."""
    if out is None:
        yield sys.stdout.buffer
        return
    path = locate(out)
    if path.is_dir():
        raise InputError(f"--out takes the name of a CSV file, and {path} is a folder.")
    if path == locate(run) / "predictions.csv":
        raise InputError(f"{path} is one of the run's own tables. Give --out another name.")
    if is_local(path):
        with replacing(Path(path.path)) as scratch, scratch.open("wb") as file:
            yield file
    else:
        with path.fs.transaction, path.open("wb") as file:
            yield file
