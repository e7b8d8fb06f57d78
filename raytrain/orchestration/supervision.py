"""The driver's main thread while Ray works: it owns Ctrl-C, the budget and the patience for resources."""

import logging
import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import wait
from contextlib import contextmanager
from typing import Protocol

from raytrain.errors import InputError
from raytrain.orchestration.progress import Progress, Status, duration
from raytrain.orchestration.resources import Request
from raytrain.orchestration.runtime import in_background
from raytrain.orchestration.session import Session
from raytrain.store.lock import check_held

logger = logging.getLogger(__name__)

TICK_SECONDS = 0.5
EXPLANATION_SECONDS = 90


class Work(Protocol):
    """A job's training."""

    noun: str
    requests: dict[str, Request]
    failures: dict[str, str]

    def run(self) -> None:
        """Train everything. Called in a thread of its own."""

    def poll(self) -> Status:
        """Take in what workers have reported. Called in the main thread."""

    def cancel(self) -> None:
        """Make `run` return soon."""


def supervise(work: Work, session: Session) -> None:
    """Returns when the work is done or the budget spent."""
    training = in_background(work.run)
    try:
        with Progress(work.noun) as progress, _terminate_as_interrupt():
            waiting = _Waiting(work, 60 * session.settings.resources.wait_minutes)
            while wait([training], TICK_SECONDS).not_done:
                status = work.poll()
                progress.show(status)
                waiting.check(status)
                check_held(session.folder, session.lock)
                if time.time() > session.deadline:
                    logger.warning("resources.max_hours is spent. Run the same command again to continue.")
                    return
        work.poll()
        training.result()
    finally:
        if not training.done():
            session.tracker.end_running()  # first, since `ray job stop` leaves only three seconds
        work.cancel()
        wait([training], timeout=20)
        check_held(session.folder, session.lock)
        session.folder.save_failures(work.failures)


class _Waiting:
    """Explains a request that the cluster does not meet, and gives up on it in the end."""

    def __init__(self, work: Work, limit_seconds: float) -> None:
        self.work, self.limit = work, limit_seconds
        self.since, self.explanations = time.monotonic(), 0

    def check(self, status: Status) -> None:
        requests = set(self.work.requests.values())
        fits = any(request.fits_a_live_node() for request in requests)
        if fits and (status.running or status.done == status.total):
            self.since, self.explanations = time.monotonic(), 0
            return
        waited = time.monotonic() - self.since
        wanted = " or ".join(sorted(map(str, requests)))
        cause = "the nodes that have it are busy or starting" if fits else "no live node has that"
        if waited >= self.limit:
            raise InputError(
                f"Gave up after {duration(waited)} of waiting for {wanted}: {cause}. Check `ray status` and your cloud "
                "quota, or change resources.gpus_per_trial, cpus_per_trial or wait_minutes. The same command continues."
            )
        if waited >= EXPLANATION_SECONDS * (self.explanations + fits):
            logger.info(
                f"Waiting for {wanted}: {cause}. An autoscaler can take minutes to add a node; "
                f"giving up in {duration(self.limit - waited)}."
            )
            self.explanations += 1


@contextmanager
def _terminate_as_interrupt() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
