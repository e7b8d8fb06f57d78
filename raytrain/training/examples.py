"""Labelled inputs, fetched a batch at a time."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch

from raytrain.statistics.intervals import patient_numbers

if TYPE_CHECKING:
    from raytrain.data import Dataset

RESIDENT_SHARE_OF_GPU = 0.1


@dataclass(frozen=True)
class Examples:
    fetch: Callable[[torch.Tensor], torch.Tensor]
    """From positions, on the device, to inputs there."""
    targets: torch.Tensor

    def __len__(self) -> int:
        return len(self.targets)

    @classmethod
    def held(cls, inputs: torch.Tensor, targets: torch.Tensor) -> Examples:
        return cls.of_rows(_placed(inputs, targets.device), torch.arange(len(inputs)), targets)

    @classmethod
    def of_rows(cls, inputs: torch.Tensor, rows: torch.Tensor, targets: torch.Tensor) -> Examples:
        """`inputs` are on the targets' device, or on the CPU."""
        rows = rows.to(inputs.device)

        def fetch(positions: torch.Tensor) -> torch.Tensor:
            return inputs.index_select(0, rows[positions.to(rows.device)]).to(targets.device, non_blocking=True)

        return cls(fetch, targets)

    def positions(self) -> torch.Tensor:
        return torch.arange(len(self), device=self.targets.device)

    def shuffled(self, seed: int) -> torch.Tensor:
        return torch.randperm(len(self), generator=torch.Generator().manual_seed(seed)).to(self.targets.device)

    def sample(self, count: int, seed: int) -> Examples:
        chosen = self.shuffled(seed)[:count]
        return Examples(lambda positions: self.fetch(chosen[positions]), self.targets[chosen])


@dataclass(frozen=True)
class Splits:
    """Which rows of the pixel cache are in which split, and their classes."""

    rows: Mapping[str, np.ndarray]
    targets: np.ndarray
    num_classes: int
    patients: np.ndarray = field(default_factory=lambda: np.zeros(0, int))

    @classmethod
    def of(cls, dataset: Dataset, fold: int) -> Splits:
        rows = {split: dataset.rows(split, fold=fold) for split in ("train", "val", "test")}
        patients = patient_numbers(dataset.table.group[dataset.table.fold == fold].to_numpy())
        return cls(rows, dataset.targets(), len(dataset.classes), patients)

    @property
    def sizes(self) -> dict[str, int]:
        return {split: len(rows) for split, rows in self.rows.items()}

    def stratified_sample(self, split: str, count: int, seed: int) -> np.ndarray:
        """Rows in an order of which every beginning has the classes' shares, and some of each."""
        rows = np.random.default_rng(seed).permutation(self.rows[split])
        classes = pd.Series(rows).groupby(self.targets[rows])
        return rows[np.argsort((classes.cumcount() / classes.transform("size")).to_numpy(), kind="stable")[:count]]

    def examples(self, split: str, pixels: Path, device: torch.device) -> Examples:
        """`split` may join several, as `train+val` does."""
        chosen = np.concatenate([self.rows[name] for name in split.split("+")])
        targets = torch.tensor(self.targets[chosen], device=device)
        return Examples.of_rows(open_pixels(pixels, device), torch.tensor(chosen), targets)


@lru_cache(maxsize=2)
def open_pixels(path: Path, device: torch.device) -> torch.Tensor:
    """The cache mapped into memory, where all of a node's workers share it."""
    with warnings.catch_warnings(action="ignore"):  # that the array is read-only
        return _placed(torch.from_numpy(np.load(path, mmap_mode="r")), device)


def _placed(inputs: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copied to a GPU that has ample room, and otherwise left where it is."""
    if device.type == "cuda" and inputs.nbytes < RESIDENT_SHARE_OF_GPU * torch.cuda.mem_get_info(device)[0]:
        return inputs.to(device)
    return inputs
