"""The one decoder: from a file's bytes to the 8-bit pixels that a network sees."""

import io
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from upath import UPath

from raytrain.data.options import Resize
from raytrain.data.pixels import dicom, tiff
from raytrain.data.pixels.colour import GRID, colour_fault, saturation
from raytrain.data.pixels.intensity import Levels, Range, Scaling, check_size, range_fault, scale
from raytrain.errors import InputError

Source = UPath | Path | bytes | np.ndarray

# Pillow knows more formats, some of which run other programs.
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "GIF", "WEBP", "PPM", "JPEG2000", "AVIF")
_TOO_LARGE = "too large an image; tile it or scale it down"


@dataclass(frozen=True)
class Preprocessing:
    """How a file becomes a model's input. The defaults are what a model means that was saved without the field."""

    image_size: int
    channels: int
    resize: Resize = "stretch"
    intensity_range: Range | None = None
    """The values shown as black and white in deep images. Without it, each image's own."""
    shared_range: bool = False
    """Whether the range was left to the training images. Unlike a chosen one, it gives way to a DICOM file's window."""
    saturation_range: Range = (0.0, 1.0)
    """An image with less colour, or more, is unlike all training images and gets no answer."""
    decoder: int = 1

    def __post_init__(self) -> None:
        for name in ("intensity_range", "saturation_range"):
            if getattr(self, name) is not None:  # JSON gives it back as a list
                object.__setattr__(self, name, tuple(getattr(self, name)))

    @property
    def scaling(self) -> Scaling:
        return Scaling(self.intensity_range, self.shared_range, self.decoder)

    def fault(self, saturation: float, levels: Levels) -> str:
        """Why the model's answer for such an image would mean nothing. Empty for an image that it can take."""
        if levels.digest and self.intensity_range and (fault := range_fault(levels, self.intensity_range)):
            return fault
        return colour_fault(saturation, self.saturation_range)


@dataclass(frozen=True)
class Decoded:
    """An upright, full-size `image`, of mode L unless it has colour, and what its file said about it."""

    image: Image.Image
    saturation: float
    format: str
    mode: str
    levels: Levels = field(default_factory=Levels)
    patient: str = ""
    unused_channels: int = 0


def read_image(source: Source, preprocessing: Preprocessing) -> np.ndarray:
    """The (size, size, channels) uint8 pixels that training has for this file. InputError says why there are none."""
    decoded = decode(source, preprocessing.scaling)
    if fault := preprocessing.fault(decoded.saturation, decoded.levels):
        raise InputError(fault)
    return prepare(decoded.image, preprocessing)


def prepare(image: Image.Image, preprocessing: Preprocessing) -> np.ndarray:
    return with_channels(to_square(image, preprocessing.image_size, preprocessing.resize), preprocessing.channels)


def decode(source: Source, scaling: Scaling) -> Decoded:
    try:
        if isinstance(source, np.ndarray):
            return _from_samples(tiff.Samples(source), "NPZ", scaling)
        with _open(source) as file:
            start = file.read(dicom.HEADER_BYTES)
            if not start:
                raise InputError("the file is empty")
            if dicom.is_dicom(start):
                pixels, levels, mode, patient = dicom.decode(start + file.read(), scaling)
                return Decoded(*_with_saturation(Image.fromarray(pixels)), "DICOM", mode, levels, patient)
            page = tiff.read(file) if tiff.is_tiff(start) and scaling.decoder > 1 else None
            if isinstance(page, tiff.Samples):
                return _from_samples(page, "TIFF", scaling)
            return _decode_picture(file, page, scaling)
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


def _decode_picture(file: IO[bytes], page: int | None, scaling: Scaling) -> Decoded:
    image: Image.Image = Image.open(file, formats=_FORMATS)
    if page:
        image.seek(page)
    mode = image.mode
    format_ = "JPEG" if image.format == "MPO" else str(image.format)  # a camera's JPEG, with a preview as a frame
    check_size(*image.size, frames=1 if format_ == "JPEG" or page is not None else getattr(image, "n_frames", 1))
    if scaling.decoder > 1 and (samples := _deep_colour(file, image)):
        return _from_samples(samples, format_, scaling)
    inverted = getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == tiff.WHITE_IS_ZERO
    ImageOps.exif_transpose(image, in_place=True)
    levels = Levels()
    if mode.startswith(("I", "F")):
        pixels, levels = scale(np.asarray(image), scaling, 0 if inverted else None)
        image = Image.fromarray(pixels)
    elif image.has_transparency_data:
        image = image.convert("RGBA")
        if scaling.decoder == 1 or _is_alpha(np.asarray(image.getchannel("A")), 255):
            image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image)
    return Decoded(*_with_saturation(image), format_, mode, levels)


def _deep_colour(file: IO[bytes], image: Any) -> tiff.Samples | None:
    """The samples of a PNM, PNG or JPEG 2000 file of which Pillow would keep only the upper 8 bits."""
    if image.format == "PPM" and image.mode == "RGB":
        codec, _, offset, arguments = image.tile[0]
        if codec == "ppm" and arguments[-1] > 255:
            file.seek(offset)
            values = np.frombuffer(file.read(), ">u2", 3 * image.width * image.height)
            return tiff.Samples(values.reshape(image.height, image.width, 3))
    if image.format not in ("PNG", "JPEG2000") or image.mode not in ("RGB", "RGBA"):
        return None
    file.seek(0)
    content = file.read()
    bits = content[24] if image.format == "PNG" else content[content.index(b"\xff\x4f\xff\x51") + 42] % 128 + 1
    if bits <= 8:
        return None
    import imagecodecs

    values, alpha = (imagecodecs.png_decode if image.format == "PNG" else imagecodecs.jpeg2k_decode)(content), None
    if values.shape[-1] in (2, 4) and _is_alpha(values[..., -1], 2**bits - 1):
        alpha = values[..., -1] / (2**bits - 1)
    colours = values[..., :3] if values.shape[-1] > 2 else values[..., 0]
    return tiff.Samples(colours, alpha, orientation=image.getexif().get(ExifTags.Base.Orientation, 1))


def _is_alpha(channel: np.ndarray, opaque: int) -> bool:
    """A channel that would leave the whole image faint holds something else."""
    return not 0 < channel.max() < opaque / 2


def _from_samples(samples: tiff.Samples, format_: str, scaling: Scaling) -> Decoded:
    values, levels = _upright(samples.values, samples.orientation), Levels()
    alpha = None if samples.alpha is None else _upright(samples.alpha, samples.orientation)
    if values.dtype == np.uint8:
        pixels = values if samples.mirror is None else 255 - values
    else:
        pixels, levels = scale(values, scaling, samples.mirror, None if alpha is None else alpha == 0)
    if alpha is not None and alpha.min() < 1:
        pixels = (pixels.T * alpha.T.clip(0, 1)).T.round().astype(np.uint8)
    image, found = _with_saturation(Image.fromarray(pixels))
    found = found if values.dtype == np.uint8 else saturation(values)  # which no range changes
    return Decoded(image, found, format_, values.dtype.name, levels, "", samples.unused_channels)


def _upright(values: np.ndarray, orientation: int) -> np.ndarray:
    """As EXIF numbers them."""
    values = values.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else values
    return values[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def _with_saturation(image: Image.Image) -> tuple[Image.Image, float]:
    """In mode L if it has no colour at all, else RGB."""
    if image.mode == "L":
        return image, 0.0
    image = image if image.mode == "RGB" else image.convert("RGB")
    if found := saturation(np.asarray(image.resize((GRID, GRID), Image.Resampling.NEAREST))):
        return image, found
    red, green, blue = image.split()
    return red if red.tobytes() == green.tobytes() == blue.tobytes() else image, 0.0
