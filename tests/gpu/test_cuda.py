"""The CUDA path, against the CPU and against itself without graphs. Needs no Ray, MLflow or pydantic."""

import gc
import io
import math
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from raytrain.models.architectures import ARCHITECTURES, Shape
from raytrain.models.classifier import Classifier
from raytrain.models.footprint import measure
from raytrain.models.member import Member
from raytrain.models.scratch import build_network
from raytrain.stopping import Fixed
from raytrain.stopping.weight_entropy import histogram_entropy
from raytrain.training import examples
from raytrain.training.augmentation import augmented
from raytrain.training.examples import Examples
from raytrain.training.hardware import Hardware
from raytrain.training.loop import Learner, compute_outputs
from raytrain.training.recipes import Augmentation, CandidateRecipe, Cell, MemberRecipe, Recipe, TrialRecipe
from raytrain.training.trial import Trial
from raytrain.training.two_stage import MemberImages, TwoStages
from tests.support.images import write_cache
from tests.support.networks import TINY, slow

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def made_up(count, size=32, device="cuda"):
    pixels = torch.randint(256, (count, size, size, 1), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    return Examples.held(pixels, torch.arange(count, device=device) % 3)


def trained(model, data, precision="fp32", *, replayed=True, optimizer="adam"):
    """Five epochs with a short last batch and a change of rate. Returns the losses and the weights."""
    model = deepcopy(model).cuda()
    recipe = Recipe(batch_size=16, optimizer=optimizer, class_weights="balanced", max_gradient_norm=1)
    learner = Learner(model, recipe, data.targets.bincount(), Hardware.choose("cuda", precision))
    learner.uses_graphs &= replayed
    rates = [1e-2, 1e-2, 1e-2, 1e-3, 1e-3]
    return [learner.train_epoch(data, rate, seed)["train_loss"] for seed, rate in enumerate(rates)], model.state_dict()


@pytest.fixture
def replays(monkeypatch):
    calls, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: calls.append(1) or replay(graph))
    return calls


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("optimizer", ["adam", "adamw", "sgd"])
def test_replayed_steps_are_the_ordinary_ones_dropout_included(precision, optimizer, replays):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Dropout(0.5), nn.Linear(32, 3))
    data = Examples.held(torch.randn(70, 8), torch.arange(70, device="cuda") % 3)
    ordinary = trained(model, data, precision, replayed=False, optimizer=optimizer)
    assert not replays
    torch.testing.assert_close(trained(model, data, precision, optimizer=optimizer), ordinary)
    waits_for_the_scaler = (optimizer, precision) == ("sgd", "fp16")
    assert len(replays) == (0 if waits_for_the_scaler else 25 - 2)


def test_a_step_that_waits_for_the_device_or_runs_unknown_code_is_not_replayed(replays):
    waiting = build_network(TINY, Shape(3, 1, 32))
    waiting[1][1].momentum = None  # BatchNorm then reads its count of batches back
    for model in (waiting, nn.Sequential(waiting[0], slow(3, 1))):
        losses, _ = trained(model, made_up(20))
        assert losses[-1] < losses[0]
    assert not replays


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_architecture_is_replayed_and_predicts_as_on_the_cpu(architecture, replays):
    torch.manual_seed(0)
    model, data = build_network(architecture, Shape(3, 1, 100)).cuda(), made_up(24, 100)
    Learner(model, Recipe(batch_size=8), data.targets.bincount(), Hardware.choose("cuda")).train_epoch(data, 1e-5, 0)
    assert len(replays) == 2
    on_gpu = compute_outputs(model, data, Hardware.choose("cuda", "fp32"))
    on_cpu = compute_outputs(model.cpu(), made_up(24, 100, "cpu"), Hardware.choose("cpu", "fp32"))
    torch.testing.assert_close(on_gpu, on_cpu, atol=2e-5, rtol=1e-4)


def test_pixels_too_large_for_the_device_give_the_same_batches(monkeypatch):
    resident = made_up(50)
    monkeypatch.setattr(examples, "RESIDENT_SHARE_OF_GPU", 0)
    order = resident.shuffled(1)
    assert torch.equal(made_up(50).fetch(order), resident.fetch(order))


def test_augmentation_and_entropy_are_the_cpus():
    views = [augmented(made_up(9, 37, device), Augmentation(), 32, 4) for device in ("cuda", "cpu")]
    on_gpu, on_cpu = (view.fetch(view.positions()).cpu() for view in views)
    torch.testing.assert_close(on_gpu, on_cpu, atol=0.01, rtol=0)
    weights = torch.randn(100_000)
    assert histogram_entropy(weights.cuda(), 0.125) == pytest.approx(histogram_entropy(weights, 0.125), abs=1e-9)


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    return torch.load(io.BytesIO(file.getvalue()), map_location="cpu", weights_only=True)


@pytest.mark.parametrize("devices", [("cuda", "cuda"), ("cpu", "cuda"), ("cuda", "cpu")])
def test_a_trial_learns_and_continues_on_either_device(tmp_path, devices):
    splits, cell = write_cache(tmp_path / "pixels.npy", 400), Cell("aoctnet", 0.003, 0, 1, "train")
    first, second = (
        Trial(cell, [Fixed(8)], TrialRecipe(batch_size=32), splits, tmp_path / "pixels.npy", Hardware.choose(device))
        for device in devices
    )
    for _ in range(3):
        first.train_epoch()
    second.resume(through_a_file(first.state_dict()))
    (outcome,) = [outcome for _ in range(5) for outcome in second.train_epoch()]
    assert second.history[4].train_loss < second.history[3].train_loss
    assert (outcome.logits["test"].argmax(axis=1) == splits.targets[splits.rows["test"]]).mean() > 0.6


@pytest.mark.parametrize("architecture", ["aoctnet", "alexnet", "resnet18", "resnet50"])
def test_a_trial_fits_the_memory_that_its_share_of_a_card_is_chosen_for(tmp_path, architecture):
    splits, shape = write_cache(tmp_path / "pixels.npy", 2600, size=100), Shape(3, 1, 100)
    allowed = measure(build_network(architecture, shape), shape).gpu_bytes(128) - 2**30  # the CUDA context
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before, cell = torch.cuda.memory_reserved(), Cell(architecture, 1e-4, 0, 1, "train")
    trial = Trial(cell, [Fixed(2)], TrialRecipe(), splits, tmp_path / "pixels.npy", Hardware.choose("cuda"))
    assert [len(trial.train_epoch()) for _ in range(2)] == [0, 1]
    assert torch.cuda.max_memory_reserved() - before < allowed


@pytest.mark.parametrize("name", ["resnet18", "densenet121", "vgg11", "inception_v3"])
def test_a_member_trains_in_both_stages(tmp_path, name, replays):
    splits = write_cache(tmp_path / "96.npy", 160, num_classes=2, size=96)
    write_cache(tmp_path / "110.npy", 160, num_classes=2, size=110)
    recipe = MemberRecipe(head_epochs=2, finetune_epochs=3, batch_size=16, schedule="plateau")
    images = MemberImages(splits, tmp_path / "96.npy", tmp_path / "110.npy")
    torch.manual_seed(0)
    training = TwoStages(Member(name, Shape(2, 1, 96)), recipe, images, "accuracy", 0, Hardware.choose("cuda"))
    (outcome,) = [outcome for _ in range(5) for outcome in training.train_epoch()]
    assert len(replays) == 5 * 6 - 2
    on_cpu = splits.examples("test", tmp_path / "96.npy", torch.device("cpu"))
    expected = compute_outputs(training.model.cpu(), on_cpu, Hardware.choose("cpu", "fp32"))
    torch.testing.assert_close(torch.tensor(outcome.logits["test"]), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", ["mobilenetv3_large_100", "vit_small_patch14_dinov2", "convnext_tiny"])
def test_a_candidate_is_fine_tuned_by_replayed_steps_and_answers_as_on_the_cpu(tmp_path, name, replays):
    pytest.importorskip("sklearn")
    from raytrain.training.candidate import CandidateTraining

    pixels = tmp_path / "pixels.npy"
    splits = replace(write_cache(pixels, 160, size=96), patients=np.arange(160))
    changes = Augmentation(rotation=10, intensity=0.2)
    recipe = CandidateRecipe(
        image_size=70, images=96, epochs=3, learning_rate=1e-4, layer_decay=0.75, augmentation=changes
    )
    model = Classifier(name, Shape(3, 1, 96), 70)
    training = CandidateTraining(model, recipe, splits, pixels, "key", 0, Hardware.choose("cuda"), math.inf)
    (outcome,) = [outcome for _ in range(4) for outcome in training.train_epoch()]
    assert len(replays) == 3 * 3 - 1
    expected = compute_outputs(
        model.cpu(), splits.examples("test", pixels, torch.device("cpu")), Hardware.choose("cpu", "fp32")
    )
    torch.testing.assert_close(torch.tensor(outcome.logits["test"]), expected, atol=1e-2, rtol=1e-2)
