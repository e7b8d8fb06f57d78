"""MLflow as a mirror of the run folder. This is the only code that imports it, and only once there is work for it."""

from raytrain.tracking.destination import Destination
from raytrain.tracking.tracker import Tracker

__all__ = ["Destination", "Tracker"]
