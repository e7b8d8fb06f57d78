"""From whatever split was given to train, val and test sets that share nothing."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from raytrain.data.drawing import draw
from raytrain.data.leakage import Leak, Ties, blocks, find_leaks
from raytrain.data.notes import Notes, count, some
from raytrain.data.options import DataOptions

SPLITS = ("train", "val", "test")

_TOKEN_SHARE, _TOKEN_IMAGES_PER_CLASS = 0.1, 10  # a validation set under both is too small to choose by
_KINDS = {"patient": "by patient", "identical": "as identical images", "near_copy": "as near-copies"}


@dataclass
class Split:
    """`sides` holds each row's split, and is empty for rows that have none yet."""

    sides: np.ndarray
    leaks: list[Leak] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def make_split(table: pd.DataFrame, ties: Ties, options: DataOptions, seed: int, notes: Notes) -> Split:
    split = Split(table["split"].to_numpy(object, copy=True))
    sides, labels = split.sides, table["label"].to_numpy(object)
    unit = "patient" if (table["group"] != "").any() else "distinct image"

    def settle(held_out: str, *others: str) -> None:
        leaks = find_leaks(sides, ties, held_out, others)
        split.leaks += leaks
        if options.leakage != "keep":
            sides[[leak.row for leak in leaks]] = "excluded"

    def draw_from(pool: tuple[str, ...], fractions: dict[str, float]) -> None:
        rows = np.flatnonzero(np.isin(sides, pool))
        groups = _groups(ties, rows, labels[rows], len(fractions))
        if few := _scarce(labels[rows], groups, len(fractions)):
            split.problems.append(
                f"Too few {unit}s to draw {', '.join(fractions)}: each class needs {len(fractions)}, but "
                f"{some((f'{label!r} has {number}' for label, number in few.items()), 6)}. "
                "Add data, leave such classes out, or give the split yourself."
            )
        sides[rows] = draw(labels[rows].tolist(), groups.tolist(), fractions, seed)

    given = [name for name in SPLITS if (sides == name).any()]
    if len(given) < 2:
        why = f"Only a {given[0]} set is given" if given else "No split is given"
        notes.say(f"{why}, so train, val and test are drawn as {_shares(options.fractions)}, with seed {seed}.")
        draw_from(("", *SPLITS), options.fractions)
        settle("test", "train", "val")
    else:
        if "test" not in given:
            notes.say("No test set is given, so the given validation set is the test set.")
            sides[sides == "val"] = "test"
        settle("test", "train", "val")
        num_train, num_val = (int((sides == name).sum()) for name in ("train", "val"))
        num_classes = len(set(labels[sides != "excluded"]))
        if num_val < _TOKEN_SHARE * (num_train + num_val) and num_val <= _TOKEN_IMAGES_PER_CLASS * num_classes:
            if num_val:
                notes.say(f"A validation set of {count(num_val, 'image')} is too small, so it is merged into train.")
            notes.say(f"Validation is drawn from train as {_shares(options.training_fractions)}, with seed {seed}.")
            draw_from(("train", "val"), options.training_fractions)
        elif len(given) == 3:
            notes.say("The given train, val and test sets are used.")
    settle("val", "train")
    _report_leaks(split, table, options, notes)
    if not split.problems:
        _check_classes(split, labels, table["split"].to_numpy(object) != "excluded", notes)
    return split


def _groups(ties: Ties, rows: np.ndarray, labels: np.ndarray, num_splits: int) -> np.ndarray:
    """What moves as one: patients, joined by the images that they share.

    A blank slice in every series would join them all. Then patients move alone, and the copies are dropped afterwards.
    """
    joined, patients = blocks(ties, rows), ties["patient"][rows]
    largest, largest_patient = (np.bincount(groups).max(initial=0) for groups in (joined, patients))
    if largest_patient > 1 and (
        largest > max(len(rows) / 4, 2 * largest_patient) or _scarce(labels, joined, num_splits)
    ):
        return patients
    return joined


def _scarce(labels: np.ndarray, groups: np.ndarray, needed: int) -> dict[str, int]:
    counts = Counter(label for label, _ in set(zip(labels.tolist(), groups.tolist(), strict=True)))
    return {label: number for label, number in sorted(counts.items()) if number < needed}


def _shares(fractions: dict[str, float]) -> str:
    return "/".join(f"{100 * fraction:.3g}" for fraction in fractions.values())


def _report_leaks(split: Split, table: pd.DataFrame, options: DataOptions, notes: Notes) -> None:
    if not split.leaks:
        return
    rows = sorted({leak.row for leak in split.leaks})
    kinds = Counter({leak.row: leak.kind for leak in reversed(split.leaks)}.values())
    how = ", ".join(f"{kinds[kind]:,} {words}" for kind, words in _KINDS.items() if kinds[kind])
    what = f"{count(len(rows), 'training or validation image')} tied to a held-out set: {how}"
    examples = table["path"].iloc[rows].tolist()
    if options.leakage == "drop":
        notes.warn(f"Leakage: dropped {what}. The test set is unchanged.", examples)
    elif options.leakage == "keep":
        notes.warn(f"Leakage is kept, so scores will be too high: there are {what}.", examples)
    else:
        split.problems.append(
            f"Leakage: found {what} ({some(examples)}). `raytrain inspect` lists them. "
            "Mend the split, or set data.leakage to drop."
        )


def _check_classes(split: Split, labels: np.ndarray, is_usable: np.ndarray, notes: Notes) -> None:
    classes = set(labels[is_usable])
    dropped = any(split.sides[leak.row] == "excluded" for leak in split.leaks)
    cause = " once leakage is dropped. Check the patient ids, or give the data without a split" if dropped else ""
    for name in SPLITS:
        absent = sorted(classes - set(labels[split.sides == name]))
        if len(absent) == len(classes):
            split.problems.append(f"The {name} set has no images{cause}.")
        elif absent and name == "train":
            split.problems.append(f"The train set has no image of {some(map(repr, absent), 6)}{cause}.")
        elif absent:
            notes.warn(f"The {name} set has no image of {some(map(repr, absent), 6)}, so its scores leave that out.")
