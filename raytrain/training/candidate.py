"""A candidate of `fit`: a linear head on frozen features, and then perhaps fine-tuning, all before a deadline."""

import math
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from raytrain.combining import softmax
from raytrain.combining.weighted import scaled_log_loss
from raytrain.models.classifier import Classifier, Resize
from raytrain.models.pretrained import by_rate_share
from raytrain.statistics.scores import SELECTION_METRICS, Predictions, score
from raytrain.stopping import Epoch
from raytrain.training.augmentation import augmented
from raytrain.training.examples import Examples, Splits
from raytrain.training.features import Features, OutOfTime
from raytrain.training.hardware import Hardware
from raytrain.training.linear_head import choose_strength, fit_head
from raytrain.training.loop import Learner, compute_outputs
from raytrain.training.outcome import Outcome
from raytrain.training.recipes import (
    EPOCH_VALIDATION_IMAGES,
    STEP_COST,
    CandidateRecipe,
    cropping_size,
    derive_seed,
    speedup,
)

WARMUP_SHARE = 0.1
LEAST_RATE_SHARE = 0.1
"""Blocks that would learn at less than this share of the rate are frozen, which saves their backward pass."""


class CandidateTraining:
    """`key` names the backbone, its weights and its image size."""

    def __init__(
        self,
        model: Classifier,
        recipe: CandidateRecipe,
        splits: Splits,
        pixels: Path,
        key: str,
        seed: int,
        hardware: Hardware,
        deadline: float,
    ) -> None:
        self.model, self.recipe, self.splits = model.to(hardware.device), recipe, splits
        self.seed, self.hardware, self.deadline = seed, hardware, deadline
        self.examples = {split: splits.examples(split, pixels, hardware.device) for split in splits.rows}
        self.features = Features(model, pixels, key, deadline)
        self.histories: dict[int, list[Epoch]] = {}
        self.is_over = False
        self._facts: dict[str, Any] = {}
        self._learner: Learner | None = None

    def train_epoch(self) -> list[Outcome]:
        try:
            logits = self._fine_tune() if self.histories else self._fit_head()
        except OutOfTime:
            self._facts["seconds_per_image"] = self.features.measure(self.hardware)
            self.histories.setdefault(1, [Epoch(0)])
            return [replace(self._outcome({}), status="pruned", stop_reason="out of time")]
        return [self._outcome(logits)] if logits else []

    def _fit_head(self) -> dict[str, np.ndarray]:
        """A head that stays frozen is fitted again with the validation images, once it has answered for them."""
        started, splits, is_balanced = time.perf_counter(), self.splits, self.recipe.class_weights == "balanced"
        train, val = splits.stratified_sample("train", self.recipe.images, seed=0), splits.rows["val"]
        learnt = self.features.of(train, self.hardware)
        held_out = self.features.of(val, self.hardware.exact)
        strength = choose_strength(learnt, splits.targets[train], splits.patients[train], is_balanced)
        fit_head(self.model, learnt, splits.targets[train], strength, is_balanced)
        logits = {"val": self._classify(held_out)}
        scores = self._validation_scores(logits["val"])
        if not self.recipe.epochs:
            both = np.vstack([learnt, held_out]), splits.targets[[*train, *val]]
            fit_head(self.model, *both, strength, is_balanced)
            logits["test"] = self._classify(self.features.of(splits.rows["test"], self.hardware.exact))
        self._facts = {"seconds_per_image": self.features.measure(self.hardware), "head_strength": strength}
        self.histories[1] = [Epoch(0), Epoch(1, **scores, seconds=time.perf_counter() - started)]
        if self.recipe.epochs and self._epochs_that_fit() < 1:
            raise OutOfTime
        return {} if self.recipe.epochs else logits

    @torch.no_grad()
    def _classify(self, features: np.ndarray) -> np.ndarray:
        return self.model.eval().classify(torch.tensor(features, device=self.hardware.device)).cpu().numpy()

    def _validation_scores(self, logits: np.ndarray) -> dict[str, float]:
        targets = self.splits.targets[self.splits.rows["val"]]
        scores = score(targets, Predictions.most_likely(softmax(logits)))
        loss = scaled_log_loss(logits, targets, self.recipe.class_weights == "balanced")
        return {"val_loss": loss} | {
            f"val_{name}": scores[name] for name in SELECTION_METRICS if math.isfinite(scores[name])
        }

    def _fine_tune(self) -> dict[str, np.ndarray]:
        """One epoch. The schedule is that of as many epochs as now fit, so that it always ends at a low rate."""
        started, learner, history = time.perf_counter(), self._start_learner(), self.histories.setdefault(2, [Epoch(0)])
        number, recipe = len(history), self.recipe
        total, seed = min(recipe.epochs, number - 1 + max(1, self._epochs_that_fit())), derive_seed(self.seed, number)

        def rate_share(share_of_epoch: float) -> float:
            done = (number - 1 + share_of_epoch) / total
            return min(1, done / WARMUP_SHARE) * (1 + math.cos(math.pi * done)) / 2

        signals = learner.train_epoch(self._views(seed), recipe.learning_rate, seed, rate_share)
        if not math.isfinite(signals["train_loss"]):
            raise FloatingPointError("the loss is not finite")
        signals |= learner.validate(self.model, self.examples["val"].sample(EPOCH_VALIDATION_IMAGES, self.seed))
        history.append(Epoch(number, **signals, seconds=time.perf_counter() - started))
        if number < total and self._epochs_that_fit() > 0:
            return {}
        exact = self.hardware.exact
        return {split: compute_outputs(self.model, self.examples[split], exact).numpy() for split in ("val", "test")}

    def _views(self, seed: int) -> Examples:
        """At the backbone's own size, and cut from images not much larger, which is far cheaper."""
        sample, size = self.examples["train"].sample(self.recipe.images, seed), self.recipe.image_size
        full = sample.fetch(sample.positions()[:1]).shape[1]
        shrink = (
            Resize(full, cropping_size(size)).to(self.hardware.device) if cropping_size(size) < full else nn.Identity()
        )
        smaller = Examples(lambda positions: shrink(sample.fetch(positions)), sample.targets)
        return augmented(smaller, self.recipe.augmentation, size, seed)

    def _start_learner(self) -> Learner:
        if not self._learner:
            layers = by_rate_share(self.model.network, self.model.head, self.recipe.layer_decay)
            for share in [share for share in layers if share < LEAST_RATE_SHARE]:
                for parameter in layers.pop(share):
                    parameter.requires_grad_(False)
            without_resizing = nn.Sequential(self.model.backbone, self.model.scaler, self.model.head)
            counts = self.examples["train"].targets.bincount()
            self._learner = Learner(without_resizing, self.recipe, counts, self.hardware, layers=layers)
        return self._learner

    def _epochs_that_fit(self) -> int:
        """Leaving time for the answers at the end."""
        sizes, history = self.splits.sizes, self.histories.get(2, [])[1:]
        per_image = self._facts["seconds_per_image"] / speedup(
            torch.get_num_threads() if self.hardware.name == "cpu" else 1
        )
        expected = per_image * (STEP_COST * self.recipe.images + min(sizes["val"], EPOCH_VALIDATION_IMAGES))
        left = self.deadline - time.time() - 1 - 1.2 * per_image * (sizes["val"] + sizes["test"])
        return int(min(self.recipe.epochs, left / (history[-1].seconds if history else expected)))

    def _outcome(self, logits: dict[str, np.ndarray]) -> Outcome:
        self.is_over, stage = True, max(self.histories)
        epochs = len(self.histories.get(2, [None])) - 1
        if not all(np.isfinite(values).all() for values in logits.values()):
            raise FloatingPointError("the outputs are not finite")
        return Outcome(
            rule=None,
            stop_reason="max_epochs" if epochs == self.recipe.epochs else "out of time",
            histories=self.histories,
            selected_stage=stage,
            selected_epoch=len(self.histories[stage]) - 1,
            images_seen=self.recipe.images * (1 + epochs),
            logits=logits,
            weights=self.model.state_dict(),
            facts=self._facts | {"scores": self._validation_scores(logits["val"]) if logits else {}},
        )

    def state_dict(self) -> dict[str, Any]:
        return {
            "model": self.model.state_dict(),
            "learner": self._start_learner().state_dict(),
            "histories": {stage: [asdict(epoch) for epoch in history] for stage, history in self.histories.items()},
            "facts": self._facts,
        }

    def resume(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self._start_learner().load_state_dict(state["learner"])
        self.histories = {stage: [Epoch(**row) for row in rows] for stage, rows in state["histories"].items()}
        self._facts = state["facts"]
