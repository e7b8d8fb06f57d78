"""A stratified draw that keeps groups whole."""

from collections import Counter, defaultdict

import numpy as np


def draw(labels: list[str], groups: list[int], fractions: dict[str, float], seed: int) -> list[str]:
    """A split for each image, so that each has its share of every class as nearly as whole groups allow.

    Groups are dealt out, broadly the large ones first so that the small ones can even things up. Each goes where it
    adds least to the sum over splits and classes of count² ÷ share, which is lowest when counts are in proportion.
    """
    contents: dict[int, Counter[str]] = defaultdict(Counter)
    for group, label in zip(groups, labels, strict=True):
        contents[group][label] += 1
    totals = Counter(labels)
    random = np.random.default_rng(seed % 2**64)
    weights = np.array([content.total() for content in contents.values()]) * random.uniform(0.2, 1, len(contents))
    order = np.array(list(contents))[np.argsort(-weights, kind="stable")].tolist()

    held = {split: dict.fromkeys(totals, 0) for split in fractions}
    sides: dict[int, str] = {}

    def give(group: int, split: str) -> None:
        sides[group] = split
        for label, number in contents[group].items():
            held[split][label] += number

    def cost(group: int, split: str) -> float:
        have = held[split]
        return sum(n * (2 * have[label] + n) / totals[label] for label, n in contents[group].items()) / fractions[split]

    # First, every split gets every class, however rare: training from a large group, the others from small ones.
    holders = defaultdict(list)
    for group in order:
        for label in contents[group]:
            holders[label].append(group)
    for split in fractions:
        for label in sorted(holders, key=lambda label: (len(holders[label]), label)):
            free = [group for group in holders[label] if group not in sides]
            if free and not held[split][label]:
                give(free[0 if split == "train" else -1], split)
    for group in order:
        if group not in sides:
            give(group, min(fractions, key=lambda split: cost(group, split)))
    return [sides[group] for group in groups]
