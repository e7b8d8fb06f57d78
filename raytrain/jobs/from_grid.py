"""An ensemble of a grid's kept models. It trains no network, and so starts no Ray."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from upath import UPath

from raytrain.config import Config, Settings
from raytrain.config.changes import differences, identity
from raytrain.config.schema import EnsembleSettings, MemberSettings
from raytrain.data import Dataset, load_dataset
from raytrain.errors import InputError
from raytrain.files import Place, write_bytes
from raytrain.jobs.ensemble import Ensemble
from raytrain.jobs.job import Overrides, Work
from raytrain.report import terminal
from raytrain.results.combination import STACK_IMAGES
from raytrain.results.grid import Winners
from raytrain.store.catalog import Catalog
from raytrain.store.continuation import with_own_split
from raytrain.store.folder import HELD_OUT, GridMember, GridOrigin, RunFolder, outputs_table
from raytrain.store.lock import check_free
from raytrain.store.names import default_folder
from raytrain.store.session import Session
from raytrain.store.weights import read_weights
from raytrain.tracking import Tracker
from raytrain.training.recipes import derive_seed
from raytrain.units import MemberUnit

logger = logging.getLogger(__name__)


class FromGrid(Ensemble):
    origin: GridOrigin

    def __init__(self, place: Place) -> None:
        super().__init__()
        self.grid, self.options = RunFolder.open(place), ("--from-grid", str(place))
        if self.grid.settings.section != "grid":
            raise InputError(f"--from-grid needs a grid, and {self.grid.path} holds a run of `{self.grid.info.job}`.")
        check_free(self.grid)  # a running grid deletes the weights of the models that it outgrows
        self.origin = origin_of(self.grid)

    def default_folder(self, data: Place, config: Config) -> UPath:
        return default_folder(["ensemble-from"], self.grid.path, config)

    def settings(self, config: Config, overrides: Overrides, inherited: Mapping[str, Any]) -> Settings:
        """The user's over the grid's. What decides the split and the pixels must stay the grid's."""
        grid = self.grid.settings
        theirs = {key: grid.written()[key] for key in ("seed", "selection_metric", "data")}
        settings = super().settings(config, overrides, {**theirs, **inherited})
        binding = {key: value for key, value in identity(grid).items() if key.startswith(("seed", "data."))}
        if changed := "; ".join(differences(binding, identity(settings))):
            raise InputError(f"--from-grid keeps the split and the pixels of {self.grid.path}, but {changed}.")
        members = tuple(dict.fromkeys(member.label for member in self.origin.members))
        given = settings.ensemble.members
        if not inherited and given != EnsembleSettings.members and tuple(one.label for one in given) != members:
            logger.warning("ensemble.members is not used: with --from-grid, the members are the grid's kept models.")
        ensemble = replace(settings.ensemble, members=tuple(MemberSettings(name=label) for label in members))
        return settings.model_copy(update={"ensemble": ensemble})

    def load(self, data: Place, settings: Settings) -> Dataset:
        dataset = load_dataset(data, settings.data, seed=settings.seed)
        return with_own_split(self.grid, dataset, "Give --from-grid the same DATA as the grid.")

    def plan(self, settings: Settings) -> list[MemberUnit]:
        return []

    def show_plan(self, work: Work[MemberUnit], finished: set[str]) -> None:
        terminal.show_grid_members(self.origin.members, sum(member.id in finished for member in self.origin.members))

    def execute(self, work: Work[MemberUnit], session: Session, tracker: Tracker) -> None:
        for member in self.origin.members:
            if not session.folder.has_record(member.id):
                logger.info(f"Taking {member.id} from the grid.")
                adopt(member, self.grid, session.folder, partial(self._logits, member, session.dataset))

    def _logits(self, member: GridMember, dataset: Dataset, rows: np.ndarray) -> np.ndarray:
        from raytrain.inference.model import Model

        catalog = Catalog.of(self.grid.info, [replace(self.grid.record(member.id), label=member.label)], member.label)
        pixels = np.load(dataset.pixels[catalog.preprocessing.image_size], mmap_mode="r")
        return Model(self.grid.path, catalog, member.label).logits(member.label, pixels, rows)


def origin_of(grid: RunFolder) -> GridOrigin:
    """The grid with those of its kept models that have an honest validation score."""
    kept = Winners(grid).labelled()
    members = [GridMember(one.id, one.label, one.architecture, one.fold) for one in kept if one.trained_on == "train"]
    if lacking := sorted({*range(grid.num_folds)} - {member.fold for member in members}):
        where = f" in fold {lacking[0]}" if grid.num_folds > 1 else ""
        why = (
            "its models trained on the validation images too. Run a grid with grid.paired set to true"
            if len(members) < len(kept)
            else "no trial has finished well"
        )
        raise InputError(f"{grid.path} has no model with a validation score{where}: {why}.")
    return GridOrigin(grid.info.id, grid.path.name, sorted(members, key=lambda member: (member.label, member.fold)))


def adopt(
    member: GridMember, grid: RunFolder, folder: RunFolder, logits_of: Callable[[np.ndarray], np.ndarray]
) -> None:
    """Copy a model into `folder` as a finished member. A grid records no answers for training images, which the stack
    is fitted on, so `logits_of` gives those of some rows of the pixel cache."""
    splits = folder.images.split[folder.images.fold == member.fold]
    rows = {"train": _stack_rows(folder, member.fold)} | {split: np.flatnonzero(splits == split) for split in HELD_OUT}
    write_bytes(folder.weights_path(member.id), read_weights(grid.weights_path(member.id)))
    logits = {"train": logits_of(rows["train"])} | grid.logits(member.id)
    record = replace(grid.record(member.id), unit=member.id, label=member.label)
    folder.save(record, outputs_table(logits, rows, folder.info.classes), None)


def _stack_rows(folder: RunFolder, fold: int) -> np.ndarray:
    """The training images of the fold's earlier members, or else a stratified sample with some of every class."""
    for record in folder.records().values():
        if record.fold == fold:
            return folder.rows(record.id, "train")
    images = folder.images[folder.images.fold == fold].reset_index(drop=True)
    random = np.random.default_rng(derive_seed(folder.settings.seed, "stack", fold))
    classes = images[images.split == "train"].sample(frac=1, random_state=random).groupby("label").label
    place_in_class = classes.cumcount() / classes.transform("size")  # scikit-learn would round a rare class to none
    return np.sort(place_in_class.nsmallest(STACK_IMAGES).index)
