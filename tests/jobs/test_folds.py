"""Both jobs with folds, and ensembles of a grid's models, on real Ray and MLflow."""

import shutil

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file
from typer.testing import CliRunner

import raytrain
from raytrain.cli.commands import app
from raytrain.errors import InputError
from raytrain.store import RunFolder
from tests.support.images import write_folders
from tests.support.runs import assert_mirrored, ensemble_config, grid_config, mlflow_runs

pytestmark = pytest.mark.usefixtures("shared_ray")
GRID = grid_config(max_epochs=4)
FOLDS = {"data.folds": 2}
QUIET = {"report.automatic": False, "tracking.log_model": False, "ensemble.stack_epochs": 2}
CALIBRATED = {"calibration.temperature": True, "calibration.sensitivity": 0.9}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_folders(tmp_path_factory.mktemp("data") / "scans", ("CNV", "NORMAL"), patients=30)


@pytest.fixture(scope="module")
def grid(shared_ray, data, tmp_path_factory):
    return raytrain.run_grid(data, GRID, overrides=FOLDS | CALIBRATED, out=tmp_path_factory.mktemp("runs") / "grid")


@pytest.fixture(scope="module")
def ensemble(grid, data):
    return from_grid(grid.folder, data, grid.folder.parent / "ensemble", **CALIBRATED)


def from_grid(grid, data, out, **overrides):
    return raytrain.run_ensemble(data, overrides=QUIET | overrides, out=out, from_grid=grid)


def probabilities(run, model, data, paths):
    return raytrain.load_model(run, model).predict([data / path for path in paths]).filter(regex="^p_").to_numpy()


def assert_predict_agrees(result, data, model, fold=None):
    own = result.predictions[(result.predictions.model == model) & (result.predictions.fold == (fold or 0))]
    name = model if fold is None else f"{model}/fold{fold}"
    predicted = raytrain.load_model(result.folder, name).predict([data / path for path in own.path])
    np.testing.assert_allclose(predicted.filter(regex="^p_"), own.filter(regex="^p_"), atol=1e-4)
    assert list(predicted.prediction) == list(own.prediction)


def test_a_grid_trains_each_cell_in_each_fold_and_mirrors_each_row(grid):
    assert grid.trials.groupby("fold").status.apply(list).tolist() == [["ok"] * 4] * 2
    assert_mirrored(f"sqlite:///{grid.folder.parent}/mlflow.db", grid.folder)
    folder, tested = RunFolder.open(grid.folder), []
    for row in grid.trials.query("stopper == 'patience' and learning_rate == 0.01").itertuples():
        outputs = pd.read_parquet(grid.folder / "records" / f"{row.record}.parquet")
        tested += list(outputs.image[outputs.split == "test"])
        assert row.images_seen == row.epochs * len(folder.images_in("train", row.fold))
    assert sorted(tested) == list(range(120))


def test_predict_gives_the_mean_of_each_folds_choice(grid, data):
    paths = RunFolder.open(grid.folder).images.path[::10]
    own = [probabilities(grid.folder, f"{f.catalog.recommended}/fold{f.number}", data, paths) for f in grid.folds]
    np.testing.assert_allclose(probabilities(grid.folder, None, data, paths), np.mean(own, axis=0), atol=1e-6)


@pytest.mark.slow
def test_a_missing_fold_is_trained_again_alone(grid, data, tmp_path):
    run = shutil.copytree(grid.folder, tmp_path / "grid")
    lost = grid.trials.query("fold == 1 and weights_kept").record.iloc[0]
    (run / "records" / f"{lost}.json").unlink()
    written = {path: path.stat().st_mtime_ns for path in (run / "records").glob("*.json")}
    again = raytrain.run_grid(data, GRID, overrides=FOLDS, out=run)
    pd.testing.assert_frame_equal(*(result.trials.drop(columns="seconds") for result in (again, grid)))
    assert {path: path.stat().st_mtime_ns for path in written} == written


def test_the_members_are_the_grids_kept_models_as_they_are(grid, ensemble):
    kept = grid.trials[grid.trials.weights_kept]
    assert len(ensemble.members) == len(kept) == 4
    for row in kept.itertuples():
        weights = (load_file(str(run.folder / "weights" / f"{row.record}.safetensors")) for run in (grid, ensemble))
        np.testing.assert_equal(*weights)
    pd.testing.assert_frame_equal(*(pd.read_csv(run.folder / "splits.csv") for run in (grid, ensemble)))
    pd.testing.assert_frame_equal(
        *(
            run.calibration[run.calibration.model.str.contains("/")].sort_values(["fold", "model"], ignore_index=True)
            for run in (grid, ensemble)
        ),
        atol=1e-4,
    )
    _, _, children = mlflow_runs(f"sqlite:///{grid.folder.parent}/mlflow.db", "ensemble")
    assert set(children) == {f"{row.model}/fold{row.fold}" for row in ensemble.metrics.itertuples()}


@pytest.mark.parametrize("model", ["stacked", "hard_vote", "tests.support.networks:tiny/entropy"])
def test_predict_gives_a_folds_own_calibrated_predictions(ensemble, data, model):
    assert_predict_agrees(ensemble, data, model, fold=1)


def test_the_stack_is_fitted_on_a_sample_of_uncalibrated_training_answers(grid, data, tmp_path, monkeypatch):
    monkeypatch.setattr("raytrain.jobs.from_grid.STACK_IMAGES", 20)
    result = from_grid(grid.folder, data, tmp_path / "run")
    folder = RunFolder.open(result.folder)
    member = next(member for member in folder.info.from_grid.members if member.fold == 1)
    train = pd.read_parquet(result.folder / "records" / f"{member.id}.parquet").query("split == 'train'")
    images = folder.images[folder.images.fold == 1].iloc[train.image]
    assert list(images.split) == ["train"] * 20
    assert list(folder.targets(member.id, "train")) == list(images.label == "NORMAL")
    expected = probabilities(result.folder, f"{member.label}/fold1", data, images.path)
    np.testing.assert_allclose(np.exp(train.filter(like="logit_")), expected, atol=1e-5)


def test_a_dry_run_lists_the_grids_models_and_writes_nothing(grid, data, tmp_path):
    words = ["ensemble", data, "--from-grid", grid.folder, "--out", tmp_path / "run", "--dry-run"]
    shown = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout
    assert all(record in shown for record in grid.trials.record[grid.trials.weights_kept])
    assert "4 members in 2 folds" in shown
    assert not list(tmp_path.iterdir())


def test_other_data_is_refused_by_name(grid, data, tmp_path):
    other = shutil.copytree(data, tmp_path / "scans")
    (other / "CNV/CNV-7003-2.png").unlink()
    with pytest.raises(InputError, match=r"1 of the images are gone, such as CNV/CNV-7003-2\.png\. Give --from-grid"):
        from_grid(grid.folder, other, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_what_cannot_go_with_the_grid_is_refused(grid, ensemble, data, tmp_path):
    with pytest.raises(InputError, match=r"seed was 0 and is now 1; data\.folds was 2 and is now 3"):
        from_grid(grid.folder, data, tmp_path / "run", **{"seed": 1, "data.folds": 3})
    with pytest.raises(InputError, match="needs a grid"):
        from_grid(ensemble.folder, data, tmp_path / "run")
    with pytest.raises(InputError, match="holds an ensemble of the models of the grid grid"):
        raytrain.run_ensemble(data, out=ensemble.folder)


@pytest.mark.slow
def test_an_ensemble_follows_a_growing_grid_skips_the_unvalidated_and_outlives_it(data, tmp_path):
    def run_grid(rates, stoppers):
        config = grid_config(max_epochs=4, paired=False, learning_rates=rates, stoppers=stoppers)
        return raytrain.run_grid(data, config, out=tmp_path / "grid").folder

    with pytest.raises(InputError, match="no model with a validation score: its models trained on the validation"):
        from_grid(run_grid([1e-6], ["entropy"]), data, tmp_path / "run")
    first = from_grid(run_grid([1e-6], ["patience", "entropy"]), data, tmp_path / "run")
    (member,) = first.members.member
    assert member.endswith("/patience")
    grid = run_grid([1e-6, 0.01], ["patience", "entropy"])
    words = ["ensemble", data, "--from-grid", grid, "--out", tmp_path / "run", "--dry-run"]
    assert "; 0 are finished" in CliRunner().invoke(app, list(map(str, words))).stdout
    grown = from_grid(grid, data, tmp_path / "run")
    assert [record.recipe["learning_rate"] for record in grown.records] == [0.01]
    shutil.rmtree(grid)
    assert_predict_agrees(raytrain.rebuild_report(grown.folder), data, "stacked")
    assert "none was trained further" in (grown.folder / "report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_members_train_in_each_fold(data, tmp_path):
    config = ensemble_config(tmp_path, head_epochs=2, finetune_epochs=1)
    result = raytrain.run_ensemble(data, config, overrides=FOLDS | CALIBRATED, out=tmp_path / "run")
    assert result.members.groupby("fold").status.apply(list).tolist() == [["ok", "ok"]] * 2
    tested = result.predictions.query("split == 'test'").groupby("model").path
    assert set(tested.size()) == set(tested.nunique()) == {120}
    for fold in (0, 1):
        assert_predict_agrees(result, data, "stacked", fold)
    client, parent, children = mlflow_runs(f"sqlite:///{tmp_path}/mlflow.db", "run")
    assert set(children) == {f"{row.model}/fold{row.fold}" for row in result.metrics.itertuples()}
    assert "model" in [artifact.path for artifact in client.list_artifacts(parent.info.run_id)]
