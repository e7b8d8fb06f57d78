"""Decode each image once, and keep what was learnt and the resized pixels for later runs.

pixels/<source>/<state of its files>/facts.parquet, near_copies.npy, <content>-<size>.npy

A shared range is known only after the split, so the scan holds each deep image in its own range. `apply_range` then
decodes those again, into a copy of the pixels.
"""

import hashlib
import logging
import os
import shutil
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import pandas as pd
import PIL
from filelock import FileLock
from PIL import Image
from upath import UPath

from raytrain.data.notes import Notes, count
from raytrain.data.options import DataOptions, Resize
from raytrain.data.pixels.colour import STRAY_SHARE
from raytrain.data.pixels.decoder import Preprocessing, Source, decode, to_square, with_channels
from raytrain.data.pixels.intensity import Levels, Scaling
from raytrain.data.pixels.unreadable import refuse_oversized
from raytrain.data.sources.entries import Listing
from raytrain.data.sources.image_files import REMOTE_THREADS
from raytrain.data.split import near_copies
from raytrain.errors import InputError
from raytrain.files import cache_folder, is_local, replacing

logger = logging.getLogger(__name__)

_VERSION = 2  # raise it when decoding, the facts or the near-copy search change
_STATES_KEPT = 3  # a run that began before a file changed may still be reading an older one
_UNUSED_SECONDS = 30 * 24 * 3600

Options = DataOptions | Preprocessing


class Facts(NamedTuple):
    format: str = ""
    mode: str = ""
    width: int = 0
    height: int = 0
    digest: str = ""
    has_colour: bool = False
    patient: str = ""
    error: str = ""
    saturation: float = 0.0
    unused_channels: int = 0
    takes_range: bool = False
    """Whether a shared range applies to it. Its digest is then that of its values."""
    low: float = np.nan
    high: float = np.nan
    median: float = np.nan


@dataclass(frozen=True)
class Scan:
    facts: pd.DataFrame
    """The `Facts` of each entry of the listing."""
    near_copies: np.ndarray
    """Pairs of rows. The first of identical images stands for them all."""
    channels: int
    pixels: dict[int, Path]

    def table(self, listing: Listing) -> pd.DataFrame:
        """A row for each listed image: its `Entry` and its `Facts`."""
        return pd.concat([pd.DataFrame(listing.entries).drop(columns="stamp"), self.facts], axis=1)


def scan(source: UPath, listing: Listing, options: Options, sizes: Iterable[int], is_strict: bool) -> Scan:
    """If `is_strict`, an image that is too large is refused before anything is decoded."""
    files = (f"{entry.path} {entry.stamp.size} {entry.stamp.version}" for entry in listing.entries)
    state = digest_of([_VERSION, PIL.__version__, listing.root, _before_split(options), *files])
    folder = cache_folder() / "pixels" / digest_of([source]) / state
    sizes = sorted(set(sizes))
    with _locked(folder):
        known = _load(folder, listing, options, sizes)
        missing = [size for size in sizes if not (known and known.pixels[size].exists())]
        if known and not missing:
            return known
        if is_strict:
            refuse_oversized(listing)
        _prune(folder)
        return _build(folder, listing, options, sizes, missing)


def scan_for_model(source: UPath, listing: Listing, preprocessing: Preprocessing, is_strict: bool) -> Scan:
    """With the pixels and the errors that `read_image` gives."""
    scanned = scan(source, listing, preprocessing, [preprocessing.image_size], is_strict)
    errors = [
        row.error
        or preprocessing.fault(row.saturation, Levels(row.low, row.high, row.median, row.digest * row.takes_range))
        for row in scanned.facts.itertuples()
    ]
    return replace(apply_range(scanned, listing, preprocessing), facts=scanned.facts.assign(error=errors))


def apply_range(scanned: Scan, listing: Listing, preprocessing: Preprocessing) -> Scan:
    """With the deep images in the shared range."""
    rows = np.flatnonzero(scanned.facts["takes_range"])
    if not (len(rows) and preprocessing.intensity_range and scanned.pixels):
        return scanned
    own = scanned.pixels
    shared = {size: own[size].with_stem(f"{digest_of([own[size].stem, preprocessing.scaling])}-{size}") for size in own}
    with _locked(next(iter(own.values())).parent), ExitStack() as stack:
        arrays = {}
        for size in (size for size in own if not shared[size].exists()):
            scratch = shutil.copyfile(own[size], stack.enter_context(replacing(shared[size])))
            arrays[size] = np.load(scratch, mmap_mode="r+")
            stack.callback(arrays[size].flush)
        paths = [listing.entries[row].path for row in rows] if arrays else []
        squares_of = partial(_squares, preprocessing=preprocessing, sizes=list(arrays))
        for row, path, squares in zip(rows, paths, _map(squares_of, listing, paths), strict=False):
            if isinstance(squares, InputError):
                raise InputError(f"Cannot read {path} a second time: {squares}.")
            for array, square in zip(arrays.values(), squares, strict=True):
                array[row] = square
    return replace(scanned, pixels=shared)


def note_pixels(table: pd.DataFrame, scanned: Scan, options: DataOptions, notes: Notes) -> None:
    num_colour = int(table["has_colour"].sum())
    if scanned.channels == 1 and num_colour:
        notes.say(f"Reading {count(num_colour, 'colour image')} as grey; data.channels changes it.")
    elif 0 < num_colour < len(table):
        notes.say(f"Reading all images in colour, as {num_colour:,} of {len(table):,} have some.")
    if len(paths := table["path"][table["unused_channels"] > 0]):
        notes.warn(f"Skipped the channels beyond grey or red, green and blue in {count(len(paths), 'image')}.", paths)
    if options.intensity_range == "per_image":
        notes.say("Scaling each DICOM, 16-bit or float image to 8 bits by its own window or range.")
    elif not options.intensity_range and (num_windowed := int((table["low"].notna() & ~table["takes_range"]).sum())):
        notes.say(f"Showing {count(num_windowed, 'DICOM image')} in the window that each file gives.")


def digest_of(items: Iterable[object]) -> str:
    return hashlib.sha256("\0".join(map(str, items)).encode()).hexdigest()[:32]


def _before_split(options: Options) -> Scaling:
    return replace(options.scaling, intensity_range=None) if options.scaling.shared_range else options.scaling


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.parent / "lock"), warnings.catch_warnings(action="ignore"):  # decoders' remarks on tags
            folder.mkdir(exist_ok=True)
            os.utime(folder)
            yield
    except OSError as error:
        raise InputError(
            f"Cannot keep the pixel cache in {cache_folder()}: {error.strerror or error}. "
            "Set RAYTRAIN_CACHE to a writable folder with room."
        ) from error


def _load(folder: Path, listing: Listing, options: Options, sizes: list[int]) -> Scan | None:
    try:
        facts, pairs = pd.read_parquet(folder / "facts.parquet"), np.load(folder / "near_copies.npy")
    except OSError, ValueError, EOFError:
        return None
    # A failure may have been the network's, or a missing plug-in's.
    failed = [listing.entries[row].path for row in np.flatnonzero(facts["error"] != "")]
    if any(not again.error for again, _, _ in _examine_all(listing, failed, options, [])):
        return None
    return _describe(folder, facts, pairs, options, sizes)


def _describe(folder: Path, facts: pd.DataFrame, pairs: np.ndarray, options: Options, sizes: list[int]) -> Scan:
    channels = options.channels or (3 if facts["has_colour"].mean() > STRAY_SHARE else 1)
    content = digest_of([_VERSION, PIL.__version__, channels, options.resize, *facts["digest"].tolist()])
    return Scan(facts, pairs, channels, {size: folder / f"{content}-{size}.npy" for size in sizes})


def _build(folder: Path, listing: Listing, options: Options, sizes: list[int], missing: list[int]) -> Scan:
    paths = [entry.path for entry in listing.entries]
    logger.info("Reading %s.", count(len(paths), "image"))
    rows = []
    thumbnails = np.zeros((len(paths), near_copies.SIDE, near_copies.SIDE), np.uint8)
    with ExitStack() as stack:
        # The number of channels is known only at the end, so the pixels wait on disk until then.
        spools = [stack.enter_context(tempfile.TemporaryFile(dir=folder)) for _ in missing]
        for row, (found, thumbnail, squares) in enumerate(_examine_all(listing, paths, options, missing)):
            rows.append(found)
            thumbnails[row] = thumbnail
            for spool, square in zip(spools, squares, strict=True):
                spool.write(square)
        facts = pd.DataFrame(rows)
        distinct = np.flatnonzero(~facts["digest"].duplicated() & (facts["error"] == ""))
        pairs = near_copies.find_near_copies(thumbnails, distinct, partial(_read_again, listing, options))
        result = _describe(folder, facts, pairs, options, sizes)
        for size, spool in zip(missing, spools, strict=True):
            _write_pixels(result.pixels[size], spool, facts["has_colour"].tolist(), size, result.channels)
            spool.close()
    with replacing(folder / "near_copies.npy") as scratch, scratch.open("wb") as file:
        np.save(file, result.near_copies)
    with replacing(folder / "facts.parquet") as scratch:
        facts.to_parquet(scratch)
    return result


def _read_again(listing: Listing, options: Options, rows: Iterable[int]) -> Iterator[Image.Image]:
    sources = listing.open([listing.entries[row].path for row in rows])
    return (decode(source, _before_split(options)).image for source in sources)


def _examine_all(
    listing: Listing, paths: list[str], options: Options, sizes: list[int]
) -> Iterator[tuple[Facts, np.ndarray | int, list[bytes]]]:
    examine = partial(_examine, scaling=_before_split(options), resize=options.resize, sizes=sizes)
    return _map(examine, listing, paths)


def _map[Result](function: Callable[[Source], Result], listing: Listing, paths: list[str]) -> Iterator[Result]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    threads = min(cores, 16) if is_local(listing.root) else REMOTE_THREADS
    sources = listing.open(paths)
    pool = ThreadPoolExecutor(threads)
    try:
        while batch := list(islice(sources, 16 * threads)):  # bounds what waits in memory
            yield from pool.map(function, batch)
    finally:
        pool.shutdown(cancel_futures=True)


def _examine(
    source: Source, scaling: Scaling, resize: Resize, sizes: list[int]
) -> tuple[Facts, np.ndarray | int, list[bytes]]:
    """An image's facts, its thumbnail, and its pixels at each size. An unreadable one is black."""
    try:
        decoded = decode(source, scaling)
    except InputError as error:
        return Facts(error=str(error)), 0, [bytes(size * size) for size in sizes]
    image, levels = decoded.image, decoded.levels
    digest = hashlib.sha256(f"{image.mode} {image.size}".encode())
    digest.update(image.tobytes())
    facts = Facts(
        decoded.format,
        decoded.mode,
        *image.size,
        digest=levels.digest or digest.hexdigest()[:32],
        has_colour=image.mode == "RGB",
        patient=decoded.patient,
        saturation=decoded.saturation,
        unused_channels=decoded.unused_channels,
        takes_range=bool(levels.digest),
        low=levels.low,
        high=levels.high,
        median=levels.median,
    )
    return facts, near_copies.thumbnail(image), [to_square(image, size, resize).tobytes() for size in sizes]


def _squares(source: Source, preprocessing: Preprocessing, sizes: list[int]) -> list[np.ndarray] | InputError:
    try:
        image = decode(source, preprocessing.scaling).image
    except InputError as error:
        return error
    return [with_channels(to_square(image, size, preprocessing.resize), preprocessing.channels) for size in sizes]


def _write_pixels(path: Path, spool: IO[bytes], has_colour: list[bool], size: int, channels: int) -> None:
    spool.seek(0)
    with replacing(path) as scratch, scratch.open("wb") as file:
        shape = (len(has_colour), size, size, channels)
        np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": shape})
        for colour in has_colour:
            mode = "RGB" if colour else "L"
            content = spool.read(size * size * len(mode))
            if len(mode) != channels:
                content = with_channels(Image.frombytes(mode, (size, size), content), channels).tobytes()
            file.write(content)


def _prune(current: Path) -> None:
    """Remove this source's oldest states, any source's that are long unused, and what killed processes left."""
    for scratch in current.glob(".*.partial"):
        scratch.unlink()
    last_used = {}
    for folder in current.parent.parent.glob("*/*/"):
        try:
            last_used[folder] = folder.stat().st_mtime
        except FileNotFoundError:  # another process has just removed it
            continue
    own = sorted((folder for folder in last_used if folder.parent == current.parent), key=last_used.__getitem__)
    for folder, used in last_used.items():
        if folder != current and (folder in own[:-_STATES_KEPT] or time.time() - used > _UNUSED_SECONDS):
            shutil.rmtree(folder, ignore_errors=True)
