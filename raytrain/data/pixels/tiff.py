"""TIFF files: which page is the image, and which of its channels are colour or alpha."""

import logging
import operator
from typing import IO, TYPE_CHECKING, NamedTuple

import numpy as np

from raytrain.data.pixels.intensity import check_size

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # its remarks on tags name no file

WHITE_IS_ZERO, _RGB = 0, 2
_PREMULTIPLIED, _ALPHA = 1, 2
_UNSIGNED = 1


class Samples(NamedTuple):
    """Pixels as a file stores them."""

    values: np.ndarray
    """Grey, or three colours."""
    alpha: np.ndarray | None = None
    mirror: float | None = None
    orientation: int = 1
    unused_channels: int = 0


def is_tiff(start: bytes) -> bool:
    return start[:4] in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def read(file: IO[bytes]) -> Samples | int:
    """The image's samples, or the number of its page if it is an ordinary one, which Pillow reads."""
    from tifffile import TiffFile

    file.seek(0)
    with TiffFile(file, name="") as tiff:
        number, page = _main_page(tiff)
        if (
            max(map(operator.add, page.dataoffsets, page.databytecounts, strict=False), default=0)
            > tiff.filehandle.size
        ):
            raise ValueError("the TIFF file is truncated")
        has_extras = page.samplesperpixel > (3 if page.photometric == _RGB else 1)
        if page.photometric > _RGB or not (page.bitspersample > 8 or has_extras or page.sampleformat != _UNSIGNED):
            return number
        values = page.asarray(maxworkers=1).reshape(page.shaped)[:, 0]
        return _samples(np.dstack(list(values)) if len(values) > 1 else values[0], page)


def _main_page(tiff: TiffFile) -> tuple[int, TiffPage]:
    pages = [page.aspage() for page in tiff.pages]
    if not pages:
        raise ValueError("the TIFF file is truncated, or has no image")
    full = [number for number, page in enumerate(pages) if not (page.is_reduced or page.is_mask)] or [0]
    main, *others = (pages[number] for number in full)
    levels = {other.imagewidth for other in others if _is_smaller_copy(other, main)}
    stacked = (tiff.imagej_metadata or {}).get("images", 1)  # a large ImageJ stack has one page
    check_size(main.imagewidth, main.imagelength, frames=max(len(full) - len(levels), main.imagedepth, stacked))
    return full[0], main


def _is_smaller_copy(page: TiffPage, main: TiffPage) -> bool:
    """Not every program marks its thumbnails and pyramid levels. They have the same shape, at half the size or less."""
    factor = page.imagewidth / main.imagewidth
    return 2 * page.imagewidth <= main.imagewidth + 1 and abs(page.imagelength - factor * main.imagelength) <= 1.5


def _samples(channels: np.ndarray, page: TiffPage) -> Samples:
    top = 1 if channels.dtype.kind == "f" else 2**page.bitspersample - 1
    declared = page.extrasamples[-1] if page.extrasamples else None
    alpha = None
    if declared in (_PREMULTIPLIED, _ALPHA) and _is_drawn(channels[..., -1].copy(), top):
        channels, alpha = channels[..., :-1], channels[..., -1] / top if declared == _ALPHA else None
    values, used = (channels[..., :3], 3) if channels.shape[2] >= 3 else (channels[..., 0], 1)
    mirror = top if page.tags.valueof("PhotometricInterpretation") == WHITE_IS_ZERO else None  # only if it says so
    return Samples(values, alpha, mirror, page.tags.valueof("Orientation", 1), channels.shape[2] - used)


def _is_drawn(channel: np.ndarray, opaque: int) -> bool:
    """Programs call any fourth channel alpha. Real alpha has even, bright areas; a measured channel is dim or noisy."""
    even = np.ones(channel.shape, bool)
    even[1:, 1:] = (channel[1:, 1:] == channel[:-1, 1:]) | (channel[1:, 1:] == channel[1:, :-1])
    is_solid = even & (channel >= opaque / 2) & (channel <= opaque)
    return bool(3 * np.count_nonzero(is_solid) > np.count_nonzero(channel))
