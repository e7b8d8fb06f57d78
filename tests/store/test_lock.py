import json
import sys
import time

import pytest
from upath import UPath

from raytrain.errors import InputError
from raytrain.store import RunFolder, lock
from raytrain.store.lock import check_held, is_held, locked
from tests.support.processes import Command


@pytest.fixture
def folder(tmp_path):
    return RunFolder(UPath(tmp_path))


def test_a_second_command_is_refused_until_the_first_ends(folder):
    with locked(folder) as first:
        assert is_held(folder, first)
        with pytest.raises(InputError, match="in use by process"), locked(folder):
            pass
    with locked(folder) as second:
        assert (is_held(folder, first), is_held(folder, second)) == (False, True)


def test_the_lock_of_a_killed_command_on_this_machine_does_not_block(folder):
    code = f"""
from upath import UPath; from raytrain.store import RunFolder; from raytrain.store.lock import locked
with locked(RunFolder(UPath({str(folder.path)!r}))): input("held")"""
    with Command(sys.executable, "-c", code) as holder:
        holder.wait_for(lambda: holder.stdout)
        with pytest.raises(InputError, match=str(holder.process.pid)), locked(folder):
            pass
    with locked(folder) as name:
        assert is_held(folder, name)


def test_the_lock_of_another_machine_lapses_with_its_lease(folder):
    def claim(age):
        holder = {"host": "elsewhere", "pid": 1, "process_started": 0, "renewed": time.time() - age}
        (folder.work / "locks").mkdir(parents=True, exist_ok=True)
        (folder.work / "locks" / "7").write_text(json.dumps(holder))

    claim(age=30)
    with pytest.raises(InputError, match="on elsewhere"), locked(folder):
        pass
    claim(age=61)
    with locked(folder) as name:
        assert name == "8"


def test_a_command_whose_lapsed_lock_was_taken_does_not_take_it_back(folder, monkeypatch):
    monkeypatch.setattr(lock, "RENEW_SECONDS", 0.01)
    claims, other = folder.work / "locks", {"host": "elsewhere", "pid": 1, "process_started": 0, "renewed": time.time()}
    with locked(folder) as name:
        (claims / "2").write_text(json.dumps(other))
        assert (is_held(folder, name), is_held(folder, "2")) == (False, True)
        time.sleep(0.1)
        (claims / name).unlink()
        time.sleep(0.1)
        with pytest.raises(InputError, match="Another command has taken over"):
            check_held(folder, name)
    assert [claim.name for claim in claims.iterdir()] == ["2"]
