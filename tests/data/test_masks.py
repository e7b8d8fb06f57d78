import numpy as np
import pytest
from PIL import Image, ImageDraw

from tests.data.samples import classes, load, make, said, save

IMAGES = [(name, number) for name in ("ill", "well") for number in range(10)]


def shape(seed, level=255):
    image, corners = Image.new("L", (48, 48)), np.random.default_rng(seed).integers(0, 48, 10).tolist()
    ImageDraw.Draw(image).polygon(corners, fill=level)
    return image


def used(dataset):
    return sorted(dataset.table.query("split != 'excluded'").path)


def write(root, scan, mask, level=255):
    for seed, (name, number) in enumerate(IMAGES):
        save(shape(seed, level), root / mask.format(c=name, n=number))
    make(root, *(scans := sorted(scan.format(c=name, n=number) for name, number in IMAGES)))
    return scans


@pytest.mark.parametrize(
    ("scan", "mask"),
    [
        ("{c}/{c} ({n}).png", "{c}/{c} ({n})_mask.png"),
        ("{c}/{n}.png", "{c}/{n}_mask_1.png"),
        ("{c}/{n}.png", "{c}/mask_{n}.png"),
        ("{c}/img{n}.png", "{c}/Mask{n}.jpg"),
        ("{c}/{n}_image.png", "{c}/{n}_label.png"),
        ("{c}/{n}.bmp", "{c}/{n}_lesion.bmp"),
        ("{c}/{n}.bmp", "{c}/{n}_anno.bmp"),
        ("{c}/{n}.jpg", "{c}/{n}.png"),
        ("{c}/images/{n}.png", "{c}/masks/{n}.png"),
        ("{c}/scans/{n}.png", "{c}/Ground Truth/{n}.png"),
        ("{c}/{n}.png", "{c}/lung masks/{n}.png"),
        ("{c}/{n}.png", "{c}_GT/{n}.png"),
        ("{c}/{n}.png", "masks/{c}{n}.png"),
        ("images/{c}/{n}.png", "annotations/{c}/{n}.png"),
        ("{c}/{c}{n}/scan.png", "{c}/{c}{n}/seg.png"),
    ],
)
@pytest.mark.parametrize("level", [1, 255])
def test_masks_are_left_out_wherever_they_lie(tmp_path, scan, mask, level):
    scans = write(tmp_path, scan, mask, level)
    dataset = load(tmp_path)
    assert (dataset.classes, used(dataset)) == (("ill", "well"), scans)
    assert dataset.audit["excluded"] == {"segmentation mask": 20}
    assert "no images" not in said(dataset)


@pytest.mark.parametrize("mask", ["{c}{n}_mask.png", "masks/{c}{n}.png", "b{c}{n}.png"])
def test_masks_that_a_manifest_lists_are_left_out(tmp_path, mask):
    scans = write(tmp_path, "{c}{n}.png", mask)
    forms = {"image": "{c}{n}.png", "mask": mask}
    rows = [f"{form.format(c=c, n=n)},{c},{kind}" for c, n in IMAGES for kind, form in forms.items()]
    (tmp_path / "labels.csv").write_text("\n".join(["path,label,kind", *rows]))
    assert used(load(tmp_path / "labels.csv")) == scans


@pytest.mark.parametrize("names", [("mask", "no_mask"), ("with_mask", "without_mask"), ("mask", "bare")])
def test_a_class_that_is_called_mask_is_kept(tmp_path, names):
    paths = sorted(f"{name}/{name}_{number}.png" for name in names for number in range(10))
    assert used(load(make(tmp_path, *paths))) == paths


@pytest.mark.parametrize("form", ["{c}/{n}.png", "{c}/{n}_mask.png", "masks/{c}/{n}.png"])
def test_binary_images_that_are_the_data_are_kept(tmp_path, form):
    for seed, (name, number) in enumerate(IMAGES):
        save(shape(seed), tmp_path / form.format(c=name, n=number))
    assert len(used(load(tmp_path))) == 20


def test_scans_with_a_name_that_hints_at_a_mask_are_kept(tmp_path):
    paths = sorted([*classes(), "ill/0_roi.png", "ill/labelled.png", "well/seg7.png"])
    assert used(load(make(tmp_path, *paths))) == paths
