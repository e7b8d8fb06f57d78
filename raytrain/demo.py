"""Each job on the handwritten digits that scikit-learn ships (Alpaydin and Kaynak, UCI, CC BY 4.0)."""

import io
from collections.abc import Iterator

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits
from upath import UPath

from raytrain.files import Place, locate, write_bytes
from raytrain.jobs.ensemble import run_ensemble
from raytrain.jobs.fit import fit
from raytrain.jobs.grid import run_grid
from raytrain.results.result import Result

DATA = {"image_size": 32, "near_copies": "list"}  # at 8×8 pixels, different digits look like copies of each other
FIT = {"minutes": 1, "space": {"horizontal_flip": False, "vertical_flip": False}}
GRID = {
    "architectures": ["aoctnet", "retinet"],
    "learning_rates": [0.001, 0.002, 0.004],
    "stoppers": ["patience", "entropy", "settled"],
    "max_epochs": 25,
}
ENSEMBLE = {
    "members": ["resnet18.tv_in1k", "mobilenetv3_small_100.lamb_in1k"],
    "head_epochs": 10,
    "finetune_epochs": 3,
    "augmentation": {"horizontal_flip": False},
}


def run_demo(out: Place) -> Iterator[tuple[str, Result]]:
    root = locate(out)
    digits = write_digits(root / "digits")
    yield "fit", fit(digits, {"data": DATA | {"image_size": 56}, "fit": FIT}, out=root / "demo-fit")
    yield "grid", run_grid(digits, {"data": DATA, "grid": GRID}, out=root / "demo-grid")
    yield "ensemble", run_ensemble(digits, {"data": DATA, "ensemble": ENSEMBLE}, out=root / "demo-ensemble")


def write_digits(folder: UPath) -> UPath:
    """As class folders of PNG files, which is how most people's images come."""
    digits = load_digits()
    for number, (pixels, digit) in enumerate(zip(digits.images, digits.target, strict=True)):
        path = folder / str(digit) / f"{number:04}.png"
        if not path.exists():
            file = io.BytesIO()
            Image.fromarray((pixels * 255 / 16).round().astype(np.uint8)).save(file, "PNG")
            write_bytes(path, file.getvalue())
    return folder
