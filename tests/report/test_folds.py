"""Reports of runs with folds and calibration."""

import pytest
from sklearn import metrics

from raytrain.jobs.driver import rebuild_report
from raytrain.report.terminal import show_ensemble
from raytrain.results.ensemble import derive_ensemble
from tests.report.made_up import SECRET, fill_ensemble, fill_grid, start_run
from tests.report.reading import answer, figures, markup, reported, table
from tests.support.runs import mlflow_runs

COMMON = {"data": {"folds": 3}, "calibration": {"temperature": True, "sensitivity": 0.9}}
ENSEMBLE = COMMON | {
    "ensemble": {"members": ["a", "b"], "head_epochs": 3, "finetune_epochs": 2, "stack_epochs": 1},
    "tracking": {"log_model": False},
}
GRID = COMMON | {"grid": {"architectures": ["net"], "learning_rates": [0.001, 0.002], "max_epochs": 15}}


@pytest.fixture(scope="module")
def ensemble(tmp_path_factory):
    folder = fill_ensemble(start_run(tmp_path_factory.mktemp("runs") / "ensemble", "ensemble", ENSEMBLE))
    return folder, rebuild_report(folder.path)


def test_an_ensembles_answer_pools_each_folds_own_calibrated_choice(ensemble, capsys):
    folder, result = ensemble
    choices = table(folder, "tables/folds").query("model == 'recommended'")[["choice", "fold"]]
    own = table(folder, "predictions").merge(choices, left_on=["model", "fold"], right_on=["choice", "fold"])
    val, test = (own[own.split == split] for split in ("val", "test"))
    accuracy, by_fold = (
        (test.label == test.prediction).mean(),
        (test.label == test.prediction).groupby(test.fold).mean(),
    )
    reached = [metrics.recall_score(rows.label, rows.prediction, pos_label="ill") for rows in (val, test)]
    assert f"accuracy on 180 test images of 90 patients is {accuracy:.1%}" in answer(folder)
    assert f"runs from {by_fold.min():.1%} to {by_fold.max():.1%}" in answer(folder)
    assert "a sensitivity of {:.1%} on validation and {:.1%} on the test".format(*reached) in answer(folder)
    assert "folds" in figures(folder)
    assert SECRET not in markup(folder)
    show_ensemble(result)
    assert f"{accuracy:.1%}" in next(line for line in capsys.readouterr().out.splitlines() if "recommended *" in line)


def test_a_patient_is_answered_by_the_threshold_of_their_fold(ensemble):
    folder, _ = ensemble
    rows = table(folder, "predictions").query("model == 'a' and split == 'test'").merge(table(folder, "splits"))
    rows = rows.merge(table(folder, "calibration")[["model", "fold", "threshold"]])
    patients = rows.groupby(["group", "label"])[["p_ill", "threshold"]].mean().reset_index()
    expected = metrics.confusion_matrix(patients.label == "ill", patients.p_ill > patients.threshold, normalize="true")
    shown = table(folder, "tables/patient_scores").set_index("model").loc["a"]
    assert ((patients.p_ill > patients.threshold) != (patients.p_ill > 0.5)).any()
    assert [shown.specificity, shown.sensitivity] == pytest.approx(expected.diagonal())


def test_mlflow_has_a_child_for_each_model_and_fold(ensemble):
    folder, result = ensemble
    _, parent, children = mlflow_runs(f"sqlite:///{folder.path.parent}/mlflow.db", "ensemble")
    test = result.metrics.query("split == 'test'")
    expected = {f"{row.model}/fold{row.fold}": row.accuracy for row in test.itertuples()}
    assert {name: child.data.metrics["test_accuracy"] for name, child in children.items()} == expected
    pooled = result.pooled.query("model == 'recommended' and split == 'test'")
    assert parent.data.metrics["test_accuracy"] == pooled.accuracy.item()


def test_a_grids_answer_counts_cells_and_pools_each_folds_best(tmp_path):
    folder = reported(fill_grid(start_run(tmp_path / "run", "grid", GRID)))
    chosen = table(folder, "tables/folds").query("model == 'recommended'")
    assert "Over 2 pairs of results, each pooled from 3 folds" in answer(folder)
    assert f"180 test images of 90 patients is {chosen.accuracy.mean():.1%}" in answer(folder)
    assert len(table(folder, "tables/operating_points")) == 6


@pytest.mark.slow
@pytest.mark.parametrize(("status", "expected"), [(None, "finished in every fold"), ("collapsed", "no pooled score")])
def test_a_grid_gives_no_pooled_score_while_a_fold_has_no_model(tmp_path, status, expected):
    folder = fill_grid(start_run(tmp_path / "run", "grid", GRID), lambda cell, _: status if cell.fold == 1 else "ok")
    assert expected in answer(reported(folder))


def test_an_ensemble_gives_no_answer_until_a_member_has_finished_every_fold(tmp_path, capsys):
    folder = reported(fill_ensemble(start_run(tmp_path / "run", "ensemble", ENSEMBLE), 2))
    assert "No member has finished in every fold" in answer(folder)
    show_ensemble(derive_ensemble(folder))
    assert "Of 6 members: 4 unfinished" in capsys.readouterr().out
