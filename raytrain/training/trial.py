"""One network trained from scratch, and watched by the rules that share it."""

import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import asdict
from math import nan
from pathlib import Path
from typing import Any

import numpy as np
import torch

from raytrain.errors import InputError
from raytrain.models.architectures import Shape
from raytrain.models.layers import log_probabilities, probabilities
from raytrain.models.scratch import build_network
from raytrain.stopping import Epoch, Rule
from raytrain.stopping.health import at_chance, cause_of_death, status_of
from raytrain.stopping.weight_entropy import WeightEntropy
from raytrain.training.batchnorm import recompute_statistics
from raytrain.training.examples import Splits
from raytrain.training.hardware import Hardware
from raytrain.training.loop import Learner, Weights, compute_outputs, snapshot
from raytrain.training.outcome import Outcome
from raytrain.training.recipes import Cell, TrialRecipe, derive_seed
from raytrain.training.weight_average import Average

PROBE_IMAGES = 32


class Trial:
    def __init__(
        self,
        cell: Cell,
        rules: Sequence[Rule],
        recipe: TrialRecipe,
        splits: Splits,
        pixels: Path,
        hardware: Hardware,
        finished: Collection[Rule | None] = (),
    ) -> None:
        """Those of `rules` that are `finished` get their signals, and no outcome."""
        self.cell, self.recipe, self.hardware = cell, recipe, hardware
        self.train = splits.examples(cell.trained_on, pixels, hardware.device)
        held_out = ("val", "test") if cell.trained_on == "train" else ("test",)
        self.held_out = {split: splits.examples(split, pixels, hardware.device) for split in held_out}
        self.batchnorm_sample = self.train.sample(recipe.batchnorm_images, cell.seed)

        _, image_size, _, channels = np.load(pixels, mmap_mode="r").shape
        torch.manual_seed(cell.seed)
        self.model = build_network(cell.architecture, Shape(splits.num_classes, channels, image_size))
        self.model.to(hardware.device)
        self.copy = deepcopy(self.model)  # all measuring is done on this, so that it never touches training
        self.learner = Learner(self.model, recipe, self.train.targets.bincount(), hardware)
        self.entropy = None
        with suppress(InputError):  # such a network was refused if any rule needs its entropy
            self.entropy = WeightEntropy(self.model)

        self.history = [Epoch(0, entropy=self.entropy.initial if self.entropy else nan)]
        self.histories = {2: self.history}
        self.rules, self.watching = list(rules), [rule for rule in rules if rule not in finished]
        self.average = None
        if self._needs_average():
            self.average = Average(self.model, self.train, recipe.batchnorm_images, cell.seed, hardware)
        self.selected: dict[int, Weights] = {}
        """By epoch: the weights that a watching rule would return now."""

    @property
    def is_over(self) -> bool:
        """Whether training cannot go on. Ending it because the rules have fired is the Stopper's business."""
        return self.history[-1].epoch >= self.recipe.max_epochs or (
            len(self.history) > 1 and cause_of_death(self.history) is not None
        )

    def train_epoch(self) -> list[Outcome]:
        started, epoch = time.perf_counter(), len(self.history)
        signals = self.learner.train_epoch(self.train, self.cell.learning_rate, derive_seed(self.cell.seed, epoch))
        self.copy.load_state_dict(self.model.state_dict())
        recompute_statistics(self.copy, self.batchnorm_sample, self.hardware)
        if "val" in self.held_out:
            signals |= self.learner.validate(self.copy, self.held_out["val"])
        if self.entropy:
            signals["entropy"] = self.entropy()
        if self.average:
            signals["churn"] = self.average.add(self.model)
        if at_chance(signals["loss_share"]):
            signals["output_spread"] = self._output_spread()
        self.history.append(Epoch(epoch, **signals, seconds=time.perf_counter() - started))

        ended = [rule for rule in self.watching if self.is_over or rule.stop_epoch(self.history)]
        wanted = {rule.selected_epoch(self.history) for rule in self.watching}
        self.selected = {at: snapshot(self.copy) if at == epoch else self.selected[at] for at in wanted}
        self.watching = [rule for rule in self.watching if rule not in ended]
        outcomes = [self._outcome(rule) for rule in ended]
        self.average = self.average if self._needs_average() else None
        return outcomes

    def _needs_average(self) -> bool:
        """Also for a rule whose result is saved already: a retry must show the Stopper where that one fires."""
        return any(rule.needs_average and not rule.stop_epoch(self.history) for rule in self.rules)

    def _output_spread(self) -> float:
        logits = compute_outputs(self.copy, self.train.sample(PROBE_IMAGES, self.cell.seed), self.hardware.exact)
        return float(probabilities(logits).std(dim=0).max())

    def _outcome(self, rule: Rule) -> Outcome:
        selected = rule.selected_epoch(self.history)
        weights = self.selected[selected]
        self.copy.load_state_dict(weights)
        average = self._better_average() if rule.offers_average else None
        if average:
            self.copy.load_state_dict(weights := average)
        logits = {
            split: log_probabilities(compute_outputs(self.copy, examples, self.hardware.exact)).numpy()
            for split, examples in self.held_out.items()
        }
        death = cause_of_death(self.history)
        status = death or status_of(self.history, selected)
        if status == "ok" and not self._has_finite_weights():
            status = "diverged"
        return Outcome(
            rule=rule,
            status=status,
            stop_reason=death or (rule.name if rule.stop_epoch(self.history) else "max_epochs"),
            histories={2: list(self.history)},
            selected_epoch=selected,
            averaged=bool(average),
            images_seen=self.history[-1].epoch * len(self.train),
            logits=logits,
            weights=weights,
        )

    def _better_average(self) -> Weights | None:
        """The mean wins where the weights jitter around a minimum, and loses where it lags behind their progress."""
        assert self.average
        sample, mean = self.average.sample, self.average.model
        own, its = (self.learner.loss(compute_outputs(one, sample, self.hardware), sample) for one in (self.copy, mean))
        return snapshot(mean) if its < own else None

    def _has_finite_weights(self) -> bool:
        """The last step of an epoch can ruin the weights without the loss having shown it."""
        return all(tensor.isfinite().all() for tensor in self.copy.state_dict().values())

    def state_dict(self) -> dict[str, Any]:
        return {
            "model": self.model.state_dict(),
            "learner": self.learner.state_dict(),
            "history": [asdict(epoch) for epoch in self.history],
            "watching": [rule.describe() for rule in self.watching],
            "selected": self.selected,
            "average": self.average and self.average.state_dict(),
        }

    def resume(self, state: dict[str, Any]) -> None:
        """Go on from `state`, unless a rule has been added since: that one must see training from the start."""
        if all(rule.describe() in state["watching"] for rule in self.watching):
            self.model.load_state_dict(state["model"])
            self.learner.load_state_dict(state["learner"])
            self.history[:] = [Epoch(**epoch) for epoch in state["history"]]
            self.selected = state["selected"]
            if self.average and state.get("average"):
                self.average.load_state_dict(state["average"])
            else:
                self.average = None
