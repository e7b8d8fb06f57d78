from math import inf, nan

import pytest
from hypothesis import given
from hypothesis import strategies as st

from raytrain.errors import InputError
from raytrain.stopping import RULES, Entropy, Epoch, Fixed, Patience, Settled
from raytrain.stopping.health import at_chance, cause_of_death, status_of


def losses(*values):
    return [Epoch(0), *(Epoch(number, val_loss=value) for number, value in enumerate(values, start=1))]


def entropies(*values):
    return [Epoch(number, entropy=value) for number, value in enumerate(values)]


@pytest.mark.parametrize(
    ("history", "stop", "selected"),
    [
        (losses(3, 2, 2.5), None, 2),
        (losses(3, 2, 2.5, 2.4), 4, 2),
        (losses(3, 2, 2, 2), 4, 2),
        (losses(3, 4, 1, 2, 0.5), None, 5),
        (losses(nan, 2, inf, nan), 4, 2),
    ],
)
def test_patience_waits_for_a_strictly_lower_loss_and_returns_its_best_epoch(history, stop, selected):
    assert (Patience(2).stop_epoch(history), Patience(2).selected_epoch(history)) == (stop, selected)


@pytest.mark.parametrize(
    ("rule", "history", "stop"),
    [
        (Entropy(), entropies(4, 5, 5.5, 5.8, 5.95, 6.04, 6.05), 5),  # δ = 0.1
        (Entropy(), entropies(4, 5, 5.01), None),  # flat, but before α₀
        (Entropy(), entropies(4, 5, 5.01, 5.02), 3),
        (Entropy(), entropies(4, 4.1, 4.2, 6.2, 6.39), 4),  # the largest early change is the third
        (Entropy(), entropies(8, 7, 6.5, 6.2, 6.15), 4),  # falling counts too
        (Entropy(), entropies(4, 4.1, 4.2, 4.3, 9, 9.05), None),  # a later jump does not widen δ
        (Entropy(ratio=0.4), entropies(4, 5, 5.5, 5.8), 3),
        (Entropy(initial_fraction=0.05), entropies(4, 5, 5.5, 5.8, 5.95), 4),
        (Entropy(delta=0.02, min_epochs=1), entropies(4, 4.01), 1),
    ],
)
def test_entropy_stops_at_the_first_small_change_from_the_minimum_epoch(rule, history, stop):
    assert rule.stop_epoch(history) == stop


def test_entropy_takes_one_way_of_setting_delta():
    with pytest.raises(InputError, match="one of"):
        Entropy(ratio=0.2, delta=0.1)


def settling(shares, churns):
    signals = enumerate(zip(shares, churns, strict=True), start=1)
    return [Epoch(0), *(Epoch(number, loss_share=share, churn=churn) for number, (share, churn) in signals)]


@pytest.mark.parametrize(
    ("shares", "churns", "stop"),
    [
        ([0.8, 0.4, 0.3, 0.2, 0.1], [0.5, 0.06, 0.03, 0.02, 0.01], 5),  # the last three average 0.02
        ([0.8, 0.4, 0.3, 0.2, 0.1], [0.5, 0.1, 0.01, 0.1, 0.01], None),  # one quiet epoch is not enough
        ([0.4, 0.3], [0.01] * 2, None),
        ([1.0, 0.99, 0.99, 0.99, 0.99, 0.99], [0.001] * 6, None),  # a plateau at chance
        ([0.95, 0.9, 0.8, 0.7, 0.6, 0.45], [0.01] * 6, 6),  # slow learning is waited for
        ([0.9, 0.8, 0.71, 0.7, 0.7, 0.7, 0.7], [0.01] * 7, 6),  # hard data: 0.01 of 0.3 fell in the second half
        ([0.8, 0.4, 0.9, 0.9], [0.1, 0.01, 0.01, 0.01], 4),  # a spike does not undo what was learnt
        ([0.4, nan, nan], [0.01, nan, nan], None),
    ],
)
def test_settled_stops_when_answers_are_still_and_the_loss_has_halved_or_finished_falling(shares, churns, stop):
    assert Settled().stop_epoch(settling(shares, churns)) == stop


def test_fixed_stops_at_its_budget():
    assert [Fixed(3).stop_epoch(losses(*[1] * count)) for count in (2, 3, 4)] == [None, 3, 3]


@given(st.lists(st.floats(0, 8), min_size=2, max_size=25), st.sampled_from(list(RULES.values())))
def test_what_comes_after_a_rule_has_fired_changes_nothing(values, kind):
    history = [Epoch(n, val_loss=v, entropy=v, loss_share=v / 8, churn=v / 100) for n, v in enumerate(values)]
    stop = kind().stop_epoch(history)
    for length in range(2, len(history) + 1):
        assert kind().stop_epoch(history[:length]) == (stop if stop and stop < length else None)


def history(*spreads):
    """A spread of NaN is an epoch whose loss was better than chance."""
    return [Epoch(0), *(Epoch(n, train_loss=1.1, output_spread=s) for n, s in enumerate(spreads, start=1))]


def test_a_twitch_of_a_dead_network_is_no_recovery():
    assert status_of(history(0, 0.03, 0, 0), selected_epoch=2) == "collapsed"
    assert status_of(history(0, nan, 0, 0), selected_epoch=2) == "ok"
    assert status_of(history(0.1, 0.1, 0), selected_epoch=2) == "ok"
    assert cause_of_death(history(0, 0.03, 0, 0, 0)) == "collapsed"


def test_collapse_has_to_last_and_divergence_does_not():
    assert cause_of_death(history(0, 0, 0, 0)) is None
    assert cause_of_death(history(0, 0, 0, 0, 0)) == "collapsed"
    assert cause_of_death(history(0, 0, nan, 0, 0, 0)) is None
    assert cause_of_death(history(0, 0, 0, 0, 0.01)) is None
    assert cause_of_death(history(*[nan] * 9)) is None
    assert cause_of_death([Epoch(0), Epoch(1, train_loss=inf)]) == "diverged"


def test_chance_is_the_loss_of_the_class_shares():
    assert at_chance(0.99)
    assert not at_chance(0.92)
