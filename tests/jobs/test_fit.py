"""`fit` on real Ray Tune and MLflow. Its searches end because their spaces are used up, and not by the clock."""

import json
import shutil

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

import raytrain
from raytrain.data import read_image
from raytrain.store import RunFolder
from raytrain.store.catalog import Catalog
from tests.support.images import write_manifest
from tests.support.processes import finished
from tests.support.runs import fit_config, mlflow_runs

pytestmark = pytest.mark.usefixtures("shared_ray")


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return fit_config(tmp_path_factory.mktemp("weights"))


@pytest.fixture(scope="module")
def fitted(shared_ray, scans, config, tmp_path_factory):
    return raytrain.fit(
        scans, config, overrides={"report.automatic": True}, out=tmp_path_factory.mktemp("runs") / "fit"
    )


@pytest.fixture
def copy(fitted, tmp_path):
    return shutil.copytree(fitted.folder.path, tmp_path / "copy")


def recorded(result, model, fold=0):
    return result.predictions.query("model == @model and split == 'test' and fold == @fold")


def test_frozen_backbones_come_first_and_then_every_setting_of_the_space(fitted):
    search = pd.read_csv(fitted.folder / "search.csv")
    assert list(search.epochs > 0) == [False] * 2 + [True] * 4
    assert set(zip(search.backbone[2:], search.learning_rate[2:], strict=True)) == {
        (backbone, rate) for backbone in ("test_resnet", "test_vit") for rate in (0.001, 0.003)
    }
    assert set(search.status) <= {"ok", "pruned"}
    assert (fitted.is_complete, fitted.ending.reason) == (
        True,
        "the settings that fit in the time left have been tried",
    )
    assert not search.filter(like="test").columns.size
    assert set(search.candidate[search.weight > 0]) == set(fitted.members.member)
    assert len(fitted.members) <= 3


def test_each_model_predicts_what_the_run_recorded_also_as_onnx(fitted, copy, scans, tmp_path):
    for name in [*fitted.members.member, "stacked"]:
        rows = recorded(fitted, name)
        predicted = raytrain.load_model(copy, name).predict([scans / path for path in rows.path])
        np.testing.assert_allclose(predicted.filter(like="p_"), rows.filter(like="p_"), atol=1e-4)
    preprocessing = RunFolder.open(copy).info.preprocessing
    pixels = np.stack([read_image(scans / path, preprocessing) for path in rows.path])
    session = onnxruntime.InferenceSession(str(raytrain.export(copy, tmp_path / "model.onnx", "stacked")))
    np.testing.assert_allclose(session.run(None, {"pixels": pixels})[0], rows.filter(like="p_"), atol=1e-4)
    assert raytrain.load_model(copy).explain(scans / rows.path.iloc[0], tmp_path / "overlays").overlay.notna().all()
    assert len(raytrain.evaluate(copy, scans, out=tmp_path / "evaluation").predictions) == len(rows)


def test_mlflow_has_each_candidate_and_test_scores_of_the_chosen_alone(fitted):
    client, parent, children = mlflow_runs(f"sqlite:///{fitted.folder.parent}/mlflow.db", "fit")
    assert parent.info.status == "FINISHED"
    assert {file.path for file in client.list_artifacts(parent.info.run_id)} >= {"search.csv", "report.html", "model"}
    for row in fitted.search.itertuples():
        own = children[row.candidate]
        assert (own.data.tags["status"], own.data.params["image_size"]) == (row.status, str(row.image_size))
        assert ("test_accuracy" in own.data.metrics) == (row.weight > 0)


def test_the_report_has_the_search(fitted):
    page = (fitted.folder / "report.html").read_text(encoding="utf-8")
    assert "The search tried 6 candidates" in page
    assert "test_vit (licence: apache-2.0)" in page
    assert (fitted.folder / "figures/score_against_time.png").exists()


def test_the_same_minutes_train_nothing_and_more_minutes_continue(fitted, copy, scans):
    quiet = {"report.automatic": False, "fit.space.learning_rate": [0.001, 0.002]}
    assert len(raytrain.fit(scans, overrides=quiet, out=copy).search) == 6
    grown = raytrain.fit(scans, minutes=40, out=copy)
    assert list(grown.search.candidate[:6]) == list(fitted.search.candidate)
    assert list(grown.search.learning_rate[6:]) == [0.002] * 2
    assert grown.search.elapsed[6] > fitted.ending.seconds


def test_the_test_labels_change_no_choice(fitted, copy):
    images = pd.read_parquet(copy / "images.parquet")
    is_test = images.split == "test"
    images.loc[is_test, "label"] = np.roll(images.label[is_test], 5)
    images.to_parquet(copy / "images.parquet")
    (copy / "combination.json").unlink()
    assert not raytrain.rebuild_report(copy).metrics.equals(fitted.metrics)
    assert Catalog.read(copy) == Catalog.read(fitted.folder)


def test_a_network_with_damaged_weights_is_trained_again(fitted, copy, scans):
    path = copy / f"weights/{fitted.records[0].id}.safetensors"
    path.write_bytes(path.read_bytes()[:1000])
    again = raytrain.fit(scans, overrides={"report.automatic": False}, out=copy)
    assert (again.is_complete, set(again.search.candidate)) == (True, set(fitted.search.candidate))
    assert all(map(RunFolder.open(copy).has_weights, (record.id for record in again.records)))


def test_a_second_site_starts_from_the_runs_backbone_unless_that_saw_its_test_images(fitted, config, scans, tmp_path):
    name = fitted.records[0].architecture
    own = {"fit.backbones": [{"name": name, "weights": str(fitted.folder)}], "fit.space.learning_rate": 1e-9}
    with pytest.raises(raytrain.InputError, match=r"trained or validated on \d+ images that this run holds out"):
        raytrain.fit(scans, config, overrides=own | {"seed": 1}, out=tmp_path / "leaky")
    second = raytrain.fit(write_manifest(tmp_path / "site"), config, overrides=own, out=tmp_path / "run")
    new = load_file(second.folder / f"weights/{second.candidates[0].id}.safetensors")
    earlier = [
        load_file(fitted.folder / f"weights/{one.id}.safetensors") for one in fitted.records if one.architecture == name
    ]
    backbone = [key for key in new if key.startswith("backbone.") and "pos_embed" not in key]
    assert any(all(torch.equal(new[key], old[key]) for key in backbone) for old in earlier)


def test_each_fold_has_its_own_search_and_model(scans, config, tmp_path):
    own = {"data.folds": 2, "fit.backbones": config["fit"]["backbones"][:1], "fit.space.learning_rate": 0.001}
    result = raytrain.fit(scans, config, overrides=own | {"report.automatic": True}, out=tmp_path / "run")
    assert result.search.groupby("fold").size().tolist() == [2, 2]
    assert (result.recommended, (result.folder / "report.html").exists()) == ("recommended", True)
    assert result.predictions.query("model == 'stacked' and split == 'test'").path.nunique() == 120
    assert raytrain.load_model(result.folder).predict(scans / "DME").prediction.notna().all()


def test_a_hubs_model_has_its_own_preprocessing_and_predicts_without_the_hub(scans, config, tmp_path):
    repository = tmp_path / "hub/hub/models--lab--net"
    (snapshot := repository / "snapshots" / ("a" * 40)).mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(snapshot.name)
    shutil.copy(config["fit"]["backbones"][0]["weights"], snapshot / "model.safetensors")
    described = {"mean": [0.1] * 3, "std": [0.5] * 3, "license": "mit"}
    (snapshot / "config.json").write_text(json.dumps({"architecture": "test_resnet", "pretrained_cfg": described}))
    (tmp_path / "settings.yaml").write_text(json.dumps(config | {"resources": {"max_hours": 1}}))
    backbones = "fit.backbones=[hf-hub:lab/net, resnet18.tv_in1k]"
    words = ["fit", scans, "--config", "settings.yaml", "--set", backbones, "--set", "fit.space.learning_rate=0.001"]
    command = finished(*words, "--out", "run", cwd=tmp_path, HF_HOME=tmp_path / "hub", HF_HUB_OFFLINE=1)
    assert (command.status, "Skipped resnet18.tv_in1k" in command.stderr) == (0, True)
    shutil.rmtree(tmp_path / "hub")
    result = raytrain.rebuild_report(tmp_path / "run")
    weights = load_file(result.folder / f"weights/{result.records[0].id}.safetensors")
    assert (weights["backbone.0.shift"].tolist(), result.records[0].licence) == (pytest.approx([-0.2] * 3), "mit")
    assert raytrain.load_model(result.folder).predict(scans / "DME").prediction.notna().all()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"fit.minutes": 0.1}, r"0\.1 minutes are too few for any model.*Try --minutes 1"),
        ({"fit.backbones": "resnet81"}, "timm has no model 'resnet81'"),
        ({"fit.space.image_size": [64]}, r"goes up to 64, so data\.image_size must too"),
        ({"fit.space.learning_rate": {"log_uniform": [0.1, 0.01]}}, "two numbers, the lower first"),
        ({"fit.space.learning_rate": {"normal": [0.1, 1]}}, "learning_rate: give a value"),
        ({"fit.space.rotation": 400}, "less than or equal to 180"),
        ({"fit.space.rotate": 4}, "Unknown setting fit.space.rotate"),
    ],
)
def test_bad_input_is_named_before_anything_is_written(scans, config, tmp_path, overrides, message):
    with pytest.raises(raytrain.InputError, match=message):
        raytrain.fit(scans, config, overrides=overrides, out=tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_a_damaged_record_is_made_again(fitted, copy, scans):
    (copy / f"records/{fitted.candidates[0].id}.json").write_text("{")
    again = raytrain.fit(scans, overrides={"report.automatic": False}, out=copy)
    assert set(again.search.candidate) == set(fitted.search.candidate)


def test_a_class_that_validation_lacks_still_gives_a_model(config, tmp_path):
    table = pd.read_csv(data := write_manifest(tmp_path / "site"))
    sick = table[table.label == "sick"]
    table.drop(sick.index.difference([*sick.index[:2], *sick.index[sick.split == "test"]])).to_csv(data, index=False)
    own = {"fit.backbones": config["fit"]["backbones"][:1], "fit.space.learning_rate": 0.001}
    result = raytrain.fit(data, config, overrides=own, out=tmp_path / "run")
    assert set(RunFolder.open(result.folder).images_in("val").label) == {"normal"}
    assert (result.is_complete, set(result.search.status)) == (True, {"ok"})
