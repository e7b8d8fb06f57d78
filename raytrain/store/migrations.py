"""The files of earlier formats, in today's form. They are converted as they are read, and records stay untouched."""

from typing import Any

import numpy as np
import pandas as pd

from raytrain.combining import logits_of
from raytrain.store.names import trial_id
from raytrain.training.recipes import Cell

FORMAT_VERSION = 3

RECIPE_BEFORE_3 = {"warmup_epochs": 0, "layer_decay": 1, "max_gradient_norm": None}
"""What members did before these were settings."""


def settings(written: dict[str, Any], images: pd.DataFrame) -> dict[str, Any]:
    """Those of a format before 3, with the behaviour of the time spelled out."""
    written["calibration"] = {"balance": False} | written.get("calibration", {})
    if "ensemble" in written:
        written["ensemble"] = RECIPE_BEFORE_3 | written["ensemble"]
    if images["mode"].str.match(r"I|F|MONOCHROME|float|int|uint[^8]").any():
        written["data"]["intensity_range"] = written["data"].get("intensity_range") or "per_image"
    return written


def record(content: dict[str, Any], file_name: str) -> dict[str, Any]:
    """Before format 3, trials and members each had a form of their own, without an id."""
    if "id" in content:
        return content
    if "cell" not in content:
        kind = "scratch" if content.get("grid_unit") else "member"
        return content | {"id": file_name, "unit": file_name, "kind": kind, "status": "ok"}
    cell = Cell(**content["cell"])
    recipe = {"name": cell.architecture, "learning_rate": cell.learning_rate, "repeat": cell.repeat}
    added = {"id": file_name, "unit": trial_id(cell), "kind": "scratch", "selected_stage": 2, "workers": 1}
    moved = {"recipe": recipe | {"stopper": content["rule_settings"]}, "histories": {2: content["history"]}}
    return content | vars(cell) | added | moved


def logits(outputs: pd.DataFrame) -> np.ndarray:
    """Before format 3, a trial kept probabilities."""
    return logits_of(outputs.to_numpy()) if outputs.columns[0].startswith("p_") else outputs.to_numpy()


def catalog(content: dict[str, Any]) -> dict[str, Any]:
    """Before format 3, only a network's name told its fold."""
    for name, network in content["networks"].items():
        _, has_fold, number = name.rpartition("/fold")
        network.setdefault("fold", int(number) if has_fold and number.isdigit() else 0)
    return content
