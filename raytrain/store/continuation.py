"""Making a run folder, or checking that a command may continue one."""

import logging
import os
import platform
import uuid
from collections.abc import Sequence
from dataclasses import asdict, replace
from datetime import UTC, datetime
from importlib.metadata import version

import yaml

from raytrain import __version__
from raytrain.config import Settings
from raytrain.config.changes import differences, identity
from raytrain.data import Dataset
from raytrain.errors import InputError
from raytrain.files import Place, list_files, redact, remove, write_bytes, write_csv, write_json
from raytrain.store.folder import GridOrigin, RunFolder, RunInfo, optional_tables
from raytrain.store.migrations import FORMAT_VERSION

logger = logging.getLogger(__name__)

LIBRARIES = ("torch", "torchvision", "timm", "ray", "mlflow", "numpy", "pandas", "scipy", "scikit-learn", "pillow")
SPLIT_COLUMNS = ["path", "label", "group", "fold", "split", "reason"]
REMEDY = "Undo the change, or give another folder with --out."
BEING_MADE = "being-made"


def check_folder(folder: RunFolder, job: str, grid: GridOrigin | None = None) -> None:
    """Refuse a folder that holds anything but a run of this kind."""
    if folder.path.is_file():
        raise InputError(f"{folder.path} is a file. Give --out a folder.")
    if not folder.exists():
        others = [path for path in list_files(folder.path) if path.name != "_work" and not path.name.startswith(".")]
        if others and not (folder.work / BEING_MADE).exists():
            raise InputError(f"{folder.path} holds other files, such as {others[0].name}. Give --out an empty folder.")
    elif folder.info.job != job:
        raise InputError(f"{folder.path} holds a run of `{folder.info.job}`. Give another folder with --out.")
    elif folder.holds_work() and ((own := folder.info.from_grid) and own.id) != (grid and grid.id):
        members = f"the models of the grid {own.name}" if own else "fine-tuned members"
        other = ", which is not the run given to --from-grid" if own and grid else ""
        raise InputError(f"{folder.path} holds an ensemble of {members}{other}. Give another folder with --out.")


def check_settings(folder: RunFolder, settings: Settings, changes_of_units: Sequence[str] = ()) -> None:
    """Refuse settings that contradict the folder's work, or under which a user's file would be replaced."""
    if not folder.exists():
        return
    shared = differences(identity(folder.settings), identity(settings, from_grid=folder.info.from_grid is not None))
    if (changes := shared or changes_of_units) and folder.holds_work():
        raise InputError(
            f"{folder.path} was trained under other settings: {'; '.join(changes)}. "
            f"Its own are in its config.yaml. {REMEDY}"
        )
    for name in optional_tables(settings) - optional_tables(folder.settings):
        if (folder.path / name).exists():
            raise InputError(f"{folder.path / name} is not the run's own, which would replace it. Rename it first.")


def with_own_split(folder: RunFolder, dataset: Dataset, remedy: str = REMEDY) -> Dataset:
    """`dataset` as the folder's networks had it. Other images are refused. So are other patients and splits, unless it
    is raytrain that has changed: another version may find other patients, masks and copies in the same files."""
    compared, began_under = ["label", "group", "digest", "split"], folder.info.versions["raytrain"]
    before, now = (table.set_index(["fold", "path"])[compared] for table in (folder.images, dataset.table))
    shared = before.index.intersection(now.index)
    differs = before.loc[shared].ne(now.loc[shared])
    of_images = {
        "are new": now.index.difference(before.index),
        "are gone": before.index.difference(now.index),
        "have another label": shared[differs.label & (now.label[shared] != "")],
        "have other pixels": shared[differs.digest],
    }
    of_split = {"have another patient": shared[differs.group], "are in another split": shared[differs.split]}
    for change, rows in (of_images | of_split).items():
        if len(paths := rows.unique("path")):
            found = f"{len(paths)} of the images {change}, such as {paths[0]}"
            if change in of_images or began_under == __version__:
                raise InputError(f"{folder.path} was trained on other data: {found}. {remedy}")
            logger.warning(
                f"The run keeps the split that raytrain {began_under} made. In a new run, {found}. If the old split "
                "leaks, the run's scores are too high: give another folder with --out to split anew."
            )
            break
    own = folder.info
    return replace(
        dataset,
        table=folder.images,
        audit=folder.audit,
        positive_class=own.positive_class,
        preprocessing=own.preprocessing,
    )


def start(
    folder: RunFolder,
    job: str,
    settings: Settings,
    dataset: Dataset,
    source: Place,
    command: str,
    grid: GridOrigin | None = None,
) -> None:
    """Make the folder ready for work. One that holds no work yet is simply made again."""
    info = _describe(job, dataset, source, command)
    if folder.holds_work():
        if upgrades := differences(folder.info.versions, info.versions):
            logger.warning(f"The run began under other versions, which run.json keeps: {'; '.join(upgrades)}.")
        if changes := "; ".join(
            differences(*({"calibration": vars(one.calibration)} for one in (folder.settings, settings)))
        ):
            logger.warning(f"The run's models will answer differently, in `predict` and in MLflow: {changes}.")
        info = replace(folder.info, format_version=FORMAT_VERSION, command=info.command)
    else:
        is_same_data = folder.exists() and folder.info.data_fingerprint == info.data_fingerprint
        if is_same_data and identity(folder.settings) == identity(settings):
            info = replace(info, id=folder.info.id, created=folder.info.created)
        write_bytes(folder.work / BEING_MADE, b"")
        write_bytes(folder.path / "images.parquet", dataset.table.to_parquet(index=False, compression="zstd"))
        write_csv(folder.path / "splits.csv", dataset.table[SPLIT_COLUMNS])
        write_json(folder.path / "audit.json", dataset.audit)
    for name in optional_tables(folder.settings) - optional_tables(settings) if folder.exists() else ():
        remove(folder.path / name)
    written = yaml.safe_dump(settings.written(), sort_keys=False, allow_unicode=True)
    write_bytes(folder.path / "config.yaml", written.encode())
    write_json(folder.path / "run.json", asdict(replace(info, from_grid=grid)))
    folder.reload()


def _describe(job: str, dataset: Dataset, source: Place, command: str) -> RunInfo:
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
