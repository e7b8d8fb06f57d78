"""The one epoch loop."""

from typing import Any

import torch
from torch import nn
from torch.nn.functional import cross_entropy

from raytrain.evaluation.scores import Predictions, score
from raytrain.models.layers import class_logits, probabilities
from raytrain.training.examples import Examples
from raytrain.training.hardware import Hardware
from raytrain.training.recipes import Recipe, derive_seed
from raytrain.training.team import SOLO, Team

INFERENCE_BATCH = {"cpu": 32, "cuda": 64}

Weights = dict[str, torch.Tensor]


class Learner:
    """A model with its optimizer and its loss."""

    def __init__(
        self, model: nn.Module, recipe: Recipe, class_counts: torch.Tensor, hardware: Hardware, team: Team = SOLO
    ) -> None:
        self.model, self.hardware, self.team, self.batch_size = model, hardware, team, recipe.batch_size
        self.replica = team.wrap(model)
        self.optimizer = _optimizer(model, recipe, hardware)
        self.scaler = torch.GradScaler(hardware.device.type, enabled=hardware.precision == "fp16")
        counts = class_counts.float()
        self.class_weights = counts.mean() / counts if recipe.class_weights == "balanced" else torch.ones_like(counts)
        prior = counts * self.class_weights / (counts * self.class_weights).sum()
        self.prior_loss = float(torch.special.entr(prior).sum())

    def train_epoch(self, examples: Examples, learning_rate: float, seed: int) -> dict[str, float]:
        """One pass, whose order and dropout depend on `seed` alone. Nothing in it waits for the device."""
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate
        torch.manual_seed(derive_seed(seed, self.team.rank))
        self.replica.train()
        totals = torch.zeros(2, dtype=torch.float64, device=self.hardware.device)
        for batch in batches(examples.shuffled(seed), self.batch_size, smallest=2 * self.team.size):
            own = self.team.share_of(batch)
            targets = examples.targets[own]
            inputs = examples.fetch(own)
            with self.hardware.computing():
                logits = class_logits(self.replica(inputs))
            loss = cross_entropy(logits, targets, self.class_weights, reduction="sum")
            # DDP averages the workers' gradients; this makes that the mean over the whole batch, however it was cut.
            share = self.team.size / self.class_weights[examples.targets[batch]].sum()
            self.scaler.scale(loss * share).backward()
            self.scaler.step(self.optimizer)
            self.scaler.update()
            self.optimizer.zero_grad()
            totals += torch.stack([loss.detach(), (logits.argmax(dim=1) == targets).sum()])
        self.team.agree_on_buffers(self.model)
        total_loss, hits = torch.stack(self.team.gather(totals.cpu())).sum(dim=0).tolist()
        return {
            "train_loss": total_loss / float(self.class_weights[examples.targets].sum()),
            "train_accuracy": hits / len(examples),
            "learning_rate": learning_rate,
        }

    def validate(self, model: nn.Module, examples: Examples) -> dict[str, float]:
        """The `val_` signals of `model`, under this learner's loss."""
        logits, targets = compute_outputs(model, examples, self.hardware, self.team), examples.targets.cpu()
        scores = score(targets.numpy(), Predictions.most_likely(probabilities(logits).numpy()))
        loss = float(cross_entropy(class_logits(logits), targets, self.class_weights.cpu()))
        return {"val_loss": loss} | {f"val_{name}": scores[name] for name in ("accuracy", "balanced_accuracy", "auc")}

    def state_dict(self) -> dict[str, Any]:
        return {"optimizer": self.optimizer.state_dict(), "scaler": self.scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state["optimizer"])
        if state["scaler"]:  # empty unless the machine that saved it trained in fp16
            self.scaler.load_state_dict(state["scaler"])


def batches(positions: torch.Tensor, batch_size: int, smallest: int) -> list[torch.Tensor]:
    """Batches in order. A last one too small for BatchNorm joins the one before it."""
    cuts = [cut for cut in range(batch_size, len(positions), batch_size) if len(positions) - cut >= smallest]
    return list(positions.tensor_split(cuts))


@torch.no_grad()
def compute_outputs(model: nn.Module, examples: Examples, hardware: Hardware, team: Team = SOLO) -> torch.Tensor:
    """`model`'s output for each example, once each and in order, on the CPU."""
    model.eval()
    outputs = []
    for batch in team.share_of(examples.positions()).split(INFERENCE_BATCH[hardware.device.type]):
        if len(batch):
            inputs = examples.fetch(batch)
            with hardware.computing():
                outputs.append(model(inputs).float())
    return torch.cat([part for parts in team.gather([output.cpu() for output in outputs]) for part in parts])


def snapshot(model: nn.Module) -> Weights:
    return {name: tensor.clone() for name, tensor in model.state_dict().items()}


def _optimizer(model: nn.Module, recipe: Recipe, hardware: Hardware) -> torch.optim.Optimizer:
    if recipe.optimizer == "sgd":
        # Fused, its momentum stays uninitialised if the gradient scaler skips the first step.
        fused = hardware.precision != "fp16"
        return torch.optim.SGD(
            model.parameters(), momentum=recipe.momentum, weight_decay=recipe.weight_decay, fused=fused
        )
    adam = torch.optim.AdamW if recipe.optimizer == "adamw" else torch.optim.Adam
    return adam(model.parameters(), weight_decay=recipe.weight_decay, fused=True)
