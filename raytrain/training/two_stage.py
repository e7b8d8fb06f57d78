"""Fine-tuning one member: first its head on frozen features, then all of it."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import nn

from raytrain.evaluation.scores import SelectionMetric
from raytrain.stopping import Epoch
from raytrain.stopping.weight_entropy import WeightEntropy
from raytrain.training.augmentation import augmented
from raytrain.training.averaging import Average
from raytrain.training.examples import Examples, Splits
from raytrain.training.hardware import Hardware
from raytrain.training.loop import Learner, Weights, compute_outputs, snapshot
from raytrain.training.recipes import USUAL_FINETUNING, MemberRecipe, derive_seed
from raytrain.training.schedule import best_checkpoint, cosine_rate, plateau_rate, warmup_share
from raytrain.training.team import SOLO, Team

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
    """Iterate over `epochs()` to train; between any two epochs the state can be saved."""

    def __init__(
        self,
        model: Member,
        recipe: MemberRecipe,
        images: MemberImages,
        metric: SelectionMetric,
        seed: int,
        hardware: Hardware,
        team: Team = SOLO,
    ) -> None:
        self.model = model.to(hardware.device)
        self.recipe, self.metric, self.seed, self.hardware, self.team = recipe, metric, seed, hardware, team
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
        self._learner: Learner | None = None
        self._average: Average | None = None
        self._saved: dict[str, Any] = {}
        """A checkpoint, until the stage that it is from has been set up."""
        self._cached_views: dict[int, Examples] = {}

    def epochs(self) -> Iterator[Epoch]:
        if self.recipe.head_epochs and 2 not in self.histories:
            yield from self._train_head()
        if self.recipe.finetune_epochs:
            yield from self._finetune(self.recipe.finetune_epochs)

    def _train_head(self) -> Iterator[Epoch]:
        """The backbone only ever runs in evaluation mode here, so its BatchNorm statistics stay as they came."""
        val, recipe = self._features(self.plain["val"]), self.recipe
        head, exact = self.model.head, self.hardware.exact
        yield from self._stage(1, head, exact, self._head_examples, val, recipe.head_learning_rate, recipe.head_epochs)
        self._cached_views.clear()

    def _finetune(self, epochs: int) -> Iterator[Epoch]:
        def examples(epoch: int) -> Examples:
            return self.view("finetune", epoch)

        if self.recipe.stopper and self.recipe.stopper.needs_average:
            self._average = Average(self.model, self.plain["train"], 0, self.seed, self.hardware)
            if saved := self._saved.get("average"):
                self._average.load_state_dict(saved)
        self.best = snapshot(self.model) | self.best
        rate = self.recipe.finetune_learning_rate or USUAL_FINETUNING[self.model.normalisation][0]
        yield from self._stage(2, self.model, self.hardware, examples, self.plain["val"], rate, epochs)

    def _stage(
        self,
        stage: int,
        trained: nn.Module,
        hardware: Hardware,
        examples: Callable[[int], Examples],
        val: Examples,
        first_rate: float,
        epochs: int,
    ) -> Iterator[Epoch]:
        decay = self.recipe.layer_decay or USUAL_FINETUNING[self.model.normalisation][1]
        layers = self.model.layers(decay) if stage == 2 and decay < 1 else None
        counts, warmup_epochs = self.uncropped.targets.bincount(), self.recipe.warmup_epochs * (stage == 2)
        self._learner = learner = Learner(trained, self.recipe, counts, hardware, self.team, layers)
        if self._saved:
            learner.load_state_dict(self._saved["learner"])
            self._saved = {}
        history = self.histories.setdefault(stage, [Epoch(0, entropy=self.entropy())])
        while len(history) <= epochs and not self.stop_reason(stage):
            started, number = time.perf_counter(), len(history)
            if self.recipe.schedule == "cosine":
                rate = cosine_rate(first_rate, history, epochs)
            else:
                rate = plateau_rate(first_rate, history, self.metric)
            warmup = partial(warmup_share, warmup_epochs, number - 1)
            signals = learner.train_epoch(examples(number), rate, derive_seed(self.seed, stage, number), warmup)
            signals |= learner.validate(trained, val)
            if self._average:
                signals["churn"] = self.team.gather(self._average.add(trained))[0]  # all must stop together
            history.append(Epoch(number, **signals, entropy=self.entropy(), seconds=time.perf_counter() - started))
            if self.selected() == (stage, number):
                prefix = "head." if stage == 1 else ""
                self.best = {prefix + name: tensor for name, tensor in snapshot(trained).items()}
            yield history[-1]

    def selected(self) -> tuple[int, int] | None:
        return best_checkpoint(self.histories, self.metric)

    def stop_reason(self, stage: int) -> str | None:
        """Why a stage ends before its last epoch, if it does."""
        history, rule = self.histories[stage], self.recipe.stopper
        if len(history) > 1 and not math.isfinite(history[-1].train_loss):
            return "diverged"
        return rule.name if stage == 2 and rule and rule.stop_epoch(history) else None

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
        return Examples.held(compute_outputs(self.model.backbone, examples, self.hardware, self.team), examples.targets)

    def finish(self) -> dict[str, np.ndarray]:
        """Put the best checkpoint into the model. Returns its logits by split, the held-out in fp32."""
        if self.selected() is None:
            raise FloatingPointError("the loss was not finite from the first epoch on; lower the learning rate")
        self.model.load_state_dict(self.model.state_dict() | self.best)
        hardware = {"train": self.hardware, "val": self.hardware.exact, "test": self.hardware.exact}
        return {
            split: compute_outputs(self.model, examples, hardware[split], self.team).numpy()
            for split, examples in self.plain.items()
        }

    def state_dict(self) -> dict[str, Any]:
        assert self._learner, "there is no state before the first epoch"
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
        self.best, self._saved = state["best"], state
