"""The driver of an ensemble of a grid's kept models. It trains no network, and so starts no Ray."""

import logging
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from raytrain.config import Config, Settings, load_settings
from raytrain.config.changes import differences, identity
from raytrain.config.schema import EnsembleSettings, MemberSettings
from raytrain.console import show_notices
from raytrain.data import Dataset, load_dataset
from raytrain.errors import InputError
from raytrain.files import Place, locate
from raytrain.orchestration.placement import check_durable
from raytrain.orchestration.rebuilding import publish_ensemble
from raytrain.orchestration.session import command_line
from raytrain.store import RunFolder
from raytrain.store.adopting import adopt, forget_unstackable, origin_of
from raytrain.store.catalog import Catalog, Network
from raytrain.store.ensemble_results import EnsembleResult
from raytrain.store.folder import GridMember, GridOrigin
from raytrain.store.lock import check_free, locked
from raytrain.store.starting import check_calibration, check_data, check_settings, default_folder, start
from raytrain.tracking import Destination, Tracker

logger = logging.getLogger(__name__)

Overrides = Mapping[str, Any] | None


def run_from_grid(grid: Place, data: Place, config: Config, overrides: Overrides, out: Place | None) -> EnsembleResult:
    run = _prepare(grid, data, config, overrides, out)
    command = f"{command_line('ensemble', data, config, overrides or {}, out)} --from-grid {shlex.quote(str(grid))}"
    with locked(run.folder):
        folder = start(run.folder, "ensemble", run.settings, run.dataset, data, command, run.origin)
        logger.info(f"Run folder: {folder.path}")
        for unit in sorted(folder.damaged()):
            folder.forget(unit)
        forget_unstackable(folder)
        with Tracker(run.destination, folder) as tracker:
            try:
                for member in run.origin.members:
                    if not folder.has_record(member.id):
                        logger.info(f"Taking {member.id} from the grid.")
                        adopt(member, run.grid, folder, partial(_probabilities, run, member))
            finally:
                result = publish_ensemble(folder, tracker)
    return result


def plan_from_grid(grid: Place, data: Place, config: Config, overrides: Overrides, out: Place | None) -> pd.DataFrame:
    """Make every check that `run_from_grid` would, and return a row for each member."""
    run = _prepare(grid, data, config, overrides, out)
    return pd.DataFrame(
        {"member": member.label, "fold": member.fold, "record": member.id, "finished": run.folder.has_record(member.id)}
        for member in run.origin.members
    )


@dataclass(frozen=True)
class _Prepared:
    grid: RunFolder
    origin: GridOrigin
    settings: Settings
    folder: RunFolder
    destination: Destination
    dataset: Dataset


def _prepare(place: Place, data: Place, config: Config, overrides: Overrides, out: Place | None) -> _Prepared:
    show_notices()
    grid = RunFolder.open(place)
    if grid.info.job != "grid":
        raise InputError(f"--from-grid needs a grid, and {grid.path} holds a run of `{grid.info.job}`.")
    check_free(grid)  # a running grid deletes the weights of the models that it outgrows
    origin = origin_of(grid)
    settings = _settings(grid, origin, config, overrides)
    check_calibration(settings, grid.info.classes)
    folder = RunFolder(locate(out) if out else default_folder("ensemble-from", grid.path, config))
    destination = Destination.of(folder.path)
    check_durable(folder.path, destination.database)
    check_settings(folder, "ensemble", settings, origin)
    check_free(folder)
    dataset = load_dataset(data, settings.data, seed=settings.seed)
    check_data(grid, dataset, "Give --from-grid the same DATA as the grid.")
    return _Prepared(grid, origin, settings, folder, destination, dataset)


def _settings(grid: RunFolder, origin: GridOrigin, config: Config, overrides: Overrides) -> Settings:
    """The user's over the grid's. What decides the split and the pixels must stay the grid's."""
    theirs = grid.settings.written("grid")
    settings = load_settings(
        "ensemble", config, overrides, {key: theirs[key] for key in ("seed", "selection_metric", "data")}
    )
    binding = {
        key: value for key, value in identity(grid.settings, "grid").items() if key.startswith(("seed", "data."))
    }
    if changed := differences(binding, identity(settings, "ensemble")):
        raise InputError(f"--from-grid keeps the split and the pixels of {grid.path}, but {'; '.join(changed)}.")
    members = tuple(MemberSettings(name=label) for label in dict.fromkeys(member.label for member in origin.members))
    if settings.ensemble.members not in (members, EnsembleSettings.members):
        logger.warning("ensemble.members is not used: with --from-grid, the members are the grid's kept models.")
    return settings.model_copy(update={"ensemble": replace(settings.ensemble, members=members)})


def _probabilities(run: _Prepared, member: GridMember, rows: np.ndarray) -> np.ndarray:
    """The network's own, without any calibration that the grid gave it."""
    import torch

    from raytrain.inference.model import Model

    info, network = run.grid.info, Network("scratch", member.architecture, f"weights/{member.id}.safetensors")
    catalog = Catalog(info.classes, info.preprocessing, member.label, {member.label: network})
    model = Model(run.grid.path, catalog, member.label, "cuda" if torch.cuda.is_available() else "cpu")
    pixels = np.load(run.dataset.pixels[run.settings.image_size], mmap_mode="r")
    return model.predict_pixels(pixels, rows)[[f"p_{name}" for name in info.classes]].to_numpy(float)
