"""Segmentation masks among the scans. A name makes a file a suspect, and its pixels or its scan's name decide."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from contextlib import suppress
from posixpath import splitext

import numpy as np
from PIL import Image
from upath import UPath

from raytrain.data.notes import Notes, count
from raytrain.data.pixels.decoder import decode
from raytrain.data.pixels.intensity import Scaling
from raytrain.data.sources.image_files import below
from raytrain.errors import InputError

REASON = "segmentation mask"

_SURE = re.compile(r"masks?|segs?|segmentations?|gt|groundtruths?")
_HINT = re.compile(r"mask|truth|annot|contour|^(seg|segs|segm.*|gts?|labels?|labelmaps?|lbl|rois?|msk)$")
_NO_MASK = re.compile(r"(no|non|not|un|without)[\W_]*mask.*", re.IGNORECASE)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ENDING = re.compile(r"[-_. ]\d?([a-zA-Z]+)\d?$")
_PAIRED = "named as the mask of another file"
_SAMPLE = 12


def find_masks(root: UPath, paths: Collection[str], notes: Notes, named: Collection[str] = ()) -> set[str]:
    """Files are judged in kinds that are named alike. `named` are those that a manifest calls masks."""
    kinds = _kinds(paths, named)
    if len(kinds) < 2:
        return set()
    drawn = {kind for kind, own in kinds.items() if _are_drawn(root, own)}
    has_scans = "" not in drawn and len(drawn) < len(kinds)  # otherwise the drawings are the data
    masks = {path for kind, own in kinds.items() if kind == _PAIRED or (has_scans and kind in drawn) for path in own}
    if masks:
        notes.say(f"Left out {count(len(masks), 'segmentation mask')}: only scans are used.", sorted(masks))
    return masks


def is_mask_word(text: str) -> bool:
    return bool(_SURE.fullmatch(text.lower()))


def _kinds(paths: Collection[str], named: Collection[str]) -> dict[str, list[str]]:
    """By what hints at a mask in their names. Files with no hint are of the kind `""`."""
    parts = [(folder, *splitext(name)) for folder, _, name in (path.rpartition("/") for path in paths)]
    stems = Counter((folder, stem) for folder, stem, _ in parts)
    folders = {folder for folder, _ in stems}
    is_class = any(_NO_MASK.fullmatch(name) for folder in folders for name in folder.split("/"))

    def hints(text: str) -> list[str]:
        words = map(str.lower, _WORD.findall(text))
        return [word for word in words if _HINT.search(word) and not (is_class and "mask" in word)]

    outer = {folder: hints(folder) for folder in folders}
    kinds = defaultdict(list)
    for path, (folder, stem, extension) in zip(paths, parts, strict=True):
        kind = [*outer[folder], *hints(stem), *["named"] * (path in named)]
        if (kind or is_class) and (
            _is_named_after_a_scan(folder, stem, stems) or _lies_beside_images(folder, stem, stems)
        ):
            kind = [_PAIRED]
        elif (ending := _ENDING.search(stem)) and (folder, stem[: ending.start()]) in stems:
            kind.append(ending[1])
        elif stems[folder, stem] > 1:
            kind.append(extension)
        kinds[" ".join(kind)].append(path)
    return kinds


def _is_named_after_a_scan(folder: str, stem: str, stems: Collection[tuple[str, str]]) -> bool:
    """As `x_mask`, `x_mask_1` or `mask_x` is, beside `x`."""
    rest = re.sub(rf"(?i)[-_. ]+({_SURE.pattern})([-_ ]?\d+)?$|^({_SURE.pattern})[-_. ]+", "", stem)
    return rest != stem and (folder, rest) in stems


def _lies_beside_images(folder: str, stem: str, stems: Collection[tuple[str, str]]) -> bool:
    """As `masks/x` does, beside `images/x`."""
    other = re.sub(rf"(?i)(?<![^/])({_SURE.pattern})(?![^/])", "images", folder)
    return other != folder and (other, stem) in stems


def _are_drawn(root: UPath, paths: list[str]) -> bool:
    """Whether nearly all of a sample have only a few flat levels, allowing for the noise that JPEG adds."""
    verdicts = []
    for path in paths[:: -(-len(paths) // _SAMPLE)]:
        with suppress(InputError):  # it is reported with the other unreadable files
            image = (
                decode(below(root, path), Scaling(None, shared_range=False))
                .image.convert("L")
                .resize((64, 64), Image.Resampling.NEAREST)
            )
            shares = np.sort(np.histogram(np.asarray(image), bins=12)[0]) / 64**2
            verdicts.append(bool(image.getcolors(16)) or shares[-3:].sum() > 0.95)
    return bool(sum(verdicts) > 0.8 * len(verdicts))
