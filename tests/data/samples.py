"""Small data sets made on the spot."""

import io
import zlib
from pathlib import Path

import numpy as np
import pydicom
import tifffile
from PIL import Image

from raytrain.data import DataOptions, Dataset, Preprocessing, load_dataset
from raytrain.data.pixels.intensity import DECODER

GREY, COLOUR = (Preprocessing(16, channels, shared_range=True, decoder=DECODER) for channels in (1, 3))
RAMP = np.arange(256, dtype=np.uint8).reshape(16, 16)
SAMPLES = Path(pydicom.__file__).parent / "data/test_files"


def encoded(image: Image.Image, format: str = "PNG", **settings) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, format, **settings)
    return buffer.getvalue()


def tiff(values: np.ndarray, **settings) -> bytes:
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, values, **settings)
    return buffer.getvalue()


def dicom(pixels: np.ndarray, photometric: str = "MONOCHROME2", **tags) -> bytes:
    """A CT slice whose values are 1,024 below `pixels`."""
    file = pydicom.dcmread(SAMPLES / "CT_small.dcm")
    del file.PixelPaddingValue
    file.set_pixel_data(pixels, photometric, 8 * pixels.itemsize, generate_instance_uid=False)
    file.update(tags)
    pydicom.filewriter.correct_ambiguous_vr(file, is_little_endian=True)
    buffer = io.BytesIO()
    file.save_as(buffer)
    return buffer.getvalue()


def noise(name: str, size: int = 12) -> Image.Image:
    """A picture that is like no other name's."""
    random = np.random.default_rng(zlib.crc32(name.encode()))
    return Image.fromarray(random.integers(0, 256, (size, size), np.uint8))


def scan(name: str) -> Image.Image:
    """A picture with an outline that all share and smooth detail of its own, as scans of one organ have."""
    y, x = np.mgrid[-1:1:200j, -1:1:200j]
    detail = np.asarray(noise(name, 20).resize((200, 200), Image.Resampling.BICUBIC))
    return Image.fromarray(np.where(x**2 + y**2 < 0.8, 80 + detail // 2, 0).astype(np.uint8))


def save(image: Image.Image, path: Path, **settings) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **settings)
    return path


def make(root: Path, *paths: str) -> Path:
    for path in paths:
        save(noise(path), root / path)
    return root


def classes(prefix: str = "", each: int = 10, names: tuple[str, ...] = ("ill", "well")) -> list[str]:
    return [f"{prefix}{name}/{index}.png" for name in names for index in range(each)]


def load(source, seed: int = 0, **options) -> Dataset:
    return load_dataset(source, DataOptions(**{"image_size": 8} | options), seed=seed)


def column(dataset: Dataset, name: str) -> dict:
    return dict(zip(dataset.table["path"], dataset.table[name], strict=True))


def sizes(dataset: Dataset) -> tuple[int, ...]:
    return tuple(len(dataset.rows(split)) for split in ("train", "val", "test"))


def said(dataset: Dataset) -> str:
    return "\n".join(dataset.audit["decisions"] + dataset.audit["warnings"])
