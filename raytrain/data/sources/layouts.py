"""Choosing the reader for a folder, a manifest or an array file."""

from upath import UPath

from raytrain.data.notes import Notes
from raytrain.data.options import DataOptions
from raytrain.data.sources import spreadsheets
from raytrain.data.sources.entries import Listing
from raytrain.data.sources.folders import list_folders
from raytrain.data.sources.image_files import kind_of
from raytrain.data.sources.manifests import list_manifest, with_patients_beside
from raytrain.data.sources.npz import list_arrays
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
    if suffix in spreadsheets.SUFFIXES:
        return list_manifest(source, options, notes)
    raise InputError(f"{source} is not a folder, a manifest ({', '.join(spreadsheets.SUFFIXES)}) or an .npz file.")
