"""What `ray job submit --working-dir .` sends, by Ray's own packaging code."""

import shutil
import zipfile

import pytest
from ray._private.runtime_env.packaging import create_package

from raytrain.data.sources import image_files
from tests.cluster_files.reading import ROOT, make_files, package_files


@pytest.fixture
def upload(tmp_path):
    def files_sent(names, ignore_files=(".rayignore",)):
        checkout, package = tmp_path / "checkout", tmp_path / "package.zip"
        make_files(checkout, names)
        for name in ignore_files:
            shutil.copy(ROOT / name, checkout)
        create_package(str(checkout), package, include_gitignore=True)
        with zipfile.ZipFile(package) as archive:
            return {name for name in archive.namelist() if not name.endswith("/")} - set(ignore_files)

    return files_sent


def test_no_image_that_raytrain_recognises_is_sent_in_either_case(upload):
    suffixes = f"{image_files._READABLE}|{image_files._UNSUPPORTED}".replace("\\", "").split("|")
    images = [f"scans/normal/eye.{suffix}" for suffix in suffixes]
    images += [f"scans/drusen/eye.{suffix.upper()}" for suffix in suffixes if suffix != "nii.gz"]
    assert upload([*images, "grid.yaml"]) == {"grid.yaml"}


def test_data_weights_runs_and_secrets_are_left_out(upload):
    left_out = [
        *("data/patient/IM0001", "ct/1.2.840.113619.2.55", "ct/slice.001", "ct/DICOMDIR", "octmnist.npz", "oct.zip"),
        *("weights/resnet.safetensors", "model.pt", "model.pth", "model.onnx"),
        *("runs/grid/trials.csv", "elsewhere/splits.csv", "elsewhere/_work/ray.log", "elsewhere/predictions.csv"),
        *("mlflow.db", "mlflow.db-wal", "mlartifacts/1/trials.csv"),
        *(".venv/lib/torch/__init__.py", ".git/HEAD", "cluster/mlflow/.env", "key.pem"),
        "raytrain/__pycache__/files.cpython-311.pyc",
    ]
    assert upload([*left_out, "grid.yaml"]) == {"grid.yaml"}


def test_the_package_settings_and_a_users_own_code_are_sent(upload):
    assets = ["report.html", "page.html.jinja", "style.css", "logo.png"]
    kept = package_files() | {f"raytrain/report/templates/{name}" for name in assets}
    kept |= {"experiments/oct_paper.yaml", "settings/rate_0.001.yaml", "networks/tiny.py", "labels.csv"}
    assert "raytrain/data/pixels/cache.py" in kept
    assert upload(kept, ignore_files=(".rayignore", ".gitignore")) == kept
