"""Which images of an external set a model has seen already, or seen the patient of."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

import numpy as np
import pandas as pd
from PIL import Image

from raytrain.data.notes import Notes, count
from raytrain.data.split.leakage import REASONS, find_leaks, find_links, only_blanks
from raytrain.data.split.near_copies import SIDE, find_near_copies, thumbnail
from raytrain.data.split.patient_ids import patient_key
from raytrain.jobs.evaluate.external_set import Pictures

_LEARNT = "training or validation"
IDENTICAL, NEAR_COPY, SAME_PATIENT = (REASONS[kind].format(_LEARNT) for kind in ("identical", "near_copy", "patient"))

_TIMES_CHANCE = 10


@dataclass(frozen=True)
class TrainingImages:
    images: pd.DataFrame
    """What a run keeps of its own images: each one's `path`, `group`, `digest` and `split`."""
    pictures: Pictures | None
    """The run's data, if it is at hand. Near-copies cannot be told from digests."""
    separates_near_copies: bool


def find_overlap(
    images: pd.DataFrame, pictures: Pictures, seen: TrainingImages, same_ids: bool | None, notes: Notes
) -> pd.DataFrame:
    """For those of `images` that overlap: the `reason`, and the path of the run's image that each one `matches`.

    The two sets are put in one table and checked as the sides of a split are. The index of `images` counts the rows of
    `pictures`. `same_ids` says whether equal ids are the same patient.
    """
    own = seen.images.assign(side=np.where(seen.images["split"].isin(["train", "val"]), _LEARNT, "other"))
    table = pd.concat([own, images.assign(side="new")], ignore_index=True)[["path", "group", "digest", "side"]]
    table["group"] = table["group"].map(patient_key)
    sides, is_new = table["side"].to_numpy(object), table["side"] == "new"
    apart = table.assign(group=table["group"].mask(is_new & (table["group"] != ""), "new " + table["group"]))

    pairs = _near_copies(table, seen.pictures, pictures)
    links = find_links(apart, pairs)
    if not seen.separates_near_copies:
        if kept := [leak.row for leak in find_leaks(sides, links, _LEARNT, ("new",)) if leak.kind == "near_copy"]:
            notes.warn(
                f"Kept {count(len(kept), 'image')} with a near-copy among the run's training or validation images, as "
                "the run's data.near_copies is list.",
                table["path"][kept],
            )
        links = find_links(apart, pairs := only_blanks(pairs))
    leaks = find_leaks(sides, links, _LEARNT, ("new",))

    ours, theirs = table["group"][sides == _LEARNT], table["group"][is_new & (table["group"] != "")]
    doubtful = theirs[theirs.isin(ours) & ~theirs.index.isin([leak.row for leak in leaks])]
    if same_ids is None and len(doubtful):
        same_ids = _name_copies_alike(table, links["near_copy"]) or _exceed_chance({*ours}, {*theirs})
        if not same_ids:
            notes.warn(
                f"Kept {count(len(doubtful), 'image')} of {count(doubtful.nunique(), 'patient')} with the id of a "
                "training or validation patient, since nothing shows them to be the same people. If they are, the "
                "scores are too high: give --same-ids. If not, --other-ids says so.",
                images["group"].iloc[doubtful.index - len(own)].unique(),
            )
    if same_ids:
        leaks = find_leaks(sides, find_links(table, pairs), _LEARNT, ("new",))
    found = [(REASONS[leak.kind].format(_LEARNT), table["path"][leak.other]) for leak in leaks]
    rows = images.index[[leak.row - len(own) for leak in leaks]]
    return pd.DataFrame(found, rows, ["reason", "matches"]).sort_index()


def _near_copies(table: pd.DataFrame, ours: Pictures | None, theirs: Pictures) -> np.ndarray:
    """Pairs of rows of `table`. The first of identical images stands for them all."""
    firsts = pd.Series(table.index, table["digest"]).groupby(level=0).first().drop("", errors="ignore")
    sets = []
    rows: list[int] = []
    for pictures in filter(None, (theirs, ours)):
        digests = pictures.table["digest"].drop_duplicates()
        digests = digests[digests.isin(firsts.index)]
        sets.append((pictures, len(rows), digests.index))
        rows += firsts[digests].tolist()
        firsts = firsts.drop(digests)

    def read(wanted: Iterable[int]) -> Iterator[Image.Image]:
        places = np.array(list(wanted))
        for pictures, start, own in sets:
            yield from pictures.read(own[places[(places >= start) & (places < start + len(own))] - start])

    squares = (Image.fromarray(pictures.pixels[row].squeeze()) for pictures, _, own in sets for row in own)
    thumbnails = np.array([thumbnail(square) for square in squares]).reshape(-1, SIDE, SIDE)
    return np.array(rows)[find_near_copies(thumbnails, np.arange(len(rows)), read)]


def _name_copies_alike(table: pd.DataFrame, pictures: np.ndarray) -> bool:
    """Whether most pictures that both sets have are of the same id in both. Every hospital has a patient 1."""
    is_new = (table["side"] == "new").to_numpy()
    own = table["group"][~is_new].groupby(pictures[~is_new])
    ours = pd.Series(pictures, table.index)[is_new].map(own.first()[own.nunique() == 1]).dropna()
    return bool(len(ours)) and (ours == table["group"][ours.index]).mean() > 0.5


def _exceed_chance(ours: set[str], theirs: set[str]) -> bool:
    """Whether far more ids are equal than in two registers by chance. That takes scattered numbers, not a count."""
    numbers = sorted({int(digits[-30:]) for id_ in ours if (digits := re.sub(r"[^0-9]", "", id_))})
    gaps = [second - first for first, second in pairwise(numbers)]
    return bool(gaps) and len(ours & theirs) > _TIMES_CHANCE * len(theirs) / median(gaps)
