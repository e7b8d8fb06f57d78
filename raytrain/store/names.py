"""The names of run folders, units and models."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from upath import UPath

from raytrain.config import Config
from raytrain.files import locate
from raytrain.stopping import Rule
from raytrain.training.recipes import Cell

RECOMMENDED = "recommended"
"""With folds, the name of the model that is made of each fold's own choice."""


def default_folder(before: Sequence[str], data: UPath, config: Config = None) -> UPath:
    """Where results go without `--out`: named after the data and the settings, so that a command finds it again."""
    names = [*before, *([data.parent.name, data.stem] if data.is_file() else [data.name])]
    names += [locate(config).stem] if config and not isinstance(config, Mapping) else []
    return locate("runs") / re.sub(r"[^\w.-]+", "_", "-".join(name.strip() for name in names))


def short_digest(text: str, length: int = 6) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def slug(name: str) -> str:
    """`name` made safe as a file name on any system, and still unique."""
    safe = re.sub(r"[^a-z0-9_.-]+", "-", name.lower()).strip("-.")[:80]
    return safe if safe == name else f"{safe}-{short_digest(name)}"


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


def rule_labels(rules: Iterable[Rule | None]) -> dict[Rule | None, str]:
    """What tables call each rule: its name, with its settings where two share a name."""
    distinct = list(dict.fromkeys(filter(None, rules)))
    uses = Counter(rule.name for rule in distinct)
    return {rule: rule.describe(in_full=True) if uses[rule.name] > 1 else rule.name for rule in distinct}
