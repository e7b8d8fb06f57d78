import gc
import io
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch

from raytrain.stopping import Entropy, Fixed, Patience, Settled
from raytrain.training.examples import Examples
from raytrain.training.hardware import Hardware
from raytrain.training.recipes import Cell, TrialRecipe
from raytrain.training.trial import Trial
from raytrain.training.weight_average import Average
from tests.support.images import write_cache
from tests.support.networks import TINY

RULES = (Patience(2), Entropy(ratio=0.5), Fixed(4), Settled(churn=0.1))


@pytest.fixture
def new_trial(tmp_path):
    splits = write_cache(tmp_path / "pixels.npy")

    def make(rules=RULES, architecture=TINY, trained_on="train", splits=splits, finished=(), **recipe):
        recipe = TrialRecipe(**{"batch_size": 16, "max_epochs": 20} | recipe)
        cell = Cell(architecture, 0.03, 0, 11, trained_on)
        return Trial(cell, rules, recipe, splits, tmp_path / "pixels.npy", Hardware.choose("cpu"), finished)

    make.splits = splits
    return make


def finish(trial):
    outcomes = {}
    while trial.watching:
        outcomes |= {outcome.rule: outcome for outcome in trial.train_epoch()}
    return outcomes


def flat(model):
    return torch.cat([parameter.detach().flatten() for parameter in model.parameters()]).numpy()


def essence(outcome):
    unread = {"seconds": 0} | ({} if outcome.rule.needs_average else {"churn": 0})
    history = [repr(replace(epoch, **unread)) for epoch in outcome.histories[2]]
    tensors = {name: values.tolist() for name, values in (outcome.logits | outcome.weights).items()}
    return outcome.status, outcome.stop_reason, outcome.selected_epoch, history, tensors


def test_a_rules_result_is_the_same_alone_and_shared(new_trial):
    shared = finish(new_trial())
    assert len({len(outcome.histories[2]) for outcome in shared.values()}) > 1
    for rule in RULES:
        assert essence(finish(new_trial([rule]))[rule]) == essence(shared[rule])


@pytest.mark.parametrize("max_epochs", [6, 30])
def test_patience_returns_the_weights_of_its_best_epoch_also_at_the_cap(new_trial, max_epochs):
    outcome = finish(new_trial([Patience(7)], max_epochs=max_epochs))[Patience(7)]
    best = 1 + int(np.argmin([epoch.val_loss for epoch in outcome.histories[2][1:]]))
    assert outcome.selected_epoch == best < len(outcome.histories[2]) - 1
    assert outcome.stop_reason == ("max_epochs" if max_epochs == 6 else "patience")
    assert essence(outcome)[-1] == essence(finish(new_trial([Fixed(best)]))[Fixed(best)])[-1]


@pytest.mark.parametrize(("rates", "is_average"), [([0.003] * 4, False), ([0.03] * 19 + [1], True)])
def test_settled_returns_the_mean_unless_it_lags_behind_the_last_weights(new_trial, rates, is_average):
    trial, seen = new_trial([Settled(churn=1e-9)], max_epochs=len(rates)), []
    for rate in rates:
        trial.cell = replace(trial.cell, learning_rate=rate)
        outcomes = trial.train_epoch()
        seen.append(flat(trial.model))
    mean = np.average(seen, axis=0, weights=[t * (t + 1) * (t + 2) for t in range(1, len(rates) + 1)])
    assert outcomes[0].averaged == is_average
    trial.model.load_state_dict(outcomes[0].weights)
    np.testing.assert_allclose(flat(trial.model), mean if is_average else seen[-1], atol=1e-4)


def test_churn_is_one_from_the_classes_shares_to_sure_right_answers():
    targets = torch.tensor([0, 0, 0, 1, 2])
    oracle, examples = torch.nn.Linear(3, 3), Examples.held(torch.eye(3)[targets], targets)
    oracle.load_state_dict({"weight": 100 * torch.eye(3), "bias": torch.zeros(3)})
    average = Average(oracle, examples, 0, 0, Hardware(torch.device("cpu")))
    assert [average.add(oracle), average.add(oracle)] == pytest.approx([1, 0])


def test_settled_reads_no_validation_data(new_trial):
    splits, rule = new_trial.splits, RULES[-1]
    targets = splits.targets.copy()
    targets[splits.rows["val"]] = np.roll(targets[splits.rows["val"]], 1)
    shuffled, original = finish(new_trial([rule], splits=replace(splits, targets=targets))), finish(new_trial([rule]))
    assert (original[rule].stop_reason, rule.needs_validation) == ("settled", False)
    assert essence(shuffled[rule])[-1] == essence(original[rule])[-1]


def test_a_retry_still_shows_where_a_finished_rule_fires(new_trial):
    rule, retry = RULES[-1], new_trial([RULES[-1], Fixed(20)], finished=RULES[-1:])
    history = finish(retry)[Fixed(20)].histories[2]
    assert rule.stop_epoch(history) == len(finish(new_trial([rule]))[rule].histories[2]) - 1
    assert np.isnan(history[-1].churn)


def test_measuring_never_touches_training(new_trial):
    with_statistics, without = new_trial([Fixed(3)]), new_trial([Fixed(3)], batchnorm_images=0)
    returned = [finish(trial)[Fixed(3)].weights["1.1.running_mean"] for trial in (with_statistics, without)]
    torch.testing.assert_close(with_statistics.model.state_dict(), without.model.state_dict(), atol=0, rtol=0)
    assert torch.equal(returned[1], without.model.state_dict()["1.1.running_mean"])
    assert not torch.equal(*returned)


def test_a_trial_continued_from_its_state_ends_as_an_uninterrupted_one(new_trial):
    first, file = new_trial(), io.BytesIO()
    assert not first.train_epoch() + first.train_epoch()
    torch.save(first.state_dict(), file)
    second = new_trial()
    second.resume(torch.load(io.BytesIO(file.getvalue())))
    assert len(second.history) == 3
    expected = finish(new_trial())
    assert {rule: essence(end) for rule, end in finish(second).items()} == {r: essence(e) for r, e in expected.items()}


def test_a_rule_added_after_a_checkpoint_sees_training_from_the_start(new_trial):
    first = new_trial([Fixed(4)])
    first.train_epoch()
    second = new_trial([Fixed(4), Fixed(1)])
    second.resume(first.state_dict())
    assert len(second.history) == 1


def test_a_dead_network_is_stopped_early_and_is_collapsed_even_where_a_rule_fired_first(new_trial):
    outcomes = finish(new_trial([Fixed(2), Fixed(15)], "tests.support.networks:dead"))
    assert [(end.status, end.stop_reason, len(end.histories[2]) - 1) for end in outcomes.values()] == [
        ("collapsed", "fixed", 2),
        ("collapsed", "collapsed", 5),
    ]


def test_a_loss_that_is_not_finite_ends_the_trial_at_once(new_trial):
    outcomes = finish(new_trial(architecture="tests.support.networks:exploding"))
    assert {(end.status, len(end.histories[2]) - 1) for end in outcomes.values()} == {("diverged", 1)}


def test_training_on_validation_too_leaves_no_validation_score(new_trial):
    trial = new_trial([Fixed(1)], trained_on="train+val")
    outcome = finish(trial)[Fixed(1)]
    assert (len(trial.train), list(outcome.logits)) == (80, ["test"])
    assert np.isnan(outcome.histories[2][-1].val_loss)


def test_the_test_labels_change_nothing(new_trial):
    splits = new_trial.splits
    targets = splits.targets.copy()
    targets[splits.rows["test"]] = np.roll(targets[splits.rows["test"]], 1)
    shuffled, original = finish(new_trial(splits=replace(splits, targets=targets))), finish(new_trial())
    assert [essence(shuffled[rule]) for rule in RULES] == [essence(original[rule]) for rule in RULES]


def test_a_finished_trial_gives_its_memory_back_without_waiting_for_the_garbage_collector(new_trial):
    finish(new_trial([Fixed(1)], "resnet18"))  # the first in a process is held by the frames of PyTorch's lazy imports
    gc.disable()
    try:
        trial = new_trial([Fixed(2)], "resnet18")
        finish(trial)
        parts = [weakref.ref(part) for part in (trial.learner, trial.learner.optimizer, trial.model, trial.copy)]
        del trial
        assert [part() for part in parts] == [None] * 4
    finally:
        gc.enable()
