"""The units of work that settings ask for, and the names under which they are kept."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from raytrain.combining import COMBINERS
from raytrain.config.fields import build
from raytrain.config.loading import merge
from raytrain.config.schema import RecipeSettings, Settings, recipe_values
from raytrain.errors import InputError
from raytrain.stopping import Rule
from raytrain.training.recipes import Cell, TrainedOn, derive_seed

RECOMMENDED = "recommended"
"""With folds, the name of the model that is made of each fold's own choice."""


def slug(name: str) -> str:
    """`name` made safe as a file name on any system, and still unique."""
    safe = re.sub(r"[^a-z0-9_.-]+", "-", name.lower()).strip("-.")[:80]
    return safe if safe == name else f"{safe}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def in_fold(model: str, fold: int, num_folds: int) -> str:
    """The name of one fold's model."""
    return f"{model}/fold{fold}" if num_folds > 1 else model


def member_id(label: str, fold: int) -> str:
    """As in `trial_id`, fold 0 goes unmentioned: a run without folds has only that one."""
    return slug(in_fold(label, fold, num_folds=fold + 1))


def trial_id(cell: Cell) -> str:
    fold = f"-fold{cell.fold}" if cell.fold else ""
    protocol = "" if cell.trained_on == "train" else "-unvalidated"
    return f"{slug(cell.architecture)}-lr{cell.learning_rate!r}-r{cell.repeat}{fold}{protocol}"


def unit_id(cell: Cell, rule: Rule) -> str:
    return f"{trial_id(cell)}-{slug(rule.describe())}"


def rule_labels(rules: Iterable[Rule]) -> dict[Rule, str]:
    """What tables call each rule: its name, with its settings where two share a name."""
    distinct = list(dict.fromkeys(rules))
    uses = Counter(rule.name for rule in distinct)
    return {rule: rule.describe(in_full=True) if uses[rule.name] > 1 else rule.name for rule in distinct}


@dataclass(frozen=True)
class PlannedTrial:
    cell: Cell
    rules: tuple[Rule, ...]

    @property
    def id(self) -> str:
        return trial_id(self.cell)


def plan_trials(settings: Settings) -> list[PlannedTrial]:
    """One trial for each cell and set of training images, shared by all the rules that train on those.

    The folds of a cell have one seed, and so differ in their images alone.
    """
    grid = settings.grid
    sharing: dict[TrainedOn, list[Rule]] = {}
    for rule in grid.stoppers:
        sharing.setdefault("train" if grid.paired or rule.needs_validation else "train+val", []).append(rule)
    return [
        PlannedTrial(Cell(*place, derive_seed(settings.seed, *place), trained_on, fold), tuple(rules))
        for place in product(grid.architectures, grid.learning_rates, range(grid.repeats))
        for fold in range(settings.data.folds)
        for trained_on, rules in sharing.items()
    ]


@dataclass(frozen=True)
class PlannedMember:
    label: str
    architecture: str
    weights: str | None
    recipe: RecipeSettings
    seed: int
    fold: int = 0
    num_folds: int = 1

    @property
    def id(self) -> str:
        return member_id(self.label, self.fold)

    @property
    def title(self) -> str:
        """What progress lines and notices call it."""
        return in_fold(self.label, self.fold, self.num_folds)

    @property
    def weights_file(self) -> Path | None:
        return Path(self.weights).expanduser().absolute() if self.weights else None

    def written(self) -> dict[str, Any]:
        """All that decides what it learns, as in a settings file. A weights file may move, so is left out."""
        return {"name": self.architecture} | recipe_values(self.recipe)


def paper_finetune_epochs(architecture: str) -> int:
    return 30 if "inception" in architecture else 20


def plan_members(settings: Settings) -> list[PlannedMember]:
    """Each member once for each fold."""
    shared, folds, members = recipe_values(settings.ensemble), settings.data.folds, []
    for member in settings.ensemble.members:
        values = merge(shared, member.own)
        if values["finetune_epochs"] is None:
            values["finetune_epochs"] = paper_finetune_epochs(member.name)
        recipe = build(
            RecipeSettings, values | {"class_weights": values["class_weights"] or settings.usual_class_weights}
        )
        if not recipe.head_epochs and not recipe.finetune_epochs:
            raise InputError(f"{member.label} would not train: head_epochs and finetune_epochs are both 0.")
        if recipe.batch_size < 2 * settings.ensemble.workers_per_member:
            raise InputError(f"{member.label}: batch_size {recipe.batch_size} gives a worker fewer than two images.")
        if member.label in COMBINERS:
            raise InputError(f"A member's alias cannot be {member.label}, which names a combiner.")
        if folds > 1 and re.fullmatch(rf"{RECOMMENDED}|.*/fold\d+", member.label):
            raise InputError(f"A member's alias cannot be {member.label}, which names a model of the folds.")
        seed = derive_seed(settings.seed, member.label)
        members += [
            PlannedMember(member.label, member.name, member.weights, recipe, seed, fold, folds) for fold in range(folds)
        ]
    return members
