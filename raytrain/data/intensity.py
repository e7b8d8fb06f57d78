"""Rules that every format shares: which images are taken, and how deep ones become 8-bit."""

import numpy as np

from raytrain.errors import InputError

Range = tuple[float, float]

MAX_PIXELS = 80_000_000


def check_size(width: int, height: int, *, frames: int) -> None:
    """Refuse from the header, before any pixel is decoded."""
    if width * height > MAX_PIXELS:
        raise InputError(
            f"too large an image: {width:,} × {height:,} is over {MAX_PIXELS:,} pixels; tile it or scale it down"
        )
    if frames > 1:
        raise InputError(f"a multi-frame file of {frames} frames; save each frame that you want as its own image")


def to_eight_bits(values: np.ndarray, shown: Range | None) -> np.ndarray:
    """`values` scaled linearly so that `shown`, or else their own range, runs from 0 to 255. NaN is black."""
    scaled = values.astype(np.result_type(values.dtype, np.float32))
    if shown is None:
        finite = scaled[np.isfinite(scaled)]
        if not finite.size:
            raise InputError("no pixel has a finite value")
        shown = float(finite.min()), float(finite.max())
    low, high = shown
    scaled -= low
    scaled *= 255 / ((high - low) or 1)
    return np.nan_to_num(scaled.clip(0, 255, out=scaled), copy=False).round().astype(np.uint8)
