"""Refusing a run folder or MLflow store that a Ray job would lose, or that workers cannot reach."""

import os
import socket
from pathlib import Path

from upath import UPath

from raytrain.errors import InputError
from raytrain.files import is_local, locate

REMEDY = "an s3:// or gs:// URI, or an absolute path on a mount that every node shares"


def check_durable(folder: UPath, database: Path | None) -> None:
    if is_local(folder) and _vanishes_with_job(Path(folder.path)):
        raise InputError(f"{folder} is in this Ray job's temporary folder, and would be lost. Give --out {REMEDY}.")
    if database and _vanishes_with_job(database):
        raise InputError(
            f"The MLflow store {database} is in this Ray job's temporary folder, and would be lost. "
            "Set MLFLOW_TRACKING_URI to a tracking server."
        )


def check_reachable(folder: str, lock: str) -> None:
    """Run on a worker. Seeing this command's own lock proves that it is the same folder, not one of the same name."""
    path = locate(folder)
    try:
        is_there = (path / "_work" / "locks" / lock).exists()
    except Exception as error:
        if not isinstance(error, PermissionError) and "credentials" not in str(error).lower():
            raise  # perhaps only a hiccup, which must not end the whole run
        is_there = False
    if not is_there:
        raise InputError(f"The worker on {socket.gethostname()} cannot reach {folder}. Give --out {REMEDY}.")


def _vanishes_with_job(path: Path) -> bool:
    """Ray unpacks a job's `--working-dir` below its session folder."""
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ and "runtime_resources" in path.resolve().parts
