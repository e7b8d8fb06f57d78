import json
import shutil

from rich.console import Console

import raytrain
from raytrain.data import DataOptions, shortcut_predictions
from raytrain.jobs.inspect import inspect_data
from tests.data.samples import classes, load, make, save, scan


def inspect(source, **options):
    return inspect_data(source, DataOptions(**options), seed=0)


def shown(inspection):
    console = Console(width=200, force_terminal=False)
    with console.capture() as capture:
        console.print(inspection.render())
    return capture.get()


def test_it_shows_the_split_that_training_would_use(tmp_path):
    inspection = inspect(make(tmp_path, *classes(each=20)))
    found = json.loads(json.dumps(inspection.as_dict()))
    assert found["counts"]["train"] == {"ill": 14, "well": 14}
    assert found["sizes"] == {"12x12": 40}
    assert not any(shortcut["predicts_label"] for shortcut in found["shortcuts"])
    assert inspection.survey.table.equals(load(tmp_path).table)
    assert "Ready to train" in shown(inspection)


def test_it_shows_each_fold_and_counts_each_image_once(tmp_path):
    inspection = inspect(make(tmp_path, *classes(each=20)), folds=4)
    found, rows = inspection.as_dict(), [line.split() for line in shown(inspection).splitlines()]
    assert (found["images"], found["sizes"], found["formats"]) == (40, {"12x12": 40}, {"PNG": 40})
    assert all(["ill", str(fold), "12", "3", "5", "20"] in rows for fold in range(4))


def test_it_knows_that_a_sensitivity_needs_two_classes(tmp_path):
    make(tmp_path, *classes(names=("a", "b", "c")))
    (problem,) = raytrain.inspect(tmp_path, overrides={"calibration.sensitivity": 0.9}).problems
    assert "needs two classes" in problem


def test_it_names_the_files_of_a_data_set_that_training_would_refuse(tmp_path):
    make(tmp_path, *classes("train/"), *classes("test/", 2))
    (tmp_path / "train/ill/bad.png").write_text("no")
    shutil.copy(tmp_path / "test/ill/0.png", tmp_path / "train/well/twin.png")
    save(scan("a"), tmp_path / "test/ill/scan.png")
    save(scan("a").resize((128, 128)), tmp_path / "train/ill/again.jpg", quality=60)
    inspection = inspect(tmp_path, leakage="error")
    files = inspection.as_dict()["files"]
    assert len(inspection.problems) == 2
    assert list(files["unreadable"]) == ["train/ill/bad.png"]
    assert files["label_conflicts"] == [{"test/ill/0.png": "ill", "train/well/twin.png": "well"}]
    assert "train/ill/again.jpg (train) and test/ill/scan.png (test)" in shown(inspection)


def test_it_shows_what_it_can_when_no_file_is_readable(tmp_path):
    for path in classes(each=2):
        (make(tmp_path, path) / path).write_text("no")
    assert "Cannot read 4 files" in shown(inspect(tmp_path))


def test_a_format_that_goes_with_the_class_is_pointed_out(tmp_path):
    make(tmp_path, *(path.replace("png", "jpg") if "well" in path else path for path in classes(each=30)))
    inspection = inspect(tmp_path)
    assert {s.clue: s.balanced_accuracy for s in inspection.shortcuts} == {
        "format": 1,
        "size": 0.5,
        "format and size": 1,
    }
    assert "goes with the files' format," in shown(inspection)
    dataset = load(tmp_path)
    rows = dataset.rows("test")
    assert shortcut_predictions(dataset.table, rows).tolist() == dataset.table["label"].iloc[rows].tolist()


def test_names_stay_text_in_the_terminal(tmp_path):
    text = shown(inspect(make(tmp_path, *classes(names=("[red]ill", ":smile:", "\x1b[2Jwell")))))
    assert "[red]ill" in text
    assert ":smile:" in text
    assert "\x1b" not in text
