"""Spreadsheets with one row per patient, joined to each patient's images."""

import posixpath
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from upath import UPath

from raytrain.data.notes import Notes, some
from raytrain.data.options import DataOptions
from raytrain.data.pixels import dicom
from raytrain.data.sources.entries import likeness
from raytrain.data.sources.image_files import may_be_dicom
from raytrain.data.sources.spreadsheets import Row
from raytrain.data.split.patient_ids import patient_key
from raytrain.data.split.patients import BREAKHIS, KERMANY, extract
from raytrain.errors import InputError


def join_patients(
    name: str, rows: list[Row], root: UPath, paths: list[str], options: DataOptions, notes: Notes
) -> list[Row]:
    """A copy of a patient's row for each of their images.

    One way of reading ids serves all files, so that a visit's or a slice's number is never taken for a patient's.
    """
    if not paths:
        raise InputError(f"{name} names no files, and {root} holds no images. Set data.image_root to their folder.")
    patients = {likeness(row.group): row for row in rows}
    keys = set(map(patient_key, patients))

    def num_found(ids: list[str]) -> int:
        return len({patient_key(id_) for id_ in set(ids) if id_} & keys)

    ways = dict(_ids_in_paths(paths, options))
    if not options.group_pattern and max(map(num_found, ways.values())) < len(keys):
        with ThreadPoolExecutor(8) as pool:
            ways["their DICOM PatientID"] = list(pool.map(lambda path: _dicom_patient(root / path), paths))
    scores = {way: num_found(ids) for way, ids in ways.items()}
    best = max(scores, key=scores.__getitem__)
    remedy = "Set data.group_pattern to a regular expression whose first group is the patient in a file's path."
    if not scores[best]:
        raise InputError(
            f"No patient in {name} ({some(row.group for row in rows)}) is found in the images' names "
            f"({some(paths)}). {remedy} If a column names the files, set data.path_column."
        )
    joins = {way: [patients.get(likeness(id_)) for id_ in ways[way]] for way in ways if scores[way] == scores[best]}
    best = max(joins, key=lambda way: sum(row is not None for row in joins[way]))
    for way, join in joins.items():
        if any(row and row != chosen for row, chosen in zip(join, joins[best], strict=True)):
            raise InputError(f"The patients in {name} fit the images both by {best} and by {way}. {remedy}")
    _check_spelling(name, patients, {likeness(id_) for id_ in ways[best] if id_})
    notes.say(f"The manifest has a row per patient, joined to the images by {best}.")
    return [row._replace(path=path) for path, row in zip(paths, joins[best], strict=True) if row]


def _ids_in_paths(paths: list[str], options: DataOptions) -> Iterator[tuple[str, list[str]]]:
    if options.group_pattern:
        yield "data.group_pattern", extract(options.group_pattern, paths)
        return
    folders = [path.split("/")[:-1] for path in paths]
    for depth in range(max(map(len, folders))):
        yield f"their folder at depth {depth + 1}", ["".join(names[depth : depth + 1]) for names in folders]
    stems = [posixpath.splitext(posixpath.basename(path))[0] for path in paths]
    yield "their file name", stems
    yield "the number in CLASS-patient-n names", extract(KERMANY, paths)
    yield "the patient in BreakHis names", extract(BREAKHIS, paths)
    for parts in range(1, 4):
        start = re.compile(rf"^([^-_. ]+(?:[-_. ][^-_. ]+){{{parts - 1}}})")
        yield "the start of their file name" + f", in {parts} parts" * (parts > 1), extract(start, stems)


def _dicom_patient(path: UPath) -> str:
    if not may_be_dicom(path.name):
        return ""
    try:
        return dicom.patient_of(path.read_bytes())
    except InputError:
        raise
    except Exception:  # a damaged file has no patient, and is shown among those without a row
        return ""


def _check_spelling(name: str, patients: dict[str, Row], ids: set[str]) -> None:
    """A label is not given on a guess, and a patient's images are not skipped for a spelling."""
    unmatched = {patient_key(id_): id_ for id_ in sorted(ids - patients.keys())}
    for patient, row in patients.items():
        if id_ := unmatched.get(patient_key(patient)):
            raise InputError(
                f"{name}, row {row.number} has patient '{row.group}' where the images have '{id_}'. Spell them alike. "
                "Spreadsheets drop leading zeros, unless the column is formatted as text."
            )
