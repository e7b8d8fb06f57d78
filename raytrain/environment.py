"""A process's own settings, above all the variables through which Ray and MLflow are told most things."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager


def collect_garbage_rarely() -> None:
    """For processes of our own. Looking for cycles takes a quarter of their time importing, and a second at exit."""
    gc.set_threshold(200_000)
    atexit.register(_skip_last_collection)


def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # which would print its frozen objects as leaks
        gc.freeze()


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def environment_defaults(values: Mapping[str, str]) -> AbstractContextManager[None]:
    """Only those that the user has not set."""
    return environment({name: value for name, value in values.items() if name not in os.environ})
