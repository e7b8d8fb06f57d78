"""Bringing MLflow's runs to the state asked for, without ever writing a run or a point twice."""

import json
import logging
import math
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, Metric, Param, RunTag

from raytrain.store import RunFolder
from raytrain.tracking.destination import Destination
from raytrain.tracking.runs import CURVES, PARENT, MirroredRun

FOLDER_TAG, KEY_TAG, VERSION_TAG = "raytrain.folder_id", "raytrain.key", "raytrain.version"
FILES_TAG = "raytrain.files_version"


@dataclass
class _Stored:
    """What the store holds of a run."""

    id: str
    status: str = "RUNNING"
    version: str | None = None
    files_version: str | None = None
    latest: dict[str, float] = field(default_factory=dict)
    last_steps: dict[str, int] = field(default_factory=dict)
    """By curve, as far as known."""


class Writer:
    def __init__(self, destination: Destination, folder: RunFolder) -> None:
        logging.getLogger("mlflow").setLevel(logging.CRITICAL)  # the tracker reports errors, once
        self.folder, self.client = folder, MlflowClient(destination.uri)
        name = folder.settings.tracking.experiment
        found = self.client.get_experiment_by_name(name)
        self.experiment = (
            found.experiment_id if found else self.client.create_experiment(name, destination.artifact_location)
        )
        self.stored = self._read_store()

    def _read_store(self) -> dict[str, _Stored]:
        stored, page = {}, None
        while True:
            ours = f"tags.`{FOLDER_TAG}` = '{self.folder.info.id}'"
            runs = self.client.search_runs([self.experiment], ours, max_results=500, page_token=page)
            for run in runs:
                tags = run.data.tags
                stored[tags[KEY_TAG]] = _Stored(
                    run.info.run_id, run.info.status, tags.get(VERSION_TAG), tags.get(FILES_TAG), run.data.metrics
                )
            if not (page := runs.token):
                return stored

    def write(self, run: MirroredRun) -> None:
        stored, version = self.stored.get(run.key) or self._create(run), run.version
        if stored.version != version:
            if run.key == PARENT and stored.version is None:
                self.client.log_inputs(stored.id, [DatasetInput(self._dataset())])
            params = [Param(name, str(value)) for name, value in run.params.items()] if stored.version is None else []
            points = self._new_points(run, stored)
            self.client.log_batch(stored.id, points, params)
            for point in points:
                stored.latest[point.key], stored.last_steps[point.key] = point.value, point.step
            # Last, so that a run that carries this version is known to hold all of it.
            tags = {**run.tags, "mlflow.runName": run.name, VERSION_TAG: version}
            self.client.log_batch(stored.id, tags=[RunTag(name, str(value)) for name, value in tags.items()])
            stored.version = version
        self._set_status(stored, run.status)

    def upload(self, run: MirroredRun) -> None:
        """The files and the model of a run that has been written."""
        stored, version = self.stored[run.key], run.version
        if stored.files_version == version:
            return
        with tempfile.TemporaryDirectory() as scratch:
            for name, content in run.files.items():
                Path(scratch, name).write_bytes(content)
            self.client.log_artifacts(stored.id, scratch)
            if run.model:
                from raytrain.tracking.model import save_model

                save_model(self.folder, run.model, Path(scratch, "model"))
                self.client.log_artifacts(stored.id, f"{scratch}/model", "model")
        self.client.set_tag(stored.id, FILES_TAG, version)
        stored.files_version = version

    def end_running(self) -> None:
        for stored in self.stored.values():
            if stored.status == "RUNNING":
                self._set_status(stored, "KILLED")

    def _create(self, run: MirroredRun) -> _Stored:
        tags = {FOLDER_TAG: self.folder.info.id, KEY_TAG: run.key, "mlflow.source.name": "raytrain"}
        if run.key != PARENT:
            tags["mlflow.parentRunId"] = self.stored[PARENT].id
        self.stored[run.key] = _Stored(
            self.client.create_run(self.experiment, tags=tags, run_name=run.name).info.run_id
        )
        return self.stored[run.key]

    def _set_status(self, stored: _Stored, status: str) -> None:
        if status != stored.status:
            change = self.client.update_run if status == "RUNNING" else self.client.set_terminated
            change(stored.id, status)
            stored.status = status

    def _new_points(self, run: MirroredRun, stored: _Stored) -> list[Metric]:
        now = round(1000 * time.time())
        points = [
            Metric(name, value, now, 0) for name, value in run.metrics.items() if stored.latest.get(name) != value
        ]
        for name in CURVES if run.curves else ():
            if name in stored.latest and name not in stored.last_steps:  # an earlier command began this curve
                stored.last_steps[name] = max(point.step for point in self.client.get_metric_history(stored.id, name))
            points += [
                Metric(name, getattr(epoch, name), now, epoch.epoch)
                for epoch in run.curves
                if epoch.epoch > stored.last_steps.get(name, -1) and math.isfinite(getattr(epoch, name))
            ]
        return points

    def _dataset(self) -> Dataset:
        """The data set by its last name and its fingerprint, without the path to it."""
        info = self.folder.info
        name = Path(info.data_source).name or "images"
        profile = json.dumps(
            {"images": {split: len(self.folder.images_in(split)) for split in ("train", "val", "test")}}
        )
        return Dataset(name, info.data_fingerprint[:32], "local", json.dumps({"uri": name}), profile=profile)
