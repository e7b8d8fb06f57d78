"""One command at a time on a run folder."""

import json
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace

import psutil
from upath import UPath

from raytrain.errors import InputError
from raytrain.files import is_local, list_files, read_json, remove, write_json
from raytrain.store.folder import RunFolder

LEASE_SECONDS = 60
RENEW_SECONDS = 10


@dataclass(frozen=True)
class Holder:
    host: str = field(default_factory=socket.gethostname)
    pid: int = field(default_factory=lambda: psutil.Process().pid)
    process_started: float = field(default_factory=lambda: psutil.Process().create_time())
    renewed: float = field(default_factory=time.time)

    def is_alive(self) -> bool:
        if self.host != socket.gethostname():
            return time.time() - self.renewed < LEASE_SECONDS
        try:
            process = psutil.Process(self.pid)
            return abs(process.create_time() - self.process_started) < 2 and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False


def check_free(folder: RunFolder) -> list[UPath]:
    """Refuse a folder that a live command holds. Returns the spent claims, oldest first."""
    claims = _claims(folder)
    if claims and (other := _holder(claims[-1])) and other.is_alive():
        raise InputError(
            f"{folder.path} is in use by process {other.pid} on {other.host}. Wait for it, or give another folder "
            f"with --out. A dead command's lock on another machine lapses after {LEASE_SECONDS} s."
        )
    return claims


@contextmanager
def locked(folder: RunFolder) -> Iterator[str]:
    """Hold the folder. Yields the lock's name, which is never used again, for `is_held`.

    Each claim creates the next numbered file, exclusively, so of two commands that find a dead lock only one wins.
    """
    claims = check_free(folder)
    claim, holder = folder.work / "locks" / str(int(claims[-1].name) + 1 if claims else 1), Holder()
    if is_local(claim):
        claim.parent.mkdir(parents=True, exist_ok=True)
    try:
        claim.fs.pipe_file(claim.path, json.dumps(asdict(holder)).encode(), mode="create")
    except FileExistsError:
        raise InputError(f"{folder.path} is in use by another command that has just started.") from None
    for stale in claims:
        remove(stale)

    released = threading.Event()

    def renew() -> None:
        while not released.wait(RENEW_SECONDS):
            with suppress(Exception):  # whatever storage says now, the next renewal may get through
                if not is_held(folder, claim.name):
                    return
                write_json(claim, asdict(replace(holder, renewed=time.time())))

    renewing = threading.Thread(target=renew, name="raytrain-lock", daemon=True)
    renewing.start()
    try:
        yield claim.name
    finally:
        released.set()
        renewing.join()
        with suppress(Exception):  # then the lock lapses by itself
            if is_held(folder, claim.name):
                claim.write_bytes(b"null")  # in place, which works on a full disk too


def is_held(folder: RunFolder, name: str) -> bool:
    """Only the newest claim counts, so a renewal that lands after another command has taken over changes nothing."""
    return any(claim.name == name and _holder(claim) for claim in _claims(folder)[-1:])


def check_held(folder: RunFolder, name: str) -> None:
    """Storage that cannot be reached says nothing about the lock."""
    is_lost = False
    with suppress(Exception):
        is_lost = any(int(claim.name) > int(name) for claim in _claims(folder))
    if is_lost:
        raise InputError(
            f"Another command has taken over {folder.path}, as this one could not renew its lock for {LEASE_SECONDS} s."
        )


def _claims(folder: RunFolder) -> list[UPath]:
    claims = (path for path in list_files(folder.work / "locks") if path.name.isdigit())
    return sorted(claims, key=lambda path: int(path.name))


def _holder(claim: UPath) -> Holder | None:
    for pause in (0.5, 0):  # a claim is empty for an instant, and for good if its command died in that instant
        try:
            content = read_json(claim)
            return Holder(**content) if content else None
        except FileNotFoundError:
            break
        except ValueError:
            time.sleep(pause)
    return None
