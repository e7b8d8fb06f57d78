import pytest
from upath import UPath

from raytrain.demo import write_digits
from raytrain.store import RunFolder
from tests.inference.made_up import RELEASED, write_run, write_set


@pytest.fixture(scope="session")
def spots(tmp_path_factory, private_cache):
    """The manifest of a hospital that counts its patients from 1."""
    return write_set(tmp_path_factory.mktemp("spots") / "home", range(1, 41), seed=0)


@pytest.fixture(scope="session")
def run(spots):
    return write_run(spots.parents[1] / "run", spots)


@pytest.fixture(scope="session")
def digits(tmp_path_factory):
    """The images of the released runs."""
    root = write_digits(UPath(tmp_path_factory.mktemp("digits")))
    for path in {*root.glob("*/*.png")} - {root / path for path in RunFolder.open(RELEASED / "grid").images.path}:
        path.unlink()
    return root
