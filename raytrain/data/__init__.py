"""From a folder, manifest or array file to a checked split and a cache of pixels."""

from raytrain.data.dataset import Dataset, load_dataset
from raytrain.data.options import DataOptions
from raytrain.data.pixels.decoder import Preprocessing, read_image
from raytrain.data.shortcuts import shortcut_predictions
from raytrain.data.sources.image_files import find_images

__all__ = [
    "DataOptions",
    "Dataset",
    "Preprocessing",
    "find_images",
    "load_dataset",
    "read_image",
    "shortcut_predictions",
]
