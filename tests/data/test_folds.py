import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raytrain.data import DataOptions
from raytrain.data.notes import Notes
from raytrain.data.split.leakage import find_links
from raytrain.data.split.splitter import Splitter
from raytrain.errors import InputError
from tests.data.samples import classes, load, make, said, sizes


def patients(each=12, images=2, names=("ill", "well")):
    return [f"{name}/{name}{who}/{image}.png" for name in names for who in range(each) for image in range(images)]


@given(st.lists(st.integers(1, 9), min_size=24, max_size=60), st.integers(2, 6), st.integers(0, 9))
def test_each_image_is_tested_once_and_no_patient_is_on_two_sides(images_per_patient, folds, seed):
    who = np.repeat(np.arange(len(images_per_patient)), images_per_patient)
    table = pd.DataFrame({"label": (who % 2).astype(str), "group": who.astype(str), "split": "", "digest": ""})
    splitter = Splitter(table, find_links(table, np.zeros((0, 2), int)), DataOptions(folds=folds), seed, Notes())
    sides = pd.DataFrame([split.sides for split in splitter.split()]).T
    assert not splitter.problems
    assert ((sides == "test").sum(axis=1) == 1).all()
    assert (sides.groupby(who).nunique() == 1).all(axis=None)
    assert (sides.groupby(who % 2).nunique() == 3).all(axis=None)


def test_folds_are_stratified_and_share_one_pixel_cache(tmp_path):
    make(tmp_path, *patients(15, names=["ill"]), *patients(30, names=["well"]))
    dataset, plain = load(tmp_path, folds=3), load(tmp_path)
    expected = {"train": {"ill": 16, "well": 32}, "val": {"ill": 4, "well": 8}, "test": {"ill": 10, "well": 20}}
    assert [fold["counts"] for fold in dataset.audit["folds"]] == [expected] * 3
    assert (dataset.audit["images"], dataset.audit["patients"]["test"]) == (90, 45)
    assert (dataset.pixels, dataset.fingerprint) == (plain.pixels, plain.fingerprint)
    assert list(dataset.targets()) == list(plain.targets())
    for fold in range(dataset.num_folds):
        tested = dataset.table.query("fold == @fold and split == 'test'").path
        assert list(plain.table.path[dataset.rows("test", fold=fold)]) == list(tested)


def test_the_seed_alone_decides_the_folds(tmp_path):
    make(tmp_path, *patients())
    first, again, other = (load(tmp_path, seed, folds=3).table for seed in (0, 0, 1))
    assert first.equals(again)
    assert not first.equals(other)


def test_a_copy_filed_under_another_patient_stays_with_its_original(tmp_path):
    make(tmp_path, *patients())
    shutil.copy(tmp_path / "ill/ill0/0.png", tmp_path / "ill/ill7/copy.png")
    table = load(tmp_path, folds=4).table
    assert (table.groupby(["fold", "digest"]).split.nunique() == 1).all()
    assert "excluded" not in set(table.split)


def test_a_blank_slice_in_every_series_is_tested_once_and_never_trained_on(tmp_path):
    make(tmp_path, *patients())
    for folder in tmp_path.glob("*/*/"):
        shutil.copy(tmp_path / "ill/ill0/0.png", folder / "blank.png")
    dataset = load(tmp_path, folds=3)
    blanks = dataset.table[dataset.table.path.str.endswith("blank.png")]
    assert blanks.split.value_counts().to_dict() == {"excluded": 48, "test": 24}
    assert set(blanks.reason) == {"", "leakage: identical to a test image"}
    assert "dropped 25 training or validation images linked to a held-out set in some fold" in said(dataset)
    with pytest.raises(InputError, match="Leakage: found 25"):
        load(tmp_path, folds=3, leakage="error")


@pytest.mark.parametrize(("folds", "each", "needed"), [(5, 4, 5), (2, 3, 4)])
def test_too_few_patients_are_refused_by_class(tmp_path, folds, each, needed):
    make(tmp_path, *patients(each, names=["ill"]), *patients(9, names=["well"]))
    with pytest.raises(InputError, match=f"draw {folds} folds: each class needs {needed}, but 'ill' has {each}\\. "):
        load(tmp_path, folds=folds)


@pytest.mark.parametrize("held_out", ["test", "val"])
def test_a_given_split_becomes_folds_only_when_told_to(tmp_path, held_out):
    make(tmp_path, *classes("train/"), *classes(f"{held_out}/", 5))
    with pytest.raises(InputError, match=f"comes split into train, {held_out}.* data.given_split"):
        load(tmp_path, folds=3)
    dataset = load(tmp_path, folds=3, given_split="ignore")
    assert (dataset.table.split == "test").sum() == 30
    assert "The given split is ignored" in dataset.audit["warnings"][-1]


def test_a_given_split_can_be_ignored_without_folds(tmp_path):
    make(tmp_path, *classes("train/"), *classes("test/"))
    assert sizes(load(tmp_path, given_split="ignore")) == (28, 6, 6)
