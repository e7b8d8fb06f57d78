import json
import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from raytrain.data import DataOptions
from raytrain.data.notes import Notes
from raytrain.data.split.leakage import find_links
from raytrain.data.split.splitter import Splitter
from raytrain.data.split.stratify import draw
from raytrain.errors import InputError
from tests.data.samples import classes, column, load, make, noise, said, save, scan

SHARES = {"train": 0.7, "val": 0.15, "test": 0.15}


@pytest.mark.parametrize("sides", [("",), ("train", "test"), ("train", "val"), ("train", "val", "test")])
@settings(max_examples=60)
@given(seed=st.integers(0, 10**6), patients=st.integers(10, 400), pictures=st.integers(20, 2000))
def test_no_patient_and_no_picture_is_ever_on_two_sides(sides, seed, patients, pictures):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "path": np.arange(80).astype(str),
            "label": random.choice(["a", "b"], 80),
            "group": random.integers(patients, size=80).astype(str),
            "digest": random.integers(pictures, size=80).astype(str),
            "split": random.choice(sides, 80),
        }
    )
    splitter = Splitter(table, find_links(table, np.zeros((0, 2), int)), DataOptions(), seed, Notes())
    (split,) = splitter.split()
    used = table.assign(split=split.sides).query("split != 'excluded'")
    assert (used.groupby("group")["split"].nunique() == 1).all()
    assert (used.groupby("digest")["split"].nunique() == 1).all()
    if "test" in sides:
        assert np.array_equal(split.sides == "test", table["split"] == "test")
    if not splitter.problems:
        assert set(used["split"]) == set(SHARES)
        assert set(used.query("split == 'train'")["label"]) == {"a", "b"}


def test_uneven_patients_and_classes_are_stratified_to_a_percent_and_differently_for_each_seed():
    random = np.random.default_rng(0)
    groups = np.repeat(np.arange(1000), np.r_[800, random.geometric(0.1, 999)])
    labels = random.choice(list("abc"), 1000, p=[0.8, 0.15, 0.05])[groups].tolist()
    sides = draw(labels, groups.tolist(), SHARES, seed=0)
    for (label, side), number in Counter(zip(labels, sides, strict=True)).items():
        assert number / labels.count(label) == pytest.approx(SHARES[side], abs=0.01)
    assert sides == draw(labels, groups.tolist(), SHARES, seed=0)
    assert np.mean(np.array(sides) != draw(labels, groups.tolist(), SHARES, seed=1)) > 0.3


def test_a_class_of_three_patients_is_in_every_split():
    sides = draw(["rare"] * 3 + ["common"] * 50, list(range(53)), SHARES, seed=0)
    assert set(sides[:3]) == set(SHARES)


@pytest.fixture
def leaky(tmp_path):
    for split, patients in (("train", range(100, 108)), ("val", (200, 201)), ("test", (300, 301))):
        make(tmp_path, *(f"{split}/{c}/{c}-{patient}-1.png" for c in ("CNV", "DME") for patient in patients))
    make(tmp_path, "train/CNV/CNV-300-2.png", "train/CNV/CNV-200-2.png")
    save(noise("test/CNV/CNV-301-1.png").convert("RGB"), tmp_path / "val/DME/DME-400-1.bmp")
    save(scan("original"), tmp_path / "test/DME/DME-302-1.png")
    save(scan("original").resize((120, 90)), tmp_path / "train/DME/DME-500-1.jpg")
    return tmp_path


def test_by_default_offenders_leave_training_and_validation_and_are_recorded(leaky):
    dataset = load(leaky)
    assert {path: reason for path, reason in column(dataset, "reason").items() if reason} == {
        "train/CNV/CNV-300-2.png": "leakage: same patient as a test image",
        "train/CNV/CNV-200-2.png": "leakage: same patient as a val image",
        "val/DME/DME-400-1.bmp": "leakage: identical to a test image",
        "train/DME/DME-500-1.jpg": "leakage: near-copy of a test image",
    }
    assert (len(dataset.rows("excluded")), len(dataset.rows("test"))) == (4, 5)
    assert (dataset.audit["label_conflicts"], dataset.audit["leakage_kept"]) == (1, False)


def test_leakage_can_be_refused_or_kept_and_flagged(leaky):
    with pytest.raises(InputError, match="Leakage: found 4"):
        load(leaky, leakage="error")
    kept = load(leaky, leakage="keep")
    assert (len(kept.rows("excluded")), kept.audit["leakage_kept"]) == (0, True)


def test_near_copies_can_be_listed_without_being_dropped(leaky):
    dataset = load(leaky, near_copies="list")
    assert (column(dataset, "split")["train/DME/DME-500-1.jpg"], dataset.audit["near_copies"]) == ("train", 1)


def test_the_audit_names_no_file_and_no_patient(leaky):
    audit = json.dumps(load(leaky).audit)
    assert not any(secret in audit for secret in (".png", ".jpg", ".bmp", "300", "400", leaky.name))


def test_a_drawn_split_keeps_copies_together_and_drops_nothing(tmp_path):
    for path in classes():
        shutil.copy(make(tmp_path, path) / path, tmp_path / path.replace(".png", " copy.png"))
    table = load(tmp_path).table
    assert (table.groupby("digest")["split"].nunique() == 1).all()
    assert "excluded" not in set(table["split"])


def test_a_blank_slice_in_every_series_does_not_stop_the_split(tmp_path):
    for patient in range(12):
        make(tmp_path, *classes(each=3, names=(f"{'ab'[patient % 2]}/p{patient}",)))
        save(noise("blank"), tmp_path / f"{'ab'[patient % 2]}/p{patient}/blank.png")
    excluded = load(tmp_path).table.query("split == 'excluded'")
    assert excluded["path"].str.endswith("blank.png").all()


def patients_in_splits(root):
    for split, numbers in (("train", range(8)), ("test", range(20, 23))):
        make(root, *classes(each=3, names=[f"{split}/{name}/{name}{who}" for name in "ab" for who in numbers]))
    return root


def dropped(dataset):
    return sorted(dataset.table.query("split == 'excluded'").path)


@pytest.mark.parametrize("size", [200, 150])
def test_one_shared_scan_takes_all_of_a_patient_with_two_ids_out_of_training(tmp_path, size):
    save(scan("shared"), patients_in_splits(tmp_path) / "test/a/a20/0.png")
    save(scan("shared").resize((size, size)), tmp_path / "train/a/a0/0.png")
    dataset = load(tmp_path)
    assert dropped(dataset) == [f"train/a/a0/{number}.png" for number in range(3)]
    assert dataset.audit["patient_checks"]["ids_joined"] == 2


@pytest.mark.parametrize(("picture", "sharers"), [(Image.new("L", (12, 12)), 1), (noise("logo"), 6)])
def test_a_blank_slice_or_a_picture_that_many_have_joins_no_patients(tmp_path, picture, sharers):
    paths = [f"train/a/a{who}/0.png" for who in range(sharers)]
    patients_in_splits(tmp_path)
    for path in [*paths, "test/a/a20/0.png"]:
        save(picture, tmp_path / path)
    assert dropped(load(tmp_path)) == paths


def val_counts(dataset):
    return dataset.audit["counts"]["val"]


def test_a_given_validation_set_of_two_images_is_merged_into_train(tmp_path):
    dataset = load(make(tmp_path, *classes("train/", 9), *classes("val/", 1), *classes("test/", 2)))
    assert val_counts(dataset) == {"ill": 2, "well": 2}
    assert "merged into train" in said(dataset)


def test_a_validation_set_that_lacks_a_class_is_topped_up_from_train(tmp_path):
    dataset = load(make(tmp_path, *classes("train/", 40), *classes("val/", 25, ("well",)), *classes("test/", 2)))
    assert val_counts(dataset) == {"ill": 5, "well": 25}
    assert "too few to choose" not in said(dataset)


def test_a_tiny_drawn_validation_set_is_topped_up_and_said_to_be_small(tmp_path):
    dataset = load(make(tmp_path, *classes(each=7)))
    assert val_counts(dataset) == {"ill": 2, "well": 2}
    assert "The validation set has 4 images, with only 2 images of 'ill'. That is too few" in said(dataset)


def test_topping_up_leaves_every_class_in_train(tmp_path):
    make(tmp_path, *classes("train/", 1), *classes("train/", 9, ("well",)), *classes("val/", 6, ("well",)))
    dataset = load(make(tmp_path, *classes("test/", 2)))
    assert dataset.audit["counts"]["train"]["ill"] == 1
    assert "val set has no image of 'ill'" in said(dataset)
