"""The grid through the Python API, on real Ray and MLflow."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import raytrain
from raytrain.combining import softmax
from raytrain.distributed.stoppers import SharedStopper
from raytrain.store import RunFolder
from tests.support.networks import TINY
from tests.support.runs import assert_mirrored, assert_same_tables, grid_config, mlflow_runs, timeless

pytestmark = pytest.mark.usefixtures("shared_ray")


@pytest.fixture(scope="module")
def grid(shared_ray, scans, tmp_path_factory):
    return raytrain.run_grid(scans, grid_config(), out=tmp_path_factory.mktemp("runs with spaces, 100% é") / "grid")


@pytest.fixture
def copy(grid, tmp_path):
    return shutil.copytree(grid.folder.path, tmp_path / "moved")


def store_of(run):
    return f"sqlite:///{run.parent}/mlflow.db"


def test_the_stopper_ends_each_trial_when_its_last_rule_has_fired(grid):
    assert list(grid.trials.status) == ["ok"] * 4
    assert list(grid.trials.stopper) == ["patience", "entropy"] * 2
    assert grid.epochs.groupby("trial_id").epoch.max().tolist() == grid.trials.groupby("trial_id").epochs.max().tolist()
    assert grid.trials.epochs.min() < 12
    assert grid.trials.test_accuracy.min() > 0.45
    assert (grid.trials.images_seen == 84 * grid.trials.epochs).all()


@pytest.mark.parametrize(("has_stopper", "reached"), [(True, 2), (False, 5)])
def test_without_the_stopper_a_trial_reaches_max_epochs(scans, tmp_path, monkeypatch, has_stopper, reached):
    seen, decide = [], SharedStopper.__call__

    def watch(self, trial_id, result):
        seen.extend([result["update"].histories[2][-1].epoch] if "update" in result else [])
        return has_stopper and decide(self, trial_id, result)

    monkeypatch.setattr(SharedStopper, "__call__", watch)
    config = grid_config(learning_rates=[0.01], stoppers=[{"rule": "fixed", "epochs": 2}], max_epochs=5)
    result = raytrain.run_grid(scans, config, out=tmp_path / "run")
    assert seen == list(range(1, reached + 1))
    assert list(result.trials.epochs) == [2]


def test_every_rows_scores_can_be_recomputed_from_its_kept_logits(grid):
    folder = RunFolder.open(grid.folder)
    for row in grid.trials.itertuples():
        for split, logits in folder.logits(row.record).items():
            probabilities = softmax(logits)
            targets = folder.images_in(split).target
            assert getattr(row, f"{split}_accuracy") == pytest.approx(np.mean(probabilities.argmax(1) == targets))
            assert getattr(row, f"{split}_auc") == pytest.approx(
                roc_auc_score(targets, probabilities, multi_class="ovr")
            )


def test_only_the_best_cell_per_rule_on_validation_keeps_its_weights(grid):
    kept = grid.trials[grid.trials.weights_kept]
    assert {path.stem for path in (grid.folder / "weights").iterdir()} == set(kept.record)
    best = grid.trials.groupby("stopper").val_balanced_accuracy.max()
    assert kept.set_index("stopper").val_balanced_accuracy.to_dict() == best.to_dict()


def test_the_best_model_predicts_what_the_run_recorded_from_a_moved_folder(grid, copy, scans):
    model, folder = raytrain.load_model(copy), RunFolder.open(copy)
    row = grid.trials[grid.trials.weights_kept & (f"{TINY}/" + grid.trials.stopper == model.name)].iloc[0]
    assert row.val_balanced_accuracy == grid.trials.val_balanced_accuracy.max()
    predicted = model.predict([scans / path for path in folder.images_in("test").path])
    np.testing.assert_allclose(predicted.filter(like="p_"), softmax(folder.logits(row.record)["test"]), atol=1e-5)


def test_mlflow_mirrors_every_row_and_holds_no_file_name_or_patient(grid):
    assert_mirrored(store_of(grid.folder), grid.folder)
    client, parent, children = mlflow_runs(store_of(grid.folder), "grid")
    assert {child.data.params["stopper"] for child in children.values()} == {"patience", "entropy"}
    assert parent.data.params["grid.batch_size"] == "16"
    assert parent.inputs.dataset_inputs[0].dataset.digest in RunFolder.open(grid.folder).info.data_fingerprint
    assert {file.path for file in client.list_artifacts(parent.info.run_id)} >= {"trials.csv", "comparison.csv"}
    for path in [grid.folder.parent / "mlflow.db", *(grid.folder.parent / "mlartifacts").rglob("*.*")]:
        assert b"CNV-70" not in path.read_bytes()


def test_files_that_mlflow_cannot_take_cost_no_run_and_are_filled_in_later(copy):
    (copy.parent / "mlartifacts").write_text("a file, where MLflow needs a folder")
    raytrain.rebuild_report(copy)
    assert_mirrored(store_of(copy), copy)
    (copy.parent / "mlartifacts").unlink()
    raytrain.rebuild_report(copy)
    client, parent, _ = mlflow_runs(store_of(copy), copy.name)
    assert "report.html" in {file.path for file in client.list_artifacts(parent.info.run_id)}


def test_running_again_trains_nothing_and_logs_nothing_twice(grid, scans):
    before = {path.name: path.stat().st_mtime_ns for path in (grid.folder / "records").iterdir()}
    again = raytrain.run_grid(scans, grid_config(), out=grid.folder)
    pd.testing.assert_frame_equal(again.trials, grid.trials)
    assert {path.name: path.stat().st_mtime_ns for path in (grid.folder / "records").iterdir()} == before
    assert_mirrored(store_of(grid.folder), grid.folder)


def test_a_grid_grown_piece_by_piece_equals_one_run_at_once(grid, scans, tmp_path):
    first = raytrain.run_grid(scans, grid_config(learning_rates=[0.01], stoppers=["entropy"]), out=tmp_path / "run")
    whole = raytrain.run_grid(scans, grid_config(), out=tmp_path / "run")
    assert whole.trials.seconds.iloc[-1] == first.trials.seconds.iloc[0]
    assert_same_tables(whole.folder, grid.folder)
    assert_mirrored(store_of(whole.folder), whole.folder)


def test_settled_ends_its_trial_and_its_kept_weights_predict_what_was_recorded(grid, copy, scans):
    rule = {"rule": "settled", "churn": 0.15}
    result = raytrain.run_grid(scans, grid_config(stoppers=[rule]), out=copy)
    rows, folder = result.trials[result.trials.stopper == "settled"], RunFolder.open(copy)
    assert set(rows.stop_reason) == {"settled"}
    for row in rows.itertuples():
        churn = result.epochs[result.epochs.trial_id == row.trial_id].set_index("epoch").churn.dropna()
        assert list(churn.index) == list(range(1, row.epochs + 1))
        assert churn.tail(3).mean() < rule["churn"]
    predicted = raytrain.load_model(copy, f"{TINY}/settled").predict([scans / p for p in folder.images_in("test").path])
    recorded = softmax(folder.logits(rows.record[rows.weights_kept].item())["test"])
    np.testing.assert_allclose(predicted.filter(like="p_"), recorded, atol=1e-5)


@pytest.mark.parametrize(
    ("pattern", "length"),
    [("weights/{}.safetensors", 1000), ("weights/{}.safetensors", None), ("records/{}.json", None)],
    ids=["truncated weights", "no weights", "no record"],
)
def test_a_winner_with_a_lost_file_is_no_model_until_it_alone_is_trained_again(grid, copy, scans, pattern, length):
    winner = grid.trials.record[grid.trials.weights_kept].iloc[0]
    path, whole = copy / pattern.format(winner), (copy / f"weights/{winner}.safetensors").read_bytes()
    path.write_bytes(path.read_bytes()[:length]) if length else path.unlink()
    reported = raytrain.rebuild_report(copy)
    assert not reported.is_complete
    assert raytrain.load_model(copy).name == reported.best == f"{TINY}/entropy"

    again = raytrain.run_grid(scans, grid_config(), out=copy)
    assert (again.is_complete, again.best) == (True, grid.best)
    assert (copy / f"weights/{winner}.safetensors").read_bytes() == whole
    assert list(again.trials.record[again.trials.seconds != grid.trials.seconds]) == [winner]


@pytest.mark.parametrize("suffix", [".json", ".parquet"])
def test_a_damaged_record_is_trained_again(grid, copy, scans, suffix):
    (copy / "records" / (grid.trials.record[0] + suffix)).write_bytes(b"{")
    with pytest.raises(raytrain.InputError, match=r"damaged\. Run the training command again"):
        raytrain.rebuild_report(copy)
    raytrain.run_grid(scans, grid_config(), out=copy)
    assert_same_tables(copy, grid.folder)


def test_asking_for_less_loses_nothing(grid, copy, scans):
    fewer = raytrain.run_grid(scans, grid_config(learning_rates=[0.003]), out=copy)
    assert sorted(fewer.trials.record) == sorted(grid.trials.record)


def test_a_changed_recipe_or_changed_data_is_refused_and_nothing_is_touched(copy, scans, tmp_path):
    before = {path: path.read_bytes() for path in copy.glob("*.*")}
    with pytest.raises(raytrain.InputError, match=r"grid\.batch_size was 16 and is now 8"):
        raytrain.run_grid(scans, grid_config(batch_size=8), out=copy)
    with pytest.raises(raytrain.InputError, match="Unknown architecture"):
        raytrain.run_grid(scans, grid_config(architectures=["aoctnot"]), out=copy)
    with pytest.raises(raytrain.InputError, match="holds a run of `grid`"):
        raytrain.run_ensemble(scans, out=copy)
    fewer = shutil.copytree(scans, tmp_path / "scans")
    (fewer / "DME/DME-8003-1.png").unlink()
    with pytest.raises(raytrain.InputError, match=r"1 of the images are gone, such as DME/DME-8003-1\.png"):
        raytrain.run_grid(fewer, grid_config(), out=copy)
    assert {path: path.read_bytes() for path in copy.glob("*.*")} == before


def test_a_folder_of_other_files_or_of_a_later_format_is_refused(copy, scans):
    with pytest.raises(raytrain.InputError, match="holds other files"):
        raytrain.run_grid(scans, grid_config(), out=scans)
    (copy / "run.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(raytrain.InputError, match="format version 99"):
        raytrain.load_model(copy)


def test_unpaired_rules_train_on_validation_too_and_repeats_have_their_own_seeds(grid, scans, tmp_path):
    result = raytrain.run_grid(
        scans, grid_config(learning_rates=[0.003], paired=False, repeats=2), out=tmp_path / "run"
    )
    trials = result.trials
    assert list(trials.trained_on) == ["train", "train+val"] * 2
    assert list(trials.val_accuracy.isna()) == [False, True] * 2
    assert list(trials.images_seen / trials.epochs) == [84, 102] * 2
    assert (trials.seed.nunique(), list(result.comparison.pairs), result.best) == (2, [2], f"{TINY}/patience")
    same = [timeless(table).drop(columns="weights_kept").iloc[0] for table in (trials, grid.trials)]
    pd.testing.assert_series_equal(*same)


def test_dead_and_failed_trials_stay_in_the_tables_and_never_end_the_grid(scans, tmp_path):
    architectures = [f"tests.support.networks:{name}" for name in ("dead", "exploding", "broken", "tiny")]
    config = grid_config(architectures=architectures, learning_rates=[0.01], stoppers=["patience", "fixed"])
    config["report"] = {"automatic": True}
    result = raytrain.run_grid(scans, config, out=tmp_path / "run")
    assert list(result.trials.status[::2]) == ["collapsed", "diverged", "failed", "ok"]
    assert result.trials.stop_reason[4] == "ZeroDivisionError: division by zero"
    assert (list(result.comparison.pairs), list(result.comparison.failures)) == ([0, 0, 0, 1], [1, 1, 1, 0])
    assert not result.is_complete
    assert "1 / 0" in (result.folder / "_work/ray.log").read_text()
    _, parent, children = mlflow_runs(store_of(result.folder), "run")
    assert parent.info.status == "FAILED"
    assert sorted(child.info.status for child in children.values()) == ["FAILED"] * 2 + ["FINISHED"] * 6


def test_class_names_stay_text_in_tables_that_a_spreadsheet_opens(tmp_path):
    from tests.support.images import write_folders

    data = write_folders(tmp_path / "scans", classes=("=1+1", "[red]a, (b)", "-1"))
    config = grid_config(learning_rates=[0.01], max_epochs=1)
    result = raytrain.run_grid(data, config, out=tmp_path / "run")
    assert set(pd.read_csv(result.folder / "splits.csv", dtype=str).label) == {"'=1+1", "[red]a, (b)", "-1"}
    assert raytrain.load_model(result.folder).classes == ["-1", "=1+1", "[red]a, (b)"]
    assert_mirrored(store_of(result.folder), result.folder)
