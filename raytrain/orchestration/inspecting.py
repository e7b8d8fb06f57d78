"""What a job would read, without Ray or training."""

from collections.abc import Mapping
from typing import Any

from raytrain.config import Config, load_settings
from raytrain.files import Place
from raytrain.inspection import Inspection, inspect_data


def inspect(data: Place, config: Config = None, *, overrides: Mapping[str, Any] | None = None) -> Inspection:
    """What would be read, how it would be split, and what is wrong with it."""
    settings = load_settings("grid", config, overrides)
    inspection = inspect_data(data, settings.data, seed=settings.seed)
    if refusal := settings.calibration.refusal(inspection.survey.classes):
        inspection.problems.append(refusal)
    return inspection
