import json
import os
import shutil
import sys
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image
from upath import UPath

import raytrain
from raytrain.combining import Calibration
from raytrain.store.catalog import Catalog
from tests.inference.made_up import RELEASED, write_run
from tests.support.processes import ROOT, finished

pytestmark = pytest.mark.heavy


def assert_as_predict(file, run, name, folder):
    """As a deployer would, from the file's metadata alone."""
    session = onnxruntime.InferenceSession(str(file))
    metadata, expected = session.get_modelmeta().custom_metadata_map, raytrain.load_model(run, name).predict(folder)
    size, classes = json.loads(metadata["preprocessing"])["image_size"], np.array(json.loads(metadata["classes"]))
    images = [Image.open(path).resize((size, size), Image.Resampling.BILINEAR) for path in expected.path]
    for count in (1, len(images)):
        probabilities, choices = session.run(None, {"pixels": np.stack(images[:count])[..., None]})
        np.testing.assert_allclose(probabilities, expected.filter(like="p_")[:count], atol=1e-4)
        assert list(classes[choices]) == list(expected.prediction[:count])
    return expected


def test_a_mean_of_calibrated_votes_and_a_stack_is_one_file(run, spots, tmp_path):
    file = raytrain.export(run, tmp_path / "all.onnx", "all")
    assert_as_predict(file, run, "all", spots.parent)
    onnx.checker.check_model(file)
    assert os.listdir(tmp_path) == ["all.onnx"]
    assert str(ROOT).encode() not in file.read_bytes()


def test_the_operating_point_is_in_the_graph(run, spots, tmp_path):
    expected = assert_as_predict(raytrain.export(run, tmp_path / "m.onnx", "soft_vote"), run, "soft_vote", spots.parent)
    assert (expected.prediction[expected.p_sick < 0.5] == "sick").any()


@pytest.mark.parametrize(
    ("name", "threshold"), [("for", 1 - 6e-9), ("against", 6e-9), ("hard_vote", 0.5 + 1e-12), ("hard_vote", None)]
)
def test_differences_too_fine_for_float32_still_give_predicts_answers(spots, tmp_path, name, threshold):
    networks = {"for": "tests.inference.made_up:Certain", "against": "tests.inference.made_up:Contrary"}
    run = UPath(write_run(tmp_path / "run", spots, networks, steps=0))
    vote, calibrations = {"hard_vote": {"members": [*networks]}}, {name: Calibration(threshold=threshold)}
    replace(Catalog.read(run), combiners=vote, calibrations=calibrations).write(run)
    expected = assert_as_predict(raytrain.export(run, tmp_path / "m.onnx", name), run, name, spots.parent)
    assert expected.prediction.nunique() == 2


def test_a_graph_that_answers_other_classes_is_not_written(run, tmp_path, monkeypatch):
    def contrary(session, *arguments, real=onnxruntime.InferenceSession.run):
        probabilities, choices = real(session, *arguments)
        return probabilities, 1 - choices

    monkeypatch.setattr(onnxruntime.InferenceSession, "run", contrary)
    with pytest.raises(raytrain.InputError, match="answers other classes"):
        raytrain.export(run, tmp_path / "m.onnx", "dense")
    assert not any(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(("job", "name"), [("grid", "aoctnet/entropy"), ("ensemble", "stacked")])
def test_the_command_exports_a_released_run(digits, tmp_path, job, name):
    command = finished("export", RELEASED / job, "--model", name, "--out", "m.onnx", cwd=tmp_path)
    assert (command.status, command.stdout, command.stderr) == (0, f"{tmp_path / 'm.onnx'}\n", "")
    assert_as_predict(tmp_path / "m.onnx", RELEASED / job, name, digits / "3")


def test_weights_over_two_gigabytes_are_refused(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    for name in ("aoctnet", "tiny"):
        os.truncate(copy / f"weights/{name}.safetensors", 1_100_000_000)
    with pytest.raises(raytrain.InputError, match=r"soft_vote has 2\.2 GB .* --model"):
        raytrain.export(copy, tmp_path / "m.onnx", "soft_vote")


def test_a_network_that_cannot_be_traced_is_refused_and_an_earlier_file_kept(spots, tmp_path, capfd):
    run = write_run(tmp_path / "run", spots, {"own": "tests.inference.made_up:Branching"}, steps=0)
    (tmp_path / "m.onnx").write_text("earlier")
    with pytest.raises(raytrain.InputError, match="cannot export own"):
        raytrain.export(run, tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx").read_text() == "earlier"
    assert "def forward" not in capfd.readouterr().err


def test_only_an_onnx_file_is_ever_written(run):
    with pytest.raises(raytrain.InputError, match=r"ends in \.onnx"):
        raytrain.export(run, run / "run.json")


def test_a_missing_extra_is_named(run, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(raytrain.InputError, match="`onnx` extra"):
        raytrain.export(run, tmp_path / "m.onnx")
