from functools import partial

import pytest

from raytrain.models.architectures import Shape
from raytrain.models.footprint import measure, shapes_only
from raytrain.models.member import Member
from raytrain.models.scratch import build_network

SHAPE = Shape(2, 3, 80)


@pytest.mark.parametrize(
    "build", [partial(build_network, "aoctnet"), partial(build_network, "resnet18"), partial(Member, "densenet121")]
)
def test_a_network_without_values_measures_the_same_as_a_real_one(build):
    with shapes_only():
        model = build(SHAPE)
        footprint = measure(model, SHAPE)
    assert all(parameter.is_meta for parameter in model.parameters())
    assert footprint == measure(build(SHAPE), SHAPE)
