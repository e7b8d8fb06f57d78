"""A command at work on a run folder that it holds."""

from dataclasses import dataclass

from raytrain.data import Dataset
from raytrain.store.folder import RunFolder


@dataclass(frozen=True)
class Session:
    folder: RunFolder
    lock: str
    dataset: Dataset
    deadline: float
    """When the command's budget ends, in seconds since 1970."""
