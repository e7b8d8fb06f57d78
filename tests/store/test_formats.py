"""Run folders that released versions wrote, on every fifth of the demo's digits. They are never edited."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from upath import UPath

import raytrain
from raytrain.demo import write_digits
from raytrain.store import RunFolder

RELEASED = sorted((Path(__file__).parent / "released").glob("format-*/*"))


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    return write_digits(UPath(tmp_path_factory.mktemp("digits")))


@pytest.mark.parametrize("original", RELEASED, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_released_run_folder_opens_whole(original, digits, tmp_path):
    run = shutil.copytree(original, tmp_path / "run")
    result = raytrain.rebuild_report(run)
    assert result.is_complete
    assert (run / "report.html").exists()
    for table in original.glob("*.csv"):
        before = pd.read_csv(table)
        pd.testing.assert_frame_equal(pd.read_csv(run / table.name)[before.columns], before, obj=table.name)

    folder, model = RunFolder.open(run), raytrain.load_model(run)
    predicted = model.predict([digits / path for path in folder.images_in("test").path]).filter(like="p_")
    if original.name == "grid":
        kept = result.trials[result.trials.weights_kept & (result.trials.stopper == model.name.split("/")[1])]
        recorded = folder.outputs(kept.record.item())["test"]
    else:
        recorded = result.predictions.query("model == @model.name and split == 'test'").filter(regex="^p_")
    np.testing.assert_allclose(predicted, recorded, atol=1e-4)
