"""What was decided about the data, in sentences."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Note:
    """The `sentence` goes into reports, so file names and patient ids belong in `examples`."""

    sentence: str
    is_warning: bool
    examples: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.sentence} ({some(self.examples)})" if self.examples else self.sentence


@dataclass
class Notes:
    all: list[Note] = field(default_factory=list)

    def say(self, sentence: str, examples: Iterable[str] = ()) -> None:
        self.all.append(Note(sentence, False, tuple(examples)))

    def warn(self, sentence: str, examples: Iterable[str] = ()) -> None:
        self.all.append(Note(sentence, True, tuple(examples)))


def log_notes(notes: Iterable[Note]) -> None:
    for note in notes:
        logger.log(logging.WARNING if note.is_warning else logging.INFO, "%s", note)


def some(items: Iterable[object], limit: int = 3) -> str:
    """The first few of `items`, and how many more there are."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"
