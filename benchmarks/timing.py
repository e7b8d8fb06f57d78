"""Timing a whole command, from the start of its interpreter to its exit."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import psutil


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_gigabytes: float
    """Of the command and all that it started, sampled; a page that several processes share counts once."""
    output: str


def timed(*words: object, environment: Mapping[str, object] = {}, python: str = sys.executable) -> Timing:
    """Run `python WORDS`, as in `timed("-m", "raytrain", "--help")`, with `environment` added to this one."""
    variables = os.environ | {name: str(value) for name, value in environment.items()}
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen([python, *map(str, words)], env=variables, stdout=output, stderr=errors)
        sample_at = started + 0.2
        while process.poll() is None:
            time.sleep(0.02)
            if time.perf_counter() > sample_at:  # a sample costs tens of milliseconds, so they thin out
                peak = max(peak, _bytes_in_use(process))
                sample_at = time.perf_counter() + min(4, 0.2 * (time.perf_counter() - started))
        seconds = time.perf_counter() - started
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            sys.stderr.write(errors.read()[-4000:])
            raise subprocess.CalledProcessError(process.returncode, process.args)
        return Timing(seconds, peak / 1e9, output.read())


def _bytes_in_use(root: psutil.Process) -> int:
    total = 0
    with suppress(psutil.Error):
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.Error):
                memory = process.memory_full_info()
                total += getattr(memory, "pss", memory.uss)
    return total
