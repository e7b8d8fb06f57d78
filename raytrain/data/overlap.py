"""Which images of an external set a model has seen already, or seen the patient of."""

import re
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

import numpy as np
import pandas as pd
from PIL import Image

from raytrain.data.external import Pictures
from raytrain.data.listing import likeness
from raytrain.data.near_copies import SIDE, find_near_copies, thumbnail
from raytrain.data.notes import Notes, count

IDENTICAL = "identical to a training or validation image"
NEAR_COPY = "near-copy of a training or validation image"
SAME_PATIENT = "same patient as a training or validation image"

_TIMES_CHANCE = 10


@dataclass(frozen=True)
class Seen:
    """What a run keeps of its own images: each one's `path`, `group` and `digest`."""

    learnt: pd.DataFrame
    """Those that trained the model, or chose it."""
    tested: pd.DataFrame
    """Those that the run has already found to be apart from them."""
    pictures: Pictures | None
    """The run's data, if it is at hand. Near-copies cannot be told from digests."""
    separates_near_copies: bool


def find_overlap(
    images: pd.DataFrame, pixels: np.ndarray, seen: Seen, same_ids: bool | None, notes: Notes
) -> pd.DataFrame:
    """For those of `images` that overlap: the `reason`, and the path of the run's image that each one `matches`.

    The index of `images` counts the rows of `pixels`. `same_ids` says whether equal ids are the same patient.
    """
    learnt = seen.learnt.drop_duplicates("digest").set_index("digest")
    identical = images["digest"][images["digest"].isin(learnt.index)]
    unjudged = images[~images["digest"].isin(learnt.index.union(seen.tested["digest"]))]
    near = _near_copies(unjudged, pixels, seen, notes)
    twins = pd.concat([identical, near])
    by_pixels = _patients_of_twins(images, twins, seen)
    by_id = _patients_by_id(images, twins, seen, same_ids, notes, known=by_pixels.index)
    found = [
        (IDENTICAL, identical.map(learnt["path"])),
        (NEAR_COPY, near.map(learnt["path"])),
        (SAME_PATIENT, by_pixels),
        (SAME_PATIENT, by_id),
    ]
    overlap = pd.concat(pd.DataFrame({"reason": reason, "matches": paths}) for reason, paths in found)
    return overlap[~overlap.index.duplicated()].sort_index()


def _near_copies(images: pd.DataFrame, pixels: np.ndarray, seen: Seen, notes: Notes) -> pd.Series:
    """By row, the digest of the learnt image that it shows again."""
    twins: dict[str, str] = {}
    if seen.pictures is not None and len(images):
        table = seen.pictures.table
        ours = table["digest"][table["digest"].isin(seen.learnt["digest"])].drop_duplicates()
        theirs = images["digest"].drop_duplicates()
        thumbnails = np.concatenate([_thumbnails(seen.pictures.pixels, ours.index), _thumbnails(pixels, theirs.index)])
        digests = [*ours, *theirs]
        pairs = np.sort(find_near_copies(thumbnails, np.arange(len(digests))), axis=1).tolist()
        twins = {digests[second]: digests[first] for first, second in pairs if first < len(ours) <= second}
    near = images["digest"].map(twins).dropna()
    if len(near) and not seen.separates_near_copies:
        notes.warn(
            f"Kept {count(len(near), 'image')} with a near-copy among the run's training or validation images, as "
            "the run's data.near_copies is list.",
            images["path"][near.index],
        )
        return near[:0]
    return near


def _thumbnails(pixels: np.ndarray, rows: pd.Index) -> np.ndarray:
    return np.array([thumbnail(Image.fromarray(pixels[row].squeeze())) for row in rows], np.uint8).reshape(
        -1, SIDE, SIDE
    )


def _patients_of_twins(images: pd.DataFrame, twins: pd.Series, seen: Seen) -> pd.Series:
    """One shared image gives a patient away, under whatever id. A blank slice, which many patients have, does not."""
    learnt, shared = seen.learnt, images.loc[twins.index].assign(digest=twins).query("group != ''")
    personal = shared[shared["digest"].isin(_of_one_patient(shared).intersection(_of_one_patient(learnt)))]
    paths = learnt.groupby("digest")["path"].first()
    return images["group"].map(personal.groupby("group")["digest"].first().map(paths)).dropna()


def _of_one_patient(images: pd.DataFrame) -> pd.Index:
    """The digests that no two patients share. An image without an id is a patient of its own."""
    patients = images["group"].where(images["group"] != "", images["path"]).groupby(images["digest"]).nunique()
    return patients.index[patients == 1]


def _patients_by_id(
    images: pd.DataFrame, twins: pd.Series, seen: Seen, same_ids: bool | None, notes: Notes, known: pd.Index
) -> pd.Series:
    """Every hospital has a patient 1, so equal ids count only where the two sets are shown to number alike."""
    learnt = seen.learnt[seen.learnt["group"] != ""]
    paths = learnt.groupby(learnt["group"].map(likeness))["path"].first()
    ids = images["group"].map(likeness)
    matches = ids.map(paths).dropna()
    doubtful = matches.index.difference(known)
    if same_ids is None and len(doubtful):
        same_ids = _name_twins_alike(images, twins, seen) or _exceed_chance({*paths.index}, {*ids})
        if not same_ids:
            notes.warn(
                f"Kept {count(len(doubtful), 'image')} of {count(ids[doubtful].nunique(), 'patient')} with the id of a "
                "training or validation patient, since nothing shows them to be the same people. If they are, the "
                "scores are too high: give --same-ids. If not, --other-ids says so.",
                images["group"][doubtful].unique(),
            )
    return matches if same_ids else matches[:0]


def _name_twins_alike(images: pd.DataFrame, twins: pd.Series, seen: Seen) -> bool:
    """Whether most of the images that both sets have are of the same id in both."""
    own = pd.concat([seen.learnt, seen.tested]).groupby("digest")["group"]
    ours = twins.combine_first(images["digest"]).map(own.first()[own.nunique() == 1]).dropna()
    return bool(len(ours)) and (ours.map(likeness) == images["group"][ours.index].map(likeness)).mean() > 0.5


def _exceed_chance(ours: set[str], theirs: set[str]) -> bool:
    """Whether far more ids are equal than in two registers by chance. That takes scattered numbers, not a count."""
    numbers = sorted({int(digits[-30:]) for id_ in ours if (digits := re.sub(r"[^0-9]", "", id_))})
    gaps = [second - first for first, second in pairwise(numbers)]
    return bool(gaps) and len(ours & theirs) > _TIMES_CHANCE * len(theirs) / median(gaps)
