"""What a model does with files whose colour or levels are not those of its training images."""

import io
import json
import os
from base64 import b64encode

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
from mlflow.pyfunc.scoring_server import predictions_to_json
from PIL import Image

import raytrain
from raytrain.data import read_image
from raytrain.store import RunFolder
from raytrain.tracking.model import save_model
from tests.data.samples import classes, encoded, load, noise, save
from tests.inference.made_up import CLASSES, write_run, write_set

TINY = {"tiny": "tests.support.networks:tiny"}


def repaint(manifest, paint):
    for path in manifest.parent.glob("*.png"):
        Image.fromarray(paint(np.array(Image.open(path)), int(path.name[:3]))).save(path)
    return manifest


def stained(pixels, number=0):
    return np.dstack([pixels, pixels // 2, pixels])


def deepened(pixels, number):
    return pixels.astype(np.uint16) + (1000, 3000)[number % 2]


@pytest.fixture(scope="module")
def colour_run(tmp_path_factory):
    root = tmp_path_factory.mktemp("colour")
    return write_run(root / "run", repaint(write_set(root / "home", range(20), 0), stained), TINY, steps=1)


@pytest.fixture
def visitors(tmp_path):
    """In colour, but for the first patient."""
    manifest = write_set(tmp_path / "away", range(100, 110), 1)
    return repaint(manifest, lambda pixels, number: stained(pixels) if number else pixels)


def test_predict_gives_a_grey_file_an_error_row_if_the_model_saw_only_colour(colour_run, visitors):
    table = raytrain.load_model(colour_run).predict(visitors.parent)
    assert list(table.error[:2]) == ["it is grey, but the model trained only on colour images"] * 2
    assert list(table.prediction.isna()) == [True] * 2 + [False] * 18


def test_the_served_model_gives_it_an_error_row_in_valid_json(colour_run, visitors, tmp_path):
    save_model(RunFolder.open(colour_run), "tiny", tmp_path / "model")
    files = [b64encode((visitors.parent / name).read_bytes()).decode() for name in ("000a.png", "001a.png")]
    text = io.StringIO()
    served = mlflow.pyfunc.load_model(os.fspath(tmp_path / "model"))
    predictions_to_json(served.predict(pd.DataFrame({"image": files})), text)
    grey, colour = json.loads(text.getvalue(), parse_constant=pytest.fail)["predictions"]
    assert (grey["prediction"], grey["p_sick"], colour["error"]) == (None, None, None)
    assert "it is grey" in grey["error"]
    assert colour["prediction"] in CLASSES


def test_evaluate_never_scores_it(colour_run, visitors, tmp_path):
    with pytest.raises(raytrain.InputError, match=r"000a.png \(row 2\): it is grey"):
        raytrain.evaluate(colour_run, visitors, out=tmp_path / "scores")
    result = raytrain.evaluate(colour_run, visitors, out=tmp_path / "scores", overrides={"data.skip_unreadable": True})
    assert list(result.excluded.path[result.excluded.reason.str.contains("it is grey")]) == ["000a.png", "000b.png"]
    assert len(result.predictions) == 18


def picture(name, kind):
    pixels = np.asarray(noise(name, 64))
    marked = np.dstack([pixels] * 3)
    marked[:4, :4] = (255, 0, 0)
    return Image.fromarray({"grey": pixels, "marked": marked, "colour": stained(pixels)}[kind])


@pytest.mark.parametrize(
    ("seen", "options", "taken"),
    [
        (["colour"], {}, ["colour"]),
        (["colour"] * 4 + ["grey"], {}, ["grey", "marked", "colour"]),
        (["colour"], {"channels": 1}, ["grey", "marked", "colour"]),
        (["marked"], {}, ["grey", "marked"]),
        (["grey"], {}, ["grey", "marked"]),
        (["grey"], {"channels": 3}, ["grey", "marked"]),
    ],
)
def test_a_model_takes_the_kinds_of_image_that_it_trained_on(tmp_path, seen, options, taken):
    for number, path in enumerate(classes()):
        save(picture(path, seen[number % len(seen)]), tmp_path / path)
    preprocessing = load(tmp_path, **options).preprocessing
    for kind in ("grey", "marked", "colour"):
        content = encoded(picture("new", kind).convert("RGB"), "JPEG")
        if kind in taken:
            read_image(content, preprocessing)
        else:
            with pytest.raises(raytrain.InputError, match="the model trained only on"):
                read_image(content, preprocessing)


def test_predict_evaluate_and_explain_use_the_training_range(tmp_path):
    home = repaint(write_set(tmp_path / "home", range(20), 0), deepened)
    away = repaint(write_set(tmp_path / "away", range(100, 110), 1), lambda *given: deepened(*given) + 300)

    run = write_run(tmp_path / "run", home, TINY, steps=10)
    model = raytrain.load_model(run)
    low, high = model.preprocessing.intensity_range
    assert (low, high) == pytest.approx((1040, 3230), abs=20)

    paths = sorted(away.parent.glob("*.png"))
    pixels = (255 * ((np.stack([Image.open(path) for path in paths]) - low) / (high - low)).clip(0, 1)).round()
    expected = model.answer_pixels(pixels.astype(np.uint8)[..., None], range(20)).probabilities[:, 1]
    explained = model.explain(paths, tmp_path / "overlays")
    np.testing.assert_allclose(explained.p_sick, expected, atol=1e-4)
    assert np.median(Image.open(explained.overlay[1]).convert("L")) < 100
    scored = raytrain.evaluate(run, away, out=tmp_path / "scores", same_ids=False)
    np.testing.assert_allclose(scored.predictions.p_sick, expected, atol=1e-4)
    with pytest.raises(raytrain.InputError, match="Nothing is left"):
        learnt = pd.read_csv(run / "splits.csv").query("split == 'train'")[["path", "label"]]
        learnt.to_csv(home.parent / "learnt.csv", index=False)
        raytrain.evaluate(run, home.parent / "learnt.csv", out=tmp_path / "again")
