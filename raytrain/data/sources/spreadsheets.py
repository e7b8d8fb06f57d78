"""Manifests as people save them, read into rows of text."""

import csv
import io
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from upath import UPath

from raytrain.data.notes import some
from raytrain.data.options import DataOptions
from raytrain.data.sources.entries import OtherColumns, split_named, tidy
from raytrain.errors import InputError

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")

_ID = "(id|identifier|no|nr|num|number|code|key|uid)?"
_USUAL_NAMES = {  # the likeliest first
    "path": ("path", "(image|img|file|relative|rel|full)+path", "(image|img)?file(name)?", "(image|img)(name|id)?"),
    "label": ("label", "class|target|(class|target)(name|label)|labelname|labels", "diagnosis|category|finding|dx"),
    "group": (
        f"(patient|subject|participant){_ID}",
        f"(case|person|pat|pt|subj){_ID}|mrn|pid|patientname",
        f"anon[a-z]*(patient|subject){_ID}|(patient|subject){_ID}anon[a-z]*",
        "group(id)?",
    ),
    "split": ("split", "(data)?(set|subset|partition)|(data|dataset)split", "phase|usage"),
}
_MOST_TITLE_ROWS = 30
_FORMULA_ERROR = re.compile(r"^#(N/A|NAME\?|[A-Z/0]+!)$")  # as Excel writes one into a text file

Cells = list[tuple[int, list[str]]]
"""The rows that are not blank, each with its number."""


class Row(NamedTuple):
    number: int
    path: str = ""
    label: str = ""
    group: str = ""
    split: str = ""


@dataclass(frozen=True)
class Sheet:
    name: str
    columns: dict[str, str]
    """The heading of each of `path`, `label`, `group` and `split` that the sheet has."""
    rows: list[Row]
    other_columns: OtherColumns


def read_sheet(source: UPath, options: DataOptions) -> Sheet:
    try:
        content = source.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error}.") from error
    is_workbook = source.suffix.lower() == ".xlsx"
    tables = _workbook(source.name, content, options) if is_workbook else _text(source.name, content, options)
    starts = {name: start for name, cells in tables.items() if (start := _find_header(cells, options)) is not None}
    if not starts:
        raise _no_header(source.name, tables.values(), options)
    starts = {name: start for name, start in starts.items() if name == options.preferred.get("sheet")} or starts
    if len(starts) > 1:
        raise InputError(f"{source.name} has several sheets of labels: {some(starts, 10)}. Choose one with data.sheet.")
    [(name, start)] = starts.items()
    (_, header), *body = tables[name][start:]
    columns = _columns(source.name, header, options)
    body = [(number, cells) for number, cells in body if cells != header]  # files that were joined end to end
    if "split" not in columns:
        found = [index for index in range(len(header)) if index not in columns.values() and _holds_splits(body, index)]
        if len(found) == 1:
            columns["split"] = found[0]
    rows = []
    for number, cells in body:
        if not is_workbook and any(cell.strip() for cell in cells[len(header) :]):
            raise InputError(
                f"{source.name}, row {number} has {len(cells)} cells under {len(header)} headings. "
                "Put quotes around any value that holds the separator."
            )
        values = {
            role: _FORMULA_ERROR.sub("", cells[index].strip()) for role, index in columns.items() if index < len(cells)
        }
        rows.append(Row(number, **{role: v if role == "path" else tidy(v) for role, v in values.items()}))
    if not rows:
        raise InputError(f"{source.name} has a header but no rows.")
    others = {
        tidy(heading): {
            number: _FORMULA_ERROR.sub("", tidy(cells[index])) for number, cells in body if index < len(cells)
        }
        for index, heading in enumerate(header)
        if tidy(heading) and index not in columns.values()
    }
    return Sheet(source.name, {role: tidy(header[index]) for role, index in columns.items()}, rows, others)


def _decode(name: str, content: bytes, encoding: str | None) -> str:
    from charset_normalizer import from_bytes

    remedy = "Save it as 'CSV UTF-8', or set data.encoding to its own, such as cp1251 or shift_jis."
    if encoding:
        try:
            return content.decode(encoding)
        except UnicodeError as error:
            row = content[: getattr(error, "start", 0)].count(b"\n") + 1
            raise InputError(f"{name}, row {row} is not {encoding} text. {remedy}") from error
    # A table is full of symbols, for which the library's own threshold and ranking would reject the right encoding.
    matches = from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0)
    if not matches:
        raise InputError(f"{name} is not UTF-8, UTF-16 or cp1252 text. {remedy}")
    return str(min(matches, key=lambda match: match.encoding != "utf_8"))


def _text(name: str, content: bytes, options: DataOptions) -> dict[str, Cells]:
    text = _decode(name, content, options.encoding).removeprefix("\ufeff")

    def parse(separator: str, *, strict: bool) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=strict)
        number = 0
        try:
            for number, cells in enumerate(reader, 1):
                if any(cell.strip() for cell in cells):
                    yield number, cells
        except csv.Error as error:
            raise InputError(f"{name}, row {number + 1} cannot be read: {error}. Check its quotes.") from error

    heads = {separator: list(islice(parse(separator, strict=False), _MOST_TITLE_ROWS)) for separator in ",;\t|"}
    for separator, head in heads.items():
        if _find_header(head, options) is not None:
            return {name: list(parse(separator, strict=True))}
    return heads


def _workbook(name: str, content: bytes, options: DataOptions) -> dict[str, Cells]:
    import openpyxl

    tables = {}
    try:
        with warnings.catch_warnings(action="ignore"):  # of styles and extensions that it does not keep
            for sheet in openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # some programs write wrong ones
                rows = ([_shown(cell) for cell in row] for row in sheet.iter_rows())
                tables[sheet.title] = [(number, row) for number, row in enumerate(rows, 1) if "".join(row).strip()]
    except Exception as error:  # zipfile, the XML parser and openpyxl each have their own
        raise InputError(f"{name} cannot be read as an Excel workbook: {error}.") from error
    if options.sheet is None:
        return tables
    if options.sheet not in tables:
        raise InputError(f"data.sheet is '{options.sheet}', but {name} has only {some(tables, 10)}.")
    return {options.sheet: tables[options.sheet]}


def _shown(cell: Any) -> str:
    """A cell as Excel shows it, where 7 may be `007`. An error such as #N/A is blank."""
    value = cell.value
    if value is None or cell.data_type == "e":
        return ""
    if isinstance(value, int | float) and not isinstance(value, bool) and value == int(value):
        return str(int(value)).zfill(len(cell.number_format) if set(cell.number_format) == {"0"} else 0)
    return str(value)


def _key(heading: str) -> str:
    return re.sub(r"[\W_]", "", tidy(heading).casefold())


def _candidates(role: str, header: list[str], options: DataOptions) -> list[int]:
    keys = [_key(heading) for heading in header]
    preferred = {own: _key(options.preferred.get(f"{own}_column") or "") for own in ("path", "label", "group")}
    chosen = {own: key for own, key in preferred.items() if key and key in keys}
    chosen |= {own: _key(name) for own in _USUAL_NAMES if (name := getattr(options, f"{own}_column"))}
    if role in chosen:
        return [index for index, key in enumerate(keys) if key == chosen[role]]
    for names in _USUAL_NAMES[role]:
        if found := [i for i, key in enumerate(keys) if re.fullmatch(names, key) and key not in chosen.values()]:
            return found
    return []


def _find_header(cells: Cells, options: DataOptions) -> int | None:
    for index, (_, row) in enumerate(cells[:_MOST_TITLE_ROWS]):
        if _candidates("label", row, options) and any(_candidates(role, row, options) for role in ("path", "group")):
            return index
    return None


def _columns(name: str, header: list[str], options: DataOptions) -> dict[str, int]:
    columns = {}
    for role in _USUAL_NAMES:
        found = _candidates(role, header, options)
        if len(found) > 1:
            raise InputError(
                f"{name} has several columns that could be the {role}: {some(header[index] for index in found)}. "
                f"Name one with data.{role}_column, or remove the others."
            )
        if found:
            columns[role] = found[0]
        elif wanted := getattr(options, f"{role}_column"):
            raise InputError(f"data.{role}_column is '{wanted}', but {name} has only {some(header, 20)}.")
    return columns


def _holds_splits(body: Cells, index: int) -> bool:
    values = {"".join(cells[index : index + 1]) for _, cells in body}
    return len(values) > 1 and all(map(split_named, values))


def _no_header(name: str, tables: Iterable[Cells], options: DataOptions) -> InputError:
    rows = [[tidy(cell)[:40] for cell in row if cell.strip()] for cells in tables for _, row in cells[:5]]
    if not rows:
        return InputError(f"{name} is empty.")
    widest = max(rows, key=len)
    for role in _USUAL_NAMES:
        if (wanted := getattr(options, f"{role}_column")) and not _candidates(role, widest, options):
            return InputError(f"data.{role}_column is '{wanted}', but {name} has only {some(widest, 20)}.")
    return InputError(
        f"{name} needs a header that names a label column and a path or patient column, but has {some(widest, 20)}. "
        "Head them `path`, `label` and `patient`, or set data.path_column, data.label_column and data.group_column."
    )
