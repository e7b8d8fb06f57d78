import warnings
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
CLUSTER = ROOT / "cluster"


def load(name):
    return yaml.safe_load((CLUSTER / name).read_text())


def pins():
    lines = (CLUSTER / "pins.txt").read_text().splitlines()
    return dict(line.split("==") for line in lines if line and not line.startswith("#"))


def parse_ray_start(arguments):
    """What `ray start` would make of these arguments. Nothing is started."""
    with warnings.catch_warnings(action="ignore"):  # Ray Serve's deprecations
        from ray.scripts.scripts import start

    return start.make_context("start", list(arguments)).params


def make_files(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def package_files():
    files = (path for path in (ROOT / "raytrain").rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(ROOT).as_posix() for path in files}
