"""Run folders that released versions wrote, on some of the demo's digits. They are never edited."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from upath import UPath

import raytrain
from raytrain.demo import write_digits
from raytrain.files import read_json
from raytrain.store import RunFolder
from raytrain.store.migrations import FORMAT_VERSION

pytestmark = pytest.mark.heavy
RELEASED = sorted((Path(__file__).parent / "released").glob("format-*/*"))


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    return write_digits(UPath(tmp_path_factory.mktemp("digits")))


def data_of(run, digits, data):
    for path in set(pd.read_csv(run / "splits.csv").path):
        (data / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(digits / path, data / path)
    return data


@pytest.mark.parametrize("original", RELEASED, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_released_run_folder_opens_whole(original, digits, tmp_path):
    run = shutil.copytree(original, tmp_path / "run")
    result = raytrain.rebuild_report(run)
    assert result.is_complete
    assert (run / "report.html").exists()
    for table in original.glob("*.csv"):
        before = pd.read_csv(table)
        if table.name in ("metrics.csv", "pooled.csv"):  # released versions gave their scores bootstrap intervals
            before = before.filter(regex="(?<!_low)(?<!_high)$")
        pd.testing.assert_frame_equal(pd.read_csv(run / table.name)[before.columns], before, obj=table.name)

    folder, fold = RunFolder.open(run), result.folds[-1]
    name = fold.catalog.recommended
    model = raytrain.load_model(run, f"{name}/fold{fold.number}" if fold.number else None)
    predicted = model.predict([digits / path for path in folder.images_in("test", fold.number).path])
    np.testing.assert_allclose(predicted.filter(like="p_"), fold.answers(name, "test").probabilities, atol=1e-4)
    released = read_json(original / "models.json")
    assert released["recommended"] == raytrain.load_model(run).name


@pytest.mark.parametrize("original", RELEASED, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_released_run_is_continued_without_training(original, digits, tmp_path):
    run = shutil.copytree(original, tmp_path / "run")
    data = data_of(run, digits, tmp_path / "digits")
    config, info = yaml.safe_load((run / "config.yaml").read_text()), RunFolder.open(run).info
    overrides = {"calibration.temperature": True, "tracking.log_model": False}
    if info.from_grid:
        grid = shutil.copytree(original.parent / info.from_grid.name, tmp_path / "grid")
        result = raytrain.run_ensemble(data, config, overrides=overrides, out=run, from_grid=grid)
    else:
        result = getattr(raytrain, f"run_{info.job}")(data, config, overrides=overrides, out=run)
    assert result.is_complete
    assert (result.calibration.temperature != 1).any()
    assert RunFolder.open(run).info == replace(
        info, format_version=FORMAT_VERSION, command=RunFolder.open(run).info.command
    )
    for record in (original / "records").iterdir():
        assert (run / "records" / record.name).read_bytes() == record.read_bytes()
