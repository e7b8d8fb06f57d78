"""A calm display of units done and running: live in a terminal, and plain lines now and then anywhere else."""

import time
from dataclasses import dataclass

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from raytrain.console import console, printable

MOST_LINES = 8
SECONDS_BETWEEN_LINES = (5, 60)
"""When a unit has finished since the last plain line, and when none has."""


@dataclass(frozen=True)
class Status:
    done: int
    total: int
    running: list[str]
    """A line for each unit."""
    share_done: float
    """Of the work expected, from 0 to 1."""
    is_upper_bound: bool = False
    headline: str = ""
    """In place of the counts and the time left."""


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


class Progress:
    def __init__(self, noun: str) -> None:
        self.noun = noun
        self.live = Live(console=console, transient=True, auto_refresh=False, redirect_stdout=False)
        self.first_work: tuple[float, float] | None = None
        self.printed_at, self.printed_done = time.monotonic(), 0

    def __enter__(self) -> Progress:
        if console.is_terminal:
            self.live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.live.stop()

    def show(self, status: Status) -> None:
        headline = f"{status.done} of {status.total} {self.noun} done, {len(status.running)} running"
        headline = status.headline or headline + self._time_left(status)
        if console.is_terminal:
            lines = [Text(f"  {printable(line)}", style="dim", no_wrap=True) for line in status.running[:MOST_LINES]]
            bar = ProgressBar(total=1, completed=status.share_done, width=20)
            self.live.update(Group(bar, Text(f" {headline}"), *lines), refresh=True)
        elif (
            time.monotonic() - self.printed_at
            > SECONDS_BETWEEN_LINES[bool(status.headline) or status.done == self.printed_done]
        ):
            console.print(printable("; ".join([headline, *status.running[:2]])))
            self.printed_at, self.printed_done = time.monotonic(), status.done

    def _time_left(self, status: Status) -> str:
        """Timed from the first epoch, so that start-up and work restored from checkpoints do not count."""
        now = time.monotonic()
        if not self.first_work and status.share_done:
            self.first_work = now, status.share_done
        if not self.first_work or now - self.first_work[0] < 5 or not self.first_work[1] < status.share_done < 1:
            return ""
        since, share_then = self.first_work
        left = (now - since) * (1 - status.share_done) / (status.share_done - share_then)
        return f", {'up to' if status.is_upper_bound else 'about'} {duration(left)} left"
