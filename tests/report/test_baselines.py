"""A model that does not beat what can be scored without pixels is announced as that, before anything else."""

import numpy as np
import pandas as pd
import pytest

from raytrain.jobs import job_named
from raytrain.jobs.evaluate.output import Evaluation
from raytrain.jobs.evaluate.report import describe_scores
from raytrain.statistics.scores import Predictions
from raytrain.statistics.subgroups import score_set
from raytrain.store import RunFolder
from tests.report.made_up import fill_ensemble, fill_grid, start_run
from tests.report.reading import answer, reported, text

SETTINGS = {
    "grid": {"grid": {"architectures": ["retinet"], "learning_rates": [0.001], "stoppers": ["patience"]}},
    "ensemble": {"ensemble": {"members": ["only"], "stack_epochs": 0}},
}
NO_BETTER, NOT_SHOWN = (f"The model is {words} than a baseline" for words in ("no better", "not shown to be better"))


def run_with(place, job, change, folds=1):
    """A made-up run whose models learnt the classes, and whose table of images was then changed."""
    folder = start_run(place, job, SETTINGS[job] | {"data": {"folds": folds}}, images_per_split=200)
    (fill_grid if job == "grid" else fill_ensemble)(folder)
    change(folder.images).to_parquet(place / "images.parquet")
    return RunFolder.open(place)


def printed(folder, capsys):
    job = job_named(folder.info.job)
    job.show_result(job.derive(folder))
    return capsys.readouterr().out


def with_a_rare_class_that_is_missed(images):
    """One in ten of those that look ill is well, and no other image."""
    is_well = (images.label == "ill") & (images.index % 20 < 2)
    return images.assign(label=np.where(is_well, "well", "ill"), format="PNG")


@pytest.mark.parametrize("job", ["grid", "ensemble"])
def test_the_report_and_the_terminal_lead_with_a_model_that_is_no_better_than_chance(job, tmp_path, capsys):
    folder = reported(run_with(tmp_path / "run", job, with_a_rare_class_that_is_missed))
    assert answer(folder).strip().startswith(NO_BETTER)
    assert "always answering the commonest class scores 50.0%" in answer(folder)
    output = printed(folder, capsys)
    assert output.startswith(f"Warning: {NO_BETTER}")
    assert "not shown to beat a baseline" in next(line for line in output.splitlines() if "chosen on" in line)


@pytest.mark.parametrize("folds", [1, 3])
@pytest.mark.parametrize("job", ["grid", "ensemble"])
def test_a_good_model_is_no_success_where_the_file_format_does_as_well(job, folds, tmp_path, capsys):
    def telltale(images):
        return images.assign(format=np.where(images.label == "ill", "JPEG", "PNG"))

    output = printed(run_with(tmp_path / "run", job, telltale, folds), capsys)
    assert output.startswith(f"Warning: {NO_BETTER}")
    assert "going by file format alone scores 100.0%" in output


@pytest.mark.parametrize("job", ["grid", "ensemble"])
def test_a_model_that_beats_the_baselines_gets_no_warning(job, tmp_path, capsys):
    folder = run_with(tmp_path / "run", job, lambda images: images.assign(format="PNG"))
    assert "sees no pixels" not in printed(folder, capsys)


def test_patients_who_all_have_both_labels_get_no_scores_of_their_own(tmp_path):
    def mixed(images):
        return images.assign(group=[f"patient {row // 10}" for row in images.index])

    folder = reported(run_with(tmp_path / "run", "ensemble", mixed))
    assert "Per patient" not in answer(folder)
    assert "every patient has images of several classes" in text(folder)


def external_answer(found, missed, cleared, false_alarms):
    counts, classes = [found, missed, cleared, false_alarms], np.array(["well", "ill"])
    targets, choices = np.repeat([1, 1, 0, 0], counts), np.repeat([1, 0, 0, 1], counts)
    scores = score_set(targets, Predictions.most_likely(np.eye(2)[choices]), np.full(len(targets), ""), 1)
    predictions = pd.DataFrame({"label": classes[targets], "prediction": classes[choices]})
    metrics = pd.DataFrame([{"model": "net"} | scores])
    return describe_scores(Evaluation(None, "net", metrics, None, predictions, None), "ill")


def test_an_external_test_does_not_take_95_percent_without_a_positive_for_a_success():
    opening = external_answer(0, 10, 190, 0)[0]
    assert opening.startswith(NO_BETTER)
    assert opening.endswith("It finds none of the images of ill.")


@pytest.mark.parametrize(
    ("counts", "opening"),
    [
        ((1, 9, 180, 10), NOT_SHOWN),
        ((9, 1, 160, 30), "The accuracy of net"),  # which is below the commonest class's 95%
        ((0, 0, 20, 0), "The model cannot be compared with a baseline"),
    ],
)
def test_an_external_test_is_judged_by_balanced_accuracy(counts, opening):
    assert external_answer(*counts)[0].startswith(opening)
