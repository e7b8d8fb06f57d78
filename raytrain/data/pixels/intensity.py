"""Rules that every format shares: which images are taken, and how deep ones become 8-bit."""

import hashlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from raytrain.errors import InputError

Range = tuple[float, float]

MAX_PIXELS = 80_000_000
DECODER = 2
"""Decoder 1 is that of raytrain 0.2. Its models keep it, faults included, since they learnt from its pixels."""

_SATURATED = (65535, 32767, -32768)
_TAIL = 0.01


@dataclass(frozen=True)
class Scaling:
    """The fields mean what they do in `Preprocessing`."""

    intensity_range: Range | None
    shared_range: bool
    decoder: int = DECODER


class Levels(NamedTuple):
    """What a shared range needs to know of one image: a deep image's own values, or a DICOM file's window."""

    low: float = np.nan
    high: float = np.nan
    median: float = np.nan
    digest: str = ""
    """Of the values. Only the images that take the shared range have one."""


def check_size(width: int, height: int, *, frames: int) -> None:
    """Refuse from the header, before any pixel is decoded."""
    if width * height > MAX_PIXELS:
        raise InputError(
            f"too large an image: {width:,} × {height:,} is over {MAX_PIXELS:,} pixels; tile it or scale it down"
        )
    if frames > 1:
        raise InputError(f"a multi-frame file of {frames} frames; save each frame that you want as its own image")


def scale(
    values: np.ndarray, scaling: Scaling, mirror: float | None = None, padding: np.ndarray | None = None
) -> tuple[np.ndarray, Levels]:
    """A deep image in 8 bits. If its low values are white, `mirror - values` is the same image with them black."""
    if padding is not None and padding.all():
        padding = None
    if not scaling.shared_range:
        pixels = to_eight_bits(
            values, scaling.intensity_range or _ends(values if padding is None else values[~padding])
        )
        return pixels if mirror is None else 255 - pixels, Levels()
    values = values.astype(np.float64) if mirror is None else mirror - values.astype(np.float64)
    if np.array_equal(narrow := values.astype(np.float32), values, equal_nan=True):
        values = narrow  # half the memory, and the same digest whichever type the file has
    if padding is not None:
        values[padding] = np.nan
    if values.ndim == 3 and np.array_equal(values[..., :2], values[..., 1:], equal_nan=True):
        values = values[..., 0]
    levels = _levels(np.ascontiguousarray(values))
    return to_eight_bits(values, scaling.intensity_range or (levels.low, levels.high)), levels


def to_eight_bits(values: np.ndarray, shown: Range) -> np.ndarray:
    """`values` scaled linearly so that `shown` runs from 0 to 255. NaN is black."""
    scaled = values.astype(np.result_type(values.dtype, np.float32))
    low, high = shown
    scaled -= low
    scaled *= 255 / ((high - low) or 1)
    return np.nan_to_num(scaled.clip(0, 255, out=scaled), copy=False).round().astype(np.uint8)


def fit_range(lows: np.ndarray, highs: np.ndarray) -> Range:
    """The range that holds those of some images, without a stray image's that is on quite another scale."""
    ends = np.concatenate([lows, highs])
    usual = np.quantile(lows, _TAIL, method="higher"), np.quantile(highs, 1 - _TAIL, method="lower")
    low, high = _ends(_near(ends, *usual) if usual[0] < usual[1] else ends)
    return low, high if high > low else low + 1


def range_fault(levels: Levels, shared: Range) -> str:
    """Why an image cannot be on the scale of the training images, or nothing."""
    low, high = shared
    is_fractions = 0 <= levels.low < levels.high <= 1 and high - low > 255
    if is_fractions or not _near(np.array([levels.median]), low, high).size:
        return (
            f"its values run from {levels.low:g} to {levels.high:g}, but the model trained on {low:g} to {high:g}; "
            "save it on the scale of the training images"
        )
    return ""


def _levels(values: np.ndarray) -> Levels:
    """Hot and dead pixels are left out: values far from both the bulk of the image and every 3 × 3 patch of it."""
    lowest, highest = _ends(values)
    trusted = np.isfinite(values) & ~np.isin(values, np.array(_SATURATED, values.dtype))
    sample = values[trusted] if trusted.any() else np.array([lowest, highest])
    low, median, high = np.quantile(sample[:: 1 + len(sample) // 100_000], [_TAIL, 0.5, 1 - _TAIL])
    known = np.where(trusted, values, np.nan)
    low = float(np.fmin.reduce(_over_patches(np.maximum, known), axis=None, initial=low))
    high = float(np.fmax.reduce(_over_patches(np.minimum, known), axis=None, initial=high))
    digest = hashlib.sha256(str(values.shape).encode())
    digest.update(values.data)
    return Levels(*_ends(_near(values, low, high) if low < high else sample), float(median), digest.hexdigest()[:32])


def _over_patches(pick: np.ufunc, values: np.ndarray) -> np.ndarray:
    rows = pick(pick(values[:-2], values[1:-1]), values[2:])
    return pick(pick(rows[:, :-2], rows[:, 1:-1]), rows[:, 2:])


def _near(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Those no further from a range than it is wide."""
    return values[(values >= 2 * low - high) & (values <= 2 * high - low)]


def _ends(values: np.ndarray) -> Range:
    finite = values[np.isfinite(values)]
    if not finite.size:
        raise InputError("no pixel has a finite value")
    return float(finite.min()), float(finite.max())
