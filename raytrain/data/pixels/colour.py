"""How much colour an image has, and whether a model has seen that much."""

import numpy as np

from raytrain.data.pixels.intensity import Range

STRAY_SHARE = 0.001
"""Fewer grey images than this among colour ones, or the reverse, do not make a mix."""

GRID = 32
"""The side of the grid of pixels that is looked at."""

_GREY = 0.02  # compression noise and small coloured marks stay below this saturation
_COLOURFUL = 0.1


def saturation(values: np.ndarray) -> float:
    """The share of the brightness that is colour, from 0 for grey to 1."""
    if values.ndim == 2:
        return 0.0
    grid = values[:: max(1, values.shape[0] // GRID), :: max(1, values.shape[1] // GRID)]
    bands = np.ascontiguousarray(grid.T, np.float64)
    top = bands.max(axis=0)
    return float(min(1, np.nansum(top - bands.min(axis=0)) / (np.nansum(np.abs(top)) or 1)))


def fit_saturation(training: np.ndarray, channels: int) -> Range:
    """The saturations that a model takes, given those of its training images."""
    least, usual, most = np.quantile(training, [STRAY_SHARE, 0.5, 1 - STRAY_SHARE], method="inverted_cdf")
    needs_colour = channels == 3 and usual > _GREY
    return min(float(least) / 4, _GREY) if needs_colour else 0.0, _COLOURFUL if most < _GREY else 1.0


def colour_fault(found: float, taken: Range) -> str:
    if found < taken[0]:
        return "it is grey, but the model trained only on colour images"
    if found > taken[1]:
        return "it is in colour, but the model trained only on grey images; if it is a tinted scan, save it as grey"
    return ""
