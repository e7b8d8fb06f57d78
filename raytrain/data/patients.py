"""Whose image each one is."""

import re
from collections.abc import Iterable, Iterator

import pandas as pd

from raytrain.data.listing import likeness, tidy
from raytrain.data.notes import Notes, count, some
from raytrain.data.options import DataOptions
from raytrain.errors import InputError

KERMANY = re.compile(r"(?:^|/)(?:CNV|DME|DRUSEN|NORMAL2?|BACTERIA|VIRUS)-(\d+)-\d+[^/]*$", re.IGNORECASE)
_LIKE_KERMANY = re.compile(r"(?:^|/)([^/]+)-(\d+)-\d+[^/]*$")


def extract(pattern: str | re.Pattern[str], texts: Iterable[str]) -> list[str]:
    """The pattern's first group in each text, or nothing."""
    search = re.compile(pattern).search
    return [(match[1] or "") if (match := search(text)) else "" for text in texts]


def find_patients(table: pd.DataFrame, listed_by: str, options: DataOptions, notes: Notes) -> tuple[list[str], str]:
    """Each row's patient, and where the ids came from. Both are empty where the data names no patients."""
    if options.group_by == "image":
        return [""] * len(table), ""
    faults = []
    for origin, ids, is_binding in _candidates(table, listed_by, options):
        if is_binding or any(ids):
            ids = _one_spelling(ids)
            if not (fault := _fault(table, ids, origin)):
                notes.say(f"Found {count(len(set(ids)), 'patient')}, from {origin}.")
                return ids, origin
            faults.append(fault)
            if is_binding:
                break
    if faults:
        raise InputError(
            f"{faults[0]} Give every image its patient, in a manifest's `patient` column or by data.group_pattern. "
            "If each image is of a different patient, set data.group_by to image."
        )
    return [""] * len(table), ""


def differing_in_zeros(ids: list[str]) -> list[str]:
    first: dict[str, str] = {}
    pairs = ((first.setdefault(id_.lstrip("0"), id_), id_) for id_ in sorted(set(ids)))
    return [f"{other} and {id_}" for other, id_ in pairs if other != id_]


def _candidates(table: pd.DataFrame, listed_by: str, options: DataOptions) -> Iterator[tuple[str, list[str], bool]]:
    """Sources of ids, the most trusted first. Nothing stands in for a binding one, which the user chose."""
    paths = table["path"].tolist()
    if options.group_pattern:
        yield "data.group_pattern", extract(options.group_pattern, paths), True
    if listed_by:
        yield listed_by, table["group"].tolist(), True
    yield "CLASS-patient-n file names", list(map(patient_in_name, paths, table["label"].tolist())), False
    yield "DICOM PatientID", table["patient"].tolist(), False
    subfolders = table["subfolder"].tolist()
    if len(set(subfolders)) > 1:
        yield "the subfolders of each class", subfolders, False


def patient_in_name(path: str, label: str) -> str:
    if match := KERMANY.search(path):
        return match[1]
    match = _LIKE_KERMANY.search(path)
    return match[2] if match and match[1].casefold() == label.casefold() else ""


def _one_spelling(ids: list[str]) -> list[str]:
    """`P 01` and `p01` are taken for one patient: joining two is harmless, and dividing one is a leak."""
    first: dict[str, str] = {}
    spelling = {id_: first.setdefault(likeness(id_), tidy(id_)) for id_ in sorted(set(ids))}
    return [spelling[id_] for id_ in ids]


def _fault(table: pd.DataFrame, ids: list[str], origin: str) -> str:
    blank = table.loc[[not id_ for id_ in ids]].sort_values("row", kind="stable")
    if len(blank):
        places = some(f"row {row}" if row else path for row, path in zip(blank["row"], blank["path"], strict=True))
        return f"The patient is missing for {len(blank):,} of {count(len(ids), 'image')}, going by {origin}: {places}."
    if len(set(ids)) == 1:
        return f"Every image has the same patient, '{ids[0]}', going by {origin}."
    return ""
