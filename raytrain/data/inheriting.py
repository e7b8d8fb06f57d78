"""Reading another data set with a run's own column names and patient pattern, as far as they fit it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations, product
from typing import TypeVar

from upath import UPath

from raytrain.data.manifests import tables_in
from raytrain.data.notes import Notes
from raytrain.data.options import DataOptions
from raytrain.data.sheets import SUFFIXES, read_sheet
from raytrain.data.walking import kind_of
from raytrain.errors import InputError

_HEADINGS = ("sheet", "path_column", "label_column", "group_column")

Result = TypeVar("Result")


def with_headings_of(run: DataOptions, options: DataOptions, source: UPath) -> DataOptions:
    """`options`, filled in with as many of the run's headings as the manifest, or a table in the folder, has."""
    offered = [(name, getattr(run, name)) for name in _HEADINGS if getattr(run, name) and not getattr(options, name)]
    tables = tables_in(source) if kind_of(source) == "folder" else [source] * (source.suffix.lower() in SUFFIXES)
    for number in range(len(offered), 0, -1):
        for headings, table in product(combinations(offered, number), tables):
            candidate = replace(options, **dict(headings))
            with suppress(InputError):
                read_sheet(table, candidate)
                return candidate
    return options


def with_pattern_of(run: DataOptions, options: DataOptions) -> DataOptions:
    is_decided = options.group_pattern or options.group_by == "image"
    return options if is_decided else replace(options, group_pattern=run.group_pattern)


def first_to_fit[Result](
    read: Callable[[DataOptions, Notes], Result], choices: Sequence[DataOptions], notes: Notes
) -> Result:
    """The last choice's error is the one to raise."""
    for options in [choice for choice in choices if choice != choices[-1]]:
        with suppress(InputError):
            result = read(options, own := Notes())
            notes.all += own.all
            return result
    return read(choices[-1], notes)
