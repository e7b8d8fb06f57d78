import io
from copy import deepcopy
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torchvision.transforms import RandomResizedCrop

from raytrain.models.architectures import Shape
from raytrain.models.member import Member
from raytrain.stopping import Epoch, Fixed, Settled
from raytrain.training.augmentation import augmented
from raytrain.training.examples import Examples
from raytrain.training.hardware import Hardware
from raytrain.training.loop import Learner, snapshot
from raytrain.training.recipes import Augmentation, MemberRecipe, derive_seed
from raytrain.training.schedule import best_epoch, cosine_rate, plateau_rate
from raytrain.training.two_stage import MemberImages, TwoStages
from tests.support.images import write_cache

CPU = Hardware.choose("cpu", "fp32")


@pytest.fixture
def new_training(tmp_path):
    splits = write_cache(tmp_path / "32.npy", num_classes=2)
    write_cache(tmp_path / "37.npy", num_classes=2, size=37)

    def make(name="test_resnet", **settings):
        torch.manual_seed(0)
        recipe = MemberRecipe(
            **{"head_epochs": 4, "finetune_epochs": 3, "feature_views": 2, "batch_size": 16} | settings
        )
        images = MemberImages(splits, tmp_path / "32.npy", tmp_path / "37.npy")
        return TwoStages(Member(name, Shape(2, 1, 32)), recipe, images, "accuracy", 5, CPU)

    return make


def epochs_of(training):
    while not training.is_over:
        training.outcomes = training.train_epoch()
        yield training.histories[max(training.histories)][-1]


def test_stage_one_leaves_each_backbone_weight_and_buffer_untouched(new_training):
    training = new_training()
    backbone, head, epochs = snapshot(training.model.backbone), snapshot(training.model.head), epochs_of(training)
    for _ in range(4):
        next(epochs)
    assert any("running_mean" in name for name in backbone)
    torch.testing.assert_close(training.model.backbone.state_dict(), backbone, atol=0, rtol=0)
    assert not torch.equal(training.model.head[0].weight, head["0.weight"])
    next(epochs)
    assert not torch.equal(training.model.backbone[1].conv1[0].weight, backbone["1.conv1.0.weight"])


class Frozen(nn.Module):
    def __init__(self, backbone):
        super().__init__()
        self.run = backbone.eval().requires_grad_(False).__call__

    def forward(self, pixels):
        return self.run(pixels)


def test_cached_and_uncached_stage_one_agree_on_the_same_views(new_training):
    training = new_training(finetune_epochs=0, optimizer="sgd", schedule="plateau")
    model = deepcopy(training.model)
    learner = Learner(nn.Sequential(Frozen(model.backbone), model.head), training.recipe, torch.ones(2), CPU)
    uncached = [
        learner.train_epoch(training.view("head", (epoch - 1) % 2), 1e-3, derive_seed(5, 1, epoch))["train_loss"]
        for epoch in range(1, 5)
    ]
    for _ in range(4):
        training.advance()
    assert [epoch.train_loss for epoch in training.histories[1][1:]] == pytest.approx(uncached, rel=1e-4)
    torch.testing.assert_close(training.model.head.state_dict(), model.head.state_dict(), atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize(("views", "passes"), [(1, 1), (3, 3), (30, 4)])
def test_the_backbone_runs_once_per_view_in_stage_one(new_training, views, passes):
    training, seen = new_training(finetune_epochs=0, feature_views=views), []
    training.model.backbone.register_forward_hook(lambda _, inputs, __: seen.append(len(inputs[0])))
    list(epochs_of(training))
    assert sum(seen) == 60 * passes + 20 + 100  # and each image once more, for its recorded logits


@pytest.mark.parametrize(("rate", "stage"), [(0.01, 2), (1e3, 1), (1e30, 1)])
def test_the_best_checkpoint_of_both_stages_is_kept_even_if_stage_two_ruins_the_network(new_training, rate, stage):
    training, states = new_training(finetune_epochs=6, finetune_learning_rate=rate), []
    for epoch in epochs_of(training):
        if np.isfinite(epoch.val_loss):
            place = max(training.histories), epoch.epoch
            states.append((epoch.val_accuracy, -epoch.val_loss, place, snapshot(training.model)))
    accuracy, _, place, state = max(states, key=lambda entry: entry[:2])
    (outcome,) = training.outcomes
    assert (outcome.selected_stage, outcome.selected_epoch) == place == (stage, place[1])
    torch.testing.assert_close(training.model.state_dict(), state, atol=0, rtol=0)
    assert np.mean((outcome.logits["val"][:, 0] > 0) == training.plain["val"].targets.numpy()) == accuracy


def test_where_the_score_is_undefined_the_lowest_validation_loss_is_kept():
    history = [Epoch(0), Epoch(1, val_loss=0.9), Epoch(2, val_loss=0.2), Epoch(3, val_loss=0.4)]
    assert best_epoch(history, "auc").epoch == 2


def test_the_rate_of_stage_two_rises_step_by_step_and_falls_from_the_head_down(new_training):
    settings = {"head_epochs": 0, "finetune_learning_rate": 0.08, "schedule": "plateau", "batch_size": 15}
    training, rates = new_training("test_convnext", warmup_epochs=2, layer_decay=0.5, **settings), []

    def note(optimizer, *_):
        rates.append({p: float(group["lr"]) for group in optimizer.param_groups for p in group["params"]})

    with register_optimizer_step_pre_hook(note):
        list(epochs_of(training))
    model = training.model
    assert [step[model.head[0].weight] for step in rates] == pytest.approx([*np.arange(1, 9) / 100, *[0.08] * 4])
    assert rates[-1].keys() == set(model.parameters())
    blocks = [stage.blocks[0].conv_dw.weight for stage in model.backbone[1].stages]
    assert all(rates[-1][lower] <= rates[-1][upper] / 2 for lower, upper in pairwise(blocks))


@pytest.mark.parametrize(
    ("name", "given", "rate"),
    [
        ("test_resnet", None, 3e-4),
        ("test_convnext", None, 5e-5),
        ("test_vit", None, 5e-5),
        ("test_nfnet", None, 1e-4),
        ("test_convnext", 0.5, 0.5),
    ],
)
def test_stage_two_starts_slower_without_batchnorm_unless_a_rate_is_given(new_training, name, given, rate):
    training = new_training(name, head_epochs=0, finetune_learning_rate=given)
    assert next(epochs_of(training)).learning_rate == rate


def test_a_rule_ends_stage_two_and_not_stage_one(new_training):
    training = new_training(stopper=Fixed(2))
    assert [epoch.epoch for epoch in epochs_of(training)] == [1, 2, 3, 4, 1, 2]


@pytest.mark.parametrize("after", [3, 4, 6])
def test_a_member_continued_from_its_state_ends_as_an_uninterrupted_one(new_training, after):
    whole, file = new_training(), io.BytesIO()
    for count, _ in enumerate(epochs_of(whole), start=1):
        if count == after:
            torch.save(whole.state_dict(), file)
    continued = new_training()
    continued.resume(torch.load(io.BytesIO(file.getvalue())))
    assert len(list(epochs_of(continued))) == 7 - after
    np.testing.assert_equal(continued.outcomes[0].logits, whole.outcomes[0].logits)


def test_settled_ends_stage_two_at_the_same_epoch_after_an_interruption(new_training):
    settings = {"stopper": Settled(), "finetune_epochs": 60, "finetune_learning_rate": 0.003}
    whole, continued, file = new_training(**settings), new_training(**settings), io.BytesIO()
    for count, _ in enumerate(epochs_of(whole), start=1):
        if count == 6:
            torch.save(whole.state_dict(), file)
    continued.resume(torch.load(io.BytesIO(file.getvalue())))
    assert whole.stop_reason(2) == "settled"
    assert [epoch.churn for epoch in epochs_of(continued)] == [epoch.churn for epoch in whole.histories[2][3:]]


def accuracies(values):
    return [Epoch(0), *(Epoch(number, val_accuracy=value) for number, value in enumerate(values, start=1))]


def test_the_plateau_schedule_takes_falling_accuracy_for_no_progress():
    assert plateau_rate(1, accuracies(np.linspace(0.5, 0.9, 25)), "accuracy") == 1
    falling = np.linspace(0.9, 0.5, 25)
    rates = [plateau_rate(1, accuracies(falling[:count]), "accuracy") for count in (10, 11, 20, 21)]
    assert rates == pytest.approx([1, 0.1, 0.1, 0.01])


def test_cosine_annealing_is_pytorchs():
    optimizer = torch.optim.SGD([torch.zeros(1)], 0.1)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 8)
    for done in range(8):
        assert cosine_rate(0.1, accuracies([0] * done), 8) == pytest.approx(schedule.get_last_lr()[0])
        optimizer.step()
        schedule.step()


def views_of_a_ramp(augmentation, count):
    """Red rises from left to right and green from top to bottom, so a view shows where it was cut."""
    ramp = torch.arange(256, dtype=torch.uint8)
    image = torch.stack([ramp.expand(256, -1), ramp[:, None].expand(-1, 256), ramp.expand(256, -1)], dim=2)
    examples = Examples(lambda positions: image.expand(len(positions), -1, -1, -1), torch.zeros(count))
    views = augmented(examples, augmentation, 16, seed=0).fetch(torch.arange(count))
    return (views[:, 0, -1, 0] - views[:, 0, 0, 0]) / 240, (views[:, -1, 0, 1] - views[:, 0, 0, 1]) / 240


def test_crops_are_distributed_as_torchvisions_and_half_are_mirrored():
    widths, heights = views_of_a_ramp(Augmentation(min_crop_area=0.08), 600)
    torch.manual_seed(0)
    theirs = [RandomResizedCrop.get_params(torch.empty(1, 256, 256), (0.08, 1), (3 / 4, 4 / 3)) for _ in range(2000)]
    expected = np.percentile([height * width / 256**2 for _, _, height, width in theirs], [10, 50, 90])
    assert np.percentile(widths.abs() * heights, [10, 50, 90]) == pytest.approx(expected, abs=0.04)
    assert 0.43 < (widths < 0).float().mean() < 0.57
    assert (heights > 0).all()


def test_augmentation_can_be_turned_off():
    off = replace(Augmentation(), min_crop_area=1, horizontal_flip=False)
    torch.testing.assert_close(torch.cat(views_of_a_ramp(off, 20)), torch.ones(40), atol=1e-4, rtol=0)
