"""Patient ids as people and spreadsheets spell them."""

import re
from collections import Counter
from collections.abc import Collection

from raytrain.data.notes import some
from raytrain.data.sources.entries import likeness
from raytrain.errors import InputError

_PLACEHOLDER = re.compile(
    r"(patient)?(unk|unknown|na|nan|nat|nd|none|null|nil|missing|empty|blank|undefined|unspecified|unidentified"
    r"|unassigned|unavailable|tbd|tbc|pending|redacted|removed|deidentified|anon|anonymous|anonymi[sz]ed|x{3,}"
    r"|no(patient)?id|nodata|not(available|applicable|known|given|provided|recorded|specified|found))?(patient)?(id)?"
)
_EXPONENT = re.compile(r"\d([.,]\d+e\+?|e\+)\d+")
_ROUNDED = {12: re.compile(r"[1-9]\d{5}0{6,}"), 16: re.compile(r"[1-9]\d{14}0+")}  # by a CSV file, and by a cell


def patient_key(id_: str) -> str:
    """What `P007`, `p 7` and `P-7` share. To join two patients costs little, but to divide one is a leak."""
    return re.sub(r"(?<!\d) | (?!\d)|(?<!\d)0+(?=\d)", "", re.sub(r"[-_./,:#'\"]+", " ", likeness(id_)))


def is_placeholder(id_: str) -> bool:
    plain = likeness(id_)
    return bool(re.fullmatch(r"-(1|9+)(\.0)?", plain) or _PLACEHOLDER.fullmatch(re.sub(r"[\W_]", "", plain)))


def one_spelling(ids: list[str]) -> list[str]:
    """Each patient under one of their spellings. A placeholder becomes blank."""
    counts = Counter(ids)
    most = [number for _, number in counts.most_common(2)]
    first: dict[str, str] = {}
    spellings = {}
    for id_, number in sorted(counts.items()):
        is_filler = len(counts) > 2 and number > 3 * most[1] and re.fullmatch(r"0+(\.0)?|9{3,}", id_)
        spellings[id_] = "" if is_filler or is_placeholder(id_) else first.setdefault(patient_key(id_), id_)
    return [spellings[id_] for id_ in ids]


def refuse_rounded(ids: Collection[str], origin: str) -> None:
    """Excel keeps only the first digits of a long number, so patients merge and none matches their other records."""
    rounded = {id_ for id_ in ids if _EXPONENT.fullmatch(id_.lower())}
    for length, pattern in _ROUNDED.items():
        long = {id_ for id_ in ids if len(id_) >= length and id_.isdigit()}
        if len(long) > 1 and all(map(pattern.fullmatch, long)):
            rounded |= long
    if rounded:
        raise InputError(
            f"Patient ids in {origin} look like numbers that a spreadsheet has rounded or put in scientific notation: "
            f"{some(sorted(rounded))}. Their last digits are lost. Export the ids again, with that column as text."
        )
