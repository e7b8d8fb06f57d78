"""The one decoder: from a file's bytes to the 8-bit pixels that a network sees."""

import io
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from upath import UPath

from raytrain.data import dicom
from raytrain.data.intensity import Range, check_size, to_eight_bits
from raytrain.data.options import Resize
from raytrain.errors import InputError

Source = UPath | Path | bytes | np.ndarray

# Pillow knows more formats, some of which run other programs.
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "GIF", "WEBP", "PPM", "JPEG2000", "AVIF")
_TIFF_PHOTOMETRIC, _WHITE_IS_ZERO = 262, 0
_TOO_LARGE = "too large an image; tile it or scale it down"


@dataclass(frozen=True)
class Preprocessing:
    """How a file becomes a model's input. The fields mean what they do in `DataOptions`."""

    image_size: int
    channels: int
    resize: Resize = "stretch"
    intensity_range: Range | None = None

    def __post_init__(self) -> None:
        if self.intensity_range is not None:  # JSON gives it back as a list
            object.__setattr__(self, "intensity_range", tuple(self.intensity_range))


@dataclass(frozen=True)
class Decoded:
    """An upright, full-size `image`, of mode L unless it has colour, and what its file said about it."""

    image: Image.Image
    format: str
    mode: str
    patient: str = ""


def read_image(source: Source, preprocessing: Preprocessing) -> np.ndarray:
    """The (size, size, channels) uint8 pixels that training has for this file. InputError says why there are none."""
    return prepare(decode(source, preprocessing.intensity_range).image, preprocessing)


def prepare(image: Image.Image, preprocessing: Preprocessing) -> np.ndarray:
    return with_channels(to_square(image, preprocessing.image_size, preprocessing.resize), preprocessing.channels)


def decode(source: Source, intensity_range: Range | None) -> Decoded:
    try:
        if isinstance(source, np.ndarray):
            pixels = source if source.dtype == np.uint8 else to_eight_bits(source, intensity_range)
            return Decoded(_grey_if_colourless(Image.fromarray(pixels)), "NPZ", source.dtype.name)
        with _open(source) as file:
            start = file.read(dicom.HEADER_BYTES)
            if not start:
                raise InputError("the file is empty")
            if dicom.is_dicom(start):
                pixels, mode, patient = dicom.decode(start + file.read(), intensity_range)
                return Decoded(_grey_if_colourless(Image.fromarray(pixels)), "DICOM", mode, patient)
            return _decode_picture(file, intensity_range)
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError("no such file") from error
    except UnidentifiedImageError as error:
        raise InputError(f"damaged, or not one of {', '.join(_FORMATS)} or DICOM") from error
    except Image.DecompressionBombError as error:
        raise InputError(_TOO_LARGE) from error
    except Exception as error:  # decoders meet damaged files with errors of every type
        reason = getattr(error, "strerror", None) or " ".join(str(error).split()) or type(error).__name__
        raise InputError(f"cannot be read: {reason}") from error


def size_fault(path: str) -> str:
    """Why a local picture is too large, from its header alone, or nothing."""
    with suppress(Exception):  # any other fault is for `decode` to name
        try:
            with Image.open(path, formats=_FORMATS) as image:
                check_size(*image.size, frames=1)
        except InputError as error:
            return str(error)
        except Image.DecompressionBombError:
            return _TOO_LARGE
    return ""


def to_square(image: Image.Image, size: int, resize: Resize) -> Image.Image:
    if resize == "crop":
        return ImageOps.fit(image, (size, size), Image.Resampling.BILINEAR)
    if resize == "stretch":
        return image.resize((size, size), Image.Resampling.BILINEAR)
    width, height = (max(1, round(side * size / max(image.size))) for side in image.size)
    square = Image.new(image.mode, (size, size))
    square.paste(image.resize((width, height), Image.Resampling.BILINEAR), ((size - width) // 2, (size - height) // 2))
    return square


def from_square(square: Image.Image, size: tuple[int, int], resize: Resize) -> Image.Image:
    """The way back from `to_square`, to an image of `size`. What a crop left out is zero."""
    if resize == "stretch":
        return square.resize(size, Image.Resampling.BILINEAR)
    if resize == "pad":
        return ImageOps.fit(square, size, Image.Resampling.BILINEAR)
    return ImageOps.pad(square, size, Image.Resampling.BILINEAR)


def with_channels(image: Image.Image, channels: int) -> np.ndarray:
    return np.atleast_3d(np.array(image.convert("L" if channels == 1 else "RGB")))


def _open(source: UPath | Path | bytes) -> IO[bytes]:
    """A local file is read as it is needed, so an oversized one never is. A remote one takes a single request."""
    if isinstance(source, Path):
        return source.open("rb")
    return io.BytesIO(source if isinstance(source, bytes) else source.read_bytes())


def _decode_picture(file: IO[bytes], intensity_range: Range | None) -> Decoded:
    image: Image.Image = Image.open(file, formats=_FORMATS)
    mode = image.mode
    format_ = "JPEG" if image.format == "MPO" else str(image.format)  # a camera's JPEG, with a preview as a frame
    check_size(*image.size, frames=1 if format_ == "JPEG" else getattr(image, "n_frames", 1))
    inverted = getattr(image, "tag_v2", {}).get(_TIFF_PHOTOMETRIC) == _WHITE_IS_ZERO
    ImageOps.exif_transpose(image, in_place=True)
    if mode.startswith(("I", "F")):
        pixels = to_eight_bits(np.asarray(image), intensity_range)
        image = Image.fromarray(255 - pixels if inverted else pixels)
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return Decoded(_grey_if_colourless(image), format_, mode)


def _grey_if_colourless(image: Image.Image) -> Image.Image:
    if image.mode == "L":
        return image
    image = image.convert("RGB")
    red, green, blue = image.split()
    return red if red.tobytes() == green.tobytes() == blue.tobytes() else image
