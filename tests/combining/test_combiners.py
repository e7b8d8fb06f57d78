import numpy as np
import pytest
from scipy.special import expit, logit, softmax

from raytrain.combining import HardVote, SoftVote, Stack, progressive_validation
from raytrain.training.recipes import Recipe
from raytrain.training.stack import fit_stack


def binary(**chances):
    return {member: logit(np.array(values))[:, None] for member, values in chances.items()}


def test_a_soft_vote_averages_probabilities_and_a_hard_vote_counts_heads():
    logits = binary(a=[0.6, 0.1], b=[0.6, 0.2], c=[0.01, 0.9])
    assert SoftVote(list("abc")).probabilities(logits)[:, 1] == pytest.approx([1.21 / 3, 0.4])
    assert HardVote(list("abc")).probabilities(logits)[:, 1] == pytest.approx([2 / 3, 1 / 3])
    assert HardVote(list("abc")).choices(logits).tolist() == [1, 0]


def test_a_tied_hard_vote_goes_to_the_soft_vote_among_the_tied_classes():
    assert HardVote(list("ab")).choices(binary(a=[0.9, 0.6], b=[0.4, 0.1])).tolist() == [1, 0]
    logits = {"a": np.log([[0.5, 0.01, 0.49]]), "b": np.log([[0.01, 0.55, 0.44]])}
    assert HardVote(list("ab")).choices(logits).tolist() == [1]


def test_the_stack_is_a_neuron_over_the_logits():
    logits = {"a": np.array([[1.0]]), "b": np.array([[-2.0]])}
    assert Stack(["b", "a"], [[0.5, 3]], [0.25]).probabilities(logits)[0, 1] == pytest.approx(expit(2.25))


def test_the_vote_is_of_the_best_members_not_the_first_and_the_smallest_on_a_tie():
    scores = {"a": 0.5, "b": 0.7, "c": 0.8, "d": 0.6, "cb": 0.9, "cbd": 0.9, "cbda": 0.85}
    vote, curve = progressive_validation(SoftVote, list("abcd"), lambda vote: scores["".join(vote.members)])
    assert (vote.members, curve) == (["c", "b"], [0.8, 0.9, 0.9, 0.85])


def stack_for(outputs, epochs):
    random = np.random.default_rng(0)

    def labelled():
        targets = random.integers(max(2, outputs), size=200)
        signal = np.eye(max(2, outputs))[targets][:, -outputs:] - 0.5
        noise = random.normal(size=(2, 200, outputs))
        return {"good": np.float32(2 * signal + noise[0]), "noise": np.float32(3 * noise[1])}, targets

    train, val = labelled(), labelled()
    settings = {"recipe": Recipe(batch_size=32), "learning_rate": 0.01, "metric": "accuracy", "seed": 0}
    return *fit_stack(["good", "noise"], train, val, epochs=epochs, **settings), val


def test_the_stack_starts_at_equal_weights():
    stack, _, (logits, _) = stack_for(outputs=3, epochs=0)
    assert stack.probabilities(logits) == pytest.approx(
        softmax((logits["good"] + logits["noise"]) / 2, axis=1), abs=1e-6
    )


@pytest.mark.parametrize("outputs", [1, 3])
def test_the_stack_learns_to_discount_a_useless_member_and_keeps_its_best_checkpoint(outputs):
    stack, history, (logits, targets) = stack_for(outputs, epochs=15)
    assert abs(stack.weight[0][outputs]) < 0.3 * stack.weight[0][0]
    assert np.mean(stack.choices(logits) == targets) == max(epoch.val_accuracy for epoch in history)
