"""Where everything is in a run folder, and how it is read and written."""

import io
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from pydantic import TypeAdapter
from upath import UPath

from raytrain.config import Job, Settings, load_settings
from raytrain.config.loading import read_settings
from raytrain.config.plan import PlannedMember, plan_members
from raytrain.data import Preprocessing
from raytrain.errors import InputError
from raytrain.files import Place, is_local, list_files, locate, read_json, remove, write_bytes, write_csv, write_json
from raytrain.store import migrations
from raytrain.store.migrations import FORMAT_VERSION
from raytrain.store.records import MemberRecord, TrialRecord, to_json
from raytrain.store.weights import read_weights, write_weights

logger = logging.getLogger(__name__)

Record = TypeVar("Record", TrialRecord, MemberRecord)
T = TypeVar("T")


def optional_tables(settings: Settings) -> dict[str, bool]:
    """Whether a run has each. Where it does not, a file of that name is the user's own."""
    return {"pooled.csv": settings.data.folds > 1, "calibration.csv": settings.calibration.is_wanted}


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
    job: Job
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
        self.path = path
        self.work = path / "_work"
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
        return load_settings(self.info.job, written)

    @property
    def num_folds(self) -> int:
        return self.settings.data.folds

    @property
    def members(self) -> Sequence[PlannedMember | GridMember]:
        """Those that an ensemble should have, once for each fold."""
        return self.info.from_grid.members if self.info.from_grid else plan_members(self.settings)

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
        """The ids of the units that have a record."""
        return {path.stem for path in list_files(self.path / "records") if path.suffix == ".json"}

    def has_record(self, unit: str) -> bool:
        return (self.path / "records" / f"{unit}.json").exists()

    def record(self, kind: type[Record], unit: str) -> Record:
        record: Record = self._read(f"{unit}.json", _ADAPTERS[kind].validate_json)
        return record

    def _read(self, name: str, parse: Callable[[bytes], T]) -> T:
        path = self.path / "records" / name
        try:
            return parse(path.read_bytes())
        except (FileNotFoundError, ValueError) as error:
            raise InputError(
                f"{path} is missing or damaged. Run the training command again, which trains it anew."
            ) from error

    def damaged(self) -> set[str]:
        """The finished units with a file that cannot be read. A grid's weights matter only once they have won."""

        def is_damaged(unit: str) -> bool:
            try:
                self.record(TrialRecord, unit) if self.info.job == "grid" else self.record(MemberRecord, unit)
                self._outputs_table(unit)
            except InputError:
                return True
            return self.info.job != "grid" and not self.has_weights(unit)

        return {unit for unit, is_so in self.read_each(self.finished(), is_damaged).items() if is_so}

    def has_weights(self, unit: str) -> bool:
        if unit not in self._whole_weights:
            with suppress(InputError):
                read_weights(self.weights_path(unit))
                self._whole_weights.add(unit)
        return unit in self._whole_weights

    def records(self, kind: type[Record]) -> dict[str, Record]:
        return self.read_each(sorted(self.finished()), lambda unit: self.record(kind, unit))

    def read_each(self, names: Iterable[str], read: Callable[[str], T]) -> dict[str, T]:
        """Side by side in a bucket, where each request is slow."""
        with ThreadPoolExecutor(1 if is_local(self.path) else 16) as pool:
            return dict(pool.map(lambda name: (name, read(name)), names))

    def forget(self, unit: str) -> None:
        """Make a unit unfinished."""
        logger.warning(f"The files of {unit} are missing or damaged, so it is made again.")
        remove(self.path / "records" / f"{unit}.json")

    def save_unit(
        self, record: TrialRecord | MemberRecord, outputs: pd.DataFrame, weights: Mapping[str, Any] | None
    ) -> None:
        """The record goes last: a unit is finished once that exists, and is never written again."""
        path = self.path / "records" / f"{record.id}.json"
        if path.exists():
            return
        if weights is not None:
            write_weights(self.weights_path(record.id), weights)
        write_bytes(path.with_suffix(".parquet"), outputs.to_parquet(index=False, compression="zstd"))
        write_bytes(path, to_json(record))

    def outputs(self, unit: str) -> dict[str, np.ndarray]:
        """By split, images × outputs: a trial's probabilities, or a member's logits."""
        by_split = self._outputs_table(unit).groupby("split")
        return {str(split): rows.drop(columns=["split", "image"]).to_numpy() for split, rows in by_split}

    def rows(self, unit: str, split: str) -> np.ndarray:
        """Which of its fold's images `outputs` has of a split."""
        table = self._outputs_table(unit)
        return table.image[table.split == split].to_numpy()

    def targets(self, unit: str, split: str) -> np.ndarray:
        """Their class numbers."""
        return pd.Index(self.info.classes).get_indexer(self.images.label.iloc[self.rows(unit, split)])

    def _outputs_table(self, unit: str) -> pd.DataFrame:
        return self._read(f"{unit}.parquet", lambda content: pd.read_parquet(io.BytesIO(content)))

    def write_tables(self, **tables: pd.DataFrame | None) -> None:
        """Each as `NAME.csv`. None stands for one that this run does not have."""
        for name, table in tables.items():
            if table is not None:
                write_csv(self.path / f"{name}.csv", table)

    def weights_path(self, unit: str) -> UPath:
        return self.path / "weights" / f"{unit}.safetensors"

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


_ADAPTERS: dict[type, TypeAdapter[Any]] = {kind: TypeAdapter(kind) for kind in (TrialRecord, MemberRecord)}


def _reopen(place: str) -> RunFolder:
    return RunFolder(locate(place))


def outputs_table(
    outputs: Mapping[str, np.ndarray], rows: Mapping[str, np.ndarray], columns: list[str]
) -> pd.DataFrame:
    """Outputs by split as one table, in which `image` counts a fold's rows of `splits.csv` from 0."""
    return pd.concat(
        pd.DataFrame(values, columns=columns).assign(split=split, image=rows[split].astype(np.int32))
        for split, values in outputs.items()
    )
