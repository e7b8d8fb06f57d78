"""Which of two classes is the positive one."""

import re
import unicodedata
from collections import Counter

from raytrain.data.notes import Notes, some
from raytrain.data.sources.entries import likeness
from raytrain.errors import InputError

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+(?:\.\d+)?")
_NEGATION = re.compile(r"no|not|without|non.*")
_NEGATIVE = re.compile(
    r"(non)?(normal|healthy|benign)|controls?|neg|negatives?|minus|absent|false|un(infected|affected)|0(\.0)?"
)
_POSITIVE = re.compile(r"pos|positives?|plus|yes|y|true|present|cases?")
_SIGN_ENDS = r"(?:[ _]?i?ve(?![a-z])|$|[)\]_]| [a-z])"
_PLUS = re.compile(rf"\+{_SIGN_ENDS}|^\+")
_MINUS = re.compile(rf"(?! - (?!ve))(?:^|.)[-−–—]{_SIGN_ENDS}|^[-−–—]")


def named_class(name: str | None, classes: tuple[str, ...]) -> str | None:
    """The class that `data.positive_class` means."""
    if name is None:
        return None
    if len(classes) != 2:
        raise InputError(f"data.positive_class needs two classes, but there are {len(classes)}: {some(classes, 10)}.")
    for label in classes:
        if likeness(label) == likeness(name):
            return label
    raise InputError(f"data.positive_class is '{name}', but the classes are '{classes[0]}' and '{classes[1]}'.")


def positive_class(classes: tuple[str, ...], named: str | None, training_labels: list[str], notes: Notes) -> str | None:
    if len(classes) != 2:
        return None
    signs = [_sign(label) for label in classes]
    if named:
        chosen, why = named, "as data.positive_class says"
    elif signs[0] != signs[1]:
        chosen, why = classes[signs[1] > signs[0]], "going by the two names; data.positive_class changes it"
    else:
        chosen = min(reversed(classes), key=Counter(training_labels).__getitem__)
        why = "as it is no more common in training than the other; data.positive_class changes it"
    notes.say(f"The positive class is '{chosen}', {why}.")
    return chosen


def _sign(label: str) -> int:
    """-1 for `NonCOVID`, `normal` and `HER2-`, 1 for `+ve`, `pos` and `not normal`, and otherwise 0."""
    text, words = unicodedata.normalize("NFKC", label).lower(), [word.lower() for word in _WORD.findall(label)]
    is_negated = any(map(_NEGATION.fullmatch, words))
    if any(map(_NEGATIVE.fullmatch, words)):
        return 1 if is_negated else -1
    if is_negated:
        return -1
    return bool(_PLUS.search(text) or any(map(_POSITIVE.fullmatch, words))) - bool(_MINUS.search(text))
