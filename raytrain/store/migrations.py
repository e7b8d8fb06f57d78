"""The files of earlier formats, in today's form. They are converted as they are read."""

from typing import Any

import pandas as pd

FORMAT_VERSION = 3

RECIPE_BEFORE_3 = {"warmup_epochs": 0, "layer_decay": 1, "max_gradient_norm": None}
"""What members did before these were settings."""


def settings(written: dict[str, Any], images: pd.DataFrame) -> dict[str, Any]:
    """Those of a format before 3, with the behaviour of the time spelled out."""
    written["calibration"] = {"balance": False} | written.get("calibration", {})
    if "ensemble" in written:
        written["ensemble"] = RECIPE_BEFORE_3 | written["ensemble"]
    if images["mode"].str.match(r"I|F|MONOCHROME|float|int|uint[^8]").any():
        written["data"]["intensity_range"] = written["data"]["intensity_range"] or "per_image"
    return written
