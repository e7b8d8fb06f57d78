"""Scoring a finished run's model on another labelled set, without Ray."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from upath import UPath

from raytrain.config import Config, load_settings
from raytrain.config.changes import flatten
from raytrain.config.loader import merge
from raytrain.data import DataOptions
from raytrain.data.notes import Notes, count, log_notes, some
from raytrain.errors import InputError
from raytrain.files import Place, is_local, locate
from raytrain.inference.model import Model, load_model
from raytrain.jobs.evaluate.external_set import ExternalSet, Labelling, Pictures, read_again, read_external
from raytrain.jobs.evaluate.output import Evaluation, Subject, check_folder
from raytrain.jobs.evaluate.overlap import SAME_PATIENT, TrainingImages, find_overlap
from raytrain.jobs.evaluate.report import ExternalFindings, write_report
from raytrain.statistics.scores import Predictions
from raytrain.statistics.subgroups import score_set, score_subgroups
from raytrain.store import RunFolder
from raytrain.store.names import default_folder

logger = logging.getLogger(__name__)

LAYOUT = (
    *("data.path_column", "data.label_column", "data.group_column", "data.split_column", "data.sheet"),
    *("data.encoding", "data.image_root", "data.group_pattern", "data.group_by", "data.skip_unreadable"),
)
"""The settings that describe the new data. All others are the run's."""


def evaluate(
    run: Place,
    data: Place,
    model: str | Model | None = None,
    *,
    out: Place | None = None,
    by: str | Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    skip_unknown: bool = False,
    same_ids: bool | None = None,
    training_data: Place | None = None,
    config: Config = None,
    overrides: Mapping[str, Any] | None = None,
) -> Evaluation:
    """Score a run's recommended model, or the one named or loaded, on the images of `data` that it has not seen.

    `by` names the manifest's columns that give subgroups; by default, all that have a few values. `labels` maps the
    data's labels to the run's classes, and `skip_unknown` leaves out the rest. `same_ids` says whether a patient id
    means the same person as in the run; by default the data decides. `training_data` is where the run's own data is
    now, for finding re-saved copies. `config` and `overrides` take the `data` settings that say how `data` is laid out.
    """
    folder, source, notes = RunFolder.open(run), locate(data), Notes()
    options = _options(folder, config, overrides)
    classifier = model if isinstance(model, Model) else load_model(run, model)
    if classifier.folder != folder.path:
        raise InputError(f"The model is one of {classifier.folder}, and not of {folder.path}.")
    subject = Subject(folder.info.id, classifier.name, str(source))
    destination = (
        locate(out) if out else default_folder(["evaluation", folder.path.name, classifier.name, "on"], source)
    )
    check_folder(destination, subject, folder, source)

    labelling = Labelling(classifier.classes, labels or {}, skip_unknown)
    columns = [by] if isinstance(by, str) else by
    external = read_external(source, options, folder.settings.data, classifier.preprocessing, labelling, columns, notes)
    images, excluded = _unseen(external, _seen(folder, classifier, training_data, notes), same_ids, source, notes)
    _note_limits(images, classifier.classes, notes)
    log_notes(notes.all)

    answers = classifier.answer_pixels(external.pixels, images.index)
    targets, groups = pd.Index(classifier.classes).get_indexer(images.label), images.group.to_numpy()
    scored = targets, answers, groups, folder.info.positive
    subgroups = external.subgroups.loc[images.index]
    result = Evaluation(
        destination,
        classifier.name,
        pd.DataFrame([{"model": classifier.name} | score_set(*scored)]),
        score_subgroups(subgroups if columns else subgroups.loc[:, subgroups.nunique() > 1], *scored),
        _predictions(classifier, images, answers, subgroups),
        excluded,
    )
    result.write(subject)
    write_report(ExternalFindings(folder, classifier.catalog, result, source.name, targets, groups, answers, notes.all))
    return result


def _options(folder: RunFolder, config: Config, overrides: Mapping[str, Any] | None) -> DataOptions:
    """Refuses what would have no effect. The run's own settings file passes, with any section for the other job."""
    fixed = {key: value for key, value in flatten(folder.settings.written()) if key not in LAYOUT}
    settings = load_settings(folder.settings.section, config, overrides, inherited=merge({}, fixed))
    given = dict(flatten(merge({}, overrides or {}))) | dict(flatten(settings.written()))
    for key, value in given.items():
        if key not in LAYOUT and (key not in fixed or fixed[key] != value):
            remedy = (
                "Run the training command again with it, which trains nothing, and then evaluate."
                if key.startswith("calibration.")
                else f"Leave it out: evaluate takes only {', '.join(LAYOUT)}."
            )
            raise InputError(f"{key} cannot be changed here: the model is scored as the run made it. {remedy}")
    return settings.data


def _predictions(model: Model, images: pd.DataFrame, answers: Predictions, subgroups: pd.DataFrame) -> pd.DataFrame:
    table = images[["path", "label", "group"]].assign(
        prediction=[model.classes[choice] for choice in answers.choices],
        **{f"p_{name}": values for name, values in zip(model.classes, answers.probabilities.T, strict=True)},
    )
    table.insert(0, "model", model.name)
    return table.join(subgroups.rename(columns={name: f"manifest_{name}" for name in table})).reset_index(drop=True)


def _seen(folder: RunFolder, model: Model, training_data: Place | None, notes: Notes) -> TrainingImages:
    """A fold's model has seen its own fold's images, and the mean of the folds' models all of them."""
    folds = {network.fold for network in model.catalog.networks.values()}
    images, options = folder.images[folder.images.fold.isin(folds)], folder.settings.data
    learnt = images[images.split.isin(["train", "val"])]
    logger.info("Comparing with the run's own images.")
    pictures = _training_pictures(folder, model, training_data)
    missing = len({*learnt.digest} - {*(pictures.table.digest if pictures else ())})
    if training_data and missing == learnt.digest.nunique():
        raise InputError(f"--training-data: {locate(training_data)} has none of the images that the run trained on.")
    if missing:
        notes.warn(
            f"{missing:,} of the run's training and validation images are not where the run read them. Exact copies of "
            "them are still found, but not ones that were resized or saved again. --training-data says where they are."
        )
    return TrainingImages(images, pictures, options.near_copies == "separate")


def _training_pictures(folder: RunFolder, model: Model, given: Place | None) -> Pictures | None:
    if given:
        return read_again(locate(given), folder.settings.data, model.preprocessing)
    for place in _likely_places(folder):
        try:
            pictures = read_again(place, folder.settings.data, model.preprocessing)
        except InputError:
            continue
        if pictures.table.digest.isin(folder.images.digest[folder.images.digest != ""]).any():
            return pictures
    return None


def _likely_places(folder: RunFolder) -> list[UPath]:
    """A run records its data as it was typed, from a working folder that is likely this one or one above the run."""
    typed = folder.info.data_source
    above = list(folder.path.parents)[:2] if is_local(folder.path) and "://" not in typed else []
    try:
        return list(dict.fromkeys([locate(typed), *(locate(parent / typed) for parent in above)]))
    except InputError:  # in a bucket, without the library for it
        return []


def _unseen(
    external: ExternalSet, seen: TrainingImages, same_ids: bool | None, source: UPath, notes: Notes
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The images to score, and the others with their reasons."""
    table = external.table
    usable = table[table.split != "excluded"]
    overlap = find_overlap(usable, external, seen, same_ids, notes)
    kinds = ", ".join(f"{reason}: {number:,}" for reason, number in overlap.reason.value_counts().items())
    if len(overlap) == len(usable):
        remedy = " If its ids are another hospital's, give --other-ids." * bool((overlap.reason == SAME_PATIENT).all())
        raise InputError(
            f"Nothing is left to score: all {count(len(usable), 'image')} in {source} overlap with the run's own "
            f"training data ({kinds}).{remedy}"
        )
    if len(overlap):
        notes.warn(f"Excluded {len(overlap):,} of {count(len(usable), 'image')} for overlap with the run ({kinds}).")
    else:
        notes.say("No overlap with the run's training or validation images was found.")
    excluded = pd.concat([table.loc[table.split == "excluded", ["reason"]], overlap]).sort_index()
    return usable.drop(overlap.index), table[["path", "label"]].join(excluded, how="right").reset_index(drop=True)


def _note_limits(images: pd.DataFrame, classes: Sequence[str], notes: Notes) -> None:
    if absent := [f"'{name}'" for name in classes if name not in {*images.label}]:
        consequence = (
            "With one class, only the share of it that is answered rightly can be given."
            if images.label.nunique() == 1
            else "The model may still answer so, which counts as an error. Sensitivity, balanced accuracy and AUC "
            "average the other classes, and the scores cannot be compared with the run's own."
        )
        notes.warn(f"There is no image of {some(absent, 10)}. {consequence}")
    if (images.group == "").all():
        notes.warn("No patient ids were used: if a patient has several images, the intervals are too narrow.")
    if repeats := int(images.digest.duplicated().sum()):
        notes.warn(f"Scored {count(repeats, 'repeated image')}, identical to another in the data.")
    if images.split.nunique() > 1:
        notes.say("The data's own split is ignored: every image that is new to the model is scored.")
