"""Predictions with an overlay of each image that shows what the answer rests on."""

import io
import logging
import re
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch
from PIL import Image
from upath import UPath

from raytrain.data.options import Resize
from raytrain.data.pixels.cache import digest_of
from raytrain.data.pixels.decoder import decode, from_square, prepare
from raytrain.data.sources.image_files import OVERLAY_SUFFIX
from raytrain.errors import InputError
from raytrain.files import Place, locate, shown, write_bytes
from raytrain.inference.extras import require_extra
from raytrain.inference.gradcam import GradCam, last_feature_maps, peaking_at_one
from raytrain.inference.networks import Networks, noise

if TYPE_CHECKING:
    from raytrain.inference.model import Images, Model

logger = logging.getLogger(__name__)

LARGEST_BATCH = 16
"""Whole images wait in memory beside their gradients."""
PEAK_OPACITY = 0.6


def explained(model: Model, images: Images, out: Place) -> Iterator[pd.DataFrame]:
    """`Model.stream`, with each readable image's overlay written to the folder `out` and named in `overlay`."""
    require_extra("explain", "Grad-CAM")
    folder = locate(out)
    if folder.is_file():
        raise InputError(f"--explain takes a folder, and {folder} is a file.")
    cams = _cams(model)
    for paths, table in model.blocks(images):
        readable = np.flatnonzero(table.error.isna()).tolist()
        overlays = {row: folder / _name(paths[row], model) for row in readable}
        classes = pd.Index(model.classes).get_indexer(table.prediction)
        for rows in map(list, batched(readable, min(model.batch_size, LARGEST_BATCH), strict=False)):
            _write(model, cams, [paths[row] for row in rows], classes[rows], [overlays[row] for row in rows])
        yield table.assign(overlay=pd.Series(shown(overlays.values()), readable, dtype=object))


def overlay(image: Image.Image, heat: np.ndarray, resize: Resize) -> Image.Image:
    """`image` at its own size, tinted from clear through blue to red as `heat`, over the square, goes from 0 to 1."""
    from matplotlib import colormaps

    levels = np.linspace(0, 1, 256)
    tint = from_square(Image.fromarray((255 * heat).round().astype(np.uint8)), image.size, resize)
    tint.putpalette(colormaps["turbo"](0.9 * levels, alpha=PEAK_OPACITY * levels, bytes=True).tobytes(), "RGBA")
    return Image.alpha_composite(image.convert("RGBA"), tint.convert("RGBA")).convert("RGB")


def _cams(model: Model) -> list[GradCam]:
    loaded = Networks(model.folder, model.catalog, model.name).to(model.hardware.device)
    example = noise(1, model.preprocessing).to(model.hardware.device)
    cams = [GradCam(network, last_feature_maps(network, example)) for network in loaded.networks]
    lacking = ", ".join(member for member, cam in zip(loaded.members, cams, strict=True) if not cam.layers)
    reason = (
        f"Grad-CAM needs a network that has attention blocks or convolutional feature maps, which {lacking} does not"
    )
    if not any(cam.layers for cam in cams):
        raise InputError(f"{reason}. Choose another model with --model, or predict without --explain.")
    if lacking:
        logger.warning(f"{reason}. The overlays show the other members only.")
    return [cam for cam in cams if cam.layers]


def _name(path: UPath, model: Model) -> str:
    """The same for the same file and model, and for nothing else."""
    stem = re.sub(r"[^\w.-]+", "_", path.stem).lstrip(".")[:50]
    return f"{stem}-{digest_of([ascii(str(path)), model.folder, model.name])[:12]}{OVERLAY_SUFFIX}"


def _write(model: Model, cams: list[GradCam], paths: list[UPath], classes: np.ndarray, targets: list[UPath]) -> None:
    preprocessing, device = model.preprocessing, model.hardware.device

    def save(image: Image.Image, heat: np.ndarray, target: UPath) -> None:
        file = io.BytesIO()
        overlay(image, heat, preprocessing.resize).save(file, "PNG", compress_level=1, icc_profile=None)
        write_bytes(target, file.getvalue())

    with ThreadPoolExecutor() as pool:
        images = list(pool.map(lambda path: decode(path, preprocessing.scaling).image, paths))
        pixels = torch.from_numpy(np.stack([prepare(image, preprocessing) for image in images])).to(device)
        with model.hardware.computing(), warnings.catch_warnings(action="ignore"):  # that pixels have no gradient
            maps = torch.stack([cam.maps(pixels, torch.tensor(classes, device=device)) for cam in cams])
        list(pool.map(save, images, peaking_at_one(maps.sum(dim=0)).cpu().numpy(), targets))
