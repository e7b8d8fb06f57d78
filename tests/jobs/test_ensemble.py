"""The ensemble through the Python API, on real Ray Train and MLflow."""

import base64
import json
import shutil
import sys
from urllib.request import Request, urlopen

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import raytrain
from raytrain.store import RunFolder
from tests.support.images import write_manifest
from tests.support.processes import Command, finished, free_port, serving
from tests.support.runs import MEMBERS, ensemble_config, mlflow_runs, timeless

pytestmark = pytest.mark.usefixtures("shared_ray")
COMBINERS = ["hard_vote", "soft_vote", "stacked"]


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return tmp_path_factory.mktemp("weights")


@pytest.fixture(scope="module")
def ensemble(shared_ray, manifest, weights, tmp_path_factory):
    return raytrain.run_ensemble(manifest, ensemble_config(weights), out=tmp_path_factory.mktemp("runs") / "ensemble")


def rows(table, model, split="test"):
    return table[(table.model == model) & (table.split == split)]


def assert_metrics_follow_from_predictions(folder, positive):
    scores, predictions = pd.read_csv(folder / "metrics.csv"), pd.read_csv(folder / "predictions.csv")
    assert len(scores) == 2 * predictions.model.nunique()
    for row in scores.itertuples():
        own = rows(predictions, row.model, row.split)
        pair, shares = (own.label, own.prediction), own.filter(regex="^p_")
        how = {"pos_label": positive} if positive else {"average": "macro"}
        negatives = [
            (own.label != name, own.prediction != name) for name in ([positive] if positive else set(own.label))
        ]
        expected = {
            "accuracy": metrics.accuracy_score(*pair),
            "balanced_accuracy": metrics.balanced_accuracy_score(*pair),
            "f1": metrics.f1_score(*pair, **how),
            "sensitivity": metrics.recall_score(*pair, **how),
            "specificity": np.mean([metrics.recall_score(*negative) for negative in negatives]),
            "precision": metrics.precision_score(*pair, **how, zero_division=0),
            "auc": metrics.roc_auc_score(own.label == positive, shares[f"p_{positive}"])
            if positive
            else metrics.roc_auc_score(own.label, shares, multi_class="ovr"),
        }
        assert {name: getattr(row, name) for name in expected} == pytest.approx(expected)
        assert row.accuracy_low <= row.accuracy <= row.accuracy_high


def test_members_train_in_two_stages_and_are_combined(ensemble):
    assert list(ensemble.metrics.model.unique()) == [*MEMBERS[:2], *COMBINERS]
    assert ensemble.epochs.groupby(["member", "stage"]).epoch.max().tolist() == [3, 4, 3, 4]
    val = ensemble.metrics[ensemble.metrics.split == "val"].set_index("model")
    assert ensemble.recommended in {*val.index} - {"hard_vote"}
    assert val.auc.max() > 0.7  # so few steps from random weights rank the images, but do not yet place the threshold
    assert_metrics_follow_from_predictions(ensemble.folder, "sick")


@pytest.mark.parametrize("name", [None, MEMBERS[1], *COMBINERS])
def test_predict_gives_the_runs_own_predictions(ensemble, manifest, name):
    own = rows(ensemble.predictions, name or ensemble.recommended)
    predicted = raytrain.load_model(ensemble.folder, name).predict([manifest.parent / path for path in own.path])
    assert list(predicted.prediction) == list(own.prediction)
    np.testing.assert_allclose(predicted.p_sick, own.p_sick, atol=1e-5)


def test_the_command_names_unreadable_files_and_keeps_the_other_results(ensemble, manifest, tmp_path):
    images = shutil.copytree(manifest.parent / "scans", tmp_path / "new")
    (images / "scan001.png").write_bytes(b"not an image")
    command = finished("predict", ensemble.folder, "new", "gone.png", "--out", "out.csv", cwd=tmp_path)
    table = pd.read_csv(tmp_path / "out.csv")
    assert (command.status, command.stdout, table.prediction.count()) == (1, "", 89)
    assert list(table.dropna(subset="error").path) == ["new/scan001.png", "gone.png"]
    assert "new/scan001.png" in command.stderr


def test_predicting_needs_neither_ray_nor_mlflow_nor_the_network(ensemble, manifest, tmp_path):
    code = f"""
import sys
sys.modules.update(ray=None, mlflow=None)
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and sys.exit("network"))
import raytrain
print(len(raytrain.load_model({str(ensemble.folder)!r}).predict({str(manifest.parent)!r})))"""
    with Command(sys.executable, "-c", code, HOME=tmp_path) as script:
        assert (script.finish(), script.stdout) == (0, "90\n")


def test_mlflow_has_a_run_for_each_member_and_combiner(ensemble):
    client, _, children = mlflow_runs(f"sqlite:///{ensemble.folder.parent}/mlflow.db", "ensemble")
    assert sorted(children) == sorted([*MEMBERS[:2], *COMBINERS])
    for name, child in children.items():
        assert child.info.status == "FINISHED"
        assert child.data.metrics["test_auc"] == rows(ensemble.metrics, name).auc.item()
    losses = client.get_metric_history(children[MEMBERS[0]].info.run_id, "train_loss")
    assert sorted(point.step for point in losses) == list(range(1, 8))


def test_the_recommended_model_answers_under_mlflow_models_serve(ensemble, manifest, tmp_path):
    store, port = f"sqlite:///{ensemble.folder.parent}/mlflow.db", free_port()
    _, parent, _ = mlflow_runs(store, "ensemble")
    own = rows(ensemble.predictions, ensemble.recommended)
    records = [{"image": base64.b64encode((manifest.parent / path).read_bytes()).decode()} for path in own.path]
    words = [
        "mlflow",
        "models",
        "serve",
        "-m",
        f"runs:/{parent.info.run_id}/model",
        "--env-manager",
        "local",
        "-p",
        port,
    ]
    url, body = f"http://127.0.0.1:{port}", json.dumps({"dataframe_records": records}).encode()
    with (
        serving(f"{url}/ping", *words, "-h", "127.0.0.1", cwd=tmp_path, MLFLOW_TRACKING_URI=store, PYTHONPATH=None),
        urlopen(Request(f"{url}/invocations", body, {"Content-Type": "application/json"})) as response,
    ):
        served = pd.DataFrame(json.load(response)["predictions"])
    assert list(served.prediction) == list(own.prediction)
    np.testing.assert_allclose(served.p_sick, own.p_sick, atol=1e-5)


def test_adding_a_member_trains_only_that_one_and_recombines(ensemble, manifest, weights, tmp_path):
    copy = shutil.copytree(ensemble.folder.path, tmp_path / "run")
    grown = raytrain.run_ensemble(manifest, ensemble_config(weights, MEMBERS), out=copy)
    pd.testing.assert_frame_equal(grown.members[:2], ensemble.members)
    assert grown.combination.combiners["stacked"]["members"] == list(MEMBERS)
    changed = ensemble_config(weights, MEMBERS)
    changed["ensemble"]["members"][2]["head_epochs"] = 9
    with pytest.raises(raytrain.InputError, match="test_byobnet's head_epochs was 3 and is now 9"):
        raytrain.run_ensemble(manifest, changed, out=copy)
    other_weights = ensemble_config(weights, MEMBERS)
    other_weights["ensemble"]["members"][0]["weights"] = shutil.copy(
        weights / "test_byobnet.safetensors", tmp_path / "test_resnet.safetensors"
    )
    with pytest.raises(raytrain.InputError, match="test_resnet started from other weights"):
        raytrain.run_ensemble(manifest, other_weights, out=copy)


def test_a_member_with_damaged_weights_is_not_handed_over_and_is_trained_again(ensemble, manifest, weights, tmp_path):
    copy = shutil.copytree(ensemble.folder.path, tmp_path / "run")
    damaged, other = (copy / "weights" / f"{name}.safetensors" for name in MEMBERS[:2])
    whole, written = damaged.read_bytes(), other.stat().st_mtime_ns
    damaged.write_bytes(whole[:-100] + bytes(100))
    for use in (raytrain.rebuild_report, raytrain.load_model):
        with pytest.raises(raytrain.InputError, match=r"test_resnet\.safetensors is missing or damaged"):
            use(copy)
    assert raytrain.run_ensemble(manifest, ensemble_config(weights), out=copy).metrics.equals(ensemble.metrics)
    assert (damaged.read_bytes(), other.stat().st_mtime_ns) == (whole, written)


def test_permuting_the_test_labels_changes_no_choice(ensemble, weights, tmp_path):
    manifest = write_manifest(tmp_path)
    table = pd.read_csv(manifest)
    is_test = table.split == "test"
    table.loc[is_test, "label"] = np.random.default_rng(0).permutation(table.label[is_test])
    table.to_csv(manifest, index=False)
    permuted = raytrain.run_ensemble(manifest, ensemble_config(weights), out=tmp_path / "run")
    assert (permuted.recommended, permuted.combination.combiners) == (
        ensemble.recommended,
        ensemble.combination.combiners,
    )
    pd.testing.assert_frame_equal(timeless(permuted.members), timeless(ensemble.members))
    pd.testing.assert_frame_equal(*(run.predictions.drop(columns="label") for run in (permuted, ensemble)))
    assert not permuted.metrics.equals(ensemble.metrics)


def test_two_workers_train_many_classes_and_count_each_image_once(weights, tmp_path):
    manifest = write_manifest(tmp_path, classes=("a", "b", "c"), count=87)
    config = ensemble_config(weights, MEMBERS[:1], workers_per_member=2, batch_size=17, schedule="cosine") | {
        "precision": "fp32"
    }
    result = raytrain.run_ensemble(manifest, config, out=tmp_path / "run")
    assert (list(result.members.workers), result.recommended) == ([2], MEMBERS[0])
    count = len(RunFolder.open(result.folder).images_in("train"))
    assert count % 2
    hits = count * result.epochs.train_accuracy
    np.testing.assert_allclose(hits, hits.round(), atol=1e-9)
    selected = result.epochs.merge(
        result.members, left_on=["stage", "epoch"], right_on=["selected_stage", "selected_epoch"]
    )
    val = rows(result.predictions, MEMBERS[0], "val")
    assert selected.val_loss.item() == pytest.approx(metrics.log_loss(val.label, val.filter(regex="^p_")), rel=1e-4)
    assert_metrics_follow_from_predictions(result.folder, positive=None)


def test_weights_that_cannot_be_had_are_named_before_anything_trains(manifest, tmp_path):
    members = "ensemble.members=[resnet18.tv_in1k, {name: resnet34, weights: gone.pt}]"
    command = finished("ensemble", manifest, "--set", members, cwd=tmp_path, HF_HOME=tmp_path / "hub", HF_HUB_OFFLINE=1)
    assert command.status == 2
    assert "Cannot fetch the weights of resnet18.tv_in1k" in command.stderr
    assert "weights: FILE" in command.stderr
    assert "no weights file" in command.stderr
    assert not (tmp_path / "runs").exists()
