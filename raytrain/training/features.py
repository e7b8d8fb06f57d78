"""A frozen backbone's features, computed once and kept beside the pixel cache."""

import math
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import batched
from pathlib import Path
from statistics import median_low
from typing import TYPE_CHECKING

import numpy as np
import torch

from raytrain.files import replacing
from raytrain.training.examples import open_pixels
from raytrain.training.hardware import Hardware

if TYPE_CHECKING:
    from raytrain.models.classifier import Classifier

BATCH_SIZES = {"cpu": 8, "cuda": 128}
SECONDS_TO_JUDGE = 8


class OutOfTime(Exception):
    pass


class Features:
    """`key` names the backbone, its weights and its image size."""

    def __init__(self, model: Classifier, pixels: Path, key: str, deadline: float) -> None:
        self.model, self.pixels, self.key, self.deadline = model.eval(), pixels, key, deadline
        self._timings: list[float] = []

    def measure(self, hardware: Hardware) -> float:
        """Seconds per image, on one core or on the GPU. If too few batches were needed to tell, it times a few."""
        if len(self._timings) < 3:
            self.deadline = math.inf
            list(self._batches([0] * 4 * BATCH_SIZES[hardware.device.type], hardware))
        return median_low(self._timings)

    def of(self, rows: np.ndarray, hardware: Hardware) -> np.ndarray:
        """Raises OutOfTime once it is clear that the deadline cannot be met. What was computed until then is kept."""
        path = self.pixels.with_name(f"{self.pixels.stem}-{self.key}-{hardware.precision}.npz")
        known: dict[int, np.ndarray] = {}
        with suppress(FileNotFoundError), np.load(path) as saved:
            known = dict(zip(saved["rows"].tolist(), saved["features"], strict=True))
        started = time.time()
        missing, before = [row for row in rows.tolist() if row not in known], len(known)
        try:
            for batch, features in self._batches(missing, hardware):
                known.update(zip(batch, features, strict=True))
                spent, share = time.time() - started, (len(known) - before) / len(missing)
                if spent > SECONDS_TO_JUDGE and share < 0.5 and started + spent / share > self.deadline:
                    raise OutOfTime
        finally:
            if len(known) > before:
                with suppress(OSError), replacing(path) as scratch, scratch.open("wb") as file:
                    np.savez(file, rows=list(known), features=np.stack(list(known.values())))
        return np.stack([known[row] for row in rows.tolist()])

    def _batches(self, rows: list[int], hardware: Hardware) -> Iterator[tuple[list[int], np.ndarray]]:
        """On a CPU, batches side by side beat threads that wait for each other in every layer."""
        batches = list(map(list, batched(rows, BATCH_SIZES[hardware.device.type], strict=False)))
        threads = torch.get_num_threads()
        pool = ThreadPoolExecutor(
            threads if hardware.name == "cpu" else 1, initializer=partial(torch.set_num_threads, 1)
        )
        try:
            yield from zip(batches, pool.map(partial(self._compute, hardware=hardware), batches), strict=True)
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(threads)

    def _compute(self, rows: list[int], hardware: Hardware) -> np.ndarray:
        if (started := time.time()) > self.deadline:
            raise OutOfTime
        pixels = open_pixels(self.pixels, hardware.device)[rows].to(hardware.device)
        with torch.no_grad(), hardware.computing():
            features = self.model.features(pixels).float().cpu().numpy()
        self._timings.append((time.time() - started) / len(rows))
        return features
