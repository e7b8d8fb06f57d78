"""The settings, and the plan of units that they resolve to."""

from raytrain.config.loading import Config, load_settings
from raytrain.config.schema import Job, Settings

__all__ = ["Config", "Job", "Settings", "load_settings"]
