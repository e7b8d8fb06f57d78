"""Real processes on loopback, each ended by its id."""

import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import urlopen

import psutil
import yaml

ROOT = Path(__file__).parents[2]


def environment(**changes):
    """Without the settings of the Ray that this process may be running."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    values = inherited | {"PYTHONPATH": str(ROOT), "PATH": path, "RAY_USAGE_STATS_ENABLED": "0"} | changes
    return {name: str(value) for name, value in values.items() if value is not None}


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.1)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Command:
    """A process in its own group, as a terminal would start it. It remembers every descendant that it has seen."""

    def __init__(self, *words, cwd=None, **variables):
        self.files = [tempfile.TemporaryFile("w+", encoding="utf-8") for _ in range(2)]  # noqa: SIM115
        self.process = subprocess.Popen(
            [str(word) for word in words],
            cwd=cwd,
            env=environment(**variables),
            stdin=subprocess.PIPE,
            stdout=self.files[0],
            stderr=self.files[1],
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        self.family = {psutil.Process(self.process.pid)}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.living():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()
        print(self.stdout[-4000:], self.stderr[-2000:])

    def living(self):
        for process in [process for process in self.family if is_alive(process)]:
            with suppress(psutil.NoSuchProcess):
                if process.pid == self.process.pid or process.parent() not in self.family:
                    self.family.update(process.children(recursive=True))
        return [process for process in self.family if is_alive(process)]

    def named(self, pattern):
        """The living processes whose title, or program, matches."""
        found = []
        for process in self.living():
            with suppress(psutil.NoSuchProcess):
                found += [process] if re.match(pattern, "".join(process.cmdline()[:1])) else []
        return found

    def wait_for(self, condition, seconds=120):
        """Until `condition` holds while the command is still running."""

        def holds():
            self.living()
            value = condition()
            assert value or self.process.poll() is None, "the command ended first"
            return value

        return wait_until(holds, seconds)

    def finish(self, seconds=300):
        wait_until(lambda: (self.living(), self.process.poll())[1] is not None, seconds)
        return self.process.returncode

    def interrupt(self):
        os.killpg(self.process.pid, signal.SIGINT)

    def _read(self, file):
        return os.pread(file.fileno(), 1 << 24, 0).decode(errors="replace")

    stdout = property(lambda self: self._read(self.files[0]))
    stderr = property(lambda self: self._read(self.files[1]))


def raytrain(*words, **options):
    return Command(sys.executable, "-m", "raytrain", *words, **options)


def finished(*words, **options):
    with raytrain(*words, **options) as command:
        command.status = command.finish()
    return command


def settings_file(folder, config):
    (folder / "settings.yaml").write_text(yaml.safe_dump(config))
    return folder / "settings.yaml"


def answers(url):
    with suppress(OSError), urlopen(url, timeout=5):
        return True
    return False


@contextmanager
def serving(url, *words, **variables):
    with Command(sys.executable, "-m", *words, **variables) as server:
        server.wait_for(lambda: answers(url))
        yield server


def mlflow_server(folder, port):
    store = ["--backend-store-uri", f"sqlite:///{folder}/server.db", "--artifacts-destination", folder / "artifacts"]
    options = ["--host", "127.0.0.1", "--port", port, "--workers", 1, *store]
    health = f"http://127.0.0.1:{port}/health"
    return serving(health, "mlflow", "server", *options, MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false")
