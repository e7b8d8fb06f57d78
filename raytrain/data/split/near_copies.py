"""Finding images that show one picture: saved again, resized, flipped, turned by right angles or made brighter.

Each image's nearest neighbours are found from its thumbnail, in n log n time. A pair is then compared tile by tile,
first as thumbnails and then at a larger size. Copies agree in every tile. Different scans in one screen frame agree
only where the frame is.
"""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import cache

import numpy as np
from PIL import Image

SIDE = 32

Reader = Callable[[Iterable[int]], Iterator[Image.Image]]
"""The full images of some rows, asked for in ascending order."""

_CLOSE_SIDE = 128
_FREQUENCIES = 12  # along each side of a signature
_NEIGHBOURS, _LEAF = 3, 256
_MIN_CORRELATION = 0.9
_NOISE = 0.5  # grey levels; flatter detail comes from rounding
_TIMES_TYPICAL = 4  # how much worse than a pair's typical tile another may be
_MOST_DIFFERING_TILES = 2
_MOST_MARKED = 0.04  # the share of tiles that a mark or a word on one copy may cover
_MOST_UNRELATED = 0.1  # the share of tiles that may have little in common, however noisy the pair is
_MIN_CORRELATION_BELOW_OVERLAY = 0.8
_CHUNK = 256


def thumbnail(image: Image.Image, side: int = SIDE) -> np.ndarray:
    grey = image if image.mode == "L" else image.convert("L")
    return np.asarray(grey.resize((side, side), Image.Resampling.BILINEAR, reducing_gap=4))


def find_near_copies(thumbnails: np.ndarray, rows: np.ndarray, read: Reader | None = None) -> np.ndarray:
    """Pairs among `rows`, of shape (pairs, 2), whose chains join all copies of a picture.

    A blank image, which has no detail to compare, is paired with itself alone. Without `read`, the thumbnails decide.
    """
    signatures = np.zeros((len(thumbnails), _FREQUENCIES**2), np.float32)
    for part in _chunks(rows):
        signatures[part] = _signatures(thumbnails[part])
    is_blank = np.count_nonzero(signatures, axis=1)[rows] == 0
    found, rows = [np.stack([rows[is_blank]] * 2, axis=1)], rows[~is_blank]
    while len(rows) > 1:  # many copies may first form several families, so one of each is compared again
        pairs = _nearest(signatures, rows)
        turns = np.concatenate([_best_turns(*thumbnails[part.T]) for part in _chunks(pairs)])
        pairs, turns = pairs[turns >= 0], turns[turns >= 0]
        found.append(_confirmed(pairs, turns, read) if read and len(pairs) else pairs)
        rows = np.unique(components(len(thumbnails), found[-1])[found[-1]])
    return np.concatenate(found)


def components(length: int, pairs: np.ndarray) -> np.ndarray:
    """For each of `length` items, the first item that a chain of `pairs` joins it to."""
    if not len(pairs):
        return np.arange(length)
    from scipy.sparse import coo_matrix, csgraph

    graph = coo_matrix((np.ones(len(pairs)), tuple(pairs.T)), shape=(length, length))
    _, labels = csgraph.connected_components(graph, directed=False)
    return np.unique(labels, return_index=True)[1][labels]


def _signatures(thumbnails: np.ndarray) -> np.ndarray:
    """Unit vectors that no flip or turn changes, or zeros for blank images.

    A flip changes only the signs of a cosine transform, and a turn also transposes it.
    """
    detail = _detail(thumbnails, 0, 1)
    cosines = np.cos(np.pi / SIDE * np.outer(range(_FREQUENCIES), np.arange(SIDE) + 0.5), dtype=np.float32)
    sizes = np.abs(cosines @ detail @ cosines.T)
    swapped = sizes.swapaxes(1, 2)
    vectors = np.where(np.tri(_FREQUENCIES, dtype=bool), np.minimum(sizes, swapped), np.maximum(sizes, swapped))
    lengths = np.where(detail.std(axis=(1, 2)) < _NOISE, np.inf, np.linalg.norm(vectors, axis=(1, 2)) + 1e-9)
    return vectors.reshape(-1, _FREQUENCIES**2) / lengths[:, None]


def _nearest(signatures: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Each row with its closest few, from random projection trees. These split at the median, so leaves stay small."""
    random, depth = np.random.default_rng(0), int(np.ceil(np.log2(max(len(rows) / _LEAF, 1))))
    codes = []
    for _ in range(1 + depth):
        leaves = [rows]
        for heights in random.standard_normal((depth, signatures.shape[1]), np.float32) @ signatures.T:
            leaves = [half for leaf in leaves for half in np.array_split(leaf[np.argsort(heights[leaf])], 2)]
        for leaf in leaves:
            own = signatures[leaf]
            alike = own @ own.T
            np.fill_diagonal(alike, 0)
            for _ in range(_NEIGHBOURS):
                closest = np.arange(len(leaf)), alike.argmax(axis=1)
                first, second = leaf[np.stack(closest)[:, alike[closest] >= _MIN_CORRELATION]]
                codes.append(np.minimum(first, second) * len(signatures) + np.maximum(first, second))
                alike[closest] = 0
    pairs = np.stack(np.divmod(np.unique(np.concatenate(codes)), len(signatures)), axis=1)
    distances = [np.square(np.subtract(*signatures[part.T])).sum(axis=1) for part in _chunks(pairs)]
    pairs = pairs[np.argsort(np.concatenate(distances), kind="stable")]
    ends = pairs.ravel()
    order = np.argsort(ends, kind="stable")
    ranks = np.arange(len(ends)) - np.searchsorted(ends[order], ends[order])
    return pairs[np.unique(order[ranks < _NEIGHBOURS] // 2)]


def _best_turns(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each pair of thumbnails, the turn of the second that makes it the first, or -1."""
    ours, theirs = _detail(first, 0, 1), _detail(second, 0, 1)
    turns = np.argmax([np.einsum("nij,nij->n", ours, _turned(theirs, turn)) for turn in range(8)], axis=0)
    for turn in range(1, 8):
        second[turns == turn] = _turned(second[turns == turn], turn)
    ours, theirs = (_detail(images, 0, 1) for images in _in_one_tone(first, second))
    return np.where(_agree(ours, theirs, tile=4, min_tile_correlation=0.8), turns, -1)


def _confirmed(pairs: np.ndarray, turns: np.ndarray, read: Reader) -> np.ndarray:
    """The pairs that still agree at a larger size, without those that a chain has joined already."""
    from scipy.cluster.hierarchy import DisjointSet

    rows, places = np.unique(pairs, return_inverse=True)
    sides, families, agree = np.zeros(len(rows)), DisjointSet(range(len(rows))), np.zeros(len(pairs), bool)
    with tempfile.TemporaryFile() as file:
        images = np.memmap(file, np.uint8, shape=(len(rows), _CLOSE_SIDE, _CLOSE_SIDE))
        for place, image in enumerate(read(rows.tolist())):
            images[place], sides[place] = thumbnail(image, _CLOSE_SIDE), min(image.size)
        for index, (first, second) in enumerate(places.reshape(-1, 2).tolist()):
            if families.connected(first, second):
                continue
            blur = round(np.clip(0.8 * _CLOSE_SIDE / min(sides[first], sides[second]), 0.7, 2), 1)
            both = _in_one_tone(images[first, None], _turned(images[second, None], turns[index]))
            ours, theirs = (_detail(image, blur, blur + 1.5) for image in both)
            if _agree(ours, theirs, tile=8, min_tile_correlation=0.9)[0] and _agree_below_overlay(*both):
                agree[index] = families.merge(first, second)
    return pairs[agree]


def _in_one_tone(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pair at the brightness and contrast of its first, without the levels that either has lost."""
    is_inside = ((np.minimum(first, second) > 4) & (np.maximum(first, second) < 251)).astype(np.float32)
    weights = (is_inside + 1e-4) / (is_inside + 1e-4).sum(axis=(1, 2), keepdims=True)
    means = [(weights * images).sum(axis=(1, 2), keepdims=True) for images in (first, second)]
    ours, theirs = (
        (weights * (images - mean) ** 2).sum(axis=(1, 2), keepdims=True) + 1
        for images, mean in zip((first, second), means, strict=True)
    )
    gain = np.sqrt(ours / theirs)
    black = means[0] - gain * means[1]
    return np.clip(first, black, black + 255 * gain), np.clip(black + gain * second, 0, 255)


def _agree(first: np.ndarray, second: np.ndarray, tile: int, min_tile_correlation: float) -> np.ndarray:
    """For each pair, whether its detail correlates as a whole and in nearly every tile.

    Compression harms all tiles, so a tile differs only if it is also much worse than the pair's strong tiles are.
    """
    across = first.shape[1] // tile
    means = np.repeat(np.eye(across, dtype=np.float32), tile, axis=1) / tile
    ours, theirs, shared = ((means @ a @ means.T).reshape(-1, across**2) for a in (first**2, second**2, first * second))
    power = np.sqrt(ours * theirs) + 1e-9
    errors = np.maximum(power - shared, 0) + 0.01
    noise = _NOISE**2 + _TIMES_TYPICAL * np.exp(np.average(np.log(errors), axis=1, weights=power, keepdims=True))
    is_marked = np.maximum(ours, theirs) > 4 * (np.minimum(ours, theirs) + noise)
    differs = ~is_marked & (errors > noise + (1 - min_tile_correlation) * power)
    is_unrelated, num_detailed = errors > _NOISE**2 + power / 2, (ours > _NOISE**2).sum(axis=1)
    return (
        (shared.sum(axis=1) > _MIN_CORRELATION * np.sqrt(ours.sum(axis=1) * theirs.sum(axis=1)))
        & (differs.sum(axis=1) <= _MOST_DIFFERING_TILES)
        & (is_marked.sum(axis=1) <= _MOST_MARKED * num_detailed)
        & (is_unrelated.sum(axis=1) <= _MOST_UNRELATED * num_detailed)
    )


def _agree_below_overlay(first: np.ndarray, second: np.ndarray) -> bool:
    """Bright lines and text all over two scans make every tile correlate. An erosion removes them."""
    images = np.concatenate([first, second])
    for _ in range(2):
        images = np.min([images[:, shift : shift - 5] for shift in range(5)], axis=0).swapaxes(1, 2)
    ours, theirs = _detail(images, 2, 6)
    noise = ours.size * _NOISE**2
    return (ours * theirs).sum() + noise > _MIN_CORRELATION_BELOW_OVERLAY * ((ours**2 + theirs**2).sum() / 2 + noise)


def _detail(images: np.ndarray, finest: float, coarsest: float) -> np.ndarray:
    """What lies between two blurs. Scans of one organ all have the same outline, and this leaves it out."""
    fine, coarse = (_blur(images.shape[1], sigma) for sigma in (finest, coarsest))
    pixels = images.astype(np.float32)
    return (fine @ pixels @ fine.T if finest else pixels) - coarse @ pixels @ coarse.T


@cache
def _blur(side: int, sigma: float) -> np.ndarray:
    steps = np.arange(side)
    weights = np.exp(-0.5 * ((steps[:, None] - steps) / max(sigma, 0.01)) ** 2).round(6)  # tiny floats are slow
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def _turned(images: np.ndarray, turn: int) -> np.ndarray:
    """One of the eight ways to flip and turn a square."""
    return np.rot90(images[..., ::-1] if turn > 3 else images, turn, axes=(-2, -1))


def _chunks(items: np.ndarray) -> list[np.ndarray]:
    return np.array_split(items, 1 + len(items) // _CHUNK)
