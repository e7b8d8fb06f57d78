"""Where a run's settings are not the papers'."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from raytrain.config import Section, Settings
from raytrain.config.changes import flatten
from raytrain.config.schema import PAPER_ARCHITECTURES, PAPER_LEARNING_RATES, PAPER_MEMBERS
from raytrain.report.document import Table
from raytrain.stopping import Entropy, Patience
from raytrain.training.recipes import USUAL_FINETUNING
from raytrain.units.member import paper_finetune_epochs, plan_members

USUAL_RATES = "; ".join(
    f"{rate:g}{f' with a layer decay of {decay:g}' * (decay < 1)} for {kind}"
    for kind, (rate, decay) in USUAL_FINETUNING.items()
)
BOTH_PAPERS = {
    "precision": "fp32",
    "selection_metric": "accuracy",
    "data.leakage": "keep",
    "data.folds": 1,
    "data.given_split": "use",
    "calibration.temperature": False,
    "calibration.sensitivity": None,
}
PAPERS: dict[Section, dict[str, Any]] = {
    "grid": BOTH_PAPERS
    | {"data.image_size": 100, "data.group_by": "image", "data.val_fraction": 0.2}
    | {"grid.architectures": list(PAPER_ARCHITECTURES), "grid.learning_rates": list(PAPER_LEARNING_RATES)}
    | {"grid.stoppers": [Patience().describe(), Entropy().describe()], "grid.paired": False, "grid.repeats": 1}
    | {"grid.batch_size": 128, "grid.batchnorm_images": 0, "grid.class_weights": "none"},
    "ensemble": BOTH_PAPERS
    | {"data.image_size": 224, "ensemble.members": [f"{name}.tv_in1k" for name in PAPER_MEMBERS]}
    | {"ensemble.stack_epochs": 15, "ensemble.stack_learning_rate": 1e-3},
}
PAPER_RECIPE: dict[str, Any] = (
    {"batch_size": 32, "optimizer": "adamw", "weight_decay": 0.01, "class_weights": "none", "schedule": "plateau"}
    | {"head_epochs": 30, "head_learning_rate": 1e-3, "feature_views": 30, "finetune_learning_rate": 1e-4}
    | {"augmentation.min_crop_area": 0.08, "augmentation.horizontal_flip": True, "augmentation.vertical_flip": False}
    | {"stopper": None, "warmup_epochs": 0, "max_gradient_norm": None}
)


def find_departures(settings: Settings) -> pd.DataFrame:
    """A row for each `setting` whose value in this `run` is not the one in the `paper`."""
    own = dict(flatten(settings.written())) | {
        "grid.stoppers": [rule.describe() for rule in settings.grid.stoppers],
        "ensemble.members": [member.name for member in settings.ensemble.members],
    }
    rows = [
        (key, _shown(own[key]), _shown(value)) for key, value in PAPERS[settings.section].items() if own[key] != value
    ]
    if settings.section == "ensemble":
        rows += dict.fromkeys(_of_members(settings))
    return pd.DataFrame(rows, columns=["setting", "run", "paper"])


def departures_table(settings: Settings) -> Table:
    rows = find_departures(settings)
    caption = "Departures from the paper that are in force in this run."
    return Table("departures", caption, rows, {"Setting": rows.setting, "This run": rows.run, "Paper": rows.paper}, 3)


def _of_members(settings: Settings) -> Iterator[tuple[str, str, str]]:
    planned = [member for member in plan_members(settings) if member.fold == 0]
    for member, written in zip(planned, settings.ensemble.members, strict=True):
        own, its_own = dict(flatten(member.identity)), dict(flatten(written.own))
        own["finetune_learning_rate"] = own["finetune_learning_rate"] or USUAL_RATES
        for key, value in (PAPER_RECIPE | {"finetune_epochs": paper_finetune_epochs(member.architecture)}).items():
            if own[key] != value:
                yield (
                    f"{key} of {member.network}" if key in its_own else f"ensemble.{key}",
                    _shown(own[key]),
                    _shown(value),
                )


def _shown(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{key}: {item}" for key, item in value.items())
    if not isinstance(value, list):
        return "not set" if value is None else str(value).lower()
    if len(value) > 6 and isinstance(value[0], float):
        return f"{len(value)} from {min(value):g} to {max(value):g}"
    return ", ".join(map(str, value))
