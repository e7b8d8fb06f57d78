"""Mirroring in the background, so that a slow or dead MLflow never holds training up."""

import logging
import threading
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

from raytrain.environment import environment_defaults
from raytrain.files import redact
from raytrain.store import RunFolder
from raytrain.tracking.destination import Destination
from raytrain.tracking.runs import PARENT, MirroredRun

if TYPE_CHECKING:
    from raytrain.tracking.writer import Writer

logger = logging.getLogger(__name__)

SECONDS_BETWEEN_ROUNDS, LONGEST_PAUSE = 2, 30
GRACE_SECONDS, GRACE_PER_RUN, GRACE_FOR_FILES = 30, 0.5, 600
"""How long the end of a command waits for a server that answers, but slowly."""
MLFLOW_SWITCHES = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # by default a dead server blocks each call for four minutes
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}


class Tracker:
    """Takes the states that runs should reach. A newer state replaces one that has not been written yet."""

    def __init__(self, destination: Destination, folder: RunFolder) -> None:
        self.destination, self.folder = destination, folder
        self._pending: dict[str, MirroredRun] = {}
        self._with_files: dict[str, MirroredRun] = {}
        self._written_statuses: dict[str, str] = {}
        self._guard, self._wake, self._only_files_left = threading.Lock(), threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._write_rounds, name="raytrain-mlflow", daemon=True)
        self._is_ending = self._is_closing = self._is_closed = self._is_complete = False
        self._problem: str | None = None
        self._restore = ExitStack()

    def __enter__(self) -> Tracker:
        self._restore.enter_context(environment_defaults(MLFLOW_SWITCHES))
        library = logging.getLogger("mlflow")
        self._restore.callback(library.setLevel, library.level or logging.INFO)
        return self

    def mirror(self, *runs: MirroredRun) -> None:
        with self._guard:
            self._pending.update({run.key: run for run in runs})
            self._with_files.update({run.key: run for run in runs if run.files})
        if self._thread.ident is None:
            self._thread.start()

    def end_running(self) -> None:
        """Mark every run that is still RUNNING as KILLED, ahead of any other writing."""
        with self._guard:
            for key, run in self._pending.items():
                if run.status == "RUNNING":
                    self._pending[key] = replace(run, status="KILLED")
            self._is_ending = True
        self._wake.set()

    def __exit__(self, *_: object) -> None:
        with self._restore:
            if self._thread.ident is None:
                return
            self.end_running()
            self._is_closing = True
            self._wake.set()
            if self._only_files_left.wait(GRACE_SECONDS + GRACE_PER_RUN * len(self._pending)):
                self._thread.join(GRACE_FOR_FILES)
            with self._guard:
                self._is_closed = True
                self._pending.clear()
                self._with_files.clear()
        if not self._is_complete:
            logger.warning(
                f"MLflow at {self.destination} lacks part of this run ({self._problem or 'it is slow'}). "
                f"The run folder has it all: `raytrain report {self.folder.path}` fills in the rest."
            )

    def _write_rounds(self) -> None:
        from raytrain.tracking.writer import Writer

        writer, pause, is_last, has_failed = None, SECONDS_BETWEEN_ROUNDS, False, False
        while not is_last:
            self._wake.clear()
            is_last = self._is_closing
            if is_last and has_failed:  # a call that failed may have taken effect since the store was last read
                writer = None
            try:
                writer = writer or Writer(self.destination, self.folder)
                self._write_round(writer, is_last)
                self._problem, pause = None, SECONDS_BETWEEN_ROUNDS
            except Exception as error:
                # A call that failed may still have taken effect, so the next writer reads the store anew.
                writer, pause, has_failed = None, min(2 * pause, LONGEST_PAUSE), True
                if not self._problem and not is_last:
                    logger.warning(
                        f"Cannot log to MLflow at {self.destination}. Training goes on; logging will catch up."
                    )
                self._problem = redact(" ".join(str(error).split()))[:160]
            self._wake.wait(0 if is_last else pause)
        self._only_files_left.set()

    def _write_round(self, writer: Writer, is_last: bool) -> None:
        if self._is_ending and not is_last:
            writer.end_running()
        with self._guard:
            waiting = sorted(self._pending.values(), key=lambda run: run.key != PARENT)  # children name their parent
        for run in waiting:
            if self._pending.get(run.key) is run:
                writer.write(run)
                self._written_statuses[run.key] = run.status
                with self._guard:
                    if self._pending.get(run.key) is run:
                        del self._pending[run.key]
        if self._is_closed:  # the command gave up waiting, and by now these runs may be another's
            return
        if self._is_ending:
            writer.restore_endings(self._written_statuses)
            writer.end_running()
        if is_last:  # files go last, so that one that the server refuses costs nothing else
            self._only_files_left.set()
            for run in list(self._with_files.values()):
                writer.upload(run)
            writer.delete_twins()
            self._is_complete = True
