import re
import sys

import pytest

from raytrain import EntropyStopper, PatienceStopper
from tests.support.processes import ROOT, Command


def decisions(stopper, results, trial="a"):
    return [stopper(trial, {"training_iteration": number, **metrics}) for number, metrics in results]


def test_results_that_are_replayed_or_shown_twice_count_once():
    loss = {1: 3, 2: 2, 3: 2.5, 4: 2.6, 5: 2.7}
    shown = [(number, {"loss": loss[number]}) for number in (1, 2, 3, 3, 4, 2, 3, 4, 5)]
    assert decisions(PatienceStopper(3, metric="loss"), shown) == [False] * 8 + [True]


def test_a_retry_from_the_start_is_judged_on_its_own_results():
    stopper = EntropyStopper()
    first, second = [5, 5.5], [4.2, 4.3, 4.35, 4.38, 4.39]
    shown = [(n, {"entropy": e, "initial_entropy": 4}) for run in (first, second) for n, e in enumerate(run, start=1)]
    assert decisions(stopper, shown) == [False] * 6 + [True]


def test_one_stopper_keeps_trials_apart():
    stopper = PatienceStopper(1)
    assert decisions(stopper, [(1, {"val_loss": 1})], "a") == [False]
    assert decisions(stopper, [(1, {"val_loss": 5}), (2, {"val_loss": 4})], "b") == [False, False]
    assert decisions(stopper, [(2, {"val_loss": 4})], "a") == [True]


def test_a_missing_metric_is_named():
    with pytest.raises(KeyError, match="EntropyStopper needs initial_entropy"):
        decisions(EntropyStopper(), [(1, {"entropy": 4})])


@pytest.mark.heavy
def test_the_docs_example_ends_its_trials_early(tmp_path):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/own-tuner.md").read_text(encoding="utf-8"), re.S)
    (tmp_path / "example.py").write_text(code)
    with Command(sys.executable, tmp_path / "example.py", HOME=tmp_path) as example:
        assert example.finish() == 0
    epochs = re.search(r"epochs: \[(\d+), (\d+)\]", example.stdout).groups()
    assert all(3 <= int(count) < 50 for count in epochs)
