import time

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix

from raytrain.report.grid.delta_sensitivity import replay
from raytrain.stopping import Entropy
from tests.report.made_up import fill_grid, paper_sized_grid, start_run
from tests.report.reading import answer, figures, reported, table, text, warnings


def small_grid(tmp_path, **grid):
    defaults = {"architectures": ["octnet"], "learning_rates": [0.001, 0.002], "max_epochs": 30}
    return start_run(tmp_path / "run", "grid", {"grid": defaults | grid})


def test_the_answer_is_computed_from_the_healthy_trials(grid_report):
    trials = table(grid_report, "trials")
    means = trials[trials.status == "ok"].groupby("stopper")[["epochs", "test_accuracy"]].mean()
    saving = 1 - means.epochs.entropy / means.epochs.patience
    opening = answer(grid_report)
    assert f"Over 11 pairs of results, the entropy rule trained {saving:.0%} fewer epochs than patience" in opening
    assert f"({means.test_accuracy.entropy:.1%} against {means.test_accuracy.patience:.1%})" in opening
    assert "For every architecture the data cannot tell" in opening
    assert "2 of 24 results (1 under patience and 1 under entropy) collapsed" in opening
    assert not warnings(grid_report)


def test_the_best_model_is_the_one_that_validated_best(grid_report):
    trials = table(grid_report, "trials")
    best = trials[trials.weights_kept & (trials.val_balanced_accuracy == trials.val_balanced_accuracy.max())]
    named = [
        f"is {row.architecture}/{row.stopper} at learning rate {row.learning_rate:g}." for row in best.itertuples()
    ]
    assert any(name in answer(grid_report) for name in named)


def test_it_draws_every_figure_and_owns_up_to_its_reconstructions(grid_report):
    assert figures(grid_report) == {
        "comparison",
        "accuracy_against_epochs",
        "learning_rates",
        "curves_1",
        "delta_replay",
    }
    for phrase in ("is a reconstruction", "an approximation of RetiNet", "used for selection", "raytrain grid DATA"):
        assert phrase in text(grid_report)


def test_the_means_leave_dead_trials_out_and_count_them(grid_report):
    trials, means = table(grid_report, "trials"), table(grid_report, "tables/means").dropna(subset="stopper")
    expected = trials[trials.status == "ok"].groupby(["architecture", "stopper"], sort=False)
    measures = ["test_accuracy", "epochs", "images_seen", "seconds"]
    np.testing.assert_allclose(means[measures], expected[measures].mean())
    assert list(means.dead) == [0, 0, 1, 1]
    assert means.capped.sum() == (trials.stop_reason == "max_epochs").sum() > 0


def test_the_confusion_matrix_is_that_of_the_run_nearest_the_mean(grid_report):
    own = "architecture == 'retinet' and stopper == 'entropy'"
    trials, shown = table(grid_report, "trials").query(own), table(grid_report, "tables/nearest_the_mean").query(own)
    nearest = min(trials.itertuples(), key=lambda row: round(abs(row.test_accuracy - trials.test_accuracy.mean()), 9))
    choices = grid_report.logits(nearest.record)["test"].argmax(axis=1)
    assert (shown.filter(like="predicted_") == confusion_matrix(grid_report.images_in("test").target, choices)).all(
        axis=None
    )


def test_replaying_the_runs_own_delta_gives_its_own_epochs(grid_report):
    trials = table(grid_report, "trials").query("stopper == 'entropy' and status == 'ok'")
    replayed = table(grid_report, "tables/delta_replay").query("factor == 1")
    assert list(replayed.mean_epoch) == pytest.approx(list(trials.groupby("architecture", sort=False).epochs.mean()))


def test_halving_delta_costs_an_epoch_where_the_change_halves_each_epoch():
    """The change in epoch n is 2⁻ⁿ and δ is 0.05, which 2⁻⁵ is the first to fall below. The curve ends at epoch 7."""
    curve = pd.DataFrame({"epoch": range(8), "entropy": 6 - 0.5 ** np.arange(8)})
    stops = replay(Entropy(), curve.assign(architecture="net", trial_id="trial", val_accuracy=np.nan))
    assert list(stops.epoch) == [7, 7, 6, 5, 4, 3, 3]
    assert list(stops.not_fired) == [True] + [False] * 6


def test_a_large_test_set_gives_a_verdict_against_the_margin_set(tmp_path):
    grid = {"architectures": ["octnet"], "learning_rates": [0.001], "repeats": 8, "max_epochs": 30}
    grid["stoppers"] = ["patience", "entropy", {"rule": "fixed", "epochs": 1}]
    folder = start_run(tmp_path / "run", "grid", {"grid": grid, "report": {"margin": 0.015}}, images_per_split=1500)
    opening = answer(reported(fill_grid(folder)))
    assert list(table(folder, "comparison").verdict) == ["non-inferior", "inferior"]
    assert "For octnet the rule is non-inferior: it loses less than 1.5 points" in opening
    assert "For octnet the rule is inferior" in opening
    assert "significantly shorter for octnet" in opening


def test_the_unpaired_protocol_says_which_rule_had_more_images(tmp_path):
    folder = reported(fill_grid(small_grid(tmp_path, paired=False)))
    assert "entropy also trained on the validation images, and so on 100% more images per epoch" in warnings(folder)
    assert "unvalidated" in text(folder)


def test_a_single_rule_gives_a_best_model_and_no_comparison(tmp_path):
    folder = reported(fill_grid(small_grid(tmp_path, stoppers=["entropy"], paired=False, learning_rates=[0.001])))
    assert "The best model, unvalidated and chosen on training loss, is octnet/entropy" in answer(folder)
    assert "comparison" not in figures(folder)


def test_a_run_with_nothing_finished_says_so(tmp_path):
    folder = reported(small_grid(tmp_path))
    assert "Unfinished run: 4 of 4 results missing" in warnings(folder)
    assert "no answer yet" in answer(folder)


def test_a_run_cut_short_counts_what_is_missing_and_hides_error_texts(tmp_path):
    folder = small_grid(tmp_path)
    fill_grid(folder, lambda cell, rule: "ok" if (cell.learning_rate, rule.name) == (0.001, "entropy") else None)
    folder.save_failures({"octnet-lr0.002-r0": "OSError: cannot read a-patients-name.png"})
    assert "3 of 4 results missing (2 failed and 1 unfinished)" in warnings(reported(folder))
    assert "cannot tell how entropy compares with patience" in answer(folder)
    assert "a-patients-name" not in text(folder)


def test_a_grid_of_dead_trials_has_no_model(tmp_path):
    folder = fill_grid(
        small_grid(tmp_path), lambda cell, rule: "diverged" if cell.learning_rate > 0.001 else "collapsed"
    )
    assert "Every finished trial collapsed or diverged" in answer(reported(folder))
    assert list(table(folder, "comparison").verdict) == ["inconclusive"]


@pytest.mark.slow
def test_720_trials_take_under_a_minute(tmp_path):
    folder = paper_sized_grid(tmp_path / "run")
    started = time.perf_counter()
    reported(folder)
    seconds = time.perf_counter() - started
    print(f"{seconds:.1f} s")
    assert len(table(folder, "trials")) == 720
    assert seconds < 60
