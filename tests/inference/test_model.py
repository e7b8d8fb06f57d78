import io
import os
import shutil
import threading
from base64 import b64encode

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from scipy.special import softmax

import raytrain
from raytrain.inference.csv_output import write_predictions
from raytrain.models.architectures import Shape
from raytrain.models.scratch import build_network
from raytrain.store import RunFolder
from raytrain.tracking.model import save_model
from tests.inference.made_up import NETWORKS, RELEASED, SIZE, write_run
from tests.support.processes import finished


def plain_logits(run, name, architecture, folder):
    network = build_network(architecture, Shape(2, 1, SIZE)).eval()
    network.load_state_dict(load_file(run / f"weights/{name}.safetensors"))
    pixels = np.stack([Image.open(path) for path in sorted(folder.glob("*.png"))])[..., None]
    return network(torch.tensor(pixels)).detach().double().numpy()


@pytest.mark.parametrize(
    "architecture", ["aoctnet", "tests.inference.made_up:Branching", "tests.inference.made_up:Reusing"]
)
def test_folding_batchnorm_leaves_the_probabilities_as_they_are(spots, tmp_path, architecture):
    run = write_run(tmp_path / "run", spots, {"own": architecture}, steps=2)
    expected = softmax(plain_logits(run, "own", architecture, spots.parent), axis=1)
    np.testing.assert_allclose(raytrain.load_model(run).predict(spots.parent).filter(like="p_"), expected, atol=1e-5)


def test_the_stored_temperature_and_threshold_give_the_answer(run, spots):
    members = [softmax(plain_logits(run, name, NETWORKS[name], spots.parent), axis=1) for name in ("aoctnet", "tiny")]
    sick = softmax(np.log(np.mean(members, axis=0)) / 3, axis=1)[:, 1]
    table = raytrain.load_model(run, "soft_vote").predict(spots.parent)
    np.testing.assert_allclose(table.p_sick, sick, atol=1e-5)
    assert ((sick > 0.2) & (sick < 0.5)).any()
    assert list(table.prediction == "sick") == list(sick > 0.2)


@pytest.mark.heavy
def test_the_command_keeps_the_order_over_many_blocks_and_unreadable_files(run, spots, tmp_path):
    (tmp_path / "bad.png").write_text("no image")
    images = [tmp_path / "bad.png", spots.parent] * 14
    command = finished("predict", run, *images, "--model", "all", cwd=tmp_path)
    table, once = pd.read_csv(io.StringIO(command.stdout)), raytrain.load_model(run, "all").predict(images[:2])
    assert command.status == 1
    assert list(table.error.notna()) == ([True] + [False] * 80) * 14
    np.testing.assert_allclose(table.p_sick, np.tile(once.p_sick, 14), atol=1e-5)


def test_python_leaves_the_process_as_it_was_even_when_a_stream_is_dropped(run, spots):
    before, threads = set(threading.enumerate()), torch.get_num_threads()
    stream = raytrain.load_model(run).stream([spots.parent] * 30)
    assert len(next(stream)) < 30 * 80
    stream.close()
    for thread in set(threading.enumerate()) - before:
        thread.join(10)
    assert set(threading.enumerate()) <= before
    assert torch.get_num_threads() == threads


def test_the_mlflow_model_of_a_mean_is_calibrated_too(run, spots, tmp_path):
    save_model(RunFolder.open(run), "all", tmp_path / "model")
    paths = sorted(spots.parent.glob("*.png"))[:8]
    served = mlflow.pyfunc.load_model(os.fspath(tmp_path / "model"))
    table = served.predict(pd.DataFrame({"image": [b64encode(path.read_bytes()).decode() for path in paths]}))
    pd.testing.assert_frame_equal(table.infer_objects(), raytrain.load_model(run, "all").predict(paths)[table.columns])


def test_predictions_are_never_written_under_a_name_that_a_run_uses(run, spots, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    model = raytrain.load_model(copy, "dense")
    blocks = [model.predict(spots.parent / "000a.png")]
    for name in {path.name for path in RELEASED.parent.glob("*/*/*.*")} | {"tables/mine.csv"}:
        with pytest.raises(raytrain.InputError, match="the run's own tables"):
            write_predictions(model, blocks, copy / name)
    for path in (copy / "mine.csv", tmp_path / "pooled.csv", tmp_path / "tables/pooled.csv"):
        write_predictions(model, blocks, path)
        assert len(pd.read_csv(path)) == 1
