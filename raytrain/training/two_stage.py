"""Fine-tuning one member: first its head on frozen features, then all of it."""

import math
import time
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from raytrain.models.pretrained import by_rate_share, normalisation_of
from raytrain.statistics.scores import SelectionMetric
from raytrain.stopping import Epoch
from raytrain.stopping.weight_entropy import WeightEntropy
from raytrain.training.augmentation import augmented
from raytrain.training.examples import Examples, Splits
from raytrain.training.hardware import Hardware
from raytrain.training.loop import Learner, Weights, compute_outputs, snapshot
from raytrain.training.outcome import Outcome
from raytrain.training.recipes import USUAL_FINETUNING, MemberRecipe, derive_seed
from raytrain.training.schedule import best_checkpoint, cosine_rate, plateau_rate, warmup_share
from raytrain.training.weight_average import Average
from raytrain.training.worker_group import SOLO, WorkerGroup

if TYPE_CHECKING:
    from raytrain.models.member import Member


@dataclass(frozen=True)
class MemberImages:
    splits: Splits
    pixels: Path
    """At the model's size, for scoring."""
    larger_pixels: Path
    """A little larger, to cut training views from."""


class TwoStages:
    def __init__(
        self,
        model: Member,
        recipe: MemberRecipe,
        images: MemberImages,
        metric: SelectionMetric,
        seed: int,
        hardware: Hardware,
        group: WorkerGroup = SOLO,
    ) -> None:
        self.model = model.to(hardware.device)
        self.recipe, self.metric, self.seed, self.hardware, self.group = recipe, metric, seed, hardware, group
        self.plain = {
            split: images.splits.examples(split, images.pixels, hardware.device) for split in ("train", "val", "test")
        }
        self.uncropped = images.splits.examples("train", images.larger_pixels, hardware.device)
        self.image_size = np.load(images.pixels, mmap_mode="r").shape[1]
        self.entropy = WeightEntropy(model.head)
        self.histories: dict[int, list[Epoch]] = {}
        """By stage."""
        self.best: Weights = {}
        """The best checkpoint of both stages. During stage 1 it holds only the head."""
        self.max_epochs = {1: recipe.head_epochs, 2: recipe.finetune_epochs or 0}
        self._stage = 0
        """The one that `_begin` has set up."""
        self._average: Average | None = None
        self._cached_views: dict[int, Examples] = {}

    @property
    def is_over(self) -> bool:
        return self._next_stage() is None

    def _next_stage(self) -> int | None:
        return next((stage for stage in self.max_epochs if not self.stop_reason(stage)), None)

    def stop_reason(self, stage: int) -> str | None:
        """Why a stage has ended, if it has."""
        history, rule = self.histories.get(stage, [Epoch(0)]), self.recipe.stopper
        if len(history) > 1 and not math.isfinite(history[-1].train_loss):
            return "diverged"
        if stage == 2 and rule and rule.stop_epoch(history):
            return rule.name
        return "max_epochs" if len(history) > self.max_epochs[stage] else None

    def _begin(self, stage: int) -> None:
        """In stage 1 the backbone only ever runs in evaluation mode, so its BatchNorm statistics stay as they came."""
        recipe, counts, self._stage = self.recipe, self.uncropped.targets.bincount(), stage
        self.histories.setdefault(stage, [Epoch(0, entropy=self.entropy())])
        self._cached_views.clear()
        if stage == 1:
            self._val, self._first_rate = self._features(self.plain["val"]), recipe.head_learning_rate
            self._learner = Learner(self.model.head, recipe, counts, self.hardware.exact, self.group)
            return
        usual_rate, usual_decay = USUAL_FINETUNING[normalisation_of(self.model.backbone)]
        self._val, self._first_rate = self.plain["val"], recipe.finetune_learning_rate or usual_rate
        decay = recipe.layer_decay or usual_decay
        layers = by_rate_share(self.model.backbone[1], self.model.head, decay) if decay < 1 else None
        self._learner = Learner(self.model, recipe, counts, self.hardware, self.group, layers)
        self.best = snapshot(self.model) | self.best
        if recipe.stopper and recipe.stopper.needs_average:
            self._average = Average(self.model, self.plain["train"], 0, self.seed, self.hardware)

    def train_epoch(self) -> list[Outcome]:
        self.advance()
        return [self.outcome()] if self.is_over else []

    def advance(self) -> None:
        if (stage := self._next_stage() or 2) != self._stage:
            self._begin(stage)
        started, history, learner = time.perf_counter(), self.histories[stage], self._learner
        number = len(history)
        if self.recipe.schedule == "cosine":
            rate = cosine_rate(self._first_rate, history, self.max_epochs[stage])
        else:
            rate = plateau_rate(self._first_rate, history, self.metric)
        examples = self._head_examples(number) if stage == 1 else self.view("finetune", number)
        warmup = partial(warmup_share, self.recipe.warmup_epochs * (stage == 2), number - 1)
        signals = learner.train_epoch(examples, rate, derive_seed(self.seed, stage, number), warmup)
        signals |= learner.validate(learner.model, self._val)
        if self._average:
            signals["churn"] = self.group.gather(self._average.add(self.model))[0]  # all must stop together
        history.append(Epoch(number, **signals, entropy=self.entropy(), seconds=time.perf_counter() - started))
        if best_checkpoint(self.histories, self.metric) == (stage, number):
            prefix = "head." if stage == 1 else ""
            self.best = {prefix + name: tensor for name, tensor in snapshot(learner.model).items()}

    def view(self, *identity: object) -> Examples:
        """The training images under one draw of the augmentation."""
        return augmented(self.uncropped, self.recipe.augmentation, self.image_size, derive_seed(self.seed, *identity))

    def _head_examples(self, epoch: int) -> Examples:
        number = (epoch - 1) % self.recipe.feature_views
        features = self._cached_views.pop(number, None) or self._features(self.view("head", number))
        if epoch + self.recipe.feature_views <= self.recipe.head_epochs:
            self._cached_views[number] = features
        return features

    def _features(self, examples: Examples) -> Examples:
        return Examples.held(
            compute_outputs(self.model.backbone, examples, self.hardware, self.group), examples.targets
        )

    def outcome(self) -> Outcome:
        """Of the best checkpoint. Only the stack reads the training images' logits, so those need no fp32."""
        if not (selected := best_checkpoint(self.histories, self.metric)):
            raise FloatingPointError("the loss was not finite from the first epoch on; lower the learning rate")
        self.model.load_state_dict(self.model.state_dict() | self.best)
        hardware = {"train": self.hardware, "val": self.hardware.exact, "test": self.hardware.exact}
        return Outcome(
            rule=self.recipe.stopper,
            stop_reason=self.stop_reason(self._stage) or "",
            histories=self.histories,
            selected_stage=selected[0],
            selected_epoch=selected[1],
            images_seen=len(self.uncropped) * sum(len(history) - 1 for history in self.histories.values()),
            logits={
                split: compute_outputs(self.model, own, hardware[split], self.group).numpy()
                for split, own in self.plain.items()
            },
            weights=self.model.state_dict(),
        )

    def state_dict(self) -> dict[str, Any]:
        return {
            "model": self.model.state_dict(),
            "learner": self._learner.state_dict(),
            "histories": {stage: [asdict(epoch) for epoch in history] for stage, history in self.histories.items()},
            "best": self.best,
            "average": self._average and self._average.state_dict(),
        }

    def resume(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self.histories = {stage: [Epoch(**row) for row in rows] for stage, rows in state["histories"].items()}
        self.best = state["best"]
        self._begin(max(self.histories))
        self._learner.load_state_dict(state["learner"])
        if self._average:
            self._average.load_state_dict(state["average"])
