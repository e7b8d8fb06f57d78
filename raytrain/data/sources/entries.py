"""What every layout is turned into, before any image is decoded."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from upath import UPath

from raytrain.data.notes import some
from raytrain.data.pixels.decoder import Source
from raytrain.data.sources.image_files import Stamp, below
from raytrain.errors import InputError

_SPLITS = {
    "train": "train|training",
    "val": "val|valid|validate|validation|validating|dev",
    "test": "test|testing|holdout|heldout",
}
_FILLER = "(?:sets?|data|dataset|images?|imgs?|split|seg)?"
_SPLIT_NAMES = {split: re.compile(f"{_FILLER}(?:{names}){_FILLER}") for split, names in _SPLITS.items()}

OtherColumns = dict[str, dict[int, str]]
"""A manifest's columns that have no role, such as a site: by heading, the value in each row."""


class Entry(NamedTuple):
    """One listed image. `split` and `group` are empty where the layout gives none."""

    path: str
    label: str
    stamp: Stamp
    split: str = ""
    reason: str = ""
    group: str = ""
    subfolder: str = ""
    """The folders below its class's that hold it, one of which may be a patient."""
    row: int = 0
    """Its row in the manifest."""


@dataclass(frozen=True)
class Listing:
    """`entries` are sorted by path, and `open` gives the images of some of those paths, asked for in that order."""

    root: UPath
    entries: list[Entry]
    open: Callable[[Sequence[str]], Iterator[Source]]
    groups_from: str = ""
    """Where the entries' groups came from, if they have any."""
    files_without_row: list[str] = field(default_factory=list)
    rows_without_file: list[str] = field(default_factory=list)
    other_columns: OtherColumns = field(default_factory=dict)


def files_under(root: UPath) -> Callable[[Sequence[str]], Iterator[Source]]:
    return lambda paths: (below(root, path) for path in paths)


def split_named(name: str) -> str:
    """`train`, `val` or `test` for any usual spelling of them, else nothing."""
    letters = re.sub(r"[\W_]", "", name.lower())
    return next((split for split, pattern in _SPLIT_NAMES.items() if pattern.fullmatch(letters)), "")


def tidy(text: str) -> str:
    """`text` as it looks: one form of each accent, single spaces, and nothing invisible."""
    if not text.isascii():
        text = re.sub("[\u200b\u200e\u200f\u2060\ufeff]", "", unicodedata.normalize("NFC", text))
    return " ".join(text.split())


def likeness(text: str) -> str:
    """What two spellings of one label or id have in common, whatever their case, spaces or trailing `.` or `.0`."""
    plain = unicodedata.normalize("NFKC", tidy(text)).casefold().replace(" ", "")
    return re.sub(r"^(\d+)[.,]0+$", r"\1", plain.rstrip(".,;") or plain)


def check_names(entries: Iterable[Entry]) -> None:
    """Python holds the bytes of a name that it cannot decode as surrogates, which no table can store."""
    if names := [ascii(entry.path) for entry in entries if re.search("[\udc80-\udcff]", entry.path)]:
        raise InputError(f"These file names are not UTF-8: {some(names)}. Rename them, or use a UTF-8 locale.")


def check_labels(entries: Iterable[Entry]) -> None:
    examples = {entry.label: entry for entry in reversed(list(entries)) if entry.split != "excluded"}
    seen: dict[str, Entry] = {}
    for label, entry in sorted(examples.items()):
        other = seen.setdefault(likeness(label), entry)
        if other is not entry:
            first, second = (f"'{e.label}' ({f'row {e.row}' if e.row else e.path})" for e in (other, entry))
            raise InputError(
                f"The labels {first} and {second} differ only in case, spaces or punctuation. "
                "Spell them alike, or further apart if they really are two classes."
            )
