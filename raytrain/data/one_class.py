"""A folder of one class's images. No job could use it, but a model has a sensitivity on it."""

import re
from collections.abc import Callable

from upath import UPath

from raytrain.data import masks
from raytrain.data.folders import common_start
from raytrain.data.listing import Entry, Listing, files_under, split_named, tidy
from raytrain.data.notes import Notes, some
from raytrain.data.patients import MOST_CATEGORIES, extract
from raytrain.data.walking import walk
from raytrain.errors import InputError

_WRAPPER = re.compile(r"images?|imgs?|scans?|data|png|jpe?g|dicom", re.IGNORECASE)
_PATIENT = re.compile(r"(p|pt|pat|patient|subj?|subject|case|id)[\W_]*\d.*|.*\d{3}.*", re.IGNORECASE)


def list_one_class(
    root: UPath, class_of: Callable[[str], str], group_pattern: str | None, notes: Notes
) -> Listing | None:
    """The images, if they all lie below one class's folder and in no other's.

    A data set is often named after a class, as in `covid/{0,1}`, so folders below it have to be shown to be patients.
    """
    files = walk(root)
    folders = {path: (root.name, *path.split("/")[:-1]) for path in files}
    shared = common_start(set(folders.values()))
    depth = max((depth for depth, name in enumerate(shared, 1) if class_of(name)), default=0)
    if not depth or any(map(class_of, {name for names in folders.values() for name in names[depth:]})):
        return None
    label = tidy(shared[depth - 1])
    left_out = [
        Entry(path, "", files.pop(path), "excluded", masks.REASON) for path in masks.find_masks(root, files, notes)
    ]
    folders = {path: folders[path] for path in files}
    telling = {names: tuple(filter(_is_telling, names[depth:])) for names in set(folders.values())}
    between = common_start(telling.values())
    subfolders = ["".join(telling[names][len(between) :][:1]) for names in folders.values()]
    is_vouched = group_pattern and extract(group_pattern, files) == subfolders
    levels = [*({name} for name in between), set() if is_vouched else set(subfolders) - {""}]
    if doubtful := next((sorted(names) for names in levels if not _are_patients(names)), None):
        raise InputError(
            f"{root} may have classes that the run does not know: {some(map(repr, doubtful), 10)}. They lie in "
            f"'{label}', which is named like a class itself. Match them with --label THEIRS=OURS. If they are "
            f"patients of '{class_of(label)}', list the images in a manifest, or capture them by data.group_pattern."
        )
    entries = [
        Entry(path, label, stamp, subfolder=subfolder)
        for (path, stamp), subfolder in zip(files.items(), subfolders, strict=True)
    ]
    return Listing(root, sorted(entries + left_out), files_under(root))


def _is_telling(name: str) -> bool:
    return not (split_named(name) or _WRAPPER.fullmatch(name))


def _are_patients(names: set[str]) -> bool:
    """Numbered, and either too many for classes or ids that differ only in the number."""
    if len(names) > MOST_CATEGORIES:
        return all(re.search(r"\d", name) for name in names)
    return all(map(_PATIENT.fullmatch, names)) and len({re.sub(r"\d", "", name.lower()) for name in names}) <= 1
