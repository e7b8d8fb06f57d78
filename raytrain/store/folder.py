"""Where everything is in a run folder, and how it is read and written."""

import io
import json
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pydantic import TypeAdapter
from upath import UPath

from raytrain.config import Settings, load_settings
from raytrain.config.loader import read_settings
from raytrain.config.schema import IMAGE_SIZES
from raytrain.data import Preprocessing
from raytrain.errors import InputError
from raytrain.files import Place, is_local, list_files, locate, read_json, remove, write_bytes, write_json
from raytrain.store import migrations
from raytrain.store.migrations import FORMAT_VERSION
from raytrain.store.records import UnitRecord, to_json
from raytrain.store.weights import damage_error, read_weights, write_weights

logger = logging.getLogger(__name__)

HELD_OUT = ("val", "test")
RUNS_OWN_FOLDERS = ("_work", "figures", "records", "tables", "weights")

_RECORDS = TypeAdapter(UnitRecord)


def optional_tables(settings: Settings) -> set[str]:
    """Those of `pooled.csv` and `calibration.csv` that a run has. Otherwise a file of that name is the user's own."""
    is_had = {"pooled.csv": settings.data.folds > 1, "calibration.csv": settings.calibration.is_wanted}
    return {name for name in is_had if is_had[name]}


@dataclass(frozen=True)
class GridMember:
    """A model that a grid kept, as a member of an ensemble. `id` is its unit in both folders."""

    id: str
    label: str
    architecture: str
    fold: int


@dataclass(frozen=True)
class GridOrigin:
    """The grid that an ensemble's members come from."""

    id: str
    name: str
    members: list[GridMember]


@dataclass(frozen=True)
class RunInfo:
    """`run.json`."""

    format_version: int
    id: str
    job: str
    created: str
    command: str
    classes: list[str]
    positive_class: str | None
    data_source: str
    data_fingerprint: str
    preprocessing: Preprocessing
    versions: dict[str, str]
    hardware: str
    from_grid: GridOrigin | None = None

    @property
    def positive(self) -> int | None:
        return None if self.positive_class is None else self.classes.index(self.positive_class)


class RunFolder:
    def __init__(self, path: UPath) -> None:
        self.path, self.work = path, path / "_work"
        self._records: dict[str, UnitRecord] = {}
        self._whole_weights: set[str] = set()

    @classmethod
    def open(cls, place: Place) -> RunFolder:
        folder = cls(locate(place))
        if not folder.exists():
            raise InputError(f"{folder.path} is not a run folder: it has no run.json.")
        folder.info  # noqa: B018
        return folder

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker gets the path alone, and opens it with its own credentials."""
        return _reopen, (str(self.path),)

    def reload(self) -> None:
        """Forget what was read of the files that starting a command writes."""
        for name in ("info", "settings", "images", "audit"):
            vars(self).pop(name, None)

    def holds_work(self) -> bool:
        return self.exists() and (bool(self.finished()) or any((self.work / "checkpoints").glob("**/*.pt")))

    def exists(self) -> bool:
        return (self.path / "run.json").exists()

    @cached_property
    def info(self) -> RunInfo:
        try:
            content = read_json(self.path / "run.json")
            if content["format_version"] <= FORMAT_VERSION:
                return TypeAdapter(RunInfo).validate_python(content)
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self.path / 'run.json'} is damaged, or was not written by raytrain.") from error
        raise InputError(
            f"{self.path} has format version {content['format_version']}, and this raytrain reads up to "
            f"{FORMAT_VERSION}. Upgrade raytrain."
        )

    @cached_property
    def settings(self) -> Settings:
        written = read_settings(self.path / "config.yaml")
        if self.info.format_version < 3:
            written = migrations.settings(written, self.images)
        return load_settings(next(section for section in IMAGE_SIZES if section in written), written)

    @property
    def num_folds(self) -> int:
        return self.settings.data.folds

    @cached_property
    def images(self) -> pd.DataFrame:
        """`splits.csv` with each image's format and size."""
        return pd.read_parquet(io.BytesIO((self.path / "images.parquet").read_bytes()))

    @cached_property
    def audit(self) -> dict[str, Any]:
        audit: dict[str, Any] = read_json(self.path / "audit.json")
        return audit

    def images_in(self, split: str, fold: int | None = None) -> pd.DataFrame:
        """A split's images, in the order of every array of outputs, with their class number as `target`.

        Without a `fold`, those of every fold in turn: then each is tested once, but may be in `train` or `val` again.
        """
        images = self.images[(self.images.split == split) & (fold is None or self.images.fold == fold)]
        return images.assign(target=pd.Index(self.info.classes).get_indexer(images.label))

    def finished(self) -> set[str]:
        """The ids of the records."""
        return {path.stem for path in list_files(self.path / "records") if path.suffix == ".json"}

    def has_record(self, name: str) -> bool:
        return (self.path / "records" / f"{name}.json").exists()

    def record(self, name: str) -> UnitRecord:
        def parse(content: bytes) -> UnitRecord:
            return _RECORDS.validate_python(migrations.record(json.loads(content), name))

        if name not in self._records:  # a record never changes
            self._records[name] = self._read(f"{name}.json", parse)
        return self._records[name]

    def records(self) -> dict[str, UnitRecord]:
        return self.read_each(sorted(self.finished()), self.record)

    def intact(self) -> list[UnitRecord]:
        """The records that can be read."""
        return [self.record(name) for name in sorted(self.finished() - self.damaged())]

    def read_each[T](self, names: Iterable[str], read: Callable[[str], T]) -> dict[str, T]:
        """Side by side in a bucket, where each request is slow."""
        with ThreadPoolExecutor(1 if is_local(self.path) else 16) as pool:
            return dict(pool.map(lambda name: (name, read(name)), names))

    def save(self, record: UnitRecord, outputs: pd.DataFrame, weights: Mapping[str, Any] | None) -> None:
        """The record goes last: it is finished once that exists, and is never written again."""
        path = self.path / "records" / f"{record.id}.json"
        if path.exists():
            return
        if weights is not None:
            write_weights(self.weights_path(record.id), weights)
        write_bytes(path.with_suffix(".parquet"), outputs.to_parquet(index=False, compression="zstd"))
        write_bytes(path, to_json(record))

    def logits(self, name: str) -> dict[str, np.ndarray]:
        """By split, images × outputs."""
        by_split = self._outputs(name).groupby("split")
        return {str(split): migrations.logits(rows.drop(columns=["split", "image"])) for split, rows in by_split}

    def rows(self, name: str, split: str) -> np.ndarray:
        """Which of its fold's images `logits` has of a split."""
        table = self._outputs(name)
        return table.image[table.split == split].to_numpy()

    def targets(self, name: str, split: str) -> np.ndarray:
        """Their class numbers."""
        return pd.Index(self.info.classes).get_indexer(self.images.label.iloc[self.rows(name, split)])

    def _outputs(self, name: str) -> pd.DataFrame:
        return self._read(f"{name}.parquet", lambda content: pd.read_parquet(io.BytesIO(content)))

    def _read[T](self, file: str, parse: Callable[[bytes], T]) -> T:
        path = self.path / "records" / file
        try:
            content = path.read_bytes()
        except FileNotFoundError as error:
            raise damage_error(path) from error
        try:
            return parse(content)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise damage_error(path) from error

    def weights_path(self, name: str) -> UPath:
        return self.path / "weights" / f"{name}.safetensors"

    def check_weights(self, name: str) -> None:
        if name not in self._whole_weights:
            read_weights(self.weights_path(name))
            self._whole_weights.add(name)

    def has_weights(self, name: str) -> bool:
        with suppress(InputError):
            self.check_weights(name)
        return name in self._whole_weights

    def damaged(self) -> set[str]:
        """The records with a file that cannot be read. Only members count their weights: others may have lost."""

        def is_damaged(name: str) -> bool:
            with suppress(InputError):
                self._outputs(name)
                return (
                    self.record(name).kind != "candidate"
                    and bool(self.record(name).label)
                    and not self.has_weights(name)
                )
            return True

        return {name for name, is_so in self.read_each(self.finished(), is_damaged).items() if is_so}

    def forget(self, name: str) -> None:
        """Remove what is left of a damaged result, the record first."""
        logger.warning(f"The files of {name} are missing or damaged, so it is made again.")
        self.discard(name)

    def discard(self, name: str) -> None:
        self._records.pop(name, None)
        self._whole_weights.discard(name)
        for file in (f"records/{name}.json", f"records/{name}.parquet", f"weights/{name}.safetensors"):
            remove(self.path / file)

    def drop_checkpoints(self) -> None:
        """Workers delete their own as they finish, unless they are killed at that moment."""
        remove(self.work / "checkpoints")

    def failures(self) -> dict[str, str]:
        """Why each trial or member that failed in the latest attempt did."""
        path = self.path / "failures.json"
        return read_json(path) if path.exists() else {}

    def save_failures(self, failures: Mapping[str, str]) -> None:
        if failures:
            write_json(self.path / "failures.json", failures)
        else:
            remove(self.path / "failures.json")


def _reopen(place: str) -> RunFolder:
    return RunFolder(locate(place))


def outputs_table(
    logits: Mapping[str, np.ndarray], rows: Mapping[str, np.ndarray], classes: Sequence[str]
) -> pd.DataFrame:
    """Logits by split as one table, in which `image` counts a fold's rows of `splits.csv` from 0."""
    if not logits:
        return pd.DataFrame({"split": [], "image": []})
    names = [f"logit_{name}" for name in classes[-logits["test"].shape[1] :]]  # of two, only the second may have one
    return pd.concat(
        pd.DataFrame(values, columns=names).assign(split=split, image=rows[split].astype(np.int32))
        for split, values in logits.items()
    )
