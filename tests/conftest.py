import os

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

os.environ.update(
    RAY_USAGE_STATS_ENABLED="0",
    MLFLOW_DISABLE_TELEMETRY="true",
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="not-a-real-secret",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
)
for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI", "AWS_PROFILE", "AWS_SESSION_TOKEN"):
    os.environ.pop(name, None)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "shared_ray" in item.fixturenames or item.path.parent.name == "faults":
            item.add_marker("heavy")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["RAYTRAIN_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shared_ray():
    """One Ray for all the tests that call the Python API."""
    from raytrain import local_ray

    with local_ray(num_cpus=2, log_to_driver=False):
        yield


@pytest.fixture(scope="session")
def scans(tmp_path_factory):
    from tests.support.images import write_folders

    return write_folders(tmp_path_factory.mktemp("data") / "scans")


@pytest.fixture(scope="session")
def manifest(tmp_path_factory):
    from tests.support.images import write_manifest

    return write_manifest(tmp_path_factory.mktemp("data"))
