"""Notices and progress go to stderr, through one console so that they do not tear each other."""

import logging

from rich.console import Console

from raytrain.files import redact

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def printable(text: str) -> str:
    """`text` without credentials, and with control characters, which a terminal would obey, spelled out."""
    return "".join(char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in redact(text))


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        console.print(printable(record.getMessage()), style="yellow" if record.levelno > logging.INFO else None)


def show_notices() -> None:
    """Print raytrain's log, unless the program has given the `raytrain` logger a handler of its own."""
    logger = logging.getLogger("raytrain")
    if not logger.handlers:
        logger.addHandler(_Notices())
        logger.propagate = False
        logger.setLevel(logger.level or logging.INFO)
