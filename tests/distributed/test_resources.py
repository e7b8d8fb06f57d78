import pytest

from raytrain.config.schema import ResourceSettings
from raytrain.distributed.resources import Node, Request
from raytrain.errors import InputError
from raytrain.models.architectures import Shape
from raytrain.models.footprint import measure, shapes_only
from raytrain.models.member import Member
from raytrain.models.scratch import build_network

GIGABYTE = 2**30
LAPTOP = Node(cpus=8, gpus=0, memory_bytes=12 * GIGABYTE, gpu_bytes=0)
GPU_NODE = Node(cpus=4, gpus=1, memory_bytes=16 * GIGABYTE, gpu_bytes=24 * GIGABYTE)


def request(node, architecture, planned=360, **settings):
    shape = Shape(4, 1, 100)
    return node.request(measure(build_network(architecture, shape), shape), 128, planned, ResourceSettings(**settings))


def test_small_networks_share_a_gpu_and_large_ones_get_their_own():
    assert (request(GPU_NODE, "aoctnet"), request(GPU_NODE, "vgg11")) == (Request(1, 0.25), Request(1, 1.0))
    assert request(GPU_NODE, "aoctnet", gpus_per_trial=0) == Request(1, 0)


def test_a_few_trials_spread_over_the_cards_before_they_share_one():
    four_cards = Node(cpus=48, gpus=4, memory_bytes=192 * GIGABYTE, gpu_bytes=24 * GIGABYTE)
    shares = [request(four_cards, "aoctnet", planned).gpus for planned in (2, 4, 8, 12, 16, 360)]
    assert shares == [1, 1, 0.5, 0.5, 0.25, 0.25]


def test_a_share_of_a_small_card_holds_the_3_7_gigabytes_that_resnet18_was_measured_to_reserve():
    card = Node(cpus=4, gpus=1, memory_bytes=16 * GIGABYTE, gpu_bytes=16 * GIGABYTE)
    assert request(card, "resnet18") == Request(1, 0.5)


def test_a_trial_gets_more_threads_where_cores_would_idle_or_memory_run_out():
    assert [request(LAPTOP, "retinet", planned).cpus for planned in (360, 4, 1)] == [1, 2, 8]
    assert request(LAPTOP, "vgg19").cpus >= 4


@pytest.mark.parametrize(("name", "measured_bytes"), [("vgg16", 6.9e9), ("wide_resnet50_2", 4.7e9)])
def test_large_members_train_side_by_side_where_their_measured_memory_allows(name, measured_bytes):
    shape, machine = Shape(2, 3, 224), Node(cpus=2, gpus=0, memory_bytes=17 * GIGABYTE, gpu_bytes=0)
    with shapes_only():
        footprint = measure(Member(name, shape), shape)
    assert footprint.training_bytes(32) > measured_bytes
    assert machine.request(footprint, 32, 6, ResourceSettings()) == Request(1, 0)


def test_what_one_machine_can_never_give_is_refused():
    with pytest.raises(InputError, match="1 GPU and 1 CPU, but this machine has 8 CPUs and 0 GPUs"):
        LAPTOP.check_can_run(Request(1, 1), workers=1)
    with pytest.raises(InputError, match="3 workers"):
        LAPTOP.check_can_run(Request(4, 0), workers=3)
