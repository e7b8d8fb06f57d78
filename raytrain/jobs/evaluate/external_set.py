"""Labelled images that a finished run is scored on: listed and decoded as for a job, and never split."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from upath import UPath

from raytrain.data.notes import Notes, count, some
from raytrain.data.options import DataOptions
from raytrain.data.pixels.cache import scan_for_model
from raytrain.data.pixels.decoder import Preprocessing, decode
from raytrain.data.pixels.unreadable import exclude_unreadable
from raytrain.data.sources.entries import Entry, Listing, check_labels, check_names, likeness
from raytrain.data.sources.folders import list_folders, under_one_class
from raytrain.data.sources.image_files import kind_of
from raytrain.data.sources.layouts import list_source
from raytrain.data.sources.manifests import with_patients_beside
from raytrain.data.split.near_copies import Reader
from raytrain.data.split.patients import choose_patients, patient_in_name
from raytrain.errors import InputError

MOST_SUBGROUPS = 12


@dataclass(frozen=True)
class Labelling:
    """How the data's labels become the run's classes."""

    classes: Sequence[str]
    renamed: Mapping[str, str]
    skip_unknown: bool

    def __post_init__(self) -> None:
        known = set(map(likeness, self.classes))
        for name in self.renamed.values():
            if likeness(str(name)) not in known:
                raise InputError(f"--label: the run has no class '{name}'. It has {some(self.classes, 20)}.")

    def class_of(self, label: str) -> str:
        """Whatever its case or spacing. Empty for a label that is no class."""
        renamed = {likeness(str(theirs)): likeness(str(ours)) for theirs, ours in self.renamed.items()}
        wanted = renamed.get(likeness(label), likeness(label))
        return next((name for name in self.classes if likeness(name) == wanted), "")


@dataclass(frozen=True)
class _LikeRun(DataOptions):
    preferred: Mapping[str, Any] = field(default_factory=dict)  # type: ignore[misc]


@dataclass(frozen=True)
class Pictures:
    table: pd.DataFrame
    """A row for each listed image: its `Entry` and its `Facts`."""
    pixels: np.ndarray
    """In the same order, as the run's networks take them."""
    read: Reader


@dataclass(frozen=True)
class ExternalSet(Pictures):
    """An image with a `reason` cannot be scored. The others' labels are the run's classes."""

    subgroups: pd.DataFrame
    """The manifest's columns to score by, with the same rows."""


def read_external(
    source: UPath,
    options: DataOptions,
    run: DataOptions,
    preprocessing: Preprocessing,
    labelling: Labelling,
    by: Sequence[str] | None,
    notes: Notes,
) -> ExternalSet:
    """The `run`'s column names and patient pattern are used where `options` has none and they fit the data."""
    options = _LikeRun(**vars(options), preferred=vars(run))
    given = _listing(source, options, labelling, notes)
    check_names(given.entries)
    check_labels(given.entries)
    listing = replace(given, entries=_with_classes(source, given.entries, labelling, notes))
    columns = _columns(listing, by)
    pictures = _read_pictures(source, listing, preprocessing, is_strict=not options.skip_unreadable)
    table = pictures.table
    _, problems = exclude_unreadable(table, options, notes)
    if problems:
        raise InputError(problems[0])
    usable = table[table["split"] != "excluded"]
    if usable.empty:
        raise InputError(f"No image in {source} can be scored: {some(dict.fromkeys(table['reason']))}.")
    # In names like `healthy-12-1.png`, the class may be spelt as the data does or as the run does.
    spellings = zip(given.entries, listing.entries, strict=True)
    labels = [theirs.label if patient_in_name(theirs.path, theirs.label) else ours.label for theirs, ours in spellings]
    as_named = table.assign(label=labels).loc[usable.index]
    find = partial(choose_patients, as_named, listing.groups_from)
    ids = (find(options, notes) if listing.groups_from else _trying_runs_pattern(find, options, notes)).ids
    table["group"] = pd.Series(ids, usable.index).reindex(table.index, fill_value="")
    if by is None:
        columns = columns[[name for name in columns if _divides(columns[name][usable.index])]]
    return ExternalSet(table, pictures.pixels, pictures.read, columns)


def read_again(source: UPath, options: DataOptions, preprocessing: Preprocessing) -> Pictures:
    """A run's own data, under its own settings."""
    return _read_pictures(source, list_source(source, options, Notes()), preprocessing, is_strict=False)


def _read_pictures(source: UPath, listing: Listing, preprocessing: Preprocessing, is_strict: bool) -> Pictures:
    """Through the pixel cache, so the same images are decoded once however often they are scored."""
    size = preprocessing.image_size
    scanned = scan_for_model(source, listing, preprocessing, is_strict)

    def read(rows: Iterable[int]) -> Iterator[Image.Image]:
        files = listing.open([listing.entries[row].path for row in rows])
        return (decode(file, preprocessing.scaling).image for file in files)

    return Pictures(scanned.table(listing), np.load(scanned.pixels[size], mmap_mode="r"), read)


def _listing(source: UPath, options: DataOptions, labelling: Labelling, notes: Notes) -> Listing:
    if kind_of(source) != "folder":
        return _trying_runs_pattern(partial(list_source, source), options, notes)
    one_class = partial(under_one_class, source, labelling.class_of, options.group_pattern)
    listing = _trying_runs_pattern(partial(list_folders, source, roles_in=one_class), options, notes)
    return with_patients_beside(listing, options, notes)


def _trying_runs_pattern[T](read: Callable[[DataOptions, Notes], T], options: DataOptions, notes: Notes) -> T:
    if (pattern := options.preferred["group_pattern"]) and not options.group_pattern:
        with suppress(InputError):
            result = read(replace(options, group_pattern=pattern), own := Notes())
            notes.all += own.all
            return result
    return read(options, notes)


def _with_classes(source: UPath, entries: list[Entry], labelling: Labelling, notes: Notes) -> list[Entry]:
    labels = pd.Series([entry.label for entry in entries if entry.split != "excluded"]).value_counts().sort_index()
    classes = {label: labelling.class_of(label) for label in labels.index}
    if unknown := [label for label, name in classes.items() if not name]:
        named = some((f"'{label}' ({count(labels[label], 'image')})" for label in unknown), 10)
        if not labelling.skip_unknown or len(unknown) == len(classes):
            raise InputError(
                f"{source} has classes that the run does not know: {named}. The run's are "
                f"{some(labelling.classes, 20)}. Match them with --label THEIRS=OURS"
                + (", or leave their images out with --skip-unknown." if len(unknown) < len(classes) else ".")
            )
        notes.warn(f"Left out the classes that the run does not know, and would have to mistake for others: {named}.")
    if renamed := [f"'{label}' as '{name}'" for label, name in classes.items() if name and name != label]:
        notes.say(f"Read {some(renamed, 20)}.")

    def classified(entry: Entry) -> Entry:
        name = classes[entry.label]
        return entry._replace(label=name) if name else entry._replace(split="excluded", reason="unknown class")

    return [entry if entry.split == "excluded" else classified(entry) for entry in entries]


def _columns(listing: Listing, by: Sequence[str] | None) -> pd.DataFrame:
    """Those named in `by`, or all that there are to choose from."""
    entries = listing.entries
    columns = {name: [values.get(entry.row, "") for entry in entries] for name, values in listing.other_columns.items()}
    if any(entry.split not in ("", "excluded") for entry in entries):
        columns.setdefault("split", [entry.split for entry in entries])
    headings = {likeness(name): name for name in columns}
    for name in by or ():
        if likeness(name) not in headings:
            others = f"Its other columns are {some(columns, 20)}" if columns else "Give a manifest with such a column"
            raise InputError(f"--by: the data has no column '{name}' to score by. {others}.")
    chosen = columns if by is None else [headings[likeness(name)] for name in by]
    return pd.DataFrame({name: columns[name] for name in chosen}, index=range(len(entries)))


def _divides(values: pd.Series) -> bool:
    """Whether a column names a few groups of images, as a site does and an age or a comment does not."""
    return 1 < values.nunique() <= min(MOST_SUBGROUPS, len(values) / 2)
