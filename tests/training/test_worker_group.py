import os

import pytest
import torch
from torch import distributed, nn

from raytrain.training.examples import Examples
from raytrain.training.hardware import Hardware
from raytrain.training.loop import Learner, compute_outputs
from raytrain.training.recipes import Recipe
from raytrain.training.worker_group import SOLO, WorkerGroup

pytestmark = pytest.mark.heavy


def train(group):
    """37 images in batches of 9: shares are uneven, and the last image joins the batch before it."""
    torch.manual_seed(0)
    examples = Examples.held(torch.randn(37, 5), (torch.arange(37) % 4).clamp(max=2))
    model, cpu = nn.Linear(5, 3), Hardware.choose("cpu", "fp32")
    recipe = Recipe(batch_size=9, optimizer="sgd", class_weights="balanced")
    learner = Learner(model, recipe, examples.targets.bincount(), cpu, group)
    signals = [learner.train_epoch(examples, 0.1, seed) | learner.validate(model, examples) for seed in range(3)]
    return signals, compute_outputs(model, examples, cpu, group)


def work(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    torch.save(train(WorkerGroup(rank, 2)), folder / f"{rank}.pt")
    distributed.destroy_process_group()


def test_two_workers_learn_and_score_what_one_does(tmp_path):
    torch.multiprocessing.spawn(work, (tmp_path,), nprocs=2)
    for rank in range(2):
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), train(SOLO), rtol=1e-4, atol=1e-5)
