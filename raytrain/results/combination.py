"""The votes and the stack over an ensemble's finished members. Nothing here is given the test split."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError

from raytrain.combining import Combiner, HardVote, SoftVote, Stack, progressive_validation
from raytrain.combining.combiners import Logits
from raytrain.files import write_bytes
from raytrain.results.folds import answer
from raytrain.results.recommendation import recommend
from raytrain.statistics.scores import score
from raytrain.stopping import Epoch
from raytrain.store.folder import RunFolder
from raytrain.store.records import to_json

STACK_IMAGES = 5000
"""Of the training images, at most, that a grid's models answer for the stack to be fitted on."""


@dataclass(frozen=True)
class Combination:
    """`combination.json`, of which each fold has its own."""

    basis: str
    """What it was made from. It is made again only when this changes."""
    combiners: dict[str, dict[str, Any]]
    recommended: str
    ranking: list[str]
    progressive: dict[str, list[float]]
    """By vote, the validation score of the top 1, 2, … n members."""
    stack_history: list[Epoch] = field(compare=False)
    prefers_stack: bool = False
    """Whether `recommend` chose. Without it, the model with the best validation score was taken."""

    @property
    def stack_weights(self) -> dict[str, float]:
        """For each member, the mean over classes of the weight on its own logit."""
        stack = self.combiners[Stack.name]
        blocks = np.hsplit(np.array(stack["weight"]), len(stack["members"]))
        return {name: float(block.diagonal().mean()) for name, block in zip(stack["members"], blocks, strict=True)}


def combination_of(
    folder: RunFolder, fold: int, val: Logits, make_stack: Callable[[], tuple[Stack, list[Epoch]]], settings: list[Any]
) -> Combination:
    """`settings` are all that the stack depends on, beside the logits."""
    path = folder.path / (f"combination-fold{fold}.json" if folder.num_folds > 1 else "combination.json")
    checksums = {member: float(np.abs(logits).sum(dtype=float)) for member, logits in val.items()}
    basis = json.dumps([checksums, *settings])
    with suppress(FileNotFoundError, ValidationError):
        if (saved := TypeAdapter(Combination).validate_json(path.read_bytes())).basis == basis:
            return saved
    combination = _combine(folder, fold, val, *make_stack(), basis)
    write_bytes(path, to_json(combination))
    return combination


def _combine(folder: RunFolder, fold: int, val: Logits, stack: Stack, history: list[Epoch], basis: str) -> Combination:
    metric, members = folder.settings.selection_metric, list(val)
    val_targets = folder.images_in("val", fold).target.to_numpy()

    def validate(combiner: Combiner) -> float:
        value = score(val_targets, answer(combiner, val), folder.info.positive)[metric]
        return round(float(np.nan_to_num(value)), 12)  # equal counts are a tie, however summed

    votes = {vote.name: progressive_validation(vote, members, validate) for vote in (HardVote, SoftVote)}
    combiners = {name: vote for name, (vote, _) in votes.items()} | {stack.name: stack}
    singles = {member: SoftVote([member]) for member in members}
    answers = {name: answer(model, val) for name, model in (singles | combiners).items()}
    del answers[HardVote.name]  # shares of a vote are no probabilities
    groups = folder.images_in("val", fold).group.to_numpy()
    return Combination(
        basis=basis,
        combiners={name: asdict(combiner) for name, combiner in combiners.items()},
        recommended=recommend(answers, val_targets, groups, metric) if members[1:] else members[0],
        ranking=sorted(members, key=lambda member: -validate(singles[member])),
        progressive={name: curve for name, (_, curve) in votes.items()},
        stack_history=history,
        prefers_stack=True,
    )
