"""MedMNIST's `.npz` files, streamed so that they need not fit in memory."""

import math
import zipfile
from collections.abc import Iterator, Sequence
from functools import partial
from typing import IO

import numpy as np
from upath import UPath

from raytrain.data.pixels.intensity import check_size
from raytrain.data.sources.entries import Entry, Listing, split_named, tidy
from raytrain.data.sources.image_files import stamp_of
from raytrain.errors import InputError


def list_arrays(source: UPath) -> Listing:
    """An image's path is its array and its index there, as in `train_images/0000012`."""
    stamp = stamp_of(source)
    entries = []
    try:
        with source.open("rb") as file, zipfile.ZipFile(file) as archive:
            keys = [name.removesuffix(".npy") for name in archive.namelist()]
            for key in (key for key in keys if key.endswith("images")):
                prefix = key.removesuffix("images")
                split = split_named(prefix)
                if f"{prefix}labels" not in keys or (prefix and not split):
                    raise InputError(f"{key} needs a name like train_images, and train_labels beside it")
                labels = _labels(archive, f"{prefix}labels", _header(archive.open(f"{key}.npy"), key)[0][0])
                entries += [Entry(f"{key}/{index:07}", label, stamp, split) for index, label in enumerate(labels)]
    except (zipfile.BadZipFile, ValueError, OSError) as error:
        raise InputError(f"Cannot read {source}: {error}.") from error
    if not entries:
        raise InputError(f"{source} has no images in arrays named like train_images; it holds {', '.join(keys)}.")
    return Listing(source, sorted(entries), partial(_images, source))


def _labels(archive: zipfile.ZipFile, key: str, num_images: int) -> list[str]:
    labels = np.lib.format.read_array(archive.open(f"{key}.npy"), allow_pickle=False)
    if labels.shape not in ((num_images,), (num_images, 1)):
        raise InputError(f"{key} has shape {labels.shape}, but each of {num_images:,} images needs exactly one label")
    if labels.dtype.kind == "f":
        if not (np.isfinite(labels) & (labels == labels.round())).all():
            raise InputError(f"{key} must be whole numbers or text")
        labels = labels.astype(np.int64)
    names = [tidy(label) for label in labels.ravel().astype(str).tolist()]
    if "" in names:
        raise InputError(f"{key}[{names.index('')}] is blank")
    return names


def _header(member: IO[bytes], key: str) -> tuple[tuple[int, ...], np.dtype]:
    first_version = np.lib.format.read_magic(member) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if first_version else np.lib.format.read_array_header_2_0
    shape, fortran_order, dtype = read(member)
    if len(shape) < 3 or shape[3:] not in ((), (1,), (3,)) or dtype.kind not in "buif":
        raise InputError(f"{key} is {dtype} of shape {shape}, not 2D images as (count, height, width[, 1 or 3])")
    if fortran_order:
        raise InputError(f"{key} is in Fortran order; save it through numpy.ascontiguousarray")
    check_size(shape[2], shape[1], frames=1)
    return shape[:3] if shape[3:] == (1,) else shape, dtype


def _images(source: UPath, paths: Sequence[str]) -> Iterator[np.ndarray]:
    wanted = set(paths)
    try:
        with source.open("rb") as file, zipfile.ZipFile(file) as archive:
            for key in dict.fromkeys(path.rpartition("/")[0] for path in paths):
                member = archive.open(f"{key}.npy")
                (length, *shape), dtype = _header(member, key)
                for index in range(length):
                    content = member.read(math.prod(shape) * dtype.itemsize)
                    if f"{key}/{index:07}" in wanted:
                        yield np.frombuffer(content, dtype).reshape(shape)
    except Exception as error:  # zipfile, zlib and numpy each have their own
        raise InputError(f"Cannot read {source}: {error}.") from error
