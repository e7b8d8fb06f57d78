"""Choosing the reader for a folder, a manifest or an array file."""

from upath import UPath

from raytrain.data import sheets
from raytrain.data.arrays import list_arrays
from raytrain.data.folders import list_folders
from raytrain.data.listing import Listing
from raytrain.data.manifests import list_manifest, with_patients_beside
from raytrain.data.notes import Notes
from raytrain.data.options import DataOptions
from raytrain.data.walking import kind_of
from raytrain.errors import InputError


def list_source(source: UPath, options: DataOptions, notes: Notes) -> Listing:
    kind, suffix = kind_of(source), source.suffix.lower()
    if kind == "missing":
        is_spaced = bool(source.name) and kind_of(source.with_name(f"{source.name} ")) == "folder"  # as Kaggle's is
        raise InputError(f"{source} does not exist." + f" '{source} ' does, with a space at the end." * is_spaced)
    if kind == "folder":
        return with_patients_beside(list_folders(source, options, notes), options, notes)
    if suffix == ".npz":
        return list_arrays(source)
    if suffix in sheets.SUFFIXES:
        return list_manifest(source, options, notes)
    raise InputError(f"{source} is not a folder, a manifest ({', '.join(sheets.SUFFIXES)}) or an .npz file.")
