"""A real Ray cluster on loopback, with its job server. Run as a module, it is the process that owns the nodes."""

import json
import os
import secrets
import shutil
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.processes import Command, free_port


@contextmanager
def confined():
    """Variables that keep a Ray head on loopback and away from cloud metadata addresses."""
    home = Path(tempfile.mkdtemp(prefix="rt", dir="/tmp"))
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    try:
        yield {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": 0,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
        }
    finally:
        shutil.rmtree(home, ignore_errors=True)


@dataclass
class JobServer:
    owner: Command
    url: str
    variables: dict

    def job(self, verb, *words, **options):
        return Command("ray", "job", verb, "--address", self.url, *words, **options, **self.variables)

    def submit(self, *words, options=(), variables=None, **command_options):
        runtime = json.dumps({"env_vars": variables or {}})
        entrypoint = ["python", "-m", "raytrain", *words]
        return self.job("submit", "--runtime-env-json", runtime, *options, "--", *entrypoint, **command_options)

    def ask(self, **request):
        answered = self.owner.stdout.count("node done")
        self.owner.process.stdin.write(json.dumps(request).encode() + b"\n")
        self.owner.process.stdin.flush()
        self.owner.wait_for(lambda: self.owner.stdout.count("node done") > answered)

    def add_node(self, name, cache):
        self.ask(add=name, cache=str(cache))

    def lose_node(self, name):
        self.ask(lose=name)


@contextmanager
def job_server(**variables):
    """A head that has no CPUs to train on."""
    port = free_port()
    with confined() as confinement, Command(sys.executable, "-m", __name__, port, **confinement | variables) as owner:
        owner.wait_for(lambda: "head done" in owner.stdout)
        yield JobServer(owner, f"http://127.0.0.1:{port}", confinement)


def _own_nodes(port):
    from ray.cluster_utils import Cluster

    small = {"object_store_memory": 200 * 2**20, "dashboard_agent_listen_port": 0}
    quick_to_notice = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 1000}
    head = {"num_cpus": 0, "include_dashboard": True, "dashboard_port": port, "_system_config": quick_to_notice}
    cluster, nodes = Cluster(initialize_head=True, head_node_args=small | head), {}
    print("head done", flush=True)
    for request in map(json.loads, sys.stdin):
        if "add" in request:
            os.environ["RAYTRAIN_CACHE"] = request["cache"]
            # Its own folder, or each node would unpack a job's upload over the driver's copy.
            own = {"temp_dir": f"{os.environ['RAY_TMPDIR']}/{request['add']}"}
            nodes[request["add"]] = cluster.add_node(num_cpus=1, num_gpus=1, **small | own)
        else:
            cluster.remove_node(nodes.pop(request["lose"]), allow_graceful=False)
        print("node done", flush=True)


if __name__ == "__main__":
    _own_nodes(int(sys.argv[1]))
