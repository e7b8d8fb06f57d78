"""Predicting with the training's own preprocessing."""

import logging
import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import batched
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from upath import UPath

from raytrain.console import show_notices
from raytrain.data import find_images, read_image
from raytrain.errors import InputError
from raytrain.files import Place, locate, shown
from raytrain.inference.networks import Networks
from raytrain.inference.overlays import explained
from raytrain.statistics.scores import Predictions
from raytrain.store import RunFolder
from raytrain.store.catalog import Catalog
from raytrain.training.hardware import Hardware, dedicate_process

logger = logging.getLogger(__name__)

BATCHES_IN_A_BLOCK = 8
LARGEST_BATCH = 64
PIXELS_IN_A_CPU_BATCH = 400_000
"""Enough to reuse each weight many times, and few enough for the feature maps to stay in the cache."""

Images = Place | Iterable[Place]
Read = np.ndarray | str
"""An image's pixels, or why there are none."""


class _Answer(NamedTuple):
    prediction: str | None
    probabilities: list[float]
    decision_scores: list[float]
    error: str | None = None


def load_model(run: Place, model: str | None = None, *, device: str | None = None) -> Model:
    """A run's recommended model, or the one named: a member, a combiner, or a grid's `architecture/stopper`."""
    return Model(*find_model(run, model), device)


def find_model(run: Place, model: str | None) -> tuple[UPath, Catalog, str]:
    """The run's folder, its catalogue cut down to the model, and the model's name."""
    show_notices()
    folder = RunFolder(locate(run))
    if folder.exists() or not (folder.path / "models.json").exists():  # an MLflow model has the catalogue alone
        RunFolder.open(run)
    catalog = Catalog.read(folder.path)
    name = model or catalog.recommended
    if name is None:
        raise InputError(f"{folder.path} holds no model: nothing in it has finished well.")
    catalog = catalog.only(name)
    if not all(network.validated for network in catalog.networks.values()):
        logger.warning(f"{name} is unvalidated: it trained on the validation images too.")
    return folder.path, catalog, name


class Model:
    def __init__(self, folder: UPath, catalog: Catalog, name: str, device: str | None = None) -> None:
        device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        self.name, self.classes, self.preprocessing = name, catalog.classes, catalog.preprocessing
        self.folder, self.catalog, self.hardware = folder, catalog, Hardware.choose(device, "fp32")
        self._combiner = catalog.combiner(name)
        self._networks = Networks(folder, catalog, name).fold_batchnorm(self.preprocessing).to(self.hardware.device)
        fitting = max(1, PIXELS_IN_A_CPU_BATCH // self.preprocessing.image_size**2)
        self.batch_size = min(fitting, LARGEST_BATCH) if self.hardware.device.type == "cpu" else LARGEST_BATCH
        self._lanes = 1

    def take_over_process(self, most_lanes: int = 4) -> None:
        """For a process that does nothing else: this changes PyTorch's threads and the C library's allocator.

        On a CPU, batches then run side by side, which beats threads that wait for each other in every layer.
        """
        threads = torch.get_num_threads()
        self._lanes = min(threads, most_lanes) if self.hardware.device.type == "cpu" else 1
        dedicate_process(math.ceil(threads / self._lanes))

    def predict(self, images: Images) -> pd.DataFrame:
        """A row for each image in the given files and folders: `path`, `prediction`, `p_<class>` and `error`.

        A file that cannot be read, or is unlike all training images, has the reason in `error` and no prediction.
        """
        return pd.concat(self.stream(images), ignore_index=True)

    def stream(self, images: Images) -> Iterator[pd.DataFrame]:
        """The same rows a block at a time, in memory that does not grow with their number."""
        return (table for _, table in self.blocks(images))

    def explain(self, images: Images, out: Place) -> pd.DataFrame:
        """Like `predict`, and writes to the folder `out` a Grad-CAM overlay of each image, named in `overlay`."""
        return pd.concat(explained(self, images, out), ignore_index=True)

    def predict_files(self, contents: Sequence[bytes]) -> pd.DataFrame:
        """Like `predict`, for the contents of image files, and without `path`."""
        return self._table(self._all_answers(contents, self._read))

    def answer_pixels(self, pixels: np.ndarray, rows: Iterable[int]) -> Predictions:
        """For scoring: of some rows of an array of preprocessed images."""
        answers = self._all_answers(rows, pixels.__getitem__)
        decision_scores = np.array([answer.decision_scores for answer in answers])
        return Predictions(
            np.array([answer.probabilities for answer in answers]), decision_scores.argmax(axis=1), decision_scores
        )

    def logits(self, network: str, pixels: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Likewise those of one of its networks."""
        batches = batched(rows, self.batch_size, strict=False)
        return np.vstack([self._logits(pixels[list(batch)])[network] for batch in batches])

    def blocks(self, images: Images) -> Iterator[tuple[Sequence[UPath], pd.DataFrame]]:
        """Some of the files at a time, with their rows."""
        is_empty, paths = True, find_images([images] if isinstance(images, str | os.PathLike | UPath) else images)
        for block, answers in self._answers(paths, self._read):
            is_empty, table = False, self._table(answers)
            table.insert(0, "path", shown(block))
            for row in table.dropna(subset="error").itertuples():
                logger.warning(f"No answer for {row.path}: {row.error}")
            yield block, table
        if is_empty:
            raise InputError("No images were found in the given folders.")

    def _all_answers[Item](self, items: Iterable[Item], read: Callable[[Item], Read]) -> list[_Answer]:
        return [answer for _, answers in self._answers(items, read) for answer in answers]

    def _answers[Item](
        self, items: Iterable[Item], read: Callable[[Item], Read]
    ) -> Iterator[tuple[Sequence[Item], list[_Answer]]]:
        """A block is read while the one before it is computed."""
        readers, computers = ThreadPoolExecutor(), ThreadPoolExecutor(self._lanes)
        ahead: deque[tuple[Sequence[Item], list[Future[list[_Answer]]]]] = deque()

        def oldest() -> tuple[Sequence[Item], list[_Answer]]:
            block, batches = ahead.popleft()
            return block, [answer for batch in batches for answer in batch.result()]

        try:
            for block in batched(items, BATCHES_IN_A_BLOCK * self.batch_size, strict=False):
                reads = [readers.map(read, batch) for batch in batched(block, self.batch_size, strict=False)]
                ahead.append((block, [computers.submit(self._answer, batch) for batch in reads]))
                if len(ahead) > 1:
                    yield oldest()
            if ahead:
                yield oldest()
        finally:
            readers.shutdown(wait=False, cancel_futures=True)
            computers.shutdown(cancel_futures=True)

    def _read(self, source: UPath | bytes) -> Read:
        try:
            return read_image(source, self.preprocessing)
        except InputError as error:
            return str(error)

    def _answer(self, batch: Iterable[Read]) -> list[_Answer]:
        reads = list(batch)
        images = [read for read in reads if not isinstance(read, str)]
        answers, unknown = self._compute(np.stack(images)) if images else iter(()), [np.nan] * len(self.classes)
        return [_Answer(None, unknown, unknown, read) if isinstance(read, str) else next(answers) for read in reads]

    def _logits(self, pixels: np.ndarray) -> dict[str, np.ndarray]:
        with torch.no_grad(), self.hardware.computing():
            outputs = self._networks(torch.from_numpy(pixels).to(self.hardware.device))
        return {member: values.cpu().numpy() for member, values in outputs.items()}

    def _compute(self, pixels: np.ndarray) -> Iterator[_Answer]:
        logits = self._logits(pixels)
        probabilities, decision_scores = self._combiner.probabilities(logits), self._combiner.decision_scores(logits)
        labels = [self.classes[choice] for choice in decision_scores.argmax(axis=1)]
        return map(_Answer, labels, probabilities.tolist(), decision_scores.tolist(), strict=False)

    def _table(self, answers: list[_Answer]) -> pd.DataFrame:
        rows = [(answer.prediction, *answer.probabilities, answer.error) for answer in answers]
        return pd.DataFrame(rows, columns=["prediction", *(f"p_{label}" for label in self.classes), "error"])
