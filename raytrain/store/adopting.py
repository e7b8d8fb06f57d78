"""A grid's kept models as the members of an ensemble."""

import logging
from collections.abc import Callable

import numpy as np

from raytrain.combining import logits_of
from raytrain.config.plan import in_fold
from raytrain.errors import InputError
from raytrain.files import write_bytes
from raytrain.store.catalog import Catalog
from raytrain.store.folder import GridMember, GridOrigin, RunFolder, outputs_table
from raytrain.store.folds import HELD_OUT
from raytrain.store.records import MemberRecord, TrialRecord
from raytrain.store.weights import read_weights
from raytrain.training.recipes import derive_seed

logger = logging.getLogger(__name__)

STACK_IMAGES = 5000
"""The most training images that a stack of such members is fitted on: each network has to look at them again."""


def origin_of(grid: RunFolder) -> GridOrigin:
    """The grid with those of its kept models that have an honest validation score."""
    networks, members = Catalog.read(grid.path).networks, []
    for name, network in networks.items():
        if network.validated:
            unit = (grid.path / network.weights).stem
            fold = grid.record(TrialRecord, unit).cell.fold
            members.append(
                GridMember(unit, name.removesuffix(in_fold("", fold, grid.num_folds)), network.architecture, fold)
            )
    if lacking := sorted({*range(grid.num_folds)} - {member.fold for member in members}):
        where = f" in fold {lacking[0]}" if grid.num_folds > 1 else ""
        why = (
            "its models trained on the validation images too. Run a grid with grid.paired set to true"
            if any(not network.validated for network in networks.values())
            else "no trial has finished well"
        )
        raise InputError(f"{grid.path} has no model with a validation score{where}: {why}.")
    return GridOrigin(grid.info.id, grid.path.name, sorted(members, key=lambda member: (member.label, member.fold)))


def adopt(
    member: GridMember, grid: RunFolder, folder: RunFolder, probabilities_of: Callable[[np.ndarray], np.ndarray]
) -> None:
    """Copy a model into `folder` as a finished member. A grid records no answers for training images, which the stack
    is fitted on, so `probabilities_of` gives those of some rows of the pixel cache."""
    trial = grid.record(TrialRecord, member.id)
    splits = folder.images.split[folder.images.fold == member.fold]
    rows = {"train": _stack_rows(folder, member.fold)} | {split: np.flatnonzero(splits == split) for split in HELD_OUT}
    probabilities = {"train": probabilities_of(rows["train"])} | grid.outputs(member.id)
    logits = {split: logits_of(values).astype(np.float32) for split, values in probabilities.items()}
    record = MemberRecord(
        label=member.label,
        architecture=member.architecture,
        recipe={
            "name": member.architecture,
            "learning_rate": trial.cell.learning_rate,
            "repeat": trial.cell.repeat,
            "stopper": trial.rule_settings,
        },
        seed=trial.cell.seed,
        stop_reason=trial.stop_reason,
        selected_stage=2,
        selected_epoch=trial.selected_epoch,
        device=trial.device,
        precision=trial.precision,
        workers=1,
        histories={2: trial.history},
        fold=member.fold,
        grid_unit=member.id,
    )
    write_bytes(folder.weights_path(member.id), read_weights(grid.weights_path(member.id)))
    folder.save_unit(record, outputs_table(logits, rows, [f"logit_{name}" for name in folder.info.classes]), None)


def forget_unstackable(folder: RunFolder) -> None:
    """Members whose sample of training images lacks a class, as an unstratified one may, must be taken again."""
    for unit, record in folder.records(MemberRecord).items():
        if {*folder.targets(unit, "train")} != {*folder.images_in("train", record.fold).target}:
            logger.info(f"The training images that {unit} looked at lack a class, so they are drawn again.")
            folder.forget(unit)


def _stack_rows(folder: RunFolder, fold: int) -> np.ndarray:
    """The training images of the fold's earlier members, or else a stratified sample with some of every class."""
    for unit in sorted(folder.finished()):
        if folder.record(MemberRecord, unit).fold == fold:
            return folder.rows(unit, "train")
    images = folder.images[folder.images.fold == fold].reset_index(drop=True)
    random = np.random.default_rng(derive_seed(folder.settings.seed, "stack", fold))
    classes = images[images.split == "train"].sample(frac=1, random_state=random).groupby("label").label
    place_in_class = classes.cumcount() / classes.transform(
        "size"
    )  # scikit-learn would round a rare class down to none
    return np.sort(place_in_class.nsmallest(STACK_IMAGES).index)
