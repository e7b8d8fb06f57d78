import json

import pytest
from sklearn import metrics

from tests.report.made_up import fill_ensemble, start_run
from tests.report.reading import answer, figures, reported, table, text, warnings


def predictions_of(folder, model):
    rows = table(folder, "predictions").query("model == @model and split == 'test'")
    return rows.merge(table(folder, "splits")[["path", "group"]])


def combination_of(folder):
    return json.loads((folder.path / "combination.json").read_bytes())


def test_the_answer_quotes_the_recommended_models_test_accuracy(ensemble_report):
    rows = predictions_of(ensemble_report, combination_of(ensemble_report)["recommended"])
    accuracy = metrics.accuracy_score(rows.label, rows.prediction)
    assert f"Its accuracy on 60 test images of 30 patients is {accuracy:.1%}" in answer(ensemble_report)
    assert "Validation scores. These were used for selection" in text(ensemble_report)


def test_it_draws_every_figure(ensemble_report):
    assert figures(ensemble_report) == {
        *("scores", "votes_and_stack", "disagreement", "roc_and_precision_recall"),
        *("confusion_matrices", "reliability", "training_curves"),
    }


def test_the_baselines_stand_beside_the_models(ensemble_report):
    test, scores = ensemble_report.images_in("test"), table(ensemble_report, "tables/test_scores").set_index("model")
    by_format = ((test.format == "JPEG") == (test.label == "ill")).mean()
    expected = {"commonest class": (test.label == "ill").mean(), "file format": by_format, "format and size": by_format}
    assert {name: scores.accuracy[f"baseline: {name}"] for name in expected} == pytest.approx(expected)
    assert list(scores.index[:6]) == ["first", "second", "third", "hard_vote", "soft_vote", "stacked"]
    assert "The files partly give the class away" in answer(ensemble_report)


def test_patients_are_scored_on_their_mean_probability(ensemble_report):
    patients = predictions_of(ensemble_report, "first").groupby(["group", "label"]).p_ill.mean().reset_index()
    row, is_ill = table(ensemble_report, "tables/patient_scores").iloc[0], patients.label == "ill"
    assert row.accuracy == pytest.approx(metrics.accuracy_score(is_ill, patients.p_ill > 0.5))
    assert row.auc == pytest.approx(metrics.roc_auc_score(is_ill, patients.p_ill))


def test_ensembles_are_compared_with_the_member_that_validated_best(ensemble_report):
    scores = table(ensemble_report, "metrics").set_index(["split", "model"])
    best = scores.balanced_accuracy["val"][["first", "second", "third"]].idxmax()
    gains, accuracy = table(ensemble_report, "tables/against_best_member"), scores.accuracy["test"]
    assert set(gains.against) == {best}
    assert list(gains.accuracy) == pytest.approx(list(accuracy[gains.model] - accuracy[best]))


def test_stack_weights_and_brier_scores_belong_to_their_members(ensemble_report):
    stack = combination_of(ensemble_report)["combiners"]["stacked"]
    weights = table(ensemble_report, "tables/votes_and_stack").set_index("member").stack_weight
    assert list(weights[stack["members"]]) == pytest.approx(stack["weight"][0])
    rows, calibration = predictions_of(ensemble_report, "second"), table(ensemble_report, "tables/calibration")
    expected = metrics.brier_score_loss(rows.label == "ill", rows.p_ill)
    assert calibration.set_index("model").brier["second"] == pytest.approx(expected)


def test_independent_members_on_a_large_test_set_show_that_combining_helps(tmp_path):
    settings = {"ensemble": {"members": ["first", "second"], "stack_epochs": 0, "head_epochs": 0}}
    folder = start_run(tmp_path / "run", "ensemble", settings, ("a", "b", "c"), images_per_split=400)
    assert "So combining helps here." in answer(reported(fill_ensemble(folder)))


def test_one_member_of_many_classes_without_patients(tmp_path):
    settings = {"ensemble": {"members": ["first", "second"], "finetune_epochs": 0}}
    classes = [f"class {number}" for number in range(25)]
    folder = reported(fill_ensemble(start_run(tmp_path / "run", "ensemble", settings, classes, has_patients=False), 1))
    assert "1 of 2 members missing" in warnings(folder)
    assert "nothing to combine" in answer(folder)
    assert "No patient ids were used" in answer(folder)
    assert "per patient" not in text(folder)


def test_a_run_without_a_finished_member_says_so_and_flags_kept_leakage(tmp_path):
    folder = reported(start_run(tmp_path / "run", "ensemble", {"data": {"leakage": "keep"}}))
    assert "no answer yet" in answer(folder)
    assert "6 of 6 members missing" in warnings(folder)
    assert "Leakage was kept" in warnings(folder)
    assert "No patient was in more than one set" not in text(folder)
