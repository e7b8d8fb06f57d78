"""From a folder, manifest or array file to a checked split and a cache of pixels."""

from raytrain.data.dataset import Dataset, load_dataset
from raytrain.data.decoding import Preprocessing, read_image
from raytrain.data.options import DataOptions
from raytrain.data.shortcuts import shortcut_predictions
from raytrain.data.walking import find_images

__all__ = [
    "DataOptions",
    "Dataset",
    "Preprocessing",
    "find_images",
    "load_dataset",
    "read_image",
    "shortcut_predictions",
]
