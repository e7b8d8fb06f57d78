"""A model's scores on an external set, and the folder that they are written to."""

from contextlib import suppress
from dataclasses import asdict, dataclass

import pandas as pd
from upath import UPath

from raytrain.errors import InputError
from raytrain.files import list_files, read_json, write_csv, write_json
from raytrain.store.folder import RUNS_OWN_FOLDERS, RunFolder

RECORD = "evaluation.json"


@dataclass(frozen=True)
class Subject:
    """`evaluation.json`: what was scored on what. It marks a folder as that evaluation's own."""

    run_id: str
    model: str
    data: str


@dataclass(frozen=True)
class Evaluation:
    folder: UPath
    model: str
    metrics: pd.DataFrame
    """One row: the numbers of images, patients and classes, and each score with its interval."""
    subgroups: pd.DataFrame
    """The same for each `column` and `value`."""
    predictions: pd.DataFrame
    excluded: pd.DataFrame
    """The images that were not scored: `path`, `label`, `reason`, and the run's image that each `matches`."""

    def write(self, subject: Subject) -> None:
        write_json(self.folder / RECORD, asdict(subject))
        for name in ("metrics", "subgroups", "predictions", "excluded"):
            write_csv(self.folder / f"{name}.csv", getattr(self, name))


def check_folder(folder: UPath, subject: Subject, run: RunFolder, data: UPath) -> None:
    """Refuse a folder with files that are not this same evaluation's, or one where its files would do harm."""
    if folder.is_file():
        raise InputError(f"{folder} is a file. Give --out a folder.")
    if folder == run.path or any(_is_within(folder, run.path / name) for name in RUNS_OWN_FOLDERS):
        raise InputError(f"{folder} is part of the run's record. Give --out another folder.")
    if _is_within(folder, data):
        raise InputError(f"{folder} lies in the data, where its figures would pass for images. Give --out another.")
    with suppress(OSError, ValueError, TypeError):
        if Subject(**read_json(folder / RECORD)) == subject:
            return
    if others := [path.name for path in list_files(folder) if not path.name.startswith(".")]:
        held = "another evaluation" if RECORD in others else f"other files, such as {others[0]}"
        raise InputError(f"{folder} holds {held}. Give --out an empty folder.")


def _is_within(path: UPath, folder: UPath) -> bool:
    return f"{path}/".startswith(f"{str(folder).rstrip('/')}/")
