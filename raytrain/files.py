"""Local and remote paths, and writes that happen whole or not at all."""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from platformdirs import user_cache_path
from upath import UPath

from raytrain.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

Place = str | os.PathLike[str] | UPath

_EXTRAS = {"s3": "s3", "gs": "gcs"}
_CREDENTIALS = re.compile(r"(?<=://)\S*@")
_QUERY = re.compile(r"(://[^\s?]*)\?[^\s'\"]*=[^\s'\"]*")
_FORMULA = re.compile(r"[=@\t\r]|[+-](?![\d.]*$)")


def locate(place: Place) -> UPath:
    """An absolute path for a local name or an `s3://` or `gs://` URI."""
    text = str(place)
    if "://" not in text:
        return UPath(os.path.abspath(os.path.expanduser(text)))
    uri = urlsplit(text)
    if uri.scheme not in _EXTRAS:
        raise InputError(f"{redact(text)} is neither a local path nor an s3:// or gs:// URI.")
    if "@" in uri.netloc or ":" in uri.netloc or uri.query:
        raise InputError(f"Leave credentials out of the {uri.scheme}:// URI: they are read from the environment.")
    path = UPath(text.rstrip("/"), use_listings_cache=False)
    try:
        path.fs  # noqa: B018
    except ImportError as error:
        raise InputError(f"{uri.scheme}:// needs raytrain's `{_EXTRAS[uri.scheme]}` extra installed.") from error
    return path


def is_local(path: UPath) -> bool:
    return path.protocol == ""


def redact(text: str) -> str:
    """`text` without the user, password and query of any URI in it."""
    return _QUERY.sub(r"\1", _CREDENTIALS.sub("", text))


def list_files(folder: UPath) -> list[UPath]:
    try:
        return sorted(folder.iterdir(), key=str)
    except FileNotFoundError, NotADirectoryError:  # the second is how a bucket says the first
        return []


def remove(path: UPath) -> None:
    """A file or a whole folder, if it is there."""
    with suppress(FileNotFoundError):
        path.fs.rm(path.path, recursive=True)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def cache_folder() -> Path:
    """This machine's folder for what can be made again: decoded pixels and copies of pretrained weights."""
    return Path(os.environ.get("RAYTRAIN_CACHE") or user_cache_path("raytrain")).absolute()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch file that takes the place of the local `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_bytes(path: UPath, content: bytes) -> None:
    if is_local(path):
        with replacing(Path(path.path)) as scratch:
            scratch.write_bytes(content)
    else:
        path.write_bytes(content)  # an object appears only once its upload is complete


def write_json(path: UPath, content: Any) -> None:
    write_bytes(path, json.dumps(content, indent=1).encode())


def read_json(path: UPath) -> Any:
    return json.loads(path.read_bytes())


def csv_text(table: pd.DataFrame, *, header: bool = True) -> str:
    """`table` as CSV, with an apostrophe before any text that a spreadsheet would run as a formula."""

    def as_text(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell

    texts = table.select_dtypes(exclude=["number", "bool"])
    safe = table.assign(**{name: column.map(as_text) for name, column in texts.items()})
    return safe.rename(columns=as_text).to_csv(index=False, header=header, lineterminator="\n")


def write_csv(path: UPath, table: pd.DataFrame) -> None:
    write_bytes(path, csv_text(table).encode())


def shown(paths: Iterable[UPath]) -> list[str]:
    """Relative to the working folder, where they lie below that."""
    here = os.getcwd().rstrip(os.sep) + os.sep
    return [str(path).removeprefix(here) if is_local(path) else str(path) for path in paths]
