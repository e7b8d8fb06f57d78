import pytest
import timm
import torch
import torchvision
from safetensors.torch import load_file
from torch import nn

from raytrain.config import load_settings
from raytrain.config.schema import PAPER_ARCHITECTURES, PAPER_MEMBERS
from raytrain.errors import InputError
from raytrain.models.architectures import ARCHITECTURES, Shape
from raytrain.models.member import Member
from raytrain.models.scratch import build_network
from raytrain.stopping import Entropy, Patience
from raytrain.training.examples import Examples
from raytrain.training.hardware import Hardware
from raytrain.training.loop import Learner
from raytrain.training.recipes import Cell, Recipe
from raytrain.units import TrialUnit
from raytrain.units.preflight import check_networks
from tests.support.runs import write_weights

PAPER = Shape(num_classes=4, in_channels=1, image_size=100)


def assert_a_step_moves_every_layer(model, shape):
    pixels = torch.randint(256, (4, shape.image_size, shape.image_size, shape.in_channels), dtype=torch.uint8)
    targets = torch.arange(4) % shape.num_classes
    layers = [layer for layer in model.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
    before = [layer.weight.clone() for layer in layers]
    learner = Learner(model, Recipe(), targets.bincount(), Hardware.choose("cpu"))
    for seed in range(2):  # timm's residual branches start at zero, and get no gradient in the first step
        assert learner.train_epoch(Examples.held(pixels, targets), 1e-5, seed)["train_loss"] < 100
    assert not any(torch.equal(layer.weight, weight) for layer, weight in zip(layers, before, strict=True))


@pytest.mark.parametrize("name", [*PAPER_ARCHITECTURES, "timm:test_efficientnet", "tests.support.networks:Viewing"])
@pytest.mark.heavy
def test_every_architecture_trains(name):
    assert_a_step_moves_every_layer(build_network(name, PAPER), PAPER)


@pytest.mark.parametrize(("name", "count"), [("deepoct", 1_523_206), ("aoctnet", 16_636), ("octnet", 1_855_300)])
def test_the_small_networks_have_their_published_sizes(name, count):
    assert sum(parameter.numel() for parameter in ARCHITECTURES[name](PAPER).parameters()) == count


@pytest.mark.parametrize("name", ["alexnet", "vgg11", "vgg13", "vgg16", "vgg19"])
def test_convolutions_compute_what_torchvisions_do(name):
    network = ARCHITECTURES[name](Shape(2, 3, 64))
    ours = network[: next(index for index, layer in enumerate(network) if isinstance(layer, nn.Flatten))]
    with torch.device("meta"):
        theirs = torchvision.models.get_model(name).features
    theirs.load_state_dict(dict(zip(theirs.state_dict(), ours.state_dict().values(), strict=True)), assign=True)
    images = torch.randn(1, 3, 64, 64)
    assert torch.equal(ours(images), theirs(images))


def check(architecture, rule, shape):
    return check_networks(
        [TrialUnit.of(Cell(architecture, 0.1, 0, 0, "train"), [rule], load_settings("grid"))], {}, shape
    )


@pytest.mark.parametrize(
    ("architecture", "shape", "message"),
    [
        ("deepoct", Shape(4, 1, 64), "64×64 images are too small for deepoct"),
        ("octnet", Shape(4, 1, 32), "too small for octnet"),
        ("alexnet", Shape(4, 3, 32), "too small for alexnet"),
        ("resnet81", PAPER, "Did you mean resnet18"),
        ("timm:resnot18", PAPER, "Did you mean resnet18"),
        ("no.such.module:factory", PAPER, "Cannot import"),
        ("tests.support.networks:one_node", PAPER, r"logits of shape \(2, 4\), not \(2, 1\)"),
        ("tests.support.networks:one_node", Shape(2, 1, 32), "cannot watch .* one node"),
        ("tests.support.networks:convolutional", PAPER, "cannot watch .* no fully connected layer"),
    ],
)
def test_a_network_that_cannot_work_is_refused_with_the_reason(architecture, shape, message):
    with pytest.raises(InputError, match=message):
        check(architecture, Entropy(), shape)


def test_a_network_needs_no_watched_layer_under_other_rules():
    name = "tests.support.networks:convolutional"
    assert check(name, Patience(), PAPER)[name].multiplications == 98 * 98 * 4 * 9


@pytest.mark.parametrize("name", PAPER_MEMBERS)
@pytest.mark.heavy
def test_every_member_of_the_paper_builds_and_steps(name):
    shape = Shape(2, 1, 96)
    model = Member(f"{name}.tv_in1k", shape)
    widths = [layer.out_features for layer in model.head if isinstance(layer, nn.Linear)]
    assert widths == {"vgg16": [128, 1], "densenet161": [512, 64, 1]}.get(name, [256, 64, 1])
    assert_a_step_moves_every_layer(model, shape)


def test_a_backbone_is_timms_with_the_weights_own_normalisation(tmp_path):
    weights = write_weights(tmp_path, "test_resnet")
    theirs = timm.create_model("test_resnet").eval()
    theirs.load_state_dict(load_file(weights))
    theirs.reset_classifier(0)
    normalise = torchvision.transforms.Normalize(theirs.pretrained_cfg["mean"], theirs.pretrained_cfg["std"])
    grey = torch.randint(256, (2, 32, 32, 1), dtype=torch.uint8)
    expected = theirs(normalise(grey.permute(0, 3, 1, 2).expand(-1, 3, -1, -1) / 255))
    torch.testing.assert_close(Member("test_resnet", Shape(3, 1, 32), weights).backbone.eval()(grey), expected)


def test_another_models_weights_are_refused_not_left_random(tmp_path):
    with pytest.raises(InputError, match="does not hold weights for timm's test_resnet"):
        Member("test_resnet", Shape(2, 3, 32), write_weights(tmp_path, "test_vit"))
