"""Making a run folder, or checking that a command may continue one."""

import json
import logging
import os
import platform
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from datetime import UTC, datetime
from importlib.metadata import version

import yaml
from upath import UPath

from raytrain import __version__
from raytrain.config import Config, Job, Settings
from raytrain.config.changes import differences, identity
from raytrain.config.plan import plan_members
from raytrain.data import Dataset
from raytrain.errors import InputError
from raytrain.files import Place, file_digest, list_files, locate, redact, remove, write_bytes, write_csv, write_json
from raytrain.store.folder import FORMAT_VERSION, GridOrigin, RunFolder, RunInfo, optional_tables
from raytrain.store.naming import named_folder
from raytrain.store.records import MemberRecord

logger = logging.getLogger(__name__)

LIBRARIES = ("torch", "torchvision", "timm", "ray", "mlflow", "numpy", "pandas", "scipy", "scikit-learn", "pillow")
SPLIT_COLUMNS = ["path", "label", "group", "fold", "split", "reason"]
REMEDY = "Undo the change, or give another folder with --out."
BEING_MADE = "being-made"


def default_folder(prefix: str, data: Place, config: Config) -> UPath:
    settings_file = [locate(config).stem] if isinstance(config, str | os.PathLike | UPath) else []
    return named_folder([prefix], locate(data), settings_file)


def check_settings(folder: RunFolder, job: Job, settings: Settings, grid: GridOrigin | None = None) -> None:
    """Refuse a folder that is not a run's, or one whose work was done under another recipe."""
    if folder.path.is_file():
        raise InputError(f"{folder.path} is a file. Give --out a folder.")
    if not folder.exists():
        others = [path for path in list_files(folder.path) if path.name != "_work" and not path.name.startswith(".")]
        if others and not (folder.work / BEING_MADE).exists():
            raise InputError(f"{folder.path} holds other files, such as {others[0].name}. Give --out an empty folder.")
    elif folder.info.job != job:
        raise InputError(f"{folder.path} holds a run of `{folder.info.job}`. Give another folder with --out.")
    elif _holds_work(folder) and ((own := folder.info.from_grid) and own.id) != (grid and grid.id):
        members = f"the models of the grid {own.name}" if own else "fine-tuned members"
        other = ", which is not the run given to --from-grid" if own and grid else ""
        raise InputError(f"{folder.path} holds an ensemble of {members}{other}. Give another folder with --out.")
    elif _holds_work(folder) and (changed := _changes(folder, job, settings)):
        raise InputError(
            f"{folder.path} was trained under other settings: {'; '.join(changed)}. "
            f"Its own are in its config.yaml. {REMEDY}"
        )
    elif taken := [name for name in _tables_beyond(settings, folder.settings) if (folder.path / name).exists()]:
        raise InputError(f"{folder.path / taken[0]} is not the run's own, which would replace it. Rename it first.")


def check_calibration(settings: Settings, classes: Sequence[str]) -> None:
    if refusal := settings.calibration.refusal(classes):
        raise InputError(refusal)


def start(
    folder: RunFolder,
    job: Job,
    settings: Settings,
    dataset: Dataset,
    source: Place,
    command: str,
    grid: GridOrigin | None = None,
) -> RunFolder:
    """The folder, ready for work. One that holds no work yet is simply made again."""
    check_settings(folder, job, settings, grid)
    is_new = not folder.exists() or not _holds_work(folder)
    if not is_new:
        check_data(folder, dataset)
        settings, command = _keep_calibration(folder, settings, command)
    info = _describe(job, dataset, source, command)
    if is_new:
        is_same = folder.exists() and (
            identity(folder.settings, job) == identity(settings, job)
            and folder.info.data_fingerprint == info.data_fingerprint
        )
        if is_same:
            info = replace(info, id=folder.info.id, created=folder.info.created)
        write_bytes(folder.work / BEING_MADE, b"")
        write_bytes(folder.path / "images.parquet", dataset.table.to_parquet(index=False, compression="zstd"))
        write_csv(folder.path / "splits.csv", dataset.table[SPLIT_COLUMNS])
        write_json(folder.path / "audit.json", dataset.audit)
    else:
        if upgrades := differences(folder.info.versions, info.versions):
            logger.warning(f"The run began under other versions, which run.json keeps: {'; '.join(upgrades)}.")
        info = replace(folder.info, format_version=FORMAT_VERSION, command=info.command)
    for name in _tables_beyond(folder.settings, settings) if folder.exists() else ():
        remove(folder.path / name)
    written = yaml.safe_dump(settings.written(job), sort_keys=False, allow_unicode=True)
    write_bytes(folder.path / "config.yaml", written.encode())
    write_json(folder.path / "run.json", asdict(replace(info, from_grid=grid)))
    return RunFolder(folder.path)


def _keep_calibration(folder: RunFolder, settings: Settings, command: str) -> tuple[Settings, str]:
    """Both with whatever of the run's calibration they do not mention: its models may be in use."""
    own, given = folder.settings.calibration, settings.calibration.model_dump(exclude_unset=True)
    if kept := own.model_dump(exclude_defaults=True, exclude=set(given)):
        options = " ".join(f"--set calibration.{key}={json.dumps(value)}" for key, value in kept.items())
        logger.info(f"Keeping the run's calibration: {options}")
        command += f" {options}"
    if changes := differences({"calibration": own.model_dump()}, {"calibration": given}):
        logger.warning(f"The run's models will answer differently, in `predict` and in MLflow: {'; '.join(changes)}.")
    return settings.model_copy(update={"calibration": own.model_copy(update=given)}), command


def _tables_beyond(settings: Settings, others: Settings) -> list[str]:
    """Those that a run has under `settings` and not under `others`."""
    return [name for name, is_had in optional_tables(settings).items() if is_had and not optional_tables(others)[name]]


def _holds_work(folder: RunFolder) -> bool:
    return bool(folder.finished()) or any((folder.work / "checkpoints").glob("**/*.pt"))


def _changes(folder: RunFolder, job: Job, settings: Settings) -> list[str]:
    from_grid = folder.info.from_grid is not None
    changes = differences(identity(folder.settings, job), identity(settings, job, from_grid=from_grid))
    if changes or job == "grid" or from_grid:
        return changes
    for member in plan_members(settings):
        with suppress(InputError):  # then it has no record to contradict
            record = folder.record(MemberRecord, member.id)
            changes += [f"{member.label}'s {change}" for change in differences(record.recipe, member.written())]
            weights = member.weights_file
            if weights and weights.is_file() and file_digest(weights) != record.pretrained_digest:
                changes.append(f"{member.label} started from other weights than {weights}")
    return list(dict.fromkeys(changes))


def check_data(folder: RunFolder, dataset: Dataset, remedy: str = REMEDY) -> None:
    """Refuse images, or a split, other than those that the folder was trained on."""
    compared = ["label", "group", "digest", "split"]
    before, now = (table.set_index(["fold", "path"])[compared] for table in (folder.images, dataset.table))
    shared = before.index.intersection(now.index)
    differs = before.loc[shared].ne(now.loc[shared])
    changes = {
        "are new": now.index.difference(before.index),
        "are gone": before.index.difference(now.index),
        "have another label": shared[differs.label],
        "have another patient": shared[differs.group],
        "have other pixels": shared[differs.digest],
        "are in another split": shared[differs.split],
    }
    for change, rows in changes.items():
        if len(paths := rows.unique("path")):
            raise InputError(
                f"{folder.path} was trained on other data: {len(paths)} of the images {change}, "
                f"such as {paths[0]}. {remedy}"
            )


def _describe(job: Job, dataset: Dataset, source: Place, command: str) -> RunInfo:
    return RunInfo(
        format_version=FORMAT_VERSION,
        id=uuid.uuid4().hex,
        job=job,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        command=redact(command),
        classes=list(dataset.classes),
        positive_class=dataset.positive_class,
        data_source=redact(str(source)),
        data_fingerprint=dataset.fingerprint,
        preprocessing=dataset.preprocessing,
        versions={"raytrain": __version__, "python": platform.python_version()}
        | {library: version(library) for library in LIBRARIES},
        hardware=f"{platform.system()} {platform.machine()}, {os.cpu_count()} CPUs",
    )
