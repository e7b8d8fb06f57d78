"""Where everything is in a run folder, and how it is read and written."""

import io
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from pydantic import TypeAdapter, ValidationError
from upath import UPath

from raytrain.config import Job, Settings, load_settings
from raytrain.data import Preprocessing
from raytrain.errors import InputError
from raytrain.files import Place, is_local, list_files, locate, read_json, remove, write_bytes, write_json
from raytrain.store.records import MemberRecord, TrialRecord, to_json

FORMAT_VERSION = 1

Record = TypeVar("Record", TrialRecord, MemberRecord)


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

    @property
    def positive(self) -> int | None:
        return None if self.positive_class is None else self.classes.index(self.positive_class)


class RunFolder:
    def __init__(self, path: UPath) -> None:
        self.path = path
        self.work = path / "_work"

    @classmethod
    def open(cls, place: Place) -> "RunFolder":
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
        return load_settings(self.info.job, self.path / "config.yaml")

    @cached_property
    def images(self) -> pd.DataFrame:
        """`splits.csv` with each image's format and size."""
        return pd.read_parquet(io.BytesIO((self.path / "images.parquet").read_bytes()))

    @cached_property
    def audit(self) -> dict[str, Any]:
        audit: dict[str, Any] = read_json(self.path / "audit.json")
        return audit

    def images_in(self, split: str) -> pd.DataFrame:
        """A split's images, in the order of every array of outputs, with their class number as `target`."""
        images = self.images[self.images.split == split]
        return images.assign(target=pd.Index(self.info.classes).get_indexer(images.label))

    def finished(self) -> set[str]:
        """The ids of the units that have a record."""
        return {path.stem for path in list_files(self.path / "records") if path.suffix == ".json"}

    def has_record(self, unit: str) -> bool:
        return (self.path / "records" / f"{unit}.json").exists()

    def record(self, kind: type[Record], unit: str) -> Record:
        path = self.path / "records" / f"{unit}.json"
        try:
            record: Record = _ADAPTERS[kind].validate_json(path.read_bytes())
        except ValidationError as error:
            raise InputError(f"{path} is damaged. Delete it, and run the command again to train it anew.") from error
        return record

    def records(self, kind: type[Record]) -> dict[str, Record]:
        units = sorted(self.finished())
        with ThreadPoolExecutor(1 if is_local(self.path) else 16) as pool:
            return dict(zip(units, pool.map(lambda unit: self.record(kind, unit), units), strict=True))

    def save_unit(
        self, record: TrialRecord | MemberRecord, outputs: pd.DataFrame, weights: Mapping[str, Any] | None
    ) -> None:
        """The record goes last: a unit is finished once that exists, and is never written again."""
        path = self.path / "records" / f"{record.id}.json"
        if path.exists():
            return
        if weights is not None:
            from safetensors.torch import save

            tensors = {name: tensor.cpu().contiguous().clone() for name, tensor in weights.items()}
            write_bytes(self.weights_path(record.id), save(tensors))
        write_bytes(path.with_suffix(".parquet"), outputs.to_parquet(index=False, compression="zstd"))
        write_bytes(path, to_json(record))

    def outputs(self, unit: str) -> dict[str, np.ndarray]:
        """By split, images × outputs: a trial's probabilities, or a member's logits."""
        table = pd.read_parquet(io.BytesIO((self.path / "records" / f"{unit}.parquet").read_bytes()))
        return {str(split): rows.drop(columns=["split", "image"]).to_numpy() for split, rows in table.groupby("split")}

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
    """Outputs by split as one table, in which `image` counts the rows of `splits.csv` from 0."""
    return pd.concat(
        pd.DataFrame(values, columns=columns).assign(split=split, image=rows[split].astype(np.int32))
        for split, values in outputs.items()
    )
