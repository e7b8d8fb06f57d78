import numpy as np
import pytest

from raytrain.statistics.noninferiority import change_interval, verdict
from tests.statistics.studies import shared_test_set

MARGIN = 0.01
SLOW = pytest.mark.slow


@pytest.mark.parametrize(
    ("studies", "num_cells", "num_patients", "cell_spread", "patient_spread"),
    [
        (200, 3, 60, 0.1, 0.3),
        (200, 30, 60, 0.1, 0.3),
        *(pytest.param(1000, cells, 100, 0.1, 0.3, marks=SLOW) for cells in (2, 3, 10, 30)),
        pytest.param(1000, 10, 30, 0.1, 0.3, marks=SLOW),
        pytest.param(1000, 3, 100, 0.3, 0, marks=SLOW),
        pytest.param(1000, 30, 100, 0, 0.3, marks=SLOW),
        pytest.param(1000, 30, 100, 0, 0, marks=SLOW),
    ],
)
def test_a_rule_worse_by_the_margin_rarely_passes(studies, num_cells, num_patients, cell_spread, patient_spread):
    random = np.random.default_rng(0)
    intervals = [
        change_interval(*shared_test_set(random, num_cells, num_patients, -MARGIN, cell_spread, patient_spread), seed)
        for seed in range(studies)
    ]
    passed = np.mean([verdict(low, high, MARGIN) == "non-inferior" for low, high in intervals])
    covered = np.mean([low <= -MARGIN <= high for low, high in intervals])
    print(f"non-inferior: {passed}; covered: {covered}")
    assert passed <= 0.05
    assert 0.93 <= covered <= (0.985 if num_cells == 30 else 1)


@pytest.mark.parametrize(
    ("studies", "num_patients"), [(100, 100), *(pytest.param(1000, size, marks=SLOW) for size in (300, 450))]
)
def test_a_rule_that_always_misses_one_patient_in_100_rarely_passes(studies, num_patients):
    """The hardest case: a test set may well hold none of those patients, and then the rules look identical."""
    random, verdicts = np.random.default_rng(0), []
    for seed in range(studies):
        changes = np.tile(-1.0 * (random.random(num_patients) < MARGIN), (10, 1))
        verdicts.append(verdict(*change_interval(changes, np.arange(num_patients), seed), MARGIN))
    print(f"non-inferior: {verdicts.count('non-inferior') / studies}")
    assert verdicts.count("non-inferior") <= 0.06 * studies


@pytest.mark.parametrize(("change", "expected"), [(0.005, "non-inferior"), (-0.03, "inferior")])
def test_enough_cells_and_patients_settle_the_question(change, expected):
    random = np.random.default_rng(0)
    studies = [shared_test_set(random, 30, 600, change, cell_spread=0.03, patient_spread=0.1) for _ in range(10)]
    assert [verdict(*change_interval(*study, seed=0), MARGIN) for study in studies].count(expected) >= 9


def test_identical_answers_pass_only_on_a_large_test_set():
    verdicts = [verdict(*change_interval(np.zeros((5, size)), np.full(size, ""), 0), MARGIN) for size in (100, 1000)]
    assert verdicts == ["inconclusive", "non-inferior"]


@pytest.mark.parametrize(("num_cells", "groups"), [(1, np.arange(50)), (5, np.full(50, "one patient"))])
def test_one_cell_or_one_patient_cannot_tell(num_cells, groups):
    assert verdict(*change_interval(np.ones((num_cells, 50)), groups, 0), MARGIN) == "inconclusive"
