import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from captum.attr import LayerGradCam
from PIL import Image
from torch import nn

import raytrain
from raytrain.data.pixels.decoder import to_square
from raytrain.inference.gradcam import GradCam, last_feature_maps
from raytrain.inference.overlays import overlay
from raytrain.models.architectures import Shape
from raytrain.models.scratch import build_network
from tests.inference.made_up import RELEASED, SIZE, SPOT_SIDE, SPOTS, draw
from tests.support.processes import finished


def reddest(image):
    """Row and column."""
    red, green, _ = np.asarray(image, int).transpose(2, 0, 1)
    return np.array(np.unravel_index((red - green).argmax(), red.shape))


@pytest.mark.parametrize("name", ["aoctnet", "tiny", "hard_vote", "all"])
def test_the_overlay_peaks_on_the_spot_in_the_images_own_geometry(run, tmp_path, name):
    random, scale = np.random.default_rng(5), np.array([2, 3])
    for number in range(12):
        draw(number % 2, random).resize((3 * SIZE, 2 * SIZE)).save(tmp_path / f"{number:02}.png")
    table = raytrain.load_model(run, name).explain(tmp_path, tmp_path / "overlays")
    right = table[table.prediction == ["normal", "sick"] * 6]
    assert len(right) >= 9
    for row in right.itertuples():
        picture = Image.open(row.overlay)
        within = reddest(picture) / scale - SPOTS[row.Index % 2]
        assert picture.size == (3 * SIZE, 2 * SIZE)
        assert ((within >= -2) & (within <= SPOT_SIDE + 2)).all()


@pytest.mark.parametrize("resize", ["stretch", "pad", "crop"])
@pytest.mark.parametrize("size", [(200, 120), (120, 200)])
def test_heat_goes_back_to_where_the_network_saw_it(resize, size):
    pixels = np.zeros(size[::-1], np.uint8)
    pixels[68:74, 78:84] = 255
    seen = np.asarray(to_square(Image.fromarray(pixels), 64, resize), float)
    picture = overlay(Image.new("L", size, 90), seen / seen.max(), resize)
    assert np.abs(reddest(picture) - [70.5, 80.5]).max() <= 3
    assert picture.getpixel((5, 5)) == (90, 90, 90)


def test_before_global_pooling_the_peak_is_that_of_plain_gradcam():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(8, 6, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, 1))
    images = torch.randn(5, 8, 8, 8)
    maps = GradCam(network, last_feature_maps(network, images)).maps(images, torch.ones(5, dtype=torch.long))
    plain = LayerGradCam(network, network[1]).attribute(images)
    assert maps.flatten(1).argmax(dim=1).tolist() == plain.flatten(1).argmax(dim=1).tolist()


@pytest.mark.parametrize(
    ("architecture", "size", "layers"),
    [
        ("resnet18", 224, ["1.layer4", "1.layer3", "1.layer2"]),
        ("timm:test_convnext", 224, ["1.norm_pre", "1.stages.2", "1.stages.1"]),
        ("timm:test_vit", 160, [f"1.blocks.{block}.norm1" for block in (3, 4, 5)]),
    ],
)
def test_whole_stages_are_explained_and_of_a_transformer_its_last_blocks(architecture, size, layers):
    network = build_network(architecture, Shape(2, 1, size)).eval()
    assert last_feature_maps(network, torch.zeros(1, size, size, 1)) == [*map(network.get_submodule, layers)]


def test_a_network_without_feature_maps_is_refused_alone_and_named_in_an_ensemble(run, spots, tmp_path, capfd):
    with pytest.raises(raytrain.InputError, match="feature maps, which dense does not"):
        raytrain.load_model(run, "dense").explain(spots.parent, tmp_path)
    assert not any(tmp_path.iterdir())
    raytrain.load_model(run, "stacked").explain(spots.parent / "000a.png", tmp_path)
    assert "which dense does not. The overlays show the other members only" in capfd.readouterr().err


@pytest.mark.heavy
def test_images_of_one_name_get_an_overlay_each_and_running_again_adds_none(digits, tmp_path):
    for name in ("a/scan.png", "b/scan.png", "b/scan.jpg", "scan.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(next((digits / "3").iterdir()), tmp_path / name)
    (tmp_path / "bad.png").write_text("no image")
    originals = {path: path.read_bytes() for path in tmp_path.glob("**/*.*")}
    command = finished("predict", RELEASED / "ensemble", ".", "--explain", ".", "--out", "p.csv", cwd=tmp_path)
    table = pd.read_csv(tmp_path / "p.csv")
    assert (command.status, table.overlay.nunique(), list(table.path[table.overlay.isna()])) == (1, 4, ["bad.png"])
    assert len(raytrain.load_model(RELEASED / "ensemble").explain(tmp_path, tmp_path)) == 5
    assert sorted(path.name for path in tmp_path.glob("*.gradcam.png")) == sorted(table.overlay.dropna())
    assert all(path.read_bytes() == content for path, content in originals.items())


def test_a_missing_extra_is_named(run, spots, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "captum", None)
    with pytest.raises(raytrain.InputError, match="`explain` extra"):
        raytrain.load_model(run).explain(spots.parent, tmp_path)
