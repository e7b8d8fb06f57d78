"""Which of two classes is the positive one."""

import re
from collections import Counter

from raytrain.data.listing import likeness
from raytrain.data.notes import Notes, some
from raytrain.errors import InputError

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+(?:\.\d+)?")
_NEGATION = re.compile(r"no|not|without|non.*")
_NEGATIVE = re.compile(
    r"(non)?(normal|healthy|benign)|controls?|neg|negative|absent|false|un(infected|affected)|0(\.0)?"
)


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
    others = [label for label in classes if not _sounds_negative(label)]
    if named:
        chosen, why = named, "as data.positive_class says"
    elif len(others) == 1:
        chosen, why = others[0], "as the other is named like a negative; data.positive_class changes it"
    else:
        chosen = min(reversed(classes), key=Counter(training_labels).__getitem__)
        why = "as it is no more common in training than the other; data.positive_class changes it"
    notes.say(f"The positive class is '{chosen}', {why}.")
    return chosen


def _sounds_negative(label: str) -> bool:
    """`NonCOVID` and `normal` do; `not normal` does not."""
    words = [word.lower() for word in _WORD.findall(label)]
    return any(map(_NEGATION.fullmatch, words)) != any(map(_NEGATIVE.fullmatch, words))
