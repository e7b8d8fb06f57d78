"""Everything that can be learnt about a data set, whether or not it is fit to train on."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from upath import UPath

from raytrain.data.notes import Note, Notes, count
from raytrain.data.options import DataOptions
from raytrain.data.pixels.cache import Scan, note_pixels, scan
from raytrain.data.pixels.unreadable import exclude_unreadable
from raytrain.data.positive_class import named_class, positive_class
from raytrain.data.sources.entries import Entry, Listing, check_labels, check_names
from raytrain.data.sources.layouts import list_source
from raytrain.data.split.leakage import REASONS, Leak, Links, find_leaks, find_links, only_blanks
from raytrain.data.split.patients import Patients, choose_patients
from raytrain.data.split.splitter import SPLITS, Split, Splitter
from raytrain.errors import InputError
from raytrain.files import Place, locate

COLUMNS = ["path", "label", "group", "fold", "split", "reason", "format", "mode", "width", "height", "digest"]


@dataclass(frozen=True)
class Survey:
    listing: Listing
    scan: Scan
    table: pd.DataFrame
    """A row for each fold and listed image."""
    classes: tuple[str, ...]
    positive_class: str | None
    patients_from: str
    unreadable: dict[str, str]
    leaks: list[Leak]
    leakage_kept: bool
    duplicates: list[list[int]]
    """The rows of each set of identical images."""
    near_copies: list[Leak]
    """Those across splits, including any that were dropped for it."""
    notes: list[Note]
    problems: list[str]
    """Why training would refuse."""
    patient_checks: dict[str, Any] = field(default_factory=dict)
    """What the report may say of the patient ids."""

    @property
    def conflicts(self) -> list[list[int]]:
        """The sets of identical images that have different labels."""
        return _conflicts(self.table, self.duplicates)

    def audit(self) -> dict[str, Any]:
        """Counts and decisions, without any file name or patient id."""
        table = self.table.drop_duplicates(["path", "split"])  # an image counts once for each set that it is ever in
        used = table[table["split"].isin(SPLITS)].drop_duplicates("path")
        reasons = table.loc[table["split"] == "excluded", "reason"].str.replace(r"^(unreadable):.*", r"\1", regex=True)
        return {
            "images": table["path"].nunique(),
            "classes": list(self.classes),
            "positive_class": self.positive_class,
            **self._sizes(table),
            "folds": [self._sizes(own) for _, own in self.table.groupby("fold")],
            "excluded": _tally(reasons),
            "patients_from": self.patients_from or None,
            "patient_checks": self.patient_checks,
            "formats": _tally(used["format"]),
            "modes": _tally(used["mode"]),
            "channels": self.scan.channels,
            "unreadable": len(self.unreadable),
            "files_without_row": len(self.listing.files_without_row),
            "rows_without_file": len(self.listing.rows_without_file),
            "duplicate_images": sum(len(rows) - 1 for rows in self.duplicates),
            "label_conflicts": len(self.conflicts),
            "near_copies": len(self.near_copies),
            "leakage": {kind: len({leak.row for leak in self.leaks if leak.kind == kind}) for kind in REASONS},
            "leakage_kept": self.leakage_kept,
            "decisions": [note.sentence for note in self.notes if not note.is_warning],
            "warnings": [note.sentence for note in self.notes if note.is_warning],
        }

    def _sizes(self, table: pd.DataFrame) -> dict[str, Any]:
        counts = Counter(zip(table["split"].tolist(), table["label"].tolist(), strict=True))
        patients = table[table["group"] != ""]
        return {
            "counts": {split: {label: counts[split, label] for label in self.classes} for split in SPLITS},
            "patients": {split: patients.loc[patients["split"] == split, "group"].nunique() for split in SPLITS},
        }


def survey_data(source: Place, options: DataOptions, *, seed: int, sizes: tuple[int, ...] = ()) -> Survey:
    """List, decode and split. Raises InputError only where there is no data set to describe."""
    notes = Notes()
    place = locate(source)
    listing = list_source(place, options, notes)
    check_names(listing.entries)
    classes = _classes(place, listing.entries)
    named = named_class(options.positive_class, classes)
    scanned = scan(place, listing, options, sizes, is_strict=bool(sizes) and not options.skip_unreadable)
    table = scanned.table(listing)

    unreadable, problems = exclude_unreadable(table, options, notes)
    usable = (table["split"] != "excluded").to_numpy()
    note_pixels(table[usable], scanned, options, notes)
    try:
        patients = _assign_patients(table, usable, listing.groups_from, options, notes)
    except InputError as error:
        problems.append(str(error))
        table["group"], patients = "", Patients([])

    links = find_links(table, scanned.near_copies)
    enforced = links if options.near_copies == "separate" else find_links(table, only_blanks(scanned.near_copies))
    ids_joined = _note_joined_ids(table[usable], enforced["patient"][usable], notes)
    splitter = Splitter(table, enforced, options, seed, notes)
    folds = splitter.split()
    table = pd.concat(
        [_as_split(table, split).assign(fold=fold) for fold, split in enumerate(folds)], ignore_index=True
    )
    leaks = list(dict.fromkeys(leak for split in folds for leak in split.leaks))
    problems += splitter.problems
    training_labels = table.loc[table["split"] == "train", "label"].tolist()
    if not problems and (lost := sorted(set(classes) - set(training_labels))):
        problems.append(f"No image of the class '{lost[0]}' can be read.")

    duplicates = _duplicates(links["identical"], usable)
    if conflicts := _conflicts(table, duplicates):
        examples = (" = ".join(table["path"].iloc[rows[:3]]) for rows in conflicts)
        notes.warn(f"Found {count(len(conflicts), 'set')} of identical images with different labels.", examples)
    near_copies = list({leak.row: leak for split in folds for leak in _near_copies_across(split, links)}.values())
    if near_copies and options.near_copies == "list":
        examples = (table["path"].iloc[leak.row] for leak in near_copies)
        notes.warn(f"Kept {count(len(near_copies), 'image')} with a near-copy in a held-out set.", examples)
    return Survey(
        listing=listing,
        scan=scanned,
        table=table[COLUMNS],
        classes=classes,
        positive_class=positive_class(classes, named, training_labels, notes),
        patients_from=patients.origin,
        unreadable=unreadable,
        leaks=leaks,
        leakage_kept=options.leakage == "keep" and bool(leaks),
        duplicates=duplicates,
        near_copies=near_copies,
        notes=notes.all,
        problems=problems,
        patient_checks={
            "inferred": patients.is_guess,
            "confirmed_by": list(patients.confirmed_by),
            "all_different": patients.are_all_different,
            "ids_joined": ids_joined,
        }
        if patients.origin
        else {},
    )


def _classes(source: UPath, entries: list[Entry]) -> tuple[str, ...]:
    check_labels(entries)
    classes = tuple(sorted({entry.label for entry in entries if entry.split != "excluded"}))
    if len(classes) < 2:
        found = f"only one class, '{classes[0]}'" if classes else "no class"
        raise InputError(f"{source} has {found}; at least two classes are needed.")
    return classes


def _assign_patients(
    table: pd.DataFrame, usable: np.ndarray, listed_by: str, options: DataOptions, notes: Notes
) -> Patients:
    patients = choose_patients(table[usable], listed_by, options, notes)
    groups = np.full(len(table), "", object)
    groups[usable] = patients.ids
    table["group"] = groups.tolist()
    if options.group_by == "image":
        notes.warn("The split is by image, as data.group_by says. If a patient has several, scores will be too high.")
    elif not patients.origin:
        notes.warn(
            "No patient ids were found, so the split is by image. If a patient has several, scores will be too high: "
            "give a manifest with a `patient` column, or set data.group_column or data.group_pattern."
        )
    return patients


def _note_joined_ids(table: pd.DataFrame, patients: np.ndarray, notes: Notes) -> int:
    ids = table[["group"]].assign(patient=patients).drop_duplicates().query("group != ''")
    joined = ids[ids["patient"].duplicated(keep=False)]
    if len(joined):
        notes.warn(
            f"Found {count(len(joined), 'patient id')} with a scan that is also under another id. "
            "Ids that share a scan are split as one patient.",
            joined.groupby("patient")["group"].agg(" = ".join),
        )
    return len(joined)


def _as_split(table: pd.DataFrame, split: Split) -> pd.DataFrame:
    dropped = {leak.row: leak.reason for leak in split.leaks if split.sides[leak.row] == "excluded"}
    reasons = [dropped.get(row, reason) for row, reason in enumerate(table["reason"].tolist())]
    return table.assign(split=split.sides.tolist(), reason=reasons)


def _duplicates(identical: np.ndarray, usable: np.ndarray) -> list[list[int]]:
    repeated = np.bincount(identical[usable], minlength=len(identical))[identical] > 1
    sets: dict[int, list[int]] = {}
    for row in np.flatnonzero(repeated & usable).tolist():
        sets.setdefault(identical[row], []).append(row)
    return list(sets.values())


def _conflicts(table: pd.DataFrame, duplicates: list[list[int]]) -> list[list[int]]:
    labels = table["label"].tolist()
    return [rows for rows in duplicates if len({labels[row] for row in rows}) > 1]


def _near_copies_across(split: Split, links: Links) -> list[Leak]:
    before = split.sides.copy()
    for leak in split.leaks:
        before[leak.row] = leak.split
    pictures = {kind: links[kind] for kind in ("identical", "near_copy")}
    found = find_leaks(before, pictures, "test", ("train", "val")) + find_leaks(before, pictures, "val", ("train",))
    return [leak for leak in found if leak.kind == "near_copy"]


def _tally(values: pd.Series) -> dict[str, int]:
    return dict(sorted(Counter(values.tolist()).items()))
