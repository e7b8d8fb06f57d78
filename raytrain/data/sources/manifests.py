"""A manifest's rows, joined to the image files that they name."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cache

from upath import UPath

from raytrain.data.notes import Notes, count, some
from raytrain.data.options import DataOptions
from raytrain.data.sources import masks
from raytrain.data.sources.entries import Entry, Listing, files_under, likeness, split_named, tidy
from raytrain.data.sources.folders import common_start
from raytrain.data.sources.image_files import MISSING, Stamp, below, is_clutter, kind_of, stamp_of, walk
from raytrain.data.sources.patient_rows import join_patients
from raytrain.data.sources.spreadsheets import Row, Sheet, read_sheet
from raytrain.data.split.patient_ids import is_placeholder, refuse_rounded
from raytrain.errors import InputError
from raytrain.files import is_local, list_files, locate, redact

_ABSOLUTE = re.compile(r"([A-Za-z]:)?[\\/]")
_split_named = cache(split_named)


def list_manifest(source: UPath, options: DataOptions, notes: Notes) -> Listing:
    sheet = read_sheet(source, options)
    rows = _checked_rows(sheet, options)
    columns = (f"{role} is {name!r}" for role, name in sheet.columns.items() if role != "split" or rows[0].split)
    notes.say(f"Manifest columns: {', '.join(columns)}.")
    root = _image_root(source, options)
    if "path" in sheet.columns:
        rows = [row._replace(path=relative_path(root, row.path)) for row in _moved(rows, root, notes)]
        files = walk(root) if any(not row.path.startswith("../") for row in rows) else {}
        rows = _without_repeats(sheet, _with_full_names(sheet, rows, root, files, notes), "path", notes)
        entries = [_entry(row, files.get(row.path) or stamp_of(below(root, row.path))) for row in rows]
        no_file = [f"row {entry.row}: {entry.path}" for entry in entries if entry.stamp == MISSING]
        if len(no_file) == len(entries):
            raise InputError(
                f"None of the files in {sheet.name} is in {root} ({some(no_file)}). "
                "Set data.image_root to the folder that the paths start from."
            )
    else:
        files = walk(root)
        refuse_rounded({row.group for row in rows}, sheet.name)
        rows = _without_repeats(sheet, rows, "group", notes)
        joined = join_patients(sheet.name, rows, root, list(files), options, notes)
        entries = [_entry(row, files[row.path]) for row in joined]
        used = {row.number for row in joined}
        if no_file := [f"row {row.number}: {row.group}" for row in rows if row.number not in used]:
            notes.warn(f"Found no image for {count(len(no_file), 'row')} of the manifest.", no_file)
    entries = _without_masks(root, _with_folder_splits(entries, notes), sheet, notes)
    if no_row := sorted(files.keys() - {entry.path for entry in entries}):
        notes.warn(f"Skipped {count(len(no_row), 'image file')} with no row in the manifest.", no_row)
    groups_from = f"the manifest's column '{sheet.columns['group']}'" if "group" in sheet.columns else ""
    if sheet.columns.get("group") == "group" and not any(row.group for row in rows):
        groups_from = ""  # a run's own splits.csv, of data without patients
    return Listing(root, sorted(entries), files_under(root), groups_from, no_row, no_file, sheet.other_columns)


def relative_path(root: UPath, typed: str) -> str:
    path = typed.replace("\\", "/")
    if "://" in path:
        if not path.startswith(f"{root.protocol}://"):
            raise InputError(f"{redact(path)} is not where the manifest's images are, in {root}. Set data.image_root.")
        return posixpath.relpath("/" + locate(path).path, "/" + root.path)
    if is_local(root) and os.path.isabs(path):
        return os.path.relpath(path, root.path).replace(os.sep, "/")
    return posixpath.normpath(path)


def _image_root(source: UPath, options: DataOptions) -> UPath:
    typed = (options.image_root or "").replace("\\", "/")
    if not typed:
        return source.parent
    root = locate(typed if "://" in typed or typed.startswith("~") else below(source.parent, typed))
    if kind_of(root) != "folder":
        raise InputError(f"data.image_root: {root} is not a folder. A relative one starts from the manifest's folder.")
    return root


def _moved(rows: list[Row], root: UPath, notes: Notes) -> list[Row]:
    """Absolute paths from another machine, without the folder that they all start with and that `root` now is."""
    if not all(_ABSOLUTE.match(row.path) for row in rows) or any(os.path.exists(row.path) for row in rows):
        return rows
    paths = [re.split(r"[\\/]", row.path) for row in rows]
    samples = paths[:: max(1, len(paths) // 10)]
    for depth in range(1, len(common_start(tuple(names[:-1]) for names in paths)) + 1):
        if any(stamp_of(below(root, posixpath.join(*names[depth:]))) != MISSING for names in samples if names[depth]):
            notes.say(
                "The manifest's paths start from a folder that is not here, so the image root stands in for it.",
                ["/".join(paths[0][:depth]) + "/"],
            )
            return [row._replace(path="/".join(names[depth:])) for row, names in zip(rows, paths, strict=True)]
    return rows


def _checked_rows(sheet: Sheet, options: DataOptions) -> list[Row]:
    """The rows with their splits in our spelling, if none lacks what it needs."""

    def refuse(is_wrong: Callable[[Row], bool], fault: str, remedy: str) -> None:
        if numbers := [row.number for row in sheet.rows if is_wrong(row)]:
            raise InputError(f"{sheet.name}, row {some(numbers, 10)}: {fault}. {remedy}")

    splits = {name: split_named(name) for name in {row.split for row in sheet.rows}}
    key = "path" if "path" in sheet.columns else "group"
    refuse(lambda row: not getattr(row, key), f"'{sheet.columns[key]}' is blank", "Fill it in or remove the row.")
    if key == "group":
        refuse(lambda row: is_placeholder(row.group), "the patient is a placeholder", "Fill it in or remove the row.")
    refuse(lambda row: not row.label and row.split != "excluded", "the label is blank", "Fill it in or remove the row.")
    # A column with a vaguer heading, such as `set` or `phase`, is the split only if it holds splits.
    if (
        options.split_column
        or any(splits.values())
        or (sheet.columns.get("split", "").lower() == "split" and any(splits))
    ):
        splits |= {name: "excluded" for name in splits if name.lower() == "excluded"}
        unknown = some(f"'{name}'" if name else "blank" for name, split in sorted(splits.items()) if not split)
        refuse(lambda row: not splits[row.split], f"the split is {unknown}", "Use train, val, test or excluded.")
    return [row._replace(split=splits[row.split]) for row in sheet.rows]


def _with_full_names(sheet: Sheet, rows: list[Row], root: UPath, files: dict[str, Stamp], notes: Notes) -> list[Row]:
    """Rows may leave out a file's folder or extension, or change its case, if only one file fits."""
    if all(row.path in files for row in rows):
        return rows
    fits = defaultdict(set)
    for path in files:
        for name in _loose_names(path):
            fits[name].add(path)
    found = []
    for row in rows:
        paths = [] if row.path in files else sorted(fits.get(tidy(row.path).casefold(), ()))
        if len(paths) > 1:
            raise InputError(
                f"{sheet.name}, row {row.number}: '{row.path}' could be any of {some(paths)}. "
                f"Give its whole path from {root}, or set data.image_root."
            )
        found.append(row._replace(path=paths[0]) if paths else row)
    if changed := [new.path for old, new in zip(rows, found, strict=True) if tidy(old.path) != tidy(new.path)]:
        notes.say(f"Matched {count(len(changed), 'row')} to the one file that has such a name.", changed)
    return found


def _loose_names(path: str) -> list[str]:
    """How a row may name a file, the fullest first."""
    loose = tidy(path).casefold()
    return [name for whole in (loose, posixpath.basename(loose)) for name in (whole, posixpath.splitext(whole)[0])]


def _without_repeats(sheet: Sheet, rows: list[Row], key: str, notes: Notes) -> list[Row]:
    first: dict[str, Row] = {}
    for row in rows:
        name = row.path if key == "path" else likeness(row.group)
        other = first.setdefault(name, row)
        for role in ("label", "split", "group") if key == "path" else ("label", "split"):
            if getattr(row, role) != getattr(other, role):
                raise InputError(
                    f"{sheet.name}, rows {other.number} and {row.number} are both of '{getattr(row, key)}', but give "
                    f"'{getattr(other, role)}' and '{getattr(row, role)}' as its {role}. "
                    + ("Remove one." if key == "path" else "If rows are images, name theirs with data.path_column.")
                )
    if len(first) < len(rows):
        notes.say(f"Skipped {count(len(rows) - len(first), 'repeated row')} of the manifest.")
    return list(first.values())


def _with_folder_splits(entries: list[Entry], notes: Notes) -> list[Entry]:
    if any(entry.split for entry in entries):
        return entries
    splits = [next(filter(None, map(_split_named, entry.path.split("/")[:-1])), "") for entry in entries]
    if len(set(splits) - {""}) < 2:
        return entries
    if outside := [entry.path for entry, split in zip(entries, splits, strict=True) if not split]:
        notes.warn(
            f"The split folders are not used, because of {count(len(outside), 'image')} in none of them. "
            "Give the manifest a `split` column to keep that split.",
            outside,
        )
        return entries
    notes.say("The manifest gives no split, so the split folders that its images lie in are used.")
    return [entry._replace(split=split) for entry, split in zip(entries, splits, strict=True)]


def _without_masks(root: UPath, entries: list[Entry], sheet: Sheet, notes: Notes) -> list[Entry]:
    columns = sheet.other_columns.values()
    rows = {row for column in columns for row, value in column.items() if masks.is_mask_word(value)}
    found = masks.find_masks(root, [e.path for e in entries], notes, {e.path for e in entries if e.row in rows})
    return [e._replace(split="excluded", reason=masks.REASON) if e.path in found else e for e in entries]


def _entry(row: Row, stamp: Stamp) -> Entry:
    folders = row.path.split("/")[:-1]
    label = row.label.casefold()
    depth = next((depth for depth, name in enumerate(folders, 1) if tidy(name).casefold() == label), len(folders))
    subfolder = "/".join(name for name in folders[depth:] if not _split_named(name))
    reason = "excluded by the manifest" if row.split == "excluded" else ""
    return Entry(row.path, row.label, stamp, row.split, reason, row.group, subfolder, row.number)


def with_patients_beside(listing: Listing, options: DataOptions, notes: Notes) -> Listing:
    """Class folders with the patients of a manifest that lies among them, which it would be a leak to ignore."""
    if options.group_pattern or options.group_by == "image":
        return listing
    patients: dict[str, str] = {}
    for source in tables_in(listing.root):
        try:
            rows = _moved(read_sheet(source, options).rows, listing.root, Notes())
            patients |= {tidy(relative_path(listing.root, row.path)).casefold(): row.group for row in rows if row.group}
        except InputError as error:  # it may be some other table
            notes.say("Took no patients from a table in the folder, as it cannot be read as a manifest.", [str(error)])
    entries = (
        [
            entry._replace(group=next(filter(None, map(patients.get, _loose_names(entry.path))), ""))
            for entry in listing.entries
        ]
        if patients
        else []
    )
    if not any(entry.group for entry in entries):
        if options.group_column:
            raise InputError(
                f"data.group_column is '{options.group_column}', but no manifest at the top of {listing.root} "
                "gives its images' patients in that column. Give the manifest as the data."
            )
        return listing
    notes.say("Labels come from the folders. For the manifest's labels and split, give it as the data.")
    return replace(listing, entries=entries, groups_from="a manifest in the folder")


def tables_in(folder: UPath) -> list[UPath]:
    tables = (path for path in list_files(folder) if path.suffix.lower() in (".csv", ".tsv", ".xlsx"))
    return [path for path in tables if not is_clutter(path.name)]
