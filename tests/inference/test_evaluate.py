import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import accuracy_score, recall_score, roc_auc_score
from upath import UPath

import raytrain
from raytrain.combining import Calibration
from raytrain.data import DataOptions, Preprocessing
from raytrain.data.notes import Notes
from raytrain.demo import write_digits
from raytrain.jobs.evaluate.external_set import Labelling, read_external
from raytrain.jobs.evaluate.overlap import IDENTICAL, NEAR_COPY, SAME_PATIENT
from raytrain.store import RunFolder
from raytrain.store.catalog import Catalog
from tests.inference.made_up import CLASSES, NETWORKS, RELEASED, draw, write_run, write_set
from tests.support.processes import finished

STRANGERS = [f"x{number}" for number in range(12)]
TINY = {"tiny": NETWORKS["tiny"]}


def copy_of(images, source, target):
    for path in images.path:
        (target / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source / path, target / path)
    return target


def contents(folder):
    return {path: path.read_bytes() for path in folder.glob("**/*") if path.is_file()}


@pytest.mark.heavy
def test_the_command_gives_a_released_ensemble_its_own_scores(digits, tmp_path):
    run = shutil.copytree(RELEASED / "ensemble", tmp_path / "run")
    before = contents(run)
    copy_of(RunFolder.open(run).images_in("test"), digits, tmp_path / "new")
    command = finished("evaluate", "run", "new", "--model", "stacked", cwd=tmp_path)
    out = tmp_path / "runs/evaluation-run-stacked-on-new"
    assert (command.status, command.stdout.splitlines()[-1]) == (0, f"Report: {out / 'report.html'}")
    for table, columns in (("metrics", slice("accuracy", None)), ("predictions", slice("prediction", None))):
        own = pd.read_csv(run / f"{table}.csv").query("model == 'stacked' and split == 'test'").loc[:, columns]
        own = own.filter(regex="(?<!_low)(?<!_high)$")  # that version's intervals were a bootstrap's
        np.testing.assert_allclose(pd.read_csv(out / f"{table}.csv")[own.columns], own, atol=1e-5)
    assert "--training-data says where" in (out / "report.html").read_text()
    assert contents(run) == before


def test_of_all_its_data_a_released_grid_is_scored_on_the_test_images_alone(digits, tmp_path):
    result = raytrain.evaluate(RELEASED / "grid", digits, out=tmp_path, training_data=digits)
    own = pd.read_csv(RELEASED / "grid/trials.csv").query("weights_kept and stopper == 'patience'")
    for metric in ("accuracy", "balanced_accuracy", "auc"):
        assert result.metrics[metric].item() == pytest.approx(own[f"test_{metric}"].item())
    assert (len(result.predictions), list(result.excluded.reason)) == (53, [IDENTICAL] * 307)


@pytest.mark.parametrize("job", ["grid", "ensemble"])
@pytest.mark.parametrize("split", ["train", "val"])
def test_training_and_validation_images_are_refused(digits, tmp_path, job, split):
    data = copy_of(RunFolder.open(RELEASED / job).images_in(split), digits, tmp_path / "new")
    with pytest.raises(raytrain.InputError, match=r"Nothing is left to score: all \d+ images"):
        raytrain.evaluate(RELEASED / job, data, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_copies_are_found_by_their_pixels_and_take_their_patients_with_them(run, spots, tmp_path):
    data = write_set(tmp_path / "new", STRANGERS, seed=1)
    first, second = RunFolder.open(run).images_in("train").drop_duplicates("group").path[:2]
    Image.open(spots.parent / first).save(data.parent / "000a.png", "BMP")
    Image.open(spots.parent / second).resize((96, 96)).save(data.parent / "001b.png", "JPEG", quality=85)
    result = raytrain.evaluate(run, data, out=tmp_path / "out")
    assert result.excluded[["path", "reason", "matches"]].to_numpy().tolist() == [
        ["000a.png", IDENTICAL, first],
        ["000b.png", SAME_PATIENT, first],
        ["001a.png", SAME_PATIENT, second],
        ["001b.png", NEAR_COPY, second],
    ]
    page = (tmp_path / "out/report.html").read_text()
    assert "Excluded 4 of 24 images" in page
    assert "000a" not in page


def test_another_hospitals_patient_1_is_kept_unless_the_ids_are_said_to_be_shared(run, tmp_path):
    data = write_set(tmp_path / "new", RunFolder.open(run).images_in("train").group.unique()[:8], seed=2)
    result = raytrain.evaluate(run, data, out=tmp_path / "out")
    assert (len(result.predictions), len(result.excluded)) == (16, 0)
    assert "Kept 16 images of 8 patients with the id of" in (tmp_path / "out/report.html").read_text()
    with pytest.raises(raytrain.InputError, match=r"same patient as .*: 16.* --other-ids"):
        raytrain.evaluate(run, data, out=tmp_path / "out", same_ids=True)


def test_ids_that_are_said_to_be_shared_match_whatever_their_padding(tmp_path):
    run = write_run(tmp_path / "run", write_set(tmp_path / "home", [f"P{n:03}" for n in range(20)], 3), TINY, steps=0)
    ids = [f"p-{int(id_[1:])}" for id_ in RunFolder.open(run).images_in("train").group.unique()[:2]]
    data = write_set(tmp_path / "new", [*ids, *STRANGERS], seed=4)
    result = raytrain.evaluate(run, data, out=tmp_path / "out", same_ids=True)
    assert list(result.excluded.reason) == [SAME_PATIENT] * 4


def test_a_placeholder_is_no_patient_of_an_external_set(run, tmp_path):
    with pytest.raises(raytrain.InputError, match="placeholder is not a patient: 'n/a'"):
        raytrain.evaluate(run, write_set(tmp_path / "new", [*STRANGERS, "n/a"], seed=1), out=tmp_path / "out")


def test_every_flipped_or_turned_copy_is_left_out_and_so_are_masks(run, spots, tmp_path):
    data = write_images(tmp_path / "new", [f"{name}/{number}.png" for name in CLASSES for number in range(4)])
    original = Image.open(spots.parent / RunFolder.open(run).images_in("train").path.iloc[0])
    for turn in Image.Transpose:
        original.transpose(turn).save(data / f"sick/copy{turn.value}.png")
    Image.new("1", original.size).save(data / "sick/0_mask.png")
    reasons = raytrain.evaluate(run, data, out=tmp_path / "out").excluded.reason
    assert reasons.value_counts().to_dict() == {NEAR_COPY: 7, "segmentation mask": 1}


def test_a_shared_image_under_the_same_id_shows_that_ids_are_shared(run, spots, tmp_path):
    own = RunFolder.open(run).images_in("train").drop_duplicates("group")[:8]
    data = write_set(tmp_path / "new", own.group, seed=2)
    shutil.copy(spots.parent / own.path.iloc[0], data.parent / "000a.png")
    with pytest.raises(raytrain.InputError, match=r"same patient as .*: 15"):
        raytrain.evaluate(run, data, out=tmp_path / "out")


def test_scattered_ids_do_not_match_by_chance(tmp_path):
    ids = np.random.default_rng(0).integers(10**7, size=20)
    run = write_run(tmp_path / "run", write_set(tmp_path / "home", ids, seed=3), TINY, steps=0)
    data = write_set(tmp_path / "new", RunFolder.open(run).images_in("train").group.unique()[:4], seed=4)
    with pytest.raises(raytrain.InputError, match=r"same patient as .*: 8"):
        raytrain.evaluate(run, data, out=tmp_path / "out")


def test_a_folds_model_has_seen_its_own_fold_and_their_mean_has_seen_all(spots, tmp_path):
    run = write_run(tmp_path / "run", spots, TINY, steps=0, folds=2)
    catalog = Catalog.read(UPath(run))
    networks = {f"tiny/fold{fold}": replace(catalog.networks["tiny"], fold=fold) for fold in (0, 1)}
    replace(catalog, networks=networks, means={"tiny": [*networks]}).write(UPath(run))
    result = raytrain.evaluate(run, spots, "tiny/fold1", out=tmp_path / "out")
    assert list(result.predictions.path) == list(RunFolder.open(run).images_in("test", 1).path)
    with pytest.raises(raytrain.InputError, match="Nothing is left"):
        raytrain.evaluate(run, spots, out=tmp_path / "mean")


def test_a_manifests_columns_give_subgroups_and_stay_text(run, tmp_path):
    sites = ["<b>north</b>", "<b>north</b>", "=1+1", "=1+1", "east", ""]
    data = write_set(tmp_path / "new", STRANGERS, 5, extra=lambda n: {"Site": sites[n % 6], "age": 2 * n + 20})
    data.write_text(data.read_text().replace("b.png,sick,x1,<b>north</b>,22", "b.png,normal,x1,<b>north</b>,23"))
    result = raytrain.evaluate(run, data, "soft_vote", out=tmp_path / "out")
    subgroups, rows = result.subgroups.set_index("value"), result.predictions
    assert set(subgroups.column) == {"Site"}
    for site, own in rows.groupby("Site"):
        assert subgroups.accuracy[site] == pytest.approx(accuracy_score(own.label, own.prediction))
    north = rows[rows.Site == sites[0]]
    assert subgroups.auc[sites[0]] == pytest.approx(roc_auc_score(north.label, north.p_sick))
    assert subgroups.loc["east", ["sensitivity", "precision", "f1", "auc", "balanced_accuracy"]].isna().all()
    assert list(rows.prediction == "sick") == list(rows.p_sick > 0.2)
    assert "<b>north" not in (tmp_path / "out/report.html").read_text()
    assert not any(",=1+1" in path.read_text() for path in (tmp_path / "out").glob("**/*.csv"))
    with pytest.raises(raytrain.InputError, match=r"no column 'sex'.* Site, age"):
        raytrain.evaluate(run, data, out=tmp_path / "other", by="sex")


def test_unknown_classes_are_named_and_can_be_matched_or_left_out(run, tmp_path):
    data = write_set(tmp_path / "new", STRANGERS, 6, labels=("healthy", "SICK", "tumour", "SICK"))
    with pytest.raises(raytrain.InputError, match=r"'healthy' \(6 images\), 'tumour' \(6 images\)"):
        raytrain.evaluate(run, data, out=tmp_path / "out")
    result = raytrain.evaluate(run, data, out=tmp_path / "out", labels={"healthy": "normal"}, skip_unknown=True)
    assert result.predictions.label.value_counts().to_dict() == {"sick": 12, "normal": 6}
    assert list(result.excluded.label) == ["tumour"] * 6


def test_a_folder_of_one_class_has_a_sensitivity_and_nothing_that_needs_two(run, tmp_path):
    random = np.random.default_rng(7)
    for number in range(8):
        (tmp_path / f"new/sick/p{number % 4}").mkdir(parents=True, exist_ok=True)
        draw(number > 1, random).save(tmp_path / f"new/sick/p{number % 4}/{number}.png")
    result = raytrain.evaluate(run, tmp_path / "new", out=tmp_path / "out")
    scores, rows = result.metrics.iloc[0], result.predictions
    assert (scores.patients, scores.sensitivity) == (4, recall_score(rows.label, rows.prediction, pos_label="sick"))
    assert scores[["specificity", "precision", "f1", "auc", "balanced_accuracy"]].isna().all()
    assert "There is no image of &#39;normal&#39;" in (tmp_path / "out/report.html").read_text()


def test_arrays_are_scored_and_only_the_same_evaluation_may_use_its_folder_again(run, tmp_path):
    random, labels = np.random.default_rng(8), np.arange(10) % 2
    images = np.stack([draw(label, random) for label in labels])
    np.savez(tmp_path / "new.npz", test_images=images, test_labels=labels)
    options = {"out": tmp_path / "out", "labels": {0: "normal", 1: "sick"}}
    assert raytrain.evaluate(run, tmp_path / "new.npz", **options).metrics.accuracy.item() >= 0.8
    (tmp_path / "out/figures/mine.png").write_text("mine")
    raytrain.evaluate(run, tmp_path / "new.npz", **options)
    assert (tmp_path / "out/figures/mine.png").read_text() == "mine"
    with pytest.raises(raytrain.InputError, match="holds another evaluation"):
        raytrain.evaluate(run, tmp_path / "new.npz", "tiny", **options)


def test_bad_input_is_named_before_anything_is_written(run, spots, tmp_path):
    data = write_set(tmp_path / "new", STRANGERS, seed=9)
    (tmp_path / "new/003a.png").write_text("no image")
    before = contents(tmp_path) | contents(run)
    for message, options in {
        "other files, such as 000a.png": {"out": data.parent},
        "is a file": {"out": data},
        "part of the run's record": {"out": run},
        "weights/new is part of the run's record": {"out": run / "weights/new"},
        "Cannot read 1 file.*\n.*003a.png": {},
        "data.image_size cannot be changed": {"overrides": {"data.image_size": 64}},
        "the run has no class 'ill'": {"labels": {"sick": "ill"}},
        "has none of the images": {"training_data": data, "overrides": {"data.skip_unreadable": True}},
    }.items():
        with pytest.raises(raytrain.InputError, match=message):
            raytrain.evaluate(run, data, **{"out": tmp_path / "out"} | options)
    with pytest.raises(raytrain.InputError, match="lies in the data"):
        raytrain.evaluate(run, data.parent, out=data.parent / "out")
    assert contents(tmp_path) | contents(run) == before


def write_images(root, paths):
    random = np.random.default_rng(10)
    for number, path in enumerate(paths):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        draw(number % 2, random).save(root / path)
    return root


def read(source, run=None, labels=None, **options):
    """The table of external images, for a run with those `data` settings."""
    labelling, preprocessing = Labelling(CLASSES, labels or {}, False), Preprocessing(8, 1)
    own = DataOptions(**run or {})
    return read_external(UPath(source), DataOptions(**options), own, preprocessing, labelling, None, Notes()).table


@pytest.mark.parametrize("wrapper", ["", "ext"])
@pytest.mark.parametrize(
    "folders",
    [
        ("CT_ill", "CT_well"),
        ("0", "1"),
        ("yes", "no"),
        ("001_ill", "002_well"),
        ("test/a", "train/b"),
        ("no",),
        ("2020/a", "2020/b"),
    ],
)
def test_a_data_set_named_like_a_class_does_not_give_every_image_that_label(tmp_path, wrapper, folders):
    write_images(tmp_path / wrapper / "sick", [f"{folder}/{n}.png" for folder in folders for n in range(2)])
    name = folders[0].rpartition("/")[2]
    with pytest.raises(raytrain.InputError, match=f"classes that the run does not know: .*'{name}'.* --label"):
        read(tmp_path / (wrapper or "sick"), run={"group_pattern": "([^/]+)/[^/]+$"})


def test_folders_below_a_class_name_can_be_declared_classes_or_patients(tmp_path):
    data = write_images(tmp_path / "sick", ["0/a.png", "1/b.png"])
    assert list(read(data, labels={"0": "normal", "1": "sick"}).label) == ["normal", "sick"]
    assert read(data, group_pattern=r"^(\d)/")[["label", "group"]].to_numpy().tolist() == [["sick", "0"], ["sick", "1"]]


def test_wrappers_and_splits_in_a_class_folder_are_not_patients(tmp_path):
    data = write_images(tmp_path / "sick", ["images/test/p1/a.png", "images/train/p2/a.png", "images/train/p3/a.png"])
    assert list(read(data).group) == ["p1", "p2", "p3"]


def test_each_of_the_runs_column_names_is_used_where_the_manifest_has_it(tmp_path):
    write_images(tmp_path, ["a.png", "b.png"])
    (tmp_path / "m.csv").write_text(
        "path,label,Verdict,Chart,Role\na.png,x,sick,7,excluded\nb.png,y,normal,8,test\n", encoding="utf-8"
    )
    own = {"label_column": "Verdict", "group_column": "Chart", "path_column": "Scan"}
    for split_column in ("Role", "Absent"):
        table = read(tmp_path / "m.csv", own | {"split_column": split_column})
        assert table[["label", "group", "split"]].to_numpy().tolist() == [["sick", "7", ""], ["normal", "8", ""]]


@pytest.mark.parametrize("pattern", [r"(\d)\.png", r"_pt(\d+)_"])
@pytest.mark.parametrize("classes", [CLASSES, ("sick",)])
def test_a_table_of_patients_among_class_folders_comes_before_the_runs_pattern(tmp_path, pattern, classes):
    paths = [f"{name}/{number}.png" for name in classes for number in range(4)]
    patients = [f"x{row // 2}" for row in range(len(paths))]
    pd.DataFrame({"path": paths, "label": "any", "Chart": patients}).to_csv(tmp_path / "patients.csv", index=False)
    own = {"group_pattern": pattern, "group_column": "Chart", "label_column": "Absent"}
    assert list(read(write_images(tmp_path, paths), own).group) == patients


@pytest.mark.parametrize("sick", ["sick/sick", "ill/ill", "ill/sick"])
def test_patients_are_read_from_file_names_however_the_labels_are_renamed(tmp_path, sick):
    data = write_images(tmp_path, ["healthy/healthy-12-1.png", "healthy/healthy-12-2.png", f"{sick}-30-1.png"])
    table = read(data, labels={"healthy": "normal", "ill": "sick"})
    assert (list(table.label), list(table.group)) == (["normal", "normal", "sick"], ["12", "12", "30"])


def test_a_patient_is_answered_at_the_operating_point(run, spots, tmp_path):
    copy = UPath(shutil.copytree(run, tmp_path / "run"))
    replace(Catalog.read(copy), calibrations={"tiny": Calibration(20.0, 0.01)}).write(copy)
    data = write_set(tmp_path / "new", STRANGERS, seed=11)
    result = raytrain.evaluate(copy, data, "tiny", out=tmp_path / "out")
    patients = result.predictions.groupby("group").agg({"label": "first", "p_sick": "mean"})
    assert patients.p_sick.between(0.01, 0.5).any()
    expected = accuracy_score(patients.label == "sick", patients.p_sick > 0.01)
    assert pd.read_csv(tmp_path / "out/tables/patient_scores.csv").accuracy.item() == pytest.approx(expected)


@pytest.mark.parametrize("job", ["grid", "ensemble"])
@pytest.mark.parametrize(
    ("key", "value", "remedy"),
    [
        ("calibration.sensitivity", 0.95, "Run the training command again"),
        ("calibration.sensitivity", None, "Run the training command again"),
        ("data.leakage", "keep", "Leave it out"),
        ("seed", 3, "Leave it out"),
        ("grid.max_epochs", 77, "Leave it out"),
        ("ensemble.head_epochs", 77, "Leave it out"),
    ],
)
def test_a_setting_without_effect_is_refused_with_the_remedy(tmp_path, job, key, value, remedy):
    with pytest.raises(raytrain.InputError, match=f"{key} cannot be changed here.* {remedy}"):
        raytrain.evaluate(RELEASED.with_name("format-2") / job, tmp_path, overrides={key: value})


@pytest.mark.parametrize("job", ["grid", "ensemble"])
@pytest.mark.parametrize("version", ["format-1", "format-2"])
def test_a_runs_own_settings_file_is_no_change(tmp_path, version, job):
    run = RELEASED.with_name(version) / job
    with pytest.raises(raytrain.InputError, match="absent does not exist"):
        raytrain.evaluate(run, tmp_path / "absent", out=tmp_path / "out", config=run / "config.yaml")


def test_a_grid_with_an_operating_point_gives_the_rates_in_its_calibration_table(tmp_path):
    run = RELEASED.with_name("format-2") / "grid"
    data = copy_of(RunFolder.open(run).images_in("test", 1), write_digits(UPath(tmp_path / "all")), tmp_path / "new")
    scores = raytrain.evaluate(run, data, "aoctnet/patience/fold1", out=tmp_path / "out").metrics
    own = pd.read_csv(run / "calibration.csv").query("model == 'aoctnet/patience' and fold == 1")
    for rate in ("sensitivity", "specificity"):
        assert scores[rate].item() == pytest.approx(own[f"test_{rate}"].item())


def test_a_column_that_is_the_runs_label_is_not_also_a_split(tmp_path):
    data = write_images(tmp_path, ["a.png", "b.png"])
    (data / "labels.csv").write_text("path,phase\na.png,sick\nb.png,normal\n")
    assert list(read(data / "labels.csv", run={"label_column": "phase"}).label) == ["sick", "normal"]
