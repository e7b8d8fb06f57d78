import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn import metrics

import raytrain
from raytrain.errors import InputError
from raytrain.results.ensemble import derive_ensemble
from raytrain.results.grid import derive_grid
from raytrain.store import catalog, continuation
from raytrain.store.catalog import Catalog
from raytrain.tracking.runs import grid_runs
from tests.report.made_up import fill_ensemble, fill_grid, start_run

NEITHER = {"calibration": {"temperature": False, "sensitivity": None, "balance": False}}
ENSEMBLE = {"ensemble": {"members": ["a", "b"], "head_epochs": 1, "finetune_epochs": 1, "stack_epochs": 1}} | NEITHER
GRID = {"grid": {"architectures": ["net"], "learning_rates": [0.001], "max_epochs": 9, "paired": False}}
BOTH = {"calibration": {"temperature": True, "sensitivity": 0.95}}


@pytest.fixture
def warnings(monkeypatch):
    notices = []
    for module in (continuation, catalog):
        monkeypatch.setattr(module.logger, "warning", notices.append)
    return notices


def test_an_ensembles_tables_follow_the_calibration_and_its_choices_do_not(tmp_path):
    plain = derive_ensemble(fill_ensemble(start_run(tmp_path, "ensemble", ENSEMBLE)))
    result = derive_ensemble(start_run(tmp_path, "ensemble", ENSEMBLE | BOTH))
    assert result.combination == plain.combination
    assert (result.metrics.query("split == 'val'").sensitivity >= 0.95).all()
    assert (plain.metrics.query("split == 'val'").sensitivity < 0.95).any()

    row = pd.read_csv(tmp_path / "calibration.csv").set_index("model").loc["a"]
    before, after = (own.predictions.query("model == 'a' and split == 'test'") for own in (plain, result))
    np.testing.assert_allclose(after.p_ill, special.expit(special.logit(before.p_ill) / row.temperature))
    assert list(after.prediction == "ill") == list(after.p_ill > row.threshold)
    assert row.test_sensitivity == pytest.approx(metrics.recall_score(after.label, after.prediction, pos_label="ill"))

    again = derive_ensemble(start_run(tmp_path, "ensemble", ENSEMBLE | NEITHER))
    pd.testing.assert_frame_equal(again.metrics, plain.metrics)
    assert not (tmp_path / "calibration.csv").exists()
    assert not Catalog.read(again.folder).calibrations


def test_a_grid_calibrates_its_validated_models_and_leaves_its_trials_alone(tmp_path):
    plain = derive_grid(fill_grid(start_run(tmp_path, "grid", GRID)))
    result = derive_grid(start_run(tmp_path, "grid", GRID | BOTH))
    pd.testing.assert_frame_equal(result.trials, plain.trials)
    assert list(Catalog.read(result.folder).calibrations) == list(result.calibration.model) == ["net/patience"]
    assert result.calibration.val_sensitivity.item() >= 0.95


@pytest.mark.parametrize("mentioned", [{}, {"calibration": {"temperature": True}}])
def test_a_command_that_leaves_out_the_operating_point_keeps_it(tmp_path, warnings, mentioned):
    before = Catalog.read(derive_grid(fill_grid(start_run(tmp_path, "grid", GRID | BOTH))).folder)
    folder = start_run(tmp_path, "grid", GRID | mentioned)
    assert Catalog.read(derive_grid(folder).folder) == before
    assert before.calibrations["net/patience"].threshold is not None
    assert warnings == []


def test_a_change_of_calibration_is_announced(tmp_path, warnings):
    fill_grid(start_run(tmp_path, "grid", GRID | BOTH))
    folder = start_run(tmp_path, "grid", GRID | {"calibration": {"sensitivity": None}})
    assert (folder.settings.calibration.temperature, folder.settings.calibration.sensitivity) == (True, None)
    (warning,) = warnings
    assert "will answer differently" in warning
    assert "calibration.sensitivity was 0.95 and is now null" in warning


def test_a_new_default_model_is_announced(tmp_path, warnings):
    folder = start_run(tmp_path, "ensemble", ENSEMBLE)
    for _ in range(2):
        assert derive_ensemble(fill_ensemble(folder, 1)).recommended == "a"
    assert warnings == []
    result = derive_ensemble(fill_ensemble(folder))
    assert warnings == [f"The model that `predict` gives by default, a, is now {result.recommended}."]


def test_a_users_own_tables_are_neither_removed_nor_replaced_nor_uploaded(tmp_path):
    fill_grid(start_run(tmp_path, "grid", GRID))
    own = [tmp_path / "pooled.csv", tmp_path / "calibration.csv"]
    for path in own:
        path.write_text("mine")
    folder = start_run(tmp_path, "grid", GRID)
    assert set(grid_runs(folder, derive_grid(folder))[0].files) == {"trials.csv", "epochs.csv", "comparison.csv"}
    with pytest.raises(InputError, match=r"calibration\.csv is not the run's own"):
        start_run(tmp_path, "grid", GRID | BOTH)
    assert [path.read_text() for path in own] == ["mine", "mine"]


def test_a_sensitivity_for_three_classes_is_refused_before_anything_is_written(scans, tmp_path):
    with pytest.raises(InputError, match=r"calibration\.sensitivity needs two classes, but there are 3: CNV, DME"):
        raytrain.run_grid(scans, {"data": {"image_size": 32}} | BOTH, out=tmp_path / "run")
    assert not list(tmp_path.iterdir())
