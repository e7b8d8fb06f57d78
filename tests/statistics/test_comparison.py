import numpy as np
import pandas as pd
import pytest
from scipy import stats

from raytrain.statistics.comparison import compare_rules, judge_rules

PATIENCE, ENTROPY = [20, 31, 25, 40, 22, 28, 35], [12, 10, 27, 15, 19, 11, 14]


def rows(stopper, epochs, accuracy=0.9, status="ok", architecture="net"):
    table = pd.DataFrame({"epochs": epochs, "test_accuracy": accuracy, "status": status})
    return table.assign(
        architecture=architecture,
        stopper=stopper,
        learning_rate=table.index / 1000,
        seed=table.index,
        fold=0,
        stop_reason=np.where(table.epochs == 40, "max_epochs", stopper),
        seconds=3 * table.epochs,
        images_seen=table.epochs * (125 if stopper == "entropy" else 100),
        record=[f"{stopper}-{index}" for index in table.index],
    )


def compare(*tables):
    return compare_rules(pd.concat(tables), "patience", num_classes=4)


def test_the_tests_are_scipys_on_pairs_matched_by_cell():
    row = compare(rows("patience", PATIENCE), rows("entropy", ENTROPY, 0.88).iloc[::-1]).iloc[0]
    expected = {
        "pairs": 7,
        "epoch_reduction": 1 - sum(ENTROPY) / sum(PATIENCE),
        "seconds_reduction": 1 - sum(ENTROPY) / sum(PATIENCE),
        "images_reduction": 1 - 1.25 * sum(ENTROPY) / sum(PATIENCE),
        "accuracy_change": -0.02,
        "shapiro_p": stats.shapiro(ENTROPY).pvalue,
        "baseline_shapiro_p": stats.shapiro(PATIENCE).pvalue,
        "kruskal_p": stats.kruskal(ENTROPY, PATIENCE).pvalue,
        "epochs_wilcoxon_p": stats.wilcoxon(ENTROPY, PATIENCE).pvalue,
        "accuracy_wilcoxon_p": 2 / 2**7,
        "capped": 0,
        "baseline_capped": 1,
    }
    assert row[list(expected)].to_dict() == pytest.approx(expected)


def test_holm_corrects_over_the_architectures():
    sides = {"patience": PATIENCE, "entropy": ENTROPY}
    table = compare(*(rows(rule, epochs, architecture=name) for name in "ab" for rule, epochs in sides.items()))
    assert list(table.epochs_holm_p) == pytest.approx([2 * stats.wilcoxon(ENTROPY, PATIENCE).pvalue] * 2)


def test_dead_trials_count_only_in_the_all_columns():
    statuses = ["ok", "collapsed", "diverged", "failed", "unfinished"]
    entropy = rows("entropy", [10, 5, 1, np.nan, np.nan], [0.8, 0.3, np.nan, np.nan, np.nan], statuses)
    row = compare(rows("patience", [20] * 5), entropy).iloc[0]
    assert (row.pairs, row.all_pairs, row.failures, row.baseline_failures) == (1, 3, 3, 0)
    assert (row.accuracy_change, row.all_accuracy_change) == pytest.approx((-0.1, (0.8 + 0.3 + 1 / 4) / 3 - 0.9))


@pytest.mark.filterwarnings("error")
def test_equal_constant_samples_do_not_differ():
    row = compare(rows("patience", [9] * 4), rows("entropy", [9] * 4)).iloc[0]
    assert (row.kruskal_p, row.epochs_wilcoxon_p, row.epoch_reduction) == (1, 1, 0)
    assert np.isnan(row.shapiro_p)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("status", "pairs"), [("ok", 1), ("collapsed", 0)])
def test_too_few_pairs_give_no_test_and_no_interval(status, pairs):
    row = compare(rows("patience", [20]), rows("entropy", [10], status=status)).iloc[0]
    assert row.pairs == pairs
    assert row[["shapiro_p", "kruskal_p", "epoch_reduction_low"]].isna().all()


def test_a_single_rule_has_nothing_to_compare():
    assert compare(rows("patience", PATIENCE)).empty


@pytest.mark.parametrize(("last_status", "expected"), [("ok", "non-inferior"), ("collapsed", "inconclusive")])
def test_a_rule_cannot_pass_by_dying_where_it_is_weak(last_status, expected):
    trials = pd.concat([rows("patience", PATIENCE), rows("entropy", ENTROPY, status=["ok"] * 6 + [last_status])])
    is_right = {row.record: np.full(1000, float(row.status == "ok")) for row in trials.itertuples()}
    row = judge_rules(trials, "patience", is_right, np.full(1000, ""), margin=0.01, seed=0).iloc[0]
    assert row.accuracy_change_low > -0.01
    assert row.verdict == expected
