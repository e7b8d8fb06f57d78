import math

import pytest
import torch
from torch import nn

from raytrain import WeightEntropy
from raytrain.errors import InputError
from raytrain.stopping.weight_entropy import histogram_entropy


@pytest.mark.parametrize(
    ("values", "bits"),
    [
        ([3.0] * 10, 0),
        (range(-8, 8), 4),
        ([0.5], 1),
        ([-0.25], -(0.25 * math.log2(0.25) + 0.75 * math.log2(0.75))),
        ([0.5, 1.5], 1.5),
        ([0.5, 1.5, 1e15, 2e15], 2.25),
    ],
)
def test_values_are_shared_between_their_two_nearest_bins(values, bits):
    assert histogram_entropy(torch.tensor(values, dtype=torch.float64), 1.0) == pytest.approx(bits)


@pytest.mark.parametrize(
    ("fill", "bits"),
    [(nn.init.normal_, math.log2(8 * math.sqrt(2 * math.pi * math.e))), (nn.init.uniform_, math.log2(8 * 12**0.5))],
)
def test_a_large_layer_has_its_distributions_entropy(fill, bits):
    torch.manual_seed(0)
    layer = nn.Linear(1000, 1000)
    fill(layer.weight)
    assert WeightEntropy(layer).initial == pytest.approx(bits, abs=0.04)


def test_doubling_the_first_layers_weights_adds_a_bit():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(500, 500), nn.Linear(500, 2))
    nn.init.normal_(model[0].weight)
    entropy = WeightEntropy(model)
    model[0].weight.data *= 2
    assert entropy() - entropy.initial == pytest.approx(1, abs=0.01)


def test_measuring_leaves_the_weights_alone():
    layer = nn.Linear(8, 8).double()
    before = layer.weight.clone()
    WeightEntropy(layer)()
    assert torch.equal(layer.weight, before)


def test_weights_that_are_not_finite_have_no_entropy():
    assert math.isnan(histogram_entropy(torch.tensor([1, math.nan]), 1.0))
    assert math.isnan(histogram_entropy(torch.tensor([1, math.inf]), 1.0))


@pytest.mark.parametrize(("model", "reason"), [(nn.Conv2d(1, 2, 3), "no fully"), (nn.Linear(4, 1), "one node")])
def test_a_network_without_a_layer_to_watch_is_refused(model, reason):
    with pytest.raises(InputError, match=reason):
        WeightEntropy(model)
