"""The settings: their schema, and how they are read and compared."""

from raytrain.config.loader import Config, load_settings
from raytrain.config.schema import Section, Settings

__all__ = ["Config", "Section", "Settings", "load_settings"]
