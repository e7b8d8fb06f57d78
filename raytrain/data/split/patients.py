"""Whose image each one is: as the user says, or else by a guess that is plausible and that no other contradicts."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import pandas as pd

from raytrain.data.notes import Notes, count, some
from raytrain.data.options import DataOptions
from raytrain.data.sources.entries import tidy
from raytrain.data.split.patient_ids import one_spelling, refuse_rounded
from raytrain.errors import InputError

KERMANY = re.compile(r"(?:^|/)(?:CNV|DME|DRUSEN|NORMAL2?|BACTERIA|VIRUS)-(\d+)-\d+[^/]*$", re.IGNORECASE)
BREAKHIS = r"SOB_[BM]_[A-Z]+[-_](\d+-\d+)[A-Z]*-\d+-\d+[^/]*$"  # letters after the number are one patient's slides
MOST_CATEGORIES = 12

_LIKE_KERMANY = re.compile(r"(?:^|/)([^/]+)-(\d+)-\d+[^/]*$")
_IN_A_NAME = r"(?i)((?:(?<![a-z])(?:patient|subject|subj|sub|case|pid)[-_ ]?|(?<![^/])p(?=\d\d))\d+)(?![a-z\d])[^/]*$"
_DICOM = "DICOM PatientID"
_NAMED_PERSON = re.compile(r"(patient|subject|participant|person).+")
_PERSON = re.compile(rf"{_NAMED_PERSON.pattern}|(p|pt|pat|pid|sub|subj|case|id|mrn)([\W_]*\d.*|[\W_].+)")
_CATEGORY = re.compile(
    r"\d+x|x\d+|\d+(mm|um|px)|(19|20)\d\d[-_.]?(0[1-9]|1[0-2])[-_.]?(0[1-9]|[12]\d|3[01])"
    r"|([lr]|left|right)?[-_ ]?(cc|mlo|ml|pa|ap|lat|lateral|frontal|axial|coronal|sagittal|left|right|od|os|[aps]\dc)"
    r"|(t[12]w?[-_ ]?(ce|c|gd|n|f|flair|pre|post|star)?|flair|dwi|adc|swi|ct|mri?|pet|original|augmented)"
    r"|(mag|magnification|zoom|view|seq|sequence|series|slice|visit|day|week|month|year|session|ses|phase|grade|stage"
    r"|type|subtype|level|site|cent(er|re)|hospital|scanner|camera|batch|part|fold|set|group|images?|cin|gleason"
    r"|[bp]i-?rads)[-_ ]?(\d+|[a-z])?"
)
_WITH_CATEGORY = re.compile(rf"(?i)(?<=\d)([-_ ]({_CATEGORY.pattern}))+$")  # the end of `P01_left_CC`
_MAGNIFICATION_OR_YEAR = re.compile(r"4|5|10|20|25|40|50|60|63|100|200|400|1000|(199|20[0-3])\d")
_REMEDY = (
    "Give every image its patient, in a manifest's `patient` column or by data.group_pattern. "
    "If each image is of a different patient, set data.group_by to image."
)


@dataclass(frozen=True)
class Patients:
    """Each row's patient by one source. Both `ids` and `origin` are blank where the data names none."""

    ids: list[str]
    origin: str = ""
    pattern: str = ""
    """A data.group_pattern that would read these ids."""
    is_guess: bool = True
    confirmed_by: tuple[str, ...] = ()
    """Other sources that group the images in the same way."""

    @property
    def are_all_different(self) -> bool:
        return len(set(self.ids)) == len(self.ids)

    def __str__(self) -> str:
        return f"{self.origin} ({some(filter(None, dict.fromkeys(self.ids)))})"


def extract(pattern: str | re.Pattern[str], texts: Iterable[str]) -> list[str]:
    """The pattern's first group in each text, or nothing."""
    search = re.compile(pattern).search
    return [(match[1] or "") if (match := search(text)) else "" for text in texts]


def choose_patients(table: pd.DataFrame, listed_by: str, options: DataOptions, notes: Notes) -> Patients:
    if options.group_by == "image" or table.empty:
        return Patients([""] * len(table))
    given = None
    if options.group_pattern or listed_by:
        spelt = extract(options.group_pattern, table["path"]) if options.group_pattern else table["group"].tolist()
        origin = "data.group_pattern" if options.group_pattern else listed_by
        refuse_rounded(set(spelt), origin)
        given = Patients(one_spelling([tidy(id_) for id_ in spelt]), origin, is_guess=False)
        if fault := _fault(table, given, spelt):
            raise InputError(f"{fault} {_REMEDY}")
        if respelt := sorted({f"{old} as {new}" for old, new in zip(spelt, given.ids, strict=True) if old != new}):
            notes.say("Ids that differ only in case, punctuation or leading zeros are read as one patient.", respelt)
        is_vague = "'group" in origin.lower()  # a heading that may as well mean a study's arm
        is_named = options.group_pattern or options.group_column
        if not is_named and is_vague and not _are_like_patients(table, given.ids):
            raise InputError(f"The ids in {given} do not look like patients. If they are, set data.group_column.")
        if not is_named and given.are_all_different:  # the column may only number the rows
            given = _best_guess(table, given)
    chosen = given or _best_guess(table, None)
    if chosen.origin:
        distinct = dict.fromkeys(chosen.ids)
        notes.say(f"Found {count(len(distinct), 'patient')}, from {chosen.origin}.", distinct)
        if chosen.is_guess and chosen.are_all_different:
            notes.warn(
                "No two images have the same patient id, so the split is in effect by image. If the ids were made for "
                "each file and a patient has several, scores will be too high."
            )
    return chosen


def patient_in_name(path: str, label: str) -> str:
    if match := KERMANY.search(path):
        return match[1]
    match = _LIKE_KERMANY.search(path)
    return match[2] if match and match[1].casefold() == label.casefold() else ""


def names_a_category(name: str) -> bool:
    """Whether it is a magnification, view, sequence, date, site or the like, which many patients share."""
    return bool(_CATEGORY.fullmatch(name.casefold()))


def _best_guess(table: pd.DataFrame, given: Patients | None) -> Patients:
    """The first source that names every image's patient and divides no patient of another source."""
    found, doubts = [given] if given else [], []
    for guess in _guesses(table):
        if guess.origin == _DICOM or _are_like_patients(table, guess.ids):
            found.append(guess)
        elif _most_in_a_class(table, guess.ids) > 1:
            doubts.append(
                f"The images are grouped by {guess}, but these look like views, magnifications or subtypes, and not "
                f"like patients. (Only if they are patients, set data.group_pattern to '{guess.pattern}'.)"
            )
    # An anonymiser may give one id to a whole class, or a new one to each file.
    found = [guess for guess in found if _most_in_a_class(table, guess.ids) > 1] or found
    guesses = [replace(guess, ids=one_spelling(guess.ids)) for guess in found]
    faults = [_fault(table, guess, spelt.ids) for guess, spelt in zip(guesses, found, strict=True)]
    whole = [guess for guess, fault in zip(guesses, faults, strict=True) if not fault]
    whole = [guess for guess in whole if not (doubts and guess.origin == _DICOM and guess.are_all_different)]
    for guess in whole:
        if not any(_divided(table, guess, other) for other in guesses if other is not guess):
            alike = (other.origin for other in whole if other is not guess and not _divided(table, other, guess))
            return replace(guess, confirmed_by=tuple(alike))
    if whole:
        first = max(whole, key=lambda guess: not guess.are_all_different)
        other = next(other for other in guesses if _divided(table, first, other))
        choices = (f"'{guess.pattern}' for {guess.origin}" for guess in (first, other) if guess.pattern)
        raise InputError(
            f"Two sources of patient ids disagree: {first} and {other}. By the second, "
            f"{_divided(table, first, other)} are one patient, but by the first they are two. Set data.group_pattern "
            f"to {' or to '.join(choices) or 'find the patient in each path'}. Or give the right ids in a manifest, "
            "and name that column in data.group_column."
        )
    if problem := next(filter(None, [*doubts[-1:], *faults]), ""):
        raise InputError(f"{problem} {_REMEDY}")
    return Patients([""] * len(table))


def _guesses(table: pd.DataFrame) -> Iterator[Patients]:
    """Each source that has any id, the most trusted first."""
    paths = table["path"].tolist()
    in_names = [
        Patients(extract(BREAKHIS, paths), "BreakHis file names", BREAKHIS),
        Patients(
            list(map(patient_in_name, paths, table["label"], strict=False)),
            "CLASS-patient-n file names",
            r"-(\d+)-\d+[^/]*$",
        ),
        Patients(table["patient"].tolist(), _DICOM),
    ]
    yield from (guess for guess in in_names if any(guess.ids))
    yield from _in_folders(table)
    numbered = extract(_IN_A_NAME, [path.rpartition("/")[2] for path in paths])
    if numbered.count("") < len(paths) / 2:
        yield Patients(numbered, "the patient numbers in file names", _IN_A_NAME)


def _in_folders(table: pd.DataFrame) -> Iterator[Patients]:
    """Each level of subfolders down to one that looks like patients, and any below it that are named as patients."""
    levels = pd.DataFrame([folder.split("/") for folder in table["subfolder"].tolist()]).fillna("")
    is_found, above = False, [""] * len(table)
    for _, level in levels.items():
        ids, names = level.tolist(), set(level.tolist()) - {""}
        if not names or len(set(ids)) == 1:
            continue
        # Below `alice` and `bob`, the same `1` and `2` are visits.
        if _most(_NAMED_PERSON.fullmatch, names) or not (is_found or _recur(ids, above)):
            name, path = next(pair for pair in zip(ids, table["path"], strict=True) if pair[0])
            pattern = "^" + "[^/]+/" * path.split("/").index(name) + "([^/]+)/"
            yield Patients([_WITH_CATEGORY.sub("", id_) for id_ in ids], "the subfolders of each class", pattern)
            is_found = is_found or _are_like_patients(table, ids)
        if not _most(names_a_category, names):
            above = ids


def _are_like_patients(table: pd.DataFrame, ids: list[str]) -> bool:
    """Patients are many, or numbered, or each in one split. Views and subtypes are a few names that recur."""
    names = set(ids) - {""}
    pairs = set(zip(ids, table["label"].tolist(), strict=True))
    if _most(names_a_category, {id_.removeprefix(label).strip("-_ ") for id_, label in pairs if id_}):
        return False
    if _most(_PERSON.fullmatch, names) or _most_in_a_class(table, ids) > MOST_CATEGORIES:
        return True
    if not _most(re.compile(r"\d").search, names):
        return table["split"].nunique() > 1 and not _recur(ids, table["split"].tolist())
    if not _recur(ids, table["label"].tolist()):
        return True
    if all(name.isdigit() for name in names):
        return not all(map(_MAGNIFICATION_OR_YEAR.fullmatch, names))
    return len(names) > 4 and len({re.sub(r"\d", "", name) for name in names}) == 1


def _most(fits: Callable[[str], object], names: set[str]) -> bool:
    return 2 * sum(bool(fits(name.casefold())) for name in names) > len(names)


def _recur(ids: list[str], places: list[str]) -> bool:
    """Whether at least half of the ids are in several places."""
    counts = Counter(id_ for id_, _ in set(zip(ids, places, strict=True)) if id_)
    return 2 * sum(number > 1 for number in counts.values()) >= len(counts)


def _most_in_a_class(table: pd.DataFrame, ids: list[str]) -> int:
    return max(Counter(label for label, _ in set(zip(table["label"].tolist(), ids, strict=True))).values())


def _divided(table: pd.DataFrame, guess: Patients, other: Patients) -> str:
    """Two files that are of one patient by the `other` source but not by the `guess`, or nothing."""
    first: dict[str, int] = {}
    for row, id_ in enumerate(other.ids):
        if id_ and guess.ids[earlier := first.setdefault(id_, row)] != guess.ids[row]:
            return " and ".join(table["path"].iloc[[earlier, row]])
    return ""


def _fault(table: pd.DataFrame, patients: Patients, spelt: list[str]) -> str:
    ids, origin = patients.ids, patients.origin
    blank = table.loc[[not id_ for id_ in ids]].sort_values("row", kind="stable")
    if len(blank):
        places = some(f"row {row}" if row else path for row, path in zip(blank["row"], blank["path"], strict=True))
        fillers = sorted({f"'{old}'" for old, new in zip(spelt, ids, strict=True) if old and not new})
        return (
            f"The patient is missing for {len(blank):,} of {count(len(ids), 'image')}, going by {origin}: {places}."
            + f" A placeholder is not a patient: {some(fillers)}." * bool(fillers)
        )
    if len(set(ids)) == 1:
        return f"Every image has the same patient, '{ids[0]}', going by {origin}."
    return ""
