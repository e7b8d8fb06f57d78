import math
import time
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch

from raytrain.models.architectures import Shape
from raytrain.models.classifier import Classifier, Resize
from raytrain.training.augmentation import augmented
from raytrain.training.candidate import CandidateTraining
from raytrain.training.examples import Examples
from raytrain.training.hardware import Hardware
from raytrain.training.linear_head import choose_strength, fit_head
from raytrain.training.recipes import Augmentation, CandidateRecipe
from tests.support.images import write_cache


@pytest.fixture
def new_training(tmp_path):
    splits = replace(write_cache(tmp_path / "pixels.npy", 150), patients=np.arange(150) // 2)

    def make(deadline=math.inf, splits=splits, **settings):
        torch.manual_seed(0)
        recipe = CandidateRecipe(image_size=24, images=90, learning_rate=1e-3, class_weights="balanced", **settings)
        model, hardware = Classifier("test_resnet", Shape(3, 1, 32), 24), Hardware.choose("cpu", "fp32")
        return CandidateTraining(model, recipe, splits, tmp_path / "pixels.npy", "key", 0, hardware, deadline)

    make.splits = splits
    return make


def finish(training):
    while not (outcomes := training.train_epoch()):
        pass
    return outcomes[0]


def test_a_frozen_head_answers_for_validation_before_it_learns_from_it(new_training):
    splits, original = new_training.splits, finish(new_training())
    targets = splits.targets.copy()
    targets[splits.rows["val"]] = np.roll(targets[splits.rows["val"]], 1)
    shuffled = finish(new_training(splits=replace(splits, targets=targets)))
    np.testing.assert_array_equal(shuffled.logits["val"], original.logits["val"])
    assert not np.allclose(shuffled.logits["test"], original.logits["test"])
    assert original.facts["scores"] != shuffled.facts["scores"]


@pytest.mark.parametrize("scale", [1e-4, 1, 100])
def test_the_head_learns_whatever_the_scale_of_the_features(scale):
    model, targets = Classifier("test_resnet", Shape(3, 1, 32), 32).eval(), np.arange(300) % 3
    features = np.random.default_rng(0).normal(size=(300, model.head.in_features)).astype(np.float32)
    features[np.arange(300), targets] += 6
    learnt = scale * features[:200], targets[:200]
    fit_head(model, *learnt, choose_strength(*learnt, np.arange(200) // 2, True), True)
    assert (model.classify(torch.tensor(scale * features[200:])).argmax(dim=1).numpy() == targets[200:]).mean() > 0.95


def test_features_are_computed_once(new_training):
    first, second, seen = finish(new_training()), new_training(), []
    second.model.backbone.register_forward_hook(lambda _, inputs, __: seen.append(len(inputs[0])))
    np.testing.assert_array_equal(finish(second).logits["test"], first.logits["test"])
    assert sum(seen) == 32  # to time the backbone


def test_a_candidate_that_is_late_is_pruned_and_still_tells_its_speed(new_training):
    outcome = finish(new_training(time.time() - 1))
    assert (outcome.status, outcome.stop_reason, outcome.logits) == ("pruned", "out of time", {})
    assert outcome.facts["seconds_per_image"] > 0


def test_fine_tuning_ends_early_with_a_result_when_time_runs_short(new_training):
    training = new_training(epochs=50)
    assert not training.train_epoch() + training.train_epoch()
    training.deadline = time.time()
    (outcome,) = training.train_epoch()
    assert (outcome.status, outcome.stop_reason, outcome.selected_epoch) == ("ok", "out of time", 2)


def test_a_fine_tuning_continued_from_its_state_ends_as_an_uninterrupted_one(new_training):
    first, second = new_training(epochs=3, layer_decay=0.5), new_training(epochs=3, layer_decay=0.5)
    assert not first.train_epoch() + first.train_epoch()
    second.resume(deepcopy(first.state_dict()))
    np.testing.assert_array_equal(finish(second).logits["test"], finish(first).logits["test"])


def test_resizing_is_pytorchs_antialiased_one():
    pixels = torch.rand(2, 40, 40, 3) * 255
    expected = torch.nn.functional.interpolate(pixels.permute(0, 3, 1, 2), 18, mode="bilinear", antialias=True)
    torch.testing.assert_close(Resize(40, 18)(pixels), expected.permute(0, 2, 3, 1), atol=1e-3, rtol=0)


def test_turns_and_changes_of_intensity_keep_to_their_limits():
    ramp = (100 + torch.arange(33.0))[None, None, :, None].expand(300, 33, 33, 1)
    examples, still = Examples.held(ramp, torch.zeros(300)), Augmentation(min_crop_area=1, horizontal_flip=False)
    turned = augmented(examples, replace(still, rotation=20), 33, 0).fetch(torch.arange(300))[..., 0]
    angles = torch.atan2(turned[:, 17, 16] - turned[:, 15, 16], turned[:, 16, 17] - turned[:, 16, 15]).rad2deg()
    assert [angles.min(), angles.max()] == pytest.approx([-20, 20], abs=1)
    gains = augmented(examples, replace(still, intensity=0.2), 33, 0).fetch(torch.arange(300)).mean(dim=(1, 2, 3)) / 116
    assert [gains.min(), gains.max()] == pytest.approx([0.8, 1.2], abs=0.01)
