"""The minutes of a `fit` run, which all its commands share."""

import math
import time
from dataclasses import dataclass

from raytrain.config import Settings

FROZEN_SECONDS, FROZEN_SHARE = 80, 0.25
"""The frozen backbones may take the longer of these, the second being a share of the minutes."""
CLOSING_SECONDS, REPORT_SECONDS, SECONDS_PER_IMAGE = 3, 5, 0.001
"""Kept for the tables and MLflow, for the report, and in both for each held-out image."""


@dataclass
class Clock:
    """Times are in seconds since 1970."""

    settings: Settings
    began: float
    """When the run would have begun, had it never paused or waited for a download."""
    held_out_images: int = 0
    stop: float = math.inf
    """When `resources.max_hours` ends this command."""

    @property
    def elapsed(self) -> float:
        return time.time() - self.began

    @property
    def end(self) -> float:
        return self.began + 60 * self.settings.fit.minutes

    @property
    def closing_seconds(self) -> float:
        fixed = CLOSING_SECONDS + REPORT_SECONDS * self.settings.report.automatic
        return fixed * (1 + (self.settings.data.folds - 1) / 5) + SECONDS_PER_IMAGE * self.held_out_images

    @property
    def end_of_training(self) -> float:
        return min(self.end - self.closing_seconds, self.stop)

    @property
    def frozen_seconds(self) -> float:
        left = self.end_of_training - time.time()
        return min(left, max(FROZEN_SECONDS, FROZEN_SHARE * left))

    def end_of_frozen(self) -> float:
        """For frozen backbones that start now."""
        return time.time() + self.frozen_seconds
