"""The one epoch loop."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import nn
from torch.nn.functional import cross_entropy

from raytrain.models.layers import class_logits, probabilities
from raytrain.statistics.scores import Predictions, score
from raytrain.training.cuda_graphs import GraphedStep, can_use_graphs
from raytrain.training.examples import Examples
from raytrain.training.hardware import Hardware
from raytrain.training.recipes import Recipe, derive_seed
from raytrain.training.worker_group import SOLO, WorkerGroup

CPU_INFERENCE_BATCH = 32
GPU_INFERENCE_PIXELS = 512 * 100 * 100

Weights = dict[str, torch.Tensor]


class Learner:
    """A model with its optimizer and its loss. `layers` are its parameters by their share of the learning rate."""

    def __init__(
        self,
        model: nn.Module,
        recipe: Recipe,
        class_counts: torch.Tensor,
        hardware: Hardware,
        group: WorkerGroup = SOLO,
        layers: Mapping[float, Iterable[nn.Parameter]] | None = None,
    ) -> None:
        self.model, self.hardware, self.group, self.batch_size = model, hardware, group, recipe.batch_size
        self.replica, self.max_gradient_norm = group.wrap(model), recipe.max_gradient_norm
        layers = layers or {1.0: model.parameters()}
        self.optimizer = _optimizer([{"params": own} for own in layers.values()], recipe, hardware)
        # A CUDA graph reads the rates from the device, so one recording serves a whole schedule.
        rate_type = torch.float32 if hardware.device.type == "cuda" else torch.float64
        self._rate_shares = torch.tensor(list(layers), dtype=rate_type, device=hardware.device)
        self._rates = torch.zeros_like(self._rate_shares)
        self.scaler = torch.GradScaler(hardware.device.type, enabled=hardware.precision == "fp16")
        counts = class_counts.float()
        self.class_weights = counts.mean() / counts if recipe.class_weights == "balanced" else torch.ones_like(counts)
        prior = counts * self.class_weights / (counts * self.class_weights).sum()
        self.prior_loss = float(torch.special.entr(prior.cpu()).sum())
        self.uses_graphs = hardware.device.type == "cuda" and group.size == 1 and can_use_graphs(model)
        self._graphed_step: GraphedStep | None = None
        self._totals = torch.zeros(2, dtype=torch.float64, device=hardware.device)

    def train_epoch(
        self, examples: Examples, learning_rate: float, seed: int, warmup: Callable[[float], float] = lambda done: 1.0
    ) -> dict[str, float]:
        """One pass, whose order and dropout depend on `seed` alone. Nothing in it waits for the device.

        `warmup` gives the share of the rate for a step, from the share of the epoch that the step completes.
        """
        if self.uses_graphs and not self._graphed_step:
            self._graphed_step = GraphedStep()
        for group, rate in zip(self.optimizer.param_groups, self._rates, strict=True):
            group.update(lr=rate, capturable=self.uses_graphs)
        torch.manual_seed(derive_seed(seed, self.group.rank))
        self.replica.train()
        self._totals.zero_()
        steps = batches(examples.shuffled(seed), self.batch_size, smallest=2 * self.group.size)
        for step, batch in enumerate(steps, start=1):
            torch.mul(self._rate_shares, learning_rate * warmup(step / len(steps)), out=self._rates)
            arguments = examples.fetch(self.group.share_of(batch)), examples.targets[batch]
            if self._graphed_step:
                self._graphed_step(self._step, *arguments)
            else:
                self._step(*arguments)
        self.group.agree_on_buffers(self.model)
        total_loss, hits = torch.stack(self.group.gather(self._totals.cpu())).sum(dim=0).tolist()
        loss = total_loss / float(self.class_weights[examples.targets].sum())
        return {
            "train_loss": loss,
            "loss_share": loss / self.prior_loss,
            "train_accuracy": hits / len(examples),
            "learning_rate": learning_rate,
        }

    def _step(self, inputs: torch.Tensor, batch_targets: torch.Tensor) -> None:
        """`inputs` are this worker's share of the batch."""
        targets = self.group.share_of(batch_targets)
        with self.hardware.computing():
            logits = class_logits(self.replica(inputs))
        loss = cross_entropy(logits, targets, self.class_weights, reduction="sum")
        # DDP averages the workers' gradients; this makes that the mean over the whole batch, however it was cut.
        share = self.group.size / self.class_weights[batch_targets].sum()
        self.scaler.scale(loss * share).backward()
        if self.max_gradient_norm:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.model.parameters(), self.max_gradient_norm)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        self._totals += torch.stack([loss.detach(), (logits.argmax(dim=1) == targets).sum()])

    def validate(self, model: nn.Module, examples: Examples) -> dict[str, float]:
        """The `val_` signals of `model`, under this learner's loss."""
        logits = compute_outputs(model, examples, self.hardware, self.group)
        scores = score(examples.targets.cpu().numpy(), Predictions.most_likely(probabilities(logits).numpy()))
        loss = self.loss(logits, examples)
        return {"val_loss": loss} | {f"val_{name}": scores[name] for name in ("accuracy", "balanced_accuracy", "auc")}

    def loss(self, logits: torch.Tensor, examples: Examples) -> float:
        return float(cross_entropy(class_logits(logits), examples.targets.cpu(), self.class_weights.cpu()))

    def state_dict(self) -> dict[str, Any]:
        return {"optimizer": self.optimizer.state_dict(), "scaler": self.scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._graphed_step = None
        self.optimizer.load_state_dict(state["optimizer"])
        if state["scaler"]:  # empty unless the machine that saved it trained in fp16
            self.scaler.load_state_dict(state["scaler"])


def batches(positions: torch.Tensor, batch_size: int, smallest: int) -> list[torch.Tensor]:
    """Batches in order. A last one too small for BatchNorm joins the one before it."""
    cuts = [cut for cut in range(batch_size, len(positions), batch_size) if len(positions) - cut >= smallest]
    return list(positions.tensor_split(cuts))


@torch.no_grad()
def compute_outputs(
    model: nn.Module, examples: Examples, hardware: Hardware, group: WorkerGroup = SOLO
) -> torch.Tensor:
    """`model`'s output for each example, once each and in order, on the CPU."""
    model.eval()
    outputs = []
    for batch in group.share_of(examples.positions()).split(_inference_batch(examples)):
        if len(batch):
            inputs = examples.fetch(batch)
            with hardware.computing():
                outputs.append(model(inputs).float())
    return torch.cat([part for parts in group.gather([output.cpu() for output in outputs]) for part in parts])


def _inference_batch(examples: Examples) -> int:
    """Few enough to stay in a CPU's cache, or enough to keep a GPU busy."""
    if examples.targets.device.type != "cuda":
        return CPU_INFERENCE_BATCH
    return max(1, GPU_INFERENCE_PIXELS // examples.fetch(examples.positions()[:1]).shape[1:3].numel())


def snapshot(model: nn.Module) -> Weights:
    return {name: tensor.clone() for name, tensor in model.state_dict().items()}


def _optimizer(groups: list[dict[str, Any]], recipe: Recipe, hardware: Hardware) -> torch.optim.Optimizer:
    if recipe.optimizer == "sgd":
        # Fused, its momentum stays uninitialised if the gradient scaler skips the first step.
        fused = hardware.precision != "fp16"
        return torch.optim.SGD(groups, momentum=recipe.momentum, weight_decay=recipe.weight_decay, fused=fused)
    adam = torch.optim.AdamW if recipe.optimizer == "adamw" else torch.optim.Adam
    return adam(groups, weight_decay=recipe.weight_decay, fused=True)
