"""What a unit is."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from raytrain.config import Settings
from raytrain.stopping import Rule
from raytrain.store.records import UnitRecord
from raytrain.training.recipes import Recipe

if TYPE_CHECKING:
    from torch import nn

    from raytrain.models.architectures import Shape
    from raytrain.training.examples import Splits
    from raytrain.training.hardware import Hardware
    from raytrain.training.outcome import Training
    from raytrain.training.worker_group import WorkerGroup


@dataclass(frozen=True)
class Inputs:
    """What a worker has for training a unit. `pixels` are by image size."""

    settings: Settings
    splits: Splits
    pixels: Mapping[int, Path]
    pretrained_weights: Path | None
    pretrained_digest: str
    hardware: Hardware
    group: WorkerGroup


class Workload(NamedTuple):
    """Numbers of images."""

    trained: int
    scored: int
    scored_in_fp32: int


@dataclass(frozen=True, kw_only=True)
class Unit(ABC):
    """One training of one network, which Ray Tune or Ray Train can run."""

    overhead_seconds: ClassVar[tuple[float, float]]
    """The least and the most that starting and ending one takes."""

    id: str
    title: str
    """What progress lines call it."""
    network: str
    """Units that share this name train the same kind of network, from the same weights."""
    architecture: str
    fold: int
    recipe: Recipe
    max_epochs: dict[int, int]
    """By stage."""
    records: tuple[UnitRecord, ...]
    """Those that it is to finish."""
    identity: dict[str, Any] | None = None
    """The settings that may change while it is unfinished, and that its checkpoint must share."""

    @property
    def rules(self) -> list[Rule]:
        return [record.rule for record in self.records if record.rule]

    @abstractmethod
    def is_known(self) -> bool:
        """Whether the network is known to work, so that it can be measured without making its weights."""

    @abstractmethod
    def build(self, shape: Shape, pretrained_weights: Path | None = None) -> nn.Module: ...

    def check(self, model: nn.Module) -> None:  # noqa: B027
        """Refuse a network that this unit cannot train."""

    @abstractmethod
    def start(self, inputs: Inputs, finished: Collection[Rule | None]) -> Training:
        """`finished` are the rules whose results an earlier attempt has saved."""

    def completed(self, record: UnitRecord) -> UnitRecord:
        """With what only the unit knows of it."""
        return record

    @abstractmethod
    def workload(self, split_sizes: Mapping[str, int], epochs: Mapping[int, int]) -> Workload:
        """Of training for so many `epochs` in each stage."""
