"""Class folders, with or without split folders, under any wrappers."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from itertools import chain, takewhile

from upath import UPath

from raytrain.data.notes import Notes, count, some
from raytrain.data.options import DataOptions
from raytrain.data.sources import masks
from raytrain.data.sources.entries import Entry, Listing, files_under, split_named, tidy
from raytrain.data.sources.image_files import Stamp, is_clutter, walk
from raytrain.data.split.patients import MOST_CATEGORIES, extract, names_a_category
from raytrain.errors import InputError

Folder = tuple[str, ...]
Tree = dict[Folder, dict[str, Stamp]]
"""The images that lie directly in each folder."""
Roles = dict[Folder, tuple[str, Folder]]
"""For each folder in use: its split, and its names from the class down."""

_WRAPPER = re.compile(r"images?|imgs?|scans?|data|png|jpe?g|dicom", re.IGNORECASE)
_PATIENT = re.compile(r"(p|pt|pat|patient|subj?|subject|case|id)[\W_]*\d.*|.*\d{3}.*", re.IGNORECASE)


def list_folders(
    root: UPath, options: DataOptions, notes: Notes, roles_in: Callable[[Tree], Roles] = lambda tree: {}
) -> Listing:
    tree: Tree = defaultdict(dict)
    found = walk(root)
    entries = [
        Entry(path, "", found.pop(path), "excluded", masks.REASON) for path in masks.find_masks(root, found, notes)
    ]
    mask_folders = {tuple(entry.path.split("/")[:-1]) for entry in entries}
    for path, stamp in found.items():
        tree[tuple(path.split("/")[:-1])][path] = stamp
    if not tree:
        raise InputError(f"{root} holds no images.{_hint(root)}")
    roles = roles_in(tree) or _under_splits(root, tree, options, notes) or _under_classes(root, tree, options)
    for folder, files in tree.items():
        for path, stamp in files.items():
            if folder in roles:
                split, names = roles[folder]
                entries.append(Entry(path, tidy(names[0]), stamp, split, subfolder="/".join(names[1:])))
            else:
                entries.append(Entry(path, "", stamp, "excluded", "not in a class folder"))
    if strays := [entry.path for entry in entries if entry.reason not in ("", masks.REASON)]:
        notes.warn(f"Left out {count(len(strays), 'image')} lying in no class folder.", strays)
    if bare := _without_images(root, {*tree, *mask_folders}, roles):
        notes.warn(f"Skipped {count(len(bare), 'folder')} with no images, beside the class folders.", bare)
    return Listing(root, sorted(entries), files_under(root))


def under_one_class(root: UPath, class_of: Callable[[str], str], pattern: str | None, tree: Tree) -> Roles:
    """The roles of folders that all lie below one known class's. No job could use these, but a model can be scored.

    A data set is often named after a class, as in `covid/{0,1}`, so folders below it have to be shown to be patients.
    """
    shared = (root.name, *common_start(tree))
    depth = max((depth for depth, name in enumerate(shared) if class_of(name)), default=-1)
    if depth < 0 or any(class_of(name) for folder in tree for name in folder[depth:]):
        return {}
    telling = {
        own: tuple(name for name in own[depth:] if not (split_named(name) or _WRAPPER.fullmatch(name))) for own in tree
    }
    between = common_start(telling.values())
    below = {folder: names[len(between) :][:1] for folder, names in telling.items()}
    varying = {*chain(*below.values())}
    is_vouched = pattern and {*extract(pattern, chain(*tree.values()))} == varying
    for names in [*({name} for name in between), set() if is_vouched else varying]:
        are_alike = (
            all(map(_PATIENT.fullmatch, names)) and len({re.sub(r"\d", "", name.lower()) for name in names}) <= 1
        )
        if not (are_alike or (len(names) > MOST_CATEGORIES and all(re.search(r"\d", name) for name in names))):
            raise InputError(
                f"{root} may have classes that the run does not know: {some(map(repr, sorted(names)), 10)}. They lie "
                f"in '{shared[depth]}', which is named like a class itself. Match them with --label THEIRS=OURS. If "
                "they are its patients, list the images in a manifest, or capture them by data.group_pattern."
            )
    return {folder: ("", (shared[depth], *own)) for folder, own in below.items()}


def _under_splits(root: UPath, tree: Tree, options: DataOptions, notes: Notes) -> Roles:
    """The roles of folders where some are named as splits. Takes any second copy of the data out of `tree`."""
    splits = _split_folders(tree, notes)
    sets: dict[Folder, Roles] = defaultdict(dict)
    class_first: Roles = {}
    outside = []
    for folder in tree:
        depth = next((depth for depth in range(len(folder)) if folder[: depth + 1] in splits), None)
        if depth is None:
            outside.append(folder)
            continue
        top, split, names = folder[:depth], splits[folder[: depth + 1]], folder[depth + 1 :]
        while names and (split_named(names[0]) == split or names[0].lower() == "images"):
            names = names[1:]
        if names:
            sets[top][folder] = split, names
        elif top:
            class_first[folder] = split, top[-1:]
    if _are_classes(sets, options):
        return class_first | {
            folder: (split, (top[-1], *names))
            for top, roles in sets.items()
            for folder, (split, names) in roles.items()
        }
    if not sets:
        return class_first if len({names for _, names in class_first.values()}) > 1 else {}

    first, *others = sorted(sets, key=lambda top: (len(top), top))
    for top in others:
        if _contents(tree, top, sets[top]) != _contents(tree, first, sets[first]):
            raise InputError(
                f"{_several_sets(root, sets)} If these are classes, with splits and then patients below them, "
                "list the images in a manifest."
            )
        notes.say("Skipped a second copy of the data set, with the same file names and sizes.", ["/".join(top)])
        for folder in sets[top]:
            del tree[folder]
    outside = [folder for folder in outside if folder != first[: len(folder)]]
    if len(outside) > 1:
        tops = {folder[: len(common_start([folder, first])) + 1] for folder in outside}
        raise _several_sets(root, {*tops, *(folder[: len(first) + 1] for folder in sets[first])})
    return sets[first]


def _split_folders(tree: Tree, notes: Notes) -> dict[Folder, str]:
    """The split of each folder that is named as one. A name with a number, such as `train_2020`, counts only beside
    another split, since `test1` and `test2` may be patients."""
    folders = {folder[: depth + 1] for folder in tree for depth in range(len(folder))}
    named = {folder: split for folder in folders if (split := split_named(re.sub(r"\d", "", folder[-1])))}
    kinds_below = Counter(parent for parent, _ in {(folder[:-1], split) for folder, split in named.items()})
    splits = {
        folder: split for folder, split in named.items() if split_named(folder[-1]) or kinds_below[folder[:-1]] > 1
    }
    if numbered := sorted(
        {f"{folder[-1]} as {split}" for folder, split in splits.items() if not split_named(folder[-1])}
    ):
        notes.say("Folders named as a split with a number are read as that split.", numbered)
    return splits


def _are_classes(sets: dict[Folder, Roles], options: DataOptions) -> bool:
    """Whether these are the classes of `CLASS/SPLIT/PATIENT`. A data set has the same folders in each split."""

    def holds_patients(roles: Roles) -> bool:
        found = {(split, names[0]) for split, names in roles.values()}
        num_splits = Counter(name for _, name in found)
        recurring = sum(number > 1 for number in num_splits.values())
        is_split = len({split for split, _ in found}) > 1
        return is_split and 2 * recurring < len(num_splits) and not _may_be_classes(num_splits, options)

    return (
        len(sets) > 1 and len({top[:-1] for top in sets}) == 1 and all(sets) and all(map(holds_patients, sets.values()))
    )


def _may_be_classes(names: Collection[str], options: DataOptions) -> bool:
    """Whether folders that would be patients are a few words, with no setting to vouch for them."""
    are_words = 2 <= len(names) <= MOST_CATEGORIES and all(re.fullmatch(r"\D+", name) for name in names)
    return (
        are_words
        and not any(map(names_a_category, names))
        and not options.group_pattern
        and options.group_by == "patient"
    )


def _under_classes(root: UPath, tree: Tree, options: DataOptions) -> Roles:
    ancestors = {folder[:depth] for folder in tree for depth in range(len(folder))}
    wrapper = common_start(folder for folder in tree if folder not in ancestors)
    names = {folder: folder[len(wrapper) :] for folder in tree if len(folder) > len(wrapper)}
    if not names or all(split_named(below[0]) for below in names.values()):
        raise InputError(
            f"Found at most one class in {root}, and at least two are needed. "
            f"Give a folder with a subfolder for each class, or a manifest.{_hint(root)}"
        )
    children = defaultdict(set)
    for label, *rest in names.values():
        children[label].add(rest[0] if rest else "")
    are_classes = set(map(str.lower, children)) == {"benign", "malignant"}  # as in BreakHis, over subtypes
    if not are_classes and all(_may_be_classes(inner, options) for inner in children.values()):
        pattern = "^" + "[^/]+/" * (len(wrapper) + 1) + "([^/]+)/"
        raise InputError(
            f"{_several_sets(root, [(*wrapper, label) for label in children])} "
            f"If these are classes whose subfolders are patients, set data.group_pattern to '{pattern}'. If the "
            "subfolders are subtypes or views, set it to find the patient in each path, or give a manifest."
        )
    return {folder: ("", below) for folder, below in names.items()}


def _without_images(root: UPath, tree: set[Folder], roles: Roles) -> list[str]:
    """What may be a lost class: a folder that is empty, holds some other format, or is a link to nowhere."""
    filled = {folder[:depth] for folder in tree for depth in range(len(folder) + 1)}
    return sorted(
        "/".join((*parent, path.name))
        for parent in {folder[: -len(names)] for folder, (_, names) in roles.items()}
        for path in root.joinpath(*parent).iterdir()
        if (*parent, path.name) not in filled and not (is_clutter(path.name) or path.suffix or path.is_file())
    )


def common_start(folders: Iterable[Folder]) -> Folder:
    levels = takewhile(lambda names: len(set(names)) == 1, zip(*folders, strict=False))
    return tuple(names[0] for names in levels)


def _contents(tree: Tree, top: Folder, folders: Iterable[Folder]) -> set[tuple[str, int]]:
    return {(path.split("/", len(top))[-1], stamp.size) for folder in folders for path, stamp in tree[folder].items()}


def _several_sets(root: UPath, tops: Iterable[Folder]) -> InputError:
    names = [f"'{'/'.join(top) or '.'}'" for top in sorted(tops)]
    return InputError(f"{root} holds more than one data set: {some(names, 10)}. Give the folder of the one you mean.")


def _hint(root: UPath) -> str:
    files = sorted(path.name for path in root.iterdir() if path.suffix.lower() in (".csv", ".tsv", ".xlsx", ".npz"))
    return f" To read {some(files)}, give the file instead of its folder." if files else ""
