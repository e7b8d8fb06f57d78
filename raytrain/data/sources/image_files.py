"""Finding the image files under a folder, local or remote."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from upath import UPath

from raytrain.data.pixels import dicom
from raytrain.errors import InputError
from raytrain.files import Place, is_local, locate

REMOTE_THREADS = 32
OVERLAY_SUFFIX = ".gradcam.png"
"""What `predict --explain` writes, often beside the scans."""

_READABLE = "jpg|jpeg|jpe|jfif|png|tif|tiff|bmp|gif|webp|avif|pbm|pgm|ppm|pnm|jp2|j2k|jpx|dcm|dicom|ima"
# These are images too, so they are reported as unreadable and not skipped as if they were notes.
_UNSUPPORTED = r"heic|heif|jxl|svs|ndpi|nii|nii\.gz|nrrd|mha"
_IMAGE = re.compile(rf"\.({_READABLE}|{_UNSUPPORTED})$", re.IGNORECASE)
_MAYBE_DICOM = re.compile(r"[^.]*|.*\.(\d+|dcm|dicom|ima|dic|img)", re.IGNORECASE)
_CLUTTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information", "lost+found", "dicomdir"}


class Stamp(NamedTuple):
    """What changes when a file does."""

    size: int
    version: str


MISSING = Stamp(-1, "")


def find_images(places: Iterable[Place]) -> Iterator[UPath]:
    """Each file as given, even a missing one, and the images under each folder in sorted order."""
    for place in places:
        path = locate(place)
        if kind_of(path) == "folder":
            yield from (path / name for name in walk(path))
        else:
            yield path


def kind_of(path: UPath) -> str:
    """`folder`, `file` or `missing`."""
    try:
        return "folder" if path.is_dir() else "file" if path.exists() else "missing"
    except Exception as error:  # each cloud's client has its own errors
        raise InputError(f"Cannot reach {path}: {error}") from error


def walk(root: UPath) -> dict[str, Stamp]:
    """The images under `root` by relative path, sorted, without hidden files, system clutter, overlays and notes."""
    try:
        files = dict(_walk_local(root.path, "", ()) if is_local(root) else _walk_remote(root))
        unsure = [name for name in files if not _IMAGE.search(name) and may_be_dicom(name)]
        with ThreadPoolExecutor(1 if is_local(root) else REMOTE_THREADS) as pool:
            marked = pool.map(lambda name: files[name].size > 0 and _starts_as_dicom(root / name), unsure)
            dicoms = {name for name, is_dicom in zip(unsure, marked, strict=True) if is_dicom}
    except Exception as error:  # each cloud's client has its own errors
        raise InputError(f"Cannot list {root}: {error}") from error
    return {name: files[name] for name in sorted(files) if _IMAGE.search(name) or name in dicoms}


def may_be_dicom(path: str) -> bool:
    """Going by the name alone."""
    return bool(_MAYBE_DICOM.fullmatch(path.rpartition("/")[2]))


def stamp_of(path: UPath) -> Stamp:
    try:
        return _local_stamp(path.path) if is_local(path) else _remote_stamp(path.fs.info(path.path))
    except OSError:
        return MISSING


def below(root: UPath, name: str) -> UPath:
    """`root / name`, with `..` resolved in a bucket as a disk would resolve it."""
    if is_local(root) or ".." not in name:
        return root / name
    return locate(f"{root.protocol}://{posixpath.normpath(f'{root.path}/{name}')}")


def is_clutter(name: str) -> bool:
    return name.startswith((".", "~$")) or name.endswith(OVERLAY_SUFFIX) or name.lower() in _CLUTTER


def _walk_local(folder: str, prefix: str, ancestors: tuple[str, ...]) -> Iterator[tuple[str, Stamp]]:
    real = os.path.realpath(folder)
    if real in ancestors:  # a link back to a folder above
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if is_clutter(entry.name):
                continue
            if entry.is_dir():
                yield from _walk_local(entry.path, f"{prefix}{entry.name}/", (*ancestors, real))
            elif entry.is_file() or entry.is_symlink():
                yield prefix + entry.name, _local_stamp(entry.path)


def _walk_remote(root: UPath) -> Iterator[tuple[str, Stamp]]:
    prefix = root.path.rstrip("/") + "/"
    for path, details in root.fs.find(root.path, detail=True).items():
        name = path.removeprefix(prefix)
        if details["type"] == "file" and not any(map(is_clutter, name.split("/"))):
            yield name, _remote_stamp(details)


def _local_stamp(path: str) -> Stamp:
    try:
        status = os.stat(path)
    except OSError, ValueError:  # the latter for a name that no file here can have
        return MISSING
    return Stamp(status.st_size, f"{status.st_mtime_ns} {status.st_ctime_ns}")  # copying can preserve mtime


def _remote_stamp(details: dict) -> Stamp:
    return Stamp(details["size"], str(details.get("ETag") or details.get("etag") or details.get("mtime")))


def _starts_as_dicom(path: UPath) -> bool:
    return dicom.is_dicom(path.fs.cat_file(path.path, start=0, end=dicom.HEADER_BYTES))
