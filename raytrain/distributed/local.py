"""A Ray of our own, which never reaches beyond this machine."""

import os
import secrets
import site
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray
from ray._private import ray_constants
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

from raytrain.environment import environment

MAX_TEMP_PATH = 13
"""Ray's socket paths add about 90 bytes to it, and may have 107."""
OBJECT_STORE_BYTES = 256 * 2**20
"""Pixels and weights travel as files, so the store holds next to nothing."""


@contextmanager
def local_ray(**options: Any) -> Iterator[None]:
    """Run Ray on loopback, behind a random token, without telemetry. `options` go to `ray.init`.

    As it starts, a Ray head asks the cloud metadata addresses who it is unless `~/ray_bootstrap_config.yaml` exists.
    So it gets a home of its own that holds that file, and its workers get the real one back.
    """
    temp = tempfile.gettempdir()
    with tempfile.TemporaryDirectory(
        prefix="rt", dir=temp if len(temp) <= MAX_TEMP_PATH else "/tmp", ignore_cleanup_errors=True
    ) as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        for_workers = {"HOME": str(Path.home()), "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        runtime_env = dict(options.pop("runtime_env", {}))
        runtime_env["env_vars"] = for_workers | runtime_env.get("env_vars", {})
        for_session = {
            "RAY_TMPDIR": home,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0",
        }
        defaults: dict[str, Any] = {"include_dashboard": False, "object_store_memory": OBJECT_STORE_BYTES}
        with environment(for_session), patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False):
            AuthenticationTokenLoader.instance().reset_cache()
            try:
                # Packages installed with `pip install --user` are found through the home folder too.
                with environment({"HOME": home, "PYTHONUSERBASE": site.getuserbase()}):
                    ray.init("local", runtime_env=runtime_env, **defaults | options)
                yield
            finally:
                ray.shutdown()
                AuthenticationTokenLoader.instance().reset_cache()
