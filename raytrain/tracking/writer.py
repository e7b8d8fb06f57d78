"""Bringing MLflow's runs to the state asked for, without ever writing a run or a point twice."""

import json
import logging
import math
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, Metric, Param, Run, RunTag
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from raytrain.store import RunFolder
from raytrain.tracking.destination import Destination
from raytrain.tracking.runs import CURVES, OPTIONAL_FILES, PARENT, MirroredRun

FOLDER_TAG, KEY_TAG, VERSION_TAG = "raytrain.folder_id", "raytrain.key", "raytrain.version"
FILES_TAG = "raytrain.files_version"
SUPERSEDED = "superseded"


@dataclass
class _Stored:
    """What the store holds of a run."""

    id: str
    name: str
    start_milliseconds: int
    status: str = "RUNNING"
    version: str | None = None
    files_version: str | None = None
    latest: dict[str, float] = field(default_factory=dict)
    last_steps: dict[str, int] = field(default_factory=dict)
    """By curve, as far as known."""

    @classmethod
    def of(cls, run: Run) -> _Stored:
        info, tags = run.info, run.data.tags
        versions = tags.get(VERSION_TAG), tags.get(FILES_TAG)
        return cls(info.run_id, info.run_name or "", info.start_time, info.status, *versions, run.data.metrics)


class Writer:
    def __init__(self, destination: Destination, folder: RunFolder) -> None:
        logging.getLogger("mlflow").setLevel(logging.CRITICAL)  # the tracker reports errors, once
        self.folder, self.client = folder, MlflowClient(destination.uri)
        name = folder.settings.tracking.experiment
        found = self.client.get_experiment_by_name(name)
        self.experiment = (
            found.experiment_id if found else self.client.create_experiment(name, destination.artifact_location)
        )
        self.stored: dict[str, _Stored] = {}
        self.twins: list[_Stored] = []
        """Runs made by a request that took effect only after it had been given up and made again."""
        for run in sorted(self._search(), key=lambda run: (VERSION_TAG in run.data.tags, run.info.start_time)):
            key = run.data.tags[KEY_TAG]
            if key in self.stored:
                self.twins.append(self.stored[key])
            self.stored[key] = _Stored.of(run)

    def _search(self) -> Iterator[Run]:
        ours, page = f"tags.`{FOLDER_TAG}` = '{self.folder.info.id}'", None
        while True:
            runs = self.client.search_runs([self.experiment], ours, max_results=500, page_token=page)
            yield from runs
            if not (page := runs.token):
                return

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
            self._label(stored, run.name, run.tags, version)
        self._set_status(stored, run.status)
        if run.children is not None:
            self._supersede(self.stored.keys() - run.children - {run.key})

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
        self._delete_files(stored, OPTIONAL_FILES - set(run.files))
        self.client.set_tag(stored.id, FILES_TAG, version)
        stored.files_version = version

    def end_running(self) -> None:
        for stored in [*self.stored.values(), *self.twins]:
            if stored.status == "RUNNING":
                self._set_status(stored, "KILLED")

    def restore_endings(self, statuses: Mapping[str, str]) -> None:
        """Undo what a late request did to the status of a run that had ended."""
        for key, stored in self.stored.items():
            if statuses.get(key, "RUNNING") != "RUNNING":
                self._set_status(stored, statuses[key])

    def delete_twins(self) -> None:
        while self.twins:
            self.client.delete_run(self.twins.pop().id)

    def _label(self, stored: _Stored, name: str, tags: Mapping[str, object], version: str) -> None:
        tags = {**tags, "mlflow.runName": name, VERSION_TAG: version}
        self.client.log_batch(stored.id, tags=[RunTag(key, str(value)) for key, value in tags.items()])
        stored.name, stored.version = name, version

    def _supersede(self, keys: set[str]) -> None:
        """Their version changes too, so one that comes back into the tables is written as it was."""
        for stored in (self.stored[key] for key in keys):
            if stored.status == "FINISHED" and stored.version != SUPERSEDED:
                self._label(
                    stored, f"{stored.name} ({SUPERSEDED}, {stored.id[:8]})", {"status": SUPERSEDED}, SUPERSEDED
                )

    def _delete_files(self, stored: _Stored, names: set[str]) -> None:
        if names and stored.files_version:
            files = get_artifact_repository(self.client.get_run(stored.id).info.artifact_uri, self.client.tracking_uri)
            for name in names & {file.path for file in files.list_artifacts()}:
                files.delete_artifacts(name)

    def _create(self, run: MirroredRun) -> _Stored:
        tags = {FOLDER_TAG: self.folder.info.id, KEY_TAG: run.key, "mlflow.source.name": "raytrain"}
        if run.key != PARENT:
            tags["mlflow.parentRunId"] = self.stored[PARENT].id
        self.stored[run.key] = _Stored.of(self.client.create_run(self.experiment, tags=tags, run_name=run.name))
        return self.stored[run.key]

    def _set_status(self, stored: _Stored, status: str) -> None:
        if status != stored.status:
            change = self.client.update_run if status == "RUNNING" else self.client.set_terminated
            change(stored.id, status)
            stored.status = status

    def _new_points(self, run: MirroredRun, stored: _Stored) -> list[Metric]:
        """Their times never come from the clock: MLflow drops a point that it has only if the time is the same too."""
        points = [
            Metric(name, value, self._next_time(stored, name), 0)
            for name, value in run.metrics.items()
            if stored.latest.get(name) != value
        ]
        elapsed_seconds = list(accumulate(epoch.seconds for epoch in run.curves))
        for name in CURVES if run.curves else ():
            if name in stored.latest and name not in stored.last_steps:  # an earlier command began this curve
                stored.last_steps[name] = max(point.step for point in self.client.get_metric_history(stored.id, name))
            points += [
                Metric(name, getattr(epoch, name), stored.start_milliseconds + round(1000 * seconds), epoch.epoch)
                for epoch, seconds in zip(run.curves, elapsed_seconds, strict=True)
                if epoch.epoch > stored.last_steps.get(name, -1) and math.isfinite(getattr(epoch, name))
            ]
        return points

    def _next_time(self, stored: _Stored, score: str) -> int:
        """After the score's earlier values, since MLflow shows the latest."""
        earlier = self.client.get_metric_history(stored.id, score) if score in stored.latest else []
        return 1 + max((point.timestamp for point in earlier), default=stored.start_milliseconds)

    def _dataset(self) -> Dataset:
        """The data set by its last name and its fingerprint, without the path to it."""
        info = self.folder.info
        name = Path(info.data_source).name or "images"
        profile = json.dumps(
            {"images": {split: len(self.folder.images_in(split, 0)) for split in ("train", "val", "test")}}
        )
        return Dataset(name, info.data_fingerprint[:32], "local", json.dumps({"uri": name}), profile=profile)
