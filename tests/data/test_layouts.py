import shutil
import sys

import numpy as np
import pytest

from raytrain.data import DataOptions, find_images
from raytrain.errors import InputError
from tests.data.samples import classes, column, load, make, said, sizes


def test_class_folders_are_split_70_15_15_by_image_and_say_so_once(tmp_path):
    dataset = load(make(tmp_path, *classes(each=20)))
    assert dataset.classes == ("ill", "well")
    assert sizes(dataset) == (28, 6, 6)
    assert dataset.targets().tolist() == [0] * 20 + [1] * 20
    assert said(dataset).count("split is by image") == 1


@pytest.mark.parametrize("names", [("Training", "valid", "Testing"), ("train_set", "Validation", "TEST ")])
def test_split_folders_are_found_in_any_spelling_under_wrappers(tmp_path, names):
    paths = [path for name, each in zip(names, (8, 3, 2), strict=True) for path in classes(f"a/b /{name}/", each)]
    assert sizes(load(make(tmp_path, *paths))) == (16, 6, 4)


def test_splits_may_lie_below_the_classes(tmp_path):
    make(tmp_path, *classes(names=("ill/train", "well/train")), *classes(each=2, names=("ill/test", "well/test")))
    assert (load(tmp_path).classes, sizes(load(tmp_path))) == (("ill", "well"), (16, 4, 4))


def test_patients_may_lie_below_splits_that_lie_below_the_classes(tmp_path):
    sides = {"train": range(10), "test": range(10, 12)}
    folders = [f"{name}/{split}/{name}{who}" for name in ("ill", "well") for split in sides for who in sides[split]]
    dataset = load(make(tmp_path, *classes(each=2, names=folders)))
    assert (dataset.classes, sizes(dataset)) == (("ill", "well"), (32, 8, 8))
    assert column(dataset, "group")["ill/test/ill11/0.png"] == "ill11"


@pytest.mark.parametrize("names", [("train_2020", "test_2021"), ("train_2020", "test")])
@pytest.mark.parametrize("labels", [("ill", "well"), ("0", "1")])
def test_a_split_folder_may_have_a_number_in_its_name(tmp_path, names, labels):
    dataset = load(make(tmp_path, *classes(f"{names[0]}/", 10, labels), *classes(f"{names[1]}/", 3, labels)))
    assert (dataset.classes, sizes(dataset)) == (labels, (16, 4, 6))


def test_numbered_folders_of_one_split_name_are_patients(tmp_path):
    make(
        tmp_path,
        *classes(each=1, names=[f"{name}/test{name == 'ill':d}{who}" for name in ("ill", "well") for who in range(5)]),
    )
    assert load(tmp_path).table.group.nunique() == 10


def test_the_kaggle_download_loses_its_clutter_its_second_copy_and_its_token_validation_set(tmp_path):
    make(tmp_path, *classes("OCT /train/", 24), *classes("OCT /val/", 1), *classes("OCT /test/", 3))
    shutil.copytree(tmp_path / "OCT ", tmp_path / "oct/OCT ")
    make(tmp_path, "__MACOSX/OCT /train/ill/0.png", "OCT /train/.thumbs/0.png", "OCT /train/ill/._0.png")
    for note in (".DS_Store", "Thumbs.db", "notes.txt", "LICENSE"):
        (tmp_path / "OCT /train/ill" / note).write_text("not an image")
    dataset = load(tmp_path)
    assert len(dataset.table) == 56
    assert sizes(dataset) == (40, 10, 6)
    assert "second copy" in said(dataset)
    assert "merged into train" in said(dataset)
    with pytest.raises(InputError, match="with a space at the end"):
        load(tmp_path / "OCT")


@pytest.mark.parametrize("inner", [("train/", "test/"), ("",)])
def test_two_data_sets_in_one_folder_are_named(tmp_path, inner):
    for split in inner:
        make(tmp_path, *classes(f"Cell/OCT/{split}"), *classes(f"Cell/xray/{split}", names=("clear", "cloudy")))
    with pytest.raises(InputError, match="more than one data set: 'Cell/OCT', 'Cell/xray'"):
        load(tmp_path)


def test_without_a_test_folder_val_becomes_test_and_a_fifth_of_train_validates(tmp_path):
    dataset = load(make(tmp_path, *classes("train/"), *classes("val/", 3)))
    assert sizes(dataset) == (16, 4, 6)
    assert all(path.startswith("val/") == (split == "test") for path, split in column(dataset, "split").items())


def test_a_split_that_lacks_a_class_keeps_the_class_numbers(tmp_path):
    dataset = load(make(tmp_path, *classes("train/", names=("a", "b", "c")), *classes("test/", 1, ("b", "c"))))
    assert dataset.targets()[dataset.rows("test")].tolist() == [1, 2]
    assert "test set has no image of 'a'" in said(dataset)


def test_an_image_outside_the_class_folders_is_recorded_and_has_no_target(tmp_path):
    dataset = load(make(tmp_path, "cover.png", *classes("data/")))
    assert column(dataset, "reason")["cover.png"] == "not in a class folder"
    assert dataset.targets()[dataset.rows("excluded")].tolist() == [-1]


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        ([], "holds no images"),
        (classes(names=("only",)), "one class"),
        (classes("train/", names=("only",)), "only one class, 'only'"),
        (classes(each=2), "Too few distinct images"),
        (classes(names=("ill/p1", "ill/p2", "well/p3", "well/p4")), "Too few patients"),
        ([*classes("train/"), *classes("test/", names=("new",))], "train set has no image of 'new'"),
        ([*classes("train/"), *classes("test/", names=("ILL",))], "differ only in case"),
        ([*classes("val/"), *classes("test/")], "train set has no images"),
        ([*classes(), "ill/p1/0.png"], "patient is missing for 20 of 21"),
    ],
)
def test_unusable_folders_are_refused_with_the_cause(tmp_path, paths, message):
    with pytest.raises(InputError, match=message):
        load(make(tmp_path, *paths))


@pytest.mark.parametrize(
    ("paths", "options", "message"),
    [
        (classes(each=2), {}, "Too few distinct images"),
        (classes(names=("ill/p1", "ill/p2", "well/p3", "well/p4")), {}, "Too few patients"),
        ([*classes(), "ill/p1/0.png"], {}, "patient is missing for 20 of 21"),
        (classes(), {"group_pattern": "(png)"}, "same patient"),
        ([*classes("train/"), *classes("test/", names=("new",))], {}, "train set has no image of 'new'"),
    ],
)
def test_data_that_cannot_be_split_is_refused_with_the_cause(tmp_path, paths, options, message):
    with pytest.raises(InputError, match=message):
        load(make(tmp_path, *paths), **options)


def test_a_file_that_will_be_skipped_needs_no_patient(tmp_path):
    make(tmp_path, *(f"{c}/{c}-{p}-1.png" for c in ("CNV", "DME") for p in range(6)))
    (tmp_path / "CNV/half downloaded.png").write_text("no")
    assert len(load(tmp_path, skip_unreadable=True).rows("excluded")) == 1


def test_a_class_folder_without_images_is_pointed_out(tmp_path):
    (make(tmp_path, *classes()) / "empty").mkdir()
    (tmp_path / "unmounted").symlink_to(tmp_path / "gone")
    (tmp_path / "README").write_text("notes")
    assert "Skipped 2 folders with no images" in said(load(tmp_path))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such name")
def test_a_file_name_that_is_not_utf8_is_named(tmp_path):
    (make(tmp_path, *classes()) / "ill/0.png").rename(tmp_path / "ill/caf\udce9.png")
    with pytest.raises(InputError, match="not UTF-8: 'ill/caf"):
        load(tmp_path)


def test_a_kermany_patient_is_the_number_alone(tmp_path):
    make(tmp_path, *(f"{c}/{c}-{p}-{n}.jpeg" for c in ("CNV", "DME") for p in range(10, 16) for n in (1, 2)))
    assert set(load(tmp_path).table["group"]) == {"10", "11", "12", "13", "14", "15"}


def test_patients_come_from_subfolders_or_a_pattern_unless_ignored(tmp_path):
    make(tmp_path, *(f"{c}/images/{c}{p}/x{p}_{n}.png" for c in "ab" for p in range(4) for n in range(2)))
    assert column(load(tmp_path), "group")["a/images/a1/x1_0.png"] == "a1"
    assert column(load(tmp_path, group_pattern=r"x(\d)_"), "group")["a/images/a1/x1_0.png"] == "1"
    assert set(load(tmp_path, group_by="image").table["group"]) == {""}
    with pytest.raises(InputError, match=r"same patient.*data.group_by"):
        load(tmp_path, group_pattern="(images)")


@pytest.mark.parametrize(
    ("names", "positive"),
    [
        (("CT_COVID", "CT_NonCOVID"), "CT_COVID"),
        (("abnormal", "normal"), "abnormal"),
        (("not normal", "normal"), "not normal"),
        (("nodule", "no nodule"), "nodule"),
        (("1", "0"), "1"),
        (("cat", "dog"), "dog"),
        (("+ve", "-ve"), "+ve"),
        (("+", "−"), "+"),
        (("HER2+", "HER2-"), "HER2+"),
        (("covid", "covid -ve"), "covid"),
        (("TB (+)", "TB (-)"), "TB (+)"),
        (("ER+_tumour", "ER-_tumour"), "ER+_tumour"),
        (("1", "-1"), "1"),
        (("Y", "N"), "Y"),
        (("positive", "other"), "positive"),
        (("COVID-19", "influenza - type a"), "influenza - type a"),
        (("influenza", "COVID-19"), "COVID-19"),
    ],
)
def test_the_positive_class_is_the_one_not_named_like_a_negative_else_the_rarer(tmp_path, names, positive):
    dataset = load(make(tmp_path, *classes(names=names[:1]), *classes(each=5, names=names[1:])))
    assert dataset.positive_class == positive
    assert f"positive class is '{positive}'" in said(dataset)


def test_a_named_positive_class_must_exist(tmp_path):
    assert load(make(tmp_path, *classes()), positive_class="well").positive_class == "well"
    with pytest.raises(InputError, match="'sick', but the classes are 'ill' and 'well'"):
        load(tmp_path, positive_class="sick")


@pytest.mark.parametrize("shape", [(8, 8), (8, 8, 3)])
def test_medmnist_arrays_keep_their_pixels_labels_and_split(tmp_path, shape):
    random, arrays = np.random.default_rng(0), {}
    for split, length in (("train", 12), ("val", 4), ("test", 6)):
        arrays[f"{split}_images"] = random.integers(0, 256, (length, *shape), np.uint8)
        arrays[f"{split}_labels"] = np.arange(length)[:, None] % 2
    np.savez_compressed(tmp_path / "set.npz", **arrays)
    dataset = load(tmp_path / "set.npz")
    for split in ("train", "val", "test"):
        rows = dataset.rows(split)
        assert np.array_equal(np.load(dataset.pixels[8])[rows].squeeze(), arrays[f"{split}_images"])
        assert np.array_equal(dataset.targets()[rows], arrays[f"{split}_labels"][:, 0])


@pytest.mark.parametrize(
    ("images", "labels", "message"), [((6, 8, 8, 8), (6, 1), "not 2D images"), ((6, 8, 8), (6, 14), "one label")]
)
def test_volumes_and_multi_label_arrays_are_refused(tmp_path, images, labels, message):
    np.savez(tmp_path / "set.npz", train_images=np.zeros(images), train_labels=np.zeros(labels))
    with pytest.raises(InputError, match=message):
        load(tmp_path / "set.npz")


def test_find_images_walks_folders_in_order_and_passes_files_on_as_given(tmp_path):
    make(tmp_path, "b.png", "a/z.JPG", ".hidden/c.png")
    (tmp_path / "a/loop").symlink_to(tmp_path)
    assert [path.name for path in find_images([tmp_path, tmp_path / "gone.png"])] == ["z.JPG", "b.png", "gone.png"]


@pytest.mark.parametrize(
    "setting",
    [
        {"group_pattern": "("},
        {"group_pattern": r"\d+"},
        {"val_fraction": 0.5, "test_fraction": 0.5},
        {"channels": 2},
        {"intensity_range": (400, -1000)},
        {"encoding": "klingon"},
    ],
)
def test_a_bad_setting_is_refused_by_name(setting):
    with pytest.raises(InputError, match=f"data.{next(iter(setting))}"):
        DataOptions(**setting)
