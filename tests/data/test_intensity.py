import numpy as np
import pytest
from PIL import Image

from raytrain.config import load_settings
from raytrain.config.loader import parse_assignments
from raytrain.data import DataOptions, load_dataset, read_image
from raytrain.errors import InputError
from tests.data.samples import dicom, encoded, load, noise, said, save, tiff

STORED = {
    "16-bit.png": lambda values: encoded(Image.fromarray(values.astype(np.uint16))),
    "signed.tif": lambda values: tiff((values - 2000).astype(np.int16)),
    "32-bit.tif": lambda values: tiff(values.astype(np.uint32) + 3_000_000_000),
    "float.tif": lambda values: tiff(values.astype(np.float32) / 5000),
    "colour.tif": lambda values: tiff(np.dstack([values, values.T, values[::-1]]).astype(np.uint16)),
    "unwindowed.dcm": lambda values: dicom(values.astype(np.int16), PatientID=""),
}


def levels(count=40):
    """Two classes that differ only in level."""
    random = np.random.default_rng(0)
    return np.stack([random.uniform(0, 400, (8, 8)).round() + (1000, 3000)[n % 2] for n in range(count)])


def write(root, images, name="16-bit.png", splits=("train",) * 6 + ("val", "val", "test", "test")):
    for n, values in enumerate(images):
        path = root / splits[n % len(splits)] / ("dim", "bright")[n % 2] / f"{n:02}{name[name.index('.') :]}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(values if isinstance(values, bytes) else STORED[name](values))
    return root


def in_order(dataset):
    order = np.argsort([path.rpartition("/")[2] for path in dataset.table["path"]])
    return np.load(dataset.pixels[8])[order, ..., 0]


def assert_scaled_by_training_range(pixels, images):
    training = images[np.arange(len(images)) % 10 < 6]
    expected = (255 * (images - training.min()) / np.ptp(training)).clip(0, 255)
    assert np.abs(pixels - expected).max() <= 0.51


@pytest.mark.parametrize("name", STORED)
def test_deep_images_share_the_range_of_the_training_images(tmp_path, name):
    dataset = load(write(tmp_path, levels(), name))
    assert_scaled_by_training_range(in_order(dataset), levels())
    read = [read_image(tmp_path / path, dataset.preprocessing) for path in dataset.table["path"]]
    assert np.array_equal(np.load(dataset.pixels[8]), read)


def test_float_arrays_share_it_too(tmp_path):
    images = levels()
    splits = {"train": images[:24], "val": images[24:32], "test": images[32:]}
    arrays = {f"{split}_images": own / 4096 for split, own in splits.items()}
    arrays |= {f"{split}_labels": np.arange(len(own)) % 2 for split, own in splits.items()}
    np.savez(tmp_path / "set.npz", **arrays)
    dataset = load(tmp_path / "set.npz")
    assert dataset.preprocessing.intensity_range == (images[:24].min() / 4096, images[:24].max() / 4096)
    assert list(np.load(dataset.pixels[8]).min(axis=(1, 2, 3)) > 128) == list(dataset.targets() == 1)


def test_held_out_images_do_not_move_the_range(tmp_path):
    images = levels()
    images[np.arange(40) % 10 >= 6] += 500
    assert_scaled_by_training_range(in_order(load(write(tmp_path, images))), images)


def test_with_folds_the_range_is_the_first_folds_and_each_seed_has_its_own_pixels(tmp_path):
    write(tmp_path, levels() + 5 * np.arange(40)[:, None, None], splits=[""])
    for seed in range(3):
        dataset = load_dataset(tmp_path, DataOptions(image_size=8, folds=2), seed=seed, extra_sizes=(10,))
        images = np.stack([Image.open(tmp_path / path) for path in dataset.table["path"][:40]]).astype(float)
        low, high = images[dataset.rows("train")].min(), images[dataset.rows("train")].max()
        assert dataset.preprocessing.intensity_range == (low, high)
        assert (
            np.abs(np.load(dataset.pixels[8])[..., 0] - 255 * ((images - low) / (high - low)).clip(0, 1)).max() < 0.51
        )
        assert np.ptp(np.load(dataset.pixels[10])[0]) < 64
    assert "the first fold's training images" in said(dataset)


@pytest.mark.parametrize(("spot", "value"), [(np.s_[3, 3], 30000), (np.s_[:2, :2], 30000), (np.s_[:9, :9], 65535)])
def test_hot_pixels_in_every_image_do_not_widen_the_range(tmp_path, spot, value):
    images = np.kron(levels(), np.ones((1, 4, 4)))
    images[:, *spot] = value
    assert load(write(tmp_path, images)).preprocessing.intensity_range == pytest.approx((1000, 3400), abs=5)


def test_a_small_bright_lesion_is_inside_the_range(tmp_path):
    images = np.kron(levels(), np.ones((1, 8, 8)))
    images[1::2, 5:8, 5:8] = 20000
    assert load(write(tmp_path, images)).preprocessing.intensity_range[1] == 20000


def test_one_image_on_another_scale_does_not_darken_the_others(tmp_path):
    images = levels()
    images[1] *= 16
    dataset = load(write(tmp_path, images))
    assert dataset.preprocessing.intensity_range == pytest.approx((1000, 3400), abs=5)
    assert "almost no contrast in 1 image" in said(dataset)


def test_images_that_differ_only_in_level_are_not_identical(tmp_path):
    write(tmp_path, [levels()[0] + 50 * n for n in range(40)])
    assert load(tmp_path, near_copies="list").table["digest"].nunique() == 40


def test_per_image_scaling_fills_each_images_eight_bits(tmp_path):
    dataset = load(write(tmp_path, levels()), intensity_range="per_image")
    assert (np.ptp(in_order(dataset), axis=(1, 2)) == 255).all()
    assert np.ptp(read_image(tmp_path / "test/dim/08.png", dataset.preprocessing)) == 255


def test_eight_bit_files_among_deep_ones_stay_as_they_are(tmp_path):
    save(noise("plain", 8), write(tmp_path, levels()) / "train/dim/99.png")
    pixels = in_order(load(tmp_path))
    assert np.array_equal(pixels[-1], noise("plain", 8))
    assert_scaled_by_training_range(pixels[:-1], levels())


def test_monochrome1_and_monochrome2_files_meet_on_one_scale(tmp_path):
    files = [
        dicom(~values, "MONOCHROME1", PatientID="") if n % 3 else dicom(values, PatientID="")
        for n, values in enumerate(levels().astype(np.uint16))
    ]
    assert_scaled_by_training_range(in_order(load(write(tmp_path, files, ".dcm"))), levels())


def test_a_file_without_a_window_is_shown_in_that_of_the_training_files(tmp_path):
    images = levels().astype(np.int16)
    files = [dicom(values, PatientID="", WindowCenter=1000, WindowWidth=3000) for values in images]
    preprocessing = load(write(tmp_path, files, ".dcm")).preprocessing
    assert np.array_equal(read_image(dicom(images[0]), preprocessing), read_image(files[0], preprocessing))
    narrow = dicom(images[0], WindowCenter=176, WindowWidth=300)
    assert np.ptp(read_image(narrow, preprocessing)) == 255


@pytest.mark.parametrize("factor", [16, 1 / 4095])
def test_a_new_file_on_another_scale_is_refused(tmp_path, factor):
    preprocessing = load(write(tmp_path, levels())).preprocessing
    with pytest.raises(InputError, match=r"values run from .* but the model trained on 100\d to 3\d\d\d"):
        read_image(tiff(levels()[0] * factor), preprocessing)


@pytest.mark.parametrize(
    ("text", "value"),
    [("0,4095", (0, 4095)), ("-1000,400", (-1000, 400)), ("[-1000, 400]", (-1000, 400)), ("per_image", "per_image")],
)
def test_the_range_is_set_with_or_without_brackets(text, value):
    overrides = parse_assignments([f"data.intensity_range={text}"])
    assert load_settings("grid", overrides=overrides).data.intensity_range == value


@pytest.mark.parametrize("text", ["400", "400,-1000", "0,1,2", "low,high", "per-image", "[1]"])
def test_a_wrong_range_is_refused_with_the_right_form(text):
    with pytest.raises(InputError, match=r"^data.intensity_range.*two numbers"):
        load_settings("grid", overrides=parse_assignments([f"data.intensity_range={text}"]))
