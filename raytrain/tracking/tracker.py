"""Mirroring in the background, so that a slow or dead MLflow never holds training up."""

import logging
import threading
from dataclasses import replace

from raytrain.files import redact
from raytrain.store import RunFolder
from raytrain.tracking.destination import Destination
from raytrain.tracking.runs import PARENT, MirroredRun

logger = logging.getLogger(__name__)

SECONDS_BETWEEN_ROUNDS = 2
LONGEST_PAUSE = 30
GRACE_SECONDS, GRACE_PER_RUN, GRACE_PER_MODEL = 30, 0.5, 300
"""How long the end of a command waits for a server that answers, but slowly."""


class Tracker:
    """Takes the states that runs should reach. A newer state replaces one that has not been written yet."""

    def __init__(self, destination: Destination, folder: RunFolder) -> None:
        self.destination, self.folder = destination, folder
        self._pending: dict[str, MirroredRun] = {}
        self._guard, self._wake = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._write_rounds, name="raytrain-mlflow", daemon=True)
        self._is_ending = self._is_closing = self._is_complete = False
        self._problem: str | None = None

    def __enter__(self) -> "Tracker":
        return self

    def mirror(self, *runs: MirroredRun) -> None:
        with self._guard:
            self._pending.update({run.key: run for run in runs})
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
        if self._thread.ident is None:
            return
        with self._guard:
            pending = list(self._pending.values())
        self.end_running()
        self._is_closing = True
        self._wake.set()
        grace = GRACE_SECONDS + sum(GRACE_PER_MODEL if run.model else GRACE_PER_RUN for run in pending)
        self._thread.join(grace)
        with self._guard:
            self._pending.clear()
        if not self._is_complete:
            logger.warning(
                f"MLflow at {self.destination} lacks part of this run ({self._problem or 'it is slow'}). "
                f"The run folder has it all: `raytrain report {self.folder.path}` fills in the rest."
            )

    def _write_rounds(self) -> None:
        from raytrain.tracking.writer import Writer

        writer, pause = None, SECONDS_BETWEEN_ROUNDS
        while True:
            self._wake.clear()
            is_last = self._is_closing
            try:
                writer = writer or Writer(self.destination, self.folder)
                if self._is_ending and not is_last:
                    writer.end_running()
                for run in self._waiting():
                    if self._pending.get(run.key) is run:
                        writer.write(run)
                        self._written(run)
                if self._is_ending:
                    writer.end_running()
                self._is_complete, self._problem, pause = is_last, None, SECONDS_BETWEEN_ROUNDS
            except Exception as error:
                # A call that failed may still have taken effect, so the next writer reads the store anew.
                writer, pause = None, min(2 * pause, LONGEST_PAUSE)
                self._report(error, is_last)
            if is_last:
                return
            self._wake.wait(pause)

    def _waiting(self) -> list[MirroredRun]:
        """The parent first, since its children name it."""
        with self._guard:
            return sorted(self._pending.values(), key=lambda run: run.key != PARENT)

    def _written(self, run: MirroredRun) -> None:
        with self._guard:
            if self._pending.get(run.key) is run:
                del self._pending[run.key]

    def _report(self, error: Exception, is_last: bool) -> None:
        if not self._problem and not is_last:
            logger.warning(f"Cannot log to MLflow at {self.destination}. Training goes on, and logging will catch up.")
        self._problem = redact(" ".join(str(error).split()))[:160]
