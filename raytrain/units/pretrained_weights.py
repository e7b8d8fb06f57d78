"""The weights that a network starts from: published ones, the user's file, or those of an earlier run."""

import re
from pathlib import Path

import pandas as pd

from raytrain.data.notes import count
from raytrain.errors import InputError
from raytrain.files import cache_folder, locate, replacing
from raytrain.store import RunFolder
from raytrain.store.catalog import Catalog
from raytrain.store.names import short_digest
from raytrain.store.weights import read_weights

_BACKBONE = re.compile(r"backbone\.1\.(?:network\.)?(.*)")


def starting_weights(name: str, given: str | None, images: pd.DataFrame) -> Path:
    """As a local file. `images` is the table of the data that the network is for."""
    from raytrain.models.pretrained import fetch_weights

    if not given:
        return fetch_weights(name)
    if RunFolder(locate(given)).exists():
        return _from_run(name, RunFolder.open(given), images)
    if not (path := Path(given).expanduser().absolute()).is_file():
        raise InputError(f"There is no weights file {path}, nor a run folder.")
    return path


def _from_run(name: str, run: RunFolder, images: pd.DataFrame) -> Path:
    """The backbone of the run's network of that name that validated best, a fine-tuned one if there is any."""
    from safetensors.torch import load, save

    networks = [one for one in Catalog.read(run.path).networks.values() if one.kind != "scratch"]
    records = {one: run.record(Path(one.weights).stem) for one in networks if one.architecture == name}
    if not records:
        others = ", ".join(dict.fromkeys(one.architecture for one in networks)) or "no pretrained network"
        raise InputError(f"{run.path} has no network {name}. It has {others}.")
    metric = f"val_{run.settings.selection_metric}"
    network = max(records, key=lambda one: (records[one].selected_stage, records[one].scores.get(metric, 0)))
    learnt = run.images.digest[(run.images.fold == network.fold) & run.images.split.isin(["train", "val"])]
    if seen := images.path[images.split.isin(["val", "test"]) & images.digest.isin(learnt)].nunique():
        raise InputError(
            f"{run.path} trained or validated on {count(seen, 'image')} that this run holds out, so its weights would "
            "make the scores too high. Remove those images, or start from other weights."
        )
    path = cache_folder() / "backbones" / f"{short_digest(f'{run.info.id} {network.weights}', 32)}.safetensors"
    if not path.exists():
        state = load(read_weights(run.path / network.weights))
        backbone = {match[1]: tensor for key, tensor in state.items() if (match := _BACKBONE.fullmatch(key))}
        with replacing(path) as scratch:
            scratch.write_bytes(save(backbone, {"image_size": str(network.image_size or run.settings.image_size)}))
    return path
