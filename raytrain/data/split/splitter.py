"""From whatever split was given to train, val and test sets that share nothing: once, or once for each fold."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from raytrain.data.notes import Notes, count, some
from raytrain.data.options import DataOptions
from raytrain.data.split.leakage import Leak, Links, blocks, find_leaks
from raytrain.data.split.stratify import draw

SPLITS = ("train", "val", "test")

_TOKEN_SHARE, _TOKEN_IMAGES_PER_CLASS = 0.1, 10  # a validation set under both is too small to choose by
_MIN_VAL_IMAGES = 2  # of each class; with one, its score is 0 or 1
_ENOUGH_VAL_PATIENTS, _MOST_TOP_UP = 5, 0.15  # of each class, and as a share of its patients
_KINDS = {"patient": "by patient", "identical": "as identical images", "near_copy": "as near-copies"}


@dataclass
class Split:
    """`sides` holds each row's split, and is empty for rows that have none yet."""

    sides: np.ndarray
    leaks: list[Leak] = field(default_factory=list)


@dataclass
class Splitter:
    """Splits one table. `problems` gathers why the result cannot be trained on."""

    table: pd.DataFrame
    links: Links
    options: DataOptions
    seed: int
    notes: Notes
    problems: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.labels, self.listed = (self.table[name].to_numpy(object) for name in ("label", "split"))
        self.given = [name for name in SPLITS if (self.listed == name).any()]
        self.is_given = len(self.given) > 1 and self.options.given_split == "use"

    def split(self) -> list[Split]:
        """One for each fold."""
        folds = self._folds() if self.options.folds > 1 else [self._as_given() if self.is_given else self._drawn()]
        moved = [self._top_up(split) for split in folds]
        if any(moved):
            self.notes.say(
                f"The validation set had too little of some class, so {count(sum(moved), 'image')} moved there from "
                f"train{' over the folds' * (len(folds) > 1)}."
            )
        for split in folds:
            self._settle(split, "val", "train")
        self._report_leaks([leak for split in folds for leak in split.leaks])
        for fold, split in enumerate(folds):
            if not self.problems:
                self._check_classes(split, f" of fold {fold}" if len(folds) > 1 else "")
        if not self.problems:
            self._check_validation(folds)
        if len(self.given) > 1 and not self.is_given:
            self.notes.warn("The given split is ignored, so scores do not compare with those on its test set.")
        return folds

    def _drawn(self) -> Split:
        split, fractions = Split(self.listed.copy()), self.options.fractions
        self._say_why(f"train, val and test are drawn as {_shares(fractions)}, with seed {self.seed}.")
        self._draw(split, ("", *SPLITS), fractions)
        self._settle(split, "test", "train", "val")
        return split

    def _as_given(self) -> Split:
        split, fractions = Split(self.listed.copy()), self.options.training_fractions
        sides, say = split.sides, self.notes.say
        if "test" not in self.given:
            say("No test set is given, so the given validation set is the test set.")
            sides[sides == "val"] = "test"
        self._settle(split, "test", "train", "val")
        num_train, num_val = (int((sides == name).sum()) for name in ("train", "val"))
        num_classes = len(set(self.labels[sides != "excluded"]))
        is_small_share = num_val < _TOKEN_SHARE * (num_train + num_val)
        if num_val < _MIN_VAL_IMAGES * num_classes or (
            is_small_share and num_val <= _TOKEN_IMAGES_PER_CLASS * num_classes
        ):
            if num_val:
                say(f"A validation set of {count(num_val, 'image')} is too small, so it is merged into train.")
            say(f"Validation is drawn from train as {_shares(fractions)}, with seed {self.seed}.")
            self._draw(split, ("train", "val"), fractions)
        elif len(self.given) == 3:
            say("The given train, val and test sets are used.")
        return split

    def _folds(self) -> list[Split]:
        number, fractions = self.options.folds, self.options.training_fractions
        if self.is_given:
            self.problems.append(
                f"data.folds is {number}, but the data comes split into {', '.join(self.given)}, and folds would train "
                "on its held-out images. Leave data.folds out to keep that split, or set data.given_split to ignore."
            )
            return [self._as_given()]
        self._say_why(
            f"{number} folds are drawn, with seed {self.seed}. Each is tested once, and the others are divided into "
            f"train and val as {_shares(fractions)}."
        )
        rows = np.flatnonzero(self.listed != "excluded")
        needed = number if number > 2 else 4  # the one other fold has to fill both train and val
        groups = self._groups_for(rows, needed, f"{number} folds")
        shares = {str(fold): 1 / number for fold in range(number)}
        tested_in = np.array(draw(self.labels[rows].tolist(), groups.tolist(), shares, self.seed))
        folds = [Split(self.listed.copy()) for _ in shares]
        for fold, split in zip(shares, folds, strict=True):
            split.sides[rows] = np.where(tested_in == fold, "test", "train").tolist()
            self._settle(split, "test", "train")
            self._draw(split, ("train",), fractions, f" beside fold {fold}")
        return folds

    def _say_why(self, what_is_drawn: str) -> None:
        if len(self.given) > 1:
            why = "data.given_split is ignore"
        else:
            why = f"Only a {self.given[0]} set is given" if self.given else "No split is given"
        self.notes.say(f"{why}, so {what_is_drawn}")

    def _draw(self, split: Split, pool: tuple[str, ...], fractions: dict[str, float], where: str = "") -> None:
        rows = np.flatnonzero(np.isin(split.sides, pool))
        groups = self._groups_for(rows, len(fractions), ", ".join(fractions) + where)
        split.sides[rows] = draw(self.labels[rows].tolist(), groups.tolist(), fractions, self.seed)

    def _groups_for(self, rows: np.ndarray, needed: int, what_is_drawn: str) -> np.ndarray:
        groups = _groups(self.links, rows, self.labels[rows], needed)
        if (few := _scarce(self.labels[rows], groups, needed)) and not self.problems:
            unit = "patient" if (self.table["group"] != "").any() else "distinct image"
            remedy = "use fewer folds" if self.options.folds > 1 else "give the split yourself"
            self.problems.append(
                f"Too few {unit}s to draw {what_is_drawn}: each class needs {needed}, but "
                f"{some((f'{label!r} has {number}' for label, number in few.items()), 6)}. "
                f"Add data, leave such classes out, or {remedy}."
            )
        return groups

    def _top_up(self, split: Split) -> int:
        """Move patients from train to val until it has enough of each class, or train has no more to spare."""
        rows = np.flatnonzero(np.isin(split.sides, ("train", "val")))
        labels, was_val = self.labels[rows], split.sides[rows] == "val"
        groups, is_val = _groups(self.links, rows, labels, 2), was_val.copy()
        share = min(_MOST_TOP_UP, self.options.training_fractions["val"])
        ranks = np.random.default_rng(self.seed % 2**64).permutation(len(self.labels))
        for label in sorted(set(labels)):
            own = labels == label
            wanted = min(_ENOUGH_VAL_PATIENTS, int(share * len(np.unique(groups[own]))))
            while len(np.unique(groups[own & is_val])) < wanted or (own & is_val).sum() < _MIN_VAL_IMAGES:
                free = np.unique(groups[own & ~np.isin(groups, groups[is_val])])
                free = free[np.lexsort((ranks[free], np.bincount(groups)[free]))]  # the smallest first
                moving = groups == free[0] if len(free) > 1 + 2 * (own & is_val).any() else None
                if moving is None or set(labels[moving]) - set(labels[~is_val & ~moving]):
                    break
                is_val |= moving
        split.sides[rows[is_val]] = "val"
        return int((is_val & ~was_val).sum())

    def _check_validation(self, folds: list[Split]) -> None:
        def scarcest(split: Split) -> tuple[int, str, int]:
            is_val = split.sides == "val"
            patients = Counter(
                label for label, _ in set(zip(self.labels[is_val], self.links["patient"][is_val], strict=True))
            )
            return min((number, label, int(is_val.sum())) for label, number in patients.items())

        number, label, size = min(map(scarcest, folds))
        if number < _ENOUGH_VAL_PATIENTS:
            unit = "patient" if (self.table["group"] != "").any() else "image"
            self.notes.warn(
                f"The validation set{' of one fold' * (len(folds) > 1)} has {count(size, 'image')}, with only "
                f"{count(number, unit)} of {label!r}. That is too few to choose an epoch or a model reliably. "
                "Add data, or give more of it to validation."
            )

    def _settle(self, split: Split, held_out: str, *others: str) -> None:
        leaks = find_leaks(split.sides, self.links, held_out, others)
        split.leaks += leaks
        if self.options.leakage != "keep":
            split.sides[[leak.row for leak in leaks]] = "excluded"

    def _report_leaks(self, leaks: list[Leak]) -> None:
        if not leaks:
            return
        rows = sorted({leak.row for leak in leaks})
        kinds = Counter({leak.row: leak.kind for leak in reversed(leaks)}.values())
        how = ", ".join(f"{kinds[kind]:,} {words}" for kind, words in _KINDS.items() if kinds[kind])
        where = " in some fold" if self.options.folds > 1 else ""
        what = f"{count(len(rows), 'training or validation image')} linked to a held-out set{where}: {how}"
        examples = self.table["path"].iloc[rows].tolist()
        if self.options.leakage == "drop":
            self.notes.warn(f"Leakage: dropped {what}. The test set is unchanged.", examples)
        elif self.options.leakage == "keep":
            self.notes.warn(f"Leakage is kept, so scores will be too high: there are {what}.", examples)
        else:
            self.problems.append(
                f"Leakage: found {what} ({some(examples)}). `raytrain inspect` lists them. "
                "Mend the split, or set data.leakage to drop."
            )

    def _check_classes(self, split: Split, where: str) -> None:
        classes = set(self.labels[self.listed != "excluded"])
        dropped = any(split.sides[leak.row] == "excluded" for leak in split.leaks)
        cause = " once leakage is dropped. Check the patient ids, or give the data without a split" if dropped else ""
        for name in SPLITS:
            absent = sorted(classes - set(self.labels[split.sides == name]))
            lack = f"The {name} set{where} has no image of {some(map(repr, absent), 6)}"
            if len(absent) == len(classes):
                self.problems.append(f"The {name} set{where} has no images{cause}.")
            elif absent and name == "train":
                self.problems.append(f"{lack}{cause}.")
            elif absent:
                self.notes.warn(f"{lack}, so its scores leave that out.")


def _groups(links: Links, rows: np.ndarray, labels: np.ndarray, num_splits: int) -> np.ndarray:
    """What moves as one: patients, joined by the images that they share.

    A blank slice in every series would join them all. Then patients move alone, and the copies are dropped afterwards.
    """
    joined, patients = blocks(links, rows), links["patient"][rows]
    largest, largest_patient = (int(np.bincount(groups).max(initial=0)) for groups in (joined, patients))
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
