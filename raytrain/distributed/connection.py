"""Connecting to Ray, with its noise sent to a file."""

import logging
import os
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import ray
from ray._private import auto_init_hook

from raytrain.distributed.local import local_ray
from raytrain.environment import environment_defaults
from raytrain.errors import InputError
from raytrain.files import cache_folder, is_local, redact
from raytrain.store import RunFolder

RAY_THREAD = "raytrain-ray"
RAY_LOGGERS = ("ray", "ray.tune", "ray.train", "ray.data", "py.warnings")
LIBRARY_SWITCHES = {
    "RAY_AIR_NEW_OUTPUT": "0",  # the new one prints to stdout whatever the verbosity
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",  # the run folder is the record, and Tuner.restore is not used
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # the scheduler reads its metric from the update
    "TUNE_FORCE_TRIAL_CLEANUP_S": "1",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_TRAIN_ENABLE_STATE_TRACKING": "0",
}
SWITCHES_OF_ONE_MACHINE = {"RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0"}  # a process for each member, with nothing to see
QUICK_START: dict[str, Any] = {
    "runtime_env": {"worker_process_setup_hook": "raytrain.environment.collect_garbage_rarely"},
    "_system_config": {"prestart_worker_first_driver": False},  # `init` would wait for workers that are never used
}


@contextmanager
def connected(folder: RunFolder) -> Iterator[bool]:
    """The program's own Ray, else the cluster at `RAY_ADDRESS`, else a local one. Yields whether it is that last."""
    with ExitStack() as stack:
        stack.enter_context(environment_defaults(LIBRARY_SWITCHES))
        stack.enter_context(_logging_to(_log_file(folder)))
        quiet = {"log_to_driver": False}
        address = os.environ.get("RAY_ADDRESS", "local")
        is_own = not ray.is_initialized() and address in ("", "local")
        if not ray.is_initialized():
            stack.enter_context(_never_starting_by_itself())
        if is_own:
            stack.enter_context(environment_defaults(SWITCHES_OF_ONE_MACHINE))
            stack.enter_context(local_ray(**quiet, **QUICK_START))
        elif not ray.is_initialized():
            stack.callback(ray.shutdown)
            _attach(address, quiet)
        yield is_own


@contextmanager
def _never_starting_by_itself() -> Iterator[None]:
    """A call from a thread that outlives the connection would otherwise start a new Ray, with none of our guards."""
    before, auto_init_hook.enable_auto_connect = auto_init_hook.enable_auto_connect, False
    try:
        yield
    finally:
        callers = [thread for thread in threading.enumerate() if thread.name == RAY_THREAD]
        for thread in callers:
            thread.join(1 / len(callers))
        auto_init_hook.enable_auto_connect = before and not any(thread.is_alive() for thread in callers)


def in_background(function: Callable[..., Any], *arguments: Any) -> Future[Any]:
    """Unlike an executor's, this thread does not keep an interrupted program from ending."""
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name=RAY_THREAD, daemon=True).start()
    return future


def _attach(address: str, options: dict[str, Any]) -> None:
    if "://" in address:
        raise InputError(
            f"RAY_ADDRESS is {address}, but raytrain must run on the cluster itself. Use "
            "`ray job submit -- python -m raytrain ...`, or unset RAY_ADDRESS to train on this machine."
        )
    try:
        ray.init(address, **options)
    except ConnectionError as error:
        raise InputError(
            f"No Ray cluster answers at RAY_ADDRESS={address}. Unset it to train on this machine."
        ) from error


def _log_file(folder: RunFolder) -> Path:
    if is_local(folder.path):
        return Path(folder.work.path, "ray.log")
    return cache_folder() / "logs" / f"{folder.info.id}.log"


class _LogFile(logging.FileHandler):
    def format(self, record: logging.LogRecord) -> str:
        return redact(super().format(record))

    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk is reported by the work that it stops."""


@contextmanager
def _logging_to(path: Path) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    handler = _LogFile(path, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    loggers = [logging.getLogger(name) for name in RAY_LOGGERS]
    before = [(logger.handlers, logger.propagate) for logger in loggers]
    for logger in loggers:
        logger.handlers, logger.propagate = [handler], False
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: loggers[-1].warning("%s", message)
            yield
    finally:
        for logger, (handlers, propagate) in zip(loggers, before, strict=True):
            logger.handlers, logger.propagate = handlers, propagate
        with suppress(OSError):
            handler.close()
