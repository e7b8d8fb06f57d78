from copy import deepcopy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from raytrain.models.architectures import Shape
from raytrain.models.scratch import build_network
from raytrain.training.batchnorm import recompute_statistics
from raytrain.training.examples import Examples
from raytrain.training.hardware import Hardware
from raytrain.training.loop import Learner, batches
from raytrain.training.recipes import Recipe, derive_seed
from tests.support.networks import TINY

CPU = Hardware.choose("cpu", "fp32")


def made_up(count, num_classes=3):
    torch.manual_seed(0)
    targets = torch.cat([torch.arange(num_classes), torch.randint(2, (count - num_classes,))])
    return torch.randint(256, (count, 32, 32, 1), dtype=torch.uint8), targets


@pytest.mark.parametrize(
    ("recipe", "optimizer"),
    [
        (Recipe(batch_size=16), lambda weights: torch.optim.Adam(weights, 0.01)),
        (
            Recipe(batch_size=16, optimizer="adamw", weight_decay=0.1),
            lambda weights: torch.optim.AdamW(weights, 0.01, weight_decay=0.1),
        ),
        (
            Recipe(batch_size=16, optimizer="sgd", class_weights="balanced"),
            lambda weights: torch.optim.SGD(weights, 0.01, momentum=0.9),
        ),
    ],
)
def test_in_fp32_the_loop_matches_a_plain_pytorch_loop(recipe, optimizer):
    pixels, targets = made_up(40)
    model = build_network(TINY, Shape(3, 1, 32))
    for layer in (model[1][0], model[1][5]):
        layer.bias = None  # before BatchNorm its gradient is rounding noise, which Adam would amplify
    plain = deepcopy(model[1]).to(memory_format=torch.contiguous_format).train()
    stepper, examples = optimizer(plain.parameters()), Examples.held(pixels, targets)
    weight = 1 / targets.bincount() if recipe.class_weights == "balanced" else torch.ones(3)
    learner = Learner(model, recipe, targets.bincount(), CPU)
    for seed in range(3):
        signals = learner.train_epoch(examples, 0.01, seed)
        torch.manual_seed(derive_seed(seed, 0))
        total = hits = 0
        for batch in examples.shuffled(seed).split(16):
            logits = plain(pixels[batch].permute(0, 3, 1, 2).contiguous() / 255)
            loss = nn.functional.cross_entropy(logits, targets[batch], weight)
            stepper.zero_grad()
            loss.backward()
            stepper.step()
            total += loss.item() * weight[targets[batch]].sum() / weight[targets].sum()
            hits += (logits.argmax(1) == targets[batch]).sum().item()
        assert signals["train_loss"] == pytest.approx(float(total), rel=1e-4)
        assert signals["train_accuracy"] == hits / 40
    torch.testing.assert_close(model[1].state_dict(), plain.state_dict(), atol=1e-4, rtol=1e-3)


def test_one_logit_is_trained_with_binary_cross_entropy():
    inputs, targets, neuron = torch.randn(10, 4), torch.arange(10) % 2, nn.Linear(4, 1)
    expected = nn.functional.binary_cross_entropy_with_logits(neuron(inputs)[:, 0], targets.float()).item()
    signals = Learner(neuron, Recipe(), targets.bincount(), CPU).train_epoch(Examples.held(inputs, targets), 0.1, 0)
    assert signals["train_loss"] == pytest.approx(expected)


def test_a_last_batch_of_one_image_does_not_break_batchnorm():
    pixels, targets = made_up(17)
    model = build_network(TINY, Shape(3, 1, 32))
    Learner(model, Recipe(batch_size=8), targets.bincount(), CPU).train_epoch(Examples.held(pixels, targets), 0.01, 0)
    assert model[1][6].num_batches_tracked == 2


@given(st.integers(4, 200), st.integers(4, 40), st.sampled_from([2, 4]))
def test_batches_hold_every_image_once_and_none_is_too_small(count, size, smallest):
    parts = batches(torch.arange(count), size, smallest)
    assert torch.cat(parts).tolist() == list(range(count))
    assert all(len(part) == size for part in parts[:-1])
    assert smallest <= len(parts[-1]) < size + smallest


def test_recomputed_statistics_are_the_samples_with_dropout_off():
    inputs = 5 + 3 * torch.randn(256, 4, generator=torch.Generator().manual_seed(0))
    model = nn.Sequential(nn.Dropout(0.5), nn.BatchNorm1d(4)).train()
    recompute_statistics(model, Examples.held(inputs, torch.zeros(256)), CPU)
    torch.testing.assert_close(model[1].running_mean, inputs.mean(0))
    torch.testing.assert_close(model[1].running_var, inputs.var(0), rtol=0.03, atol=0)


def test_sgd_in_fp16_survives_a_first_step_that_the_scaler_skips():
    torch.manual_seed(0)
    inputs, targets, layer = 100 * torch.randn(8, 64), torch.arange(8) % 2, nn.Linear(64, 2)
    learner = Learner(layer, Recipe(optimizer="sgd"), targets.bincount(), Hardware.choose("cpu", "fp16"))
    for seed in range(20):
        torch.full((2, 64), 1e30)  # leaves this behind for the next allocation
        learner.train_epoch(Examples.held(inputs, targets), 1e-4, seed)
    assert learner.scaler.get_scale() < 2**16
    assert layer.weight.abs().max() < 1
