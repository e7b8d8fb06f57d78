"""Finding images that were saved again in another format or size, in time proportional to their number.

Scans of one organ all have the same outline, so images are compared by their detail: what is left of a small
thumbnail once its blurred self is taken away. Random projections of the detail give each image a signature. Sorting by
different parts of it brings copies side by side, and only neighbours are compared.
"""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
from PIL import Image

SIDE = 32

Reader = Callable[[Iterable[int]], Iterator[Image.Image]]
"""The full images of some rows, asked for in ascending order."""

_MIN_CORRELATION = 0.98
_MIN_CONTRAST = 0.5  # grey levels; flatter detail is only rounding noise
_LARGEST_FAMILY = 4  # more images than this that all look alike are a template, not one scan and its copies
_WORDS = 8  # of 64 bits in a signature
_NEIGHBOURS = 6
_MAX_DIFFERING_BITS = 64  # of 512; at the least correlation, 33 are expected
_CHUNK = 4096


def thumbnail(image: Image.Image) -> np.ndarray:
    grey = image if image.mode == "L" else image.convert("L")
    return np.asarray(grey.resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=4))


def find_near_copies(thumbnails: np.ndarray, rows: np.ndarray, read: Reader | None = None) -> np.ndarray:
    """The pairs among `rows` that show the same picture, as an array of shape (pairs, 2)."""
    planes = np.random.default_rng(0).standard_normal((SIDE * SIDE, 64 * _WORDS), np.float32)
    signatures = np.zeros((len(rows), _WORDS), np.uint64)
    for start in range(0, len(rows), _CHUNK):
        signs = _detail(thumbnails[rows[start : start + _CHUNK]]) @ planes > 0
        signatures[start : start + _CHUNK] = np.packbits(signs, axis=1).view(np.uint64)
    has_detail = signatures.any(axis=1)
    pairs = rows[has_detail][_candidates(signatures[has_detail])]
    correlations = np.zeros(len(pairs))
    for start in range(0, len(pairs), _CHUNK):
        first, second = (_detail(thumbnails[side]) for side in pairs[start : start + _CHUNK].T)
        correlations[start : start + _CHUNK] = (first * second).sum(axis=1)
    pairs = pairs[correlations >= _MIN_CORRELATION]
    families = components(len(thumbnails), pairs)
    return pairs[np.bincount(families)[families[pairs[:, 0]]] <= _LARGEST_FAMILY]


def components(length: int, pairs: np.ndarray) -> np.ndarray:
    """For each of `length` items, the first item that a chain of `pairs` joins it to."""
    if not len(pairs):
        return np.arange(length)
    from scipy.sparse import coo_matrix, csgraph

    graph = coo_matrix((np.ones(len(pairs)), tuple(pairs.T)), shape=(length, length))
    _, labels = csgraph.connected_components(graph, directed=False)
    return np.unique(labels, return_index=True)[1][labels]


def _detail(thumbnails: np.ndarray) -> np.ndarray:
    """Unit vectors, or zeros for featureless images."""
    steps = np.arange(SIDE, dtype=np.float32)
    blur = np.exp(-0.5 * (steps[:, None] - steps) ** 2)
    blur /= blur.sum(axis=1, keepdims=True)
    images = thumbnails.astype(np.float32)
    detail = (images - blur @ images @ blur.T).reshape(len(images), -1)
    lengths = np.linalg.norm(detail, axis=1, keepdims=True)
    return detail / np.where(lengths < _MIN_CONTRAST * SIDE, np.inf, lengths)


def _candidates(signatures: np.ndarray) -> np.ndarray:
    codes = np.zeros(0, np.int64)
    for keys in signatures.view(np.uint32).T:
        order = np.argsort(keys, kind="stable")
        ordered = signatures[order]
        found = [codes]
        for step in range(1, _NEIGHBOURS + 1):
            close = np.bitwise_count(ordered[step:] ^ ordered[:-step]).sum(axis=1) <= _MAX_DIFFERING_BITS
            first, second = order[:-step][close], order[step:][close]
            found.append(np.minimum(first, second) * len(signatures) + np.maximum(first, second))
        codes = np.unique(np.concatenate(found))
    return np.stack(np.divmod(codes, max(len(signatures), 1)), axis=1)
