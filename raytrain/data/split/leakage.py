"""The one leak check: what links images together, and which of them are linked to another set."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from raytrain.data.split.near_copies import components

Links = dict[str, np.ndarray]
"""For each kind of link, a number for every row. Rows with the same number are linked."""

REASONS = {
    "identical": "identical to a {} image",
    "near_copy": "near-copy of a {} image",
    "patient": "same patient as a {} image",
}

_MOST_IDS_OF_A_PATIENT = 4  # a picture under more ids than this is a logo or a test card, and not a person's scan


@dataclass(frozen=True)
class Leak:
    """The image in `row` is linked to the one in `other`, which is in a set that must stay as it is."""

    row: int
    split: str
    kind: str
    other: int
    other_split: str

    @property
    def reason(self) -> str:
        return "leakage: " + REASONS[self.kind].format(self.other_split)


def find_links(table: pd.DataFrame, near_copies: np.ndarray) -> Links:
    """From each row's `digest` and `group`, and the pairs that `find_near_copies` gave.

    Ids that share a picture are one patient, unless the picture is blank or many ids have it.
    """
    identical, ids = _first_alike(table["digest"]), _first_alike(table["group"])
    pictures = components(len(table), near_copies)[identical]
    has_id = (table["group"] != "").to_numpy()
    num_ids = np.bincount(np.unique(pictures[has_id] * len(table) + ids[has_id]) // len(table), minlength=len(table))
    is_personal = (num_ids > 0) & (num_ids <= _MOST_IDS_OF_A_PATIENT)
    is_personal[pictures[only_blanks(near_copies)]] = False
    personal = np.where(is_personal[pictures], pictures, np.arange(len(table)))
    patients = blocks({"id": ids, "picture": personal}, np.arange(len(table)))
    return {"identical": identical, "near_copy": pictures, "patient": patients}


def only_blanks(near_copies: np.ndarray) -> np.ndarray:
    """The pairs that mark blank images, and none that join two images."""
    return near_copies[near_copies[:, 0] == near_copies[:, 1]]


def find_leaks(splits: np.ndarray, links: Links, held_out: str, others: tuple[str, ...]) -> list[Leak]:
    """The images of the `others` splits that are linked to one in `held_out`, each under its first kind of link."""
    held = np.flatnonzero(splits == held_out)
    suspects = np.isin(splits, others)
    leaks = []
    for kind, link in links.items():
        numbers, firsts = np.unique(link[held], return_index=True)
        witness = np.full(len(splits), -1)
        witness[numbers] = held[firsts]
        rows = np.flatnonzero(suspects & (witness[link] >= 0))
        suspects[rows] = False
        leaks += [Leak(row, splits[row], kind, int(witness[link[row]]), held_out) for row in rows.tolist()]
    return leaks


def blocks(links: Links, rows: np.ndarray) -> np.ndarray:
    """A number for each of `rows`, shared by those that any chain of links among them joins."""
    pairs = []
    for link in links.values():
        _, firsts, inverse = np.unique(link[rows], return_index=True, return_inverse=True)
        later = np.flatnonzero(firsts[inverse] != np.arange(len(rows)))
        pairs.append(np.stack([firsts[inverse[later]], later], axis=1))
    return components(len(rows), np.concatenate(pairs))


def _first_alike(values: pd.Series) -> np.ndarray:
    """The first row with the same value. A blank is like no other."""
    first: dict[str, int] = {}
    return np.array([first.setdefault(value, row) if value else row for row, value in enumerate(values.tolist())])
