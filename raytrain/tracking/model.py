"""A run's model as an MLflow model: self-contained, with raytrain's own code inside."""

import base64
import binascii
import tempfile
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, Schema
from upath import UPath

from raytrain.store import RunFolder
from raytrain.store.catalog import Catalog

REQUIREMENTS = (
    *("mlflow", "torch", "torchvision", "timm", "safetensors", "numpy", "pandas", "pillow", "pydantic", "pyyaml"),
    *("rich", "fsspec", "universal-pathlib", "platformdirs", "filelock", "tifffile", "imagecodecs"),
    "charset-normalizer",
)


def save_model(folder: RunFolder, name: str, path: Path) -> None:
    catalog = Catalog.read(folder.path).only(name)
    columns = [("string", "prediction"), *(("double", f"p_{label}") for label in catalog.classes), ("string", "error")]
    outputs = [ColSpec(kind, column, required=False) for kind, column in columns]
    requirements = [f"{library}=={version(library).partition('+')[0]}" for library in REQUIREMENTS]
    if (folder.images.format == "DICOM").any():
        requirements += ["pydicom", "pylibjpeg", "pylibjpeg-libjpeg", "pylibjpeg-openjpeg", "pyjpegls"]
    # MLflow asks for an input example, which would be somebody's scan.
    warnings.filterwarnings("ignore", ".*input example was not provided")
    with tempfile.TemporaryDirectory() as scratch:
        data = UPath(scratch, "run")
        (data / "weights").mkdir(parents=True)
        catalog.write(data)
        for network in catalog.networks.values():
            folder.path.fs.get_file((folder.path / network.weights).path, (data / network.weights).path)
        mlflow.pyfunc.save_model(
            str(path),
            loader_module=__name__,
            data_path=data.path,
            code_paths=[str(Path(__file__).parents[1])],
            pip_requirements=requirements,
            signature=ModelSignature(Schema([ColSpec("string", "image")]), Schema([*outputs])),
        )


class ServedModel:
    """Takes a column `image` of base64-encoded files, never paths: a server must not read its disk on request."""

    def __init__(self, data_path: str) -> None:
        from raytrain.inference.model import load_model

        self.model = load_model(data_path)

    def predict(self, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        try:
            files = [base64.b64decode(text) for text in model_input["image"]]
        except (binascii.Error, ValueError) as error:
            raise MlflowException.invalid_parameter_value(f"`image` must hold base64-encoded files: {error}") from error
        table = self.model.predict_files(files)
        return table.astype(object).where(table.notna(), None)  # JSON has null, but no NaN


def _load_pyfunc(data_path: str) -> ServedModel:
    return ServedModel(data_path)
