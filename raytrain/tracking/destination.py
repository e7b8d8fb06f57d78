"""Which MLflow store a run logs to."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from upath import UPath

from raytrain.errors import InputError
from raytrain.files import is_local, redact

SQLITE = "sqlite:///"


@dataclass(frozen=True)
class Destination:
    uri: str

    def __repr__(self) -> str:
        return redact(self.uri)

    @classmethod
    def of(cls, run: UPath) -> Destination:
        """`MLFLOW_TRACKING_URI`, else `mlflow.db` beside the run folder."""
        uri = os.environ.get("MLFLOW_TRACKING_URI", "")
        if uri.startswith(SQLITE):
            return cls(SQLITE + os.path.abspath(uri.removeprefix(SQLITE)))
        if uri.startswith("file:") or (uri and "://" not in uri and uri != "databricks"):
            raise InputError(
                "MLFLOW_TRACKING_URI names a folder or lacks its scheme: MLflow needs a server (http://HOST:PORT) "
                "or a database (sqlite:///FILE). Unset it to log beside the run folder."
            )
        if not uri and not is_local(run):
            raise InputError(f"{run} is remote, so set MLFLOW_TRACKING_URI to the MLflow server that should mirror it.")
        return cls(uri or f"{SQLITE}{run.parent.path}/mlflow.db")

    @property
    def database(self) -> Path | None:
        return Path(self.uri.removeprefix(SQLITE)) if self.uri.startswith(SQLITE) else None

    @property
    def artifact_location(self) -> str | None:
        """Beside a database file, where MLflow would use the working folder. A server chooses its own."""
        return (self.database.parent / "mlartifacts").as_uri() if self.database else None

    def serve_ui(self, port: int, experiment: str) -> NoReturn:
        """Become MLflow's UI, on loopback."""
        if self.database and not self.database.exists():
            raise InputError(
                f"There is no MLflow store at {self.database}. Name a run folder, or train something first."
            )
        from mlflow import MlflowClient

        found = MlflowClient(self.uri).get_experiment_by_name(experiment)
        page = f"#/experiments/{found.experiment_id}/runs?workflowType=machine_learning" if found else ""
        print(f"http://127.0.0.1:{port}/{page}", flush=True)  # MLflow's own start page shows traces, not runs
        os.environ["MLFLOW_BACKEND_STORE_URI"] = self.uri  # not an argument, which every user of the machine can read
        os.environ.setdefault("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
        options = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
        os.execv(sys.executable, [sys.executable, "-m", "mlflow", "server", *options])
