"""Predicting with the training's own preprocessing."""

import logging
import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from torch import nn
from upath import UPath

from raytrain.console import show_notices
from raytrain.data import find_images, read_image
from raytrain.errors import InputError
from raytrain.files import Place, is_local, locate
from raytrain.models.architectures import Shape
from raytrain.models.scratch import build_network
from raytrain.store import RunFolder
from raytrain.store.catalog import Catalog, Network
from raytrain.training.examples import Examples
from raytrain.training.hardware import Hardware
from raytrain.training.loop import compute_outputs

logger = logging.getLogger(__name__)

BLOCK = 256
"""Images read ahead and answered together."""

Images = Place | Iterable[Place]


def load_model(run: Place, model: str | None = None, *, device: str | None = None) -> "Model":
    """A run's recommended model, or the one named: a member, a combiner, or a grid's `architecture/stopper`."""
    show_notices()
    folder = RunFolder(locate(run))
    if folder.exists() or not (folder.path / "models.json").exists():  # an MLflow model has the catalogue alone
        RunFolder.open(run)
    catalog = Catalog.read(folder.path)
    name = model or catalog.recommended
    if name is None:
        raise InputError(f"{folder.path} holds no model: nothing in it has finished well.")
    return Model(folder.path, catalog, name, device or ("cuda" if torch.cuda.is_available() else "cpu"))


class Model:
    def __init__(self, folder: UPath, catalog: Catalog, name: str, device: str) -> None:
        self.name, self.classes, self.preprocessing = name, catalog.classes, catalog.preprocessing
        self._combiner, self._hardware = catalog.combiner(name), Hardware.choose(device, "fp32")
        shape = Shape(len(self.classes), self.preprocessing.channels, self.preprocessing.image_size)
        self._networks = {
            member: _load(catalog.networks[member], folder, shape).to(self._hardware.device)
            for member in self._combiner.members
        }
        if not all(catalog.networks[member].validated for member in self._networks):
            logger.warning(f"{name} is unvalidated: it trained on the validation images too.")

    def predict(self, images: Images) -> pd.DataFrame:
        """A row for each image in the given files and folders: `path`, `prediction`, `p_<class>` and `error`.

        A file that cannot be read has its reason in `error`, and no prediction.
        """
        return pd.concat(self.stream(images), ignore_index=True)

    def stream(self, images: Images) -> Iterator[pd.DataFrame]:
        """The same rows a block at a time, in memory that does not grow with their number."""
        places = [images] if isinstance(images, str | os.PathLike | UPath) else images
        paths, is_empty = iter(find_images(places)), True
        ahead: deque[tuple[list[UPath], list[Future[np.ndarray | str]]]] = deque()
        with ThreadPoolExecutor() as pool:
            while (block := list(islice(paths, BLOCK))) or ahead:
                if block:
                    ahead.append((block, [pool.submit(self._read, path) for path in block]))
                if len(ahead) > 1 or not block:
                    is_empty = False
                    ready, reads = ahead.popleft()
                    yield _named(self._answer([read.result() for read in reads]), ready)
        if is_empty:
            raise InputError("No images were found in the given folders.")

    def predict_files(self, contents: Sequence[bytes]) -> pd.DataFrame:
        """Like `predict`, for the contents of image files, and without `path`."""
        return self._answer([self._read(content) for content in contents])

    def _read(self, source: UPath | bytes) -> np.ndarray | str:
        """The pixels, or why there are none."""
        try:
            return read_image(source, self.preprocessing)
        except InputError as error:
            return str(error)

    def _answer(self, reads: Sequence[np.ndarray | str]) -> pd.DataFrame:
        readable = [row for row, read in enumerate(reads) if not isinstance(read, str)]
        probabilities, names = np.full((len(reads), len(self.classes)), np.nan), np.full(len(reads), None)
        if readable:
            pixels = torch.from_numpy(np.stack([reads[row] for row in readable]))
            examples = Examples.held(pixels, torch.zeros(len(pixels), device=self._hardware.device))
            logits = {
                member: compute_outputs(network, examples, self._hardware).numpy()
                for member, network in self._networks.items()
            }
            probabilities[readable] = self._combiner.probabilities(logits)
            names[readable] = np.array(self.classes, dtype=object)[self._combiner.choices(logits)]
        table = pd.DataFrame(probabilities, columns=[f"p_{label}" for label in self.classes])
        table.insert(0, "prediction", names)
        return table.assign(error=[read if isinstance(read, str) else None for read in reads])


def _named(table: pd.DataFrame, paths: Sequence[UPath]) -> pd.DataFrame:
    """With each path first, relative to the working folder where it lies below that."""
    here = os.getcwd().rstrip(os.sep) + os.sep
    table.insert(0, "path", [str(path).removeprefix(here) if is_local(path) else str(path) for path in paths])
    for row in table.dropna(subset="error").itertuples():
        logger.warning(f"Cannot read {row.path}: {row.error}")
    return table


def _load(network: Network, folder: UPath, shape: Shape) -> nn.Module:
    with torch.random.fork_rng(devices=[]):
        if network.kind == "member":
            from raytrain.models.member import Member  # imports timm

            model: nn.Module = Member(network.architecture, shape)
        else:
            model = build_network(network.architecture, shape)
    path = folder / network.weights
    try:
        model.load_state_dict(safetensors.torch.load(path.read_bytes()))
    except (OSError, RuntimeError, safetensors.SafetensorError) as error:
        raise InputError(f"Cannot load the weights {path}: {' '.join(str(error).split())[:200]}") from error
    return model
