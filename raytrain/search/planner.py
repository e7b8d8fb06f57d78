"""One fold's candidates, each sized to the time that is left."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import accumulate, takewhile
from typing import Any

import numpy as np

from raytrain.config import Settings
from raytrain.search import sampling
from raytrain.search.backbones import Backbone
from raytrain.search.clock import Clock
from raytrain.store.records import UnitRecord
from raytrain.training.recipes import STEP_COST, Augmentation, CandidateRecipe, derive_seed
from raytrain.units.candidate import CandidateUnit

SETUP_SECONDS = 3
"""For building a network, fitting its head and saving it."""
FEWEST_IMAGES, FEWEST_IMAGES_BESIDE_OTHERS = 200, 1000
"""To train on, where there is no time for all: for the first model, and for any other."""
FEWEST_EPOCHS, ENOUGH_EPOCHS = 3, 6
WORTH_ENLARGING = 1.25
"""A backbone is frozen again, with more minutes, if its images can be this much larger or more."""
LONG_TRIAL_SECONDS = 600
PATIENCE, DRAWS = 20, 20
"""Fine-tunings without a gain before the search ends, and draws without a usable one."""


@dataclass
class Planner:
    settings: Settings
    backbones: Sequence[Backbone]
    fold: int
    split_sizes: Mapping[str, int]
    records: Callable[[], list[UnitRecord]]
    """All finished candidates, oldest first."""
    seconds_per_work: float
    """On one core or one GPU, until a candidate has measured it."""
    clock: Clock
    folds_at_once: int = 1
    """Those for which each frozen candidate is made, one after the other."""
    ending: str = ""
    """Why it proposes no more."""
    _proposed: set[str] = field(default_factory=set, init=False)
    _records: list[UnitRecord] = field(default_factory=list, init=False)
    """Read once for each proposal, since the folder may be in a bucket."""

    def frozen(self, deadline: float, hard_deadline: float, speedup: float, at_once: int = 1) -> CandidateUnit | None:
        """The next backbone, at the largest size that leaves as much time for each one after it."""
        self._records = self.records()
        is_first = not any(record.status == "ok" for record in self._own())
        while waiting := [one for one in self.backbones if self._attempt(one) not in self._proposed]:
            self._proposed.add(self._attempt(backbone := waiting[0]))
            turns = math.ceil(max(1, sum(not one.is_optional for one in waiting)) / at_once)
            share, most = (deadline - time.time()) / turns, (hard_deadline if is_first else deadline) - time.time()
            recipe = self.frozen_recipe(backbone, share, most, speedup, is_first)
            if recipe and recipe.image_size * math.sqrt(recipe.images) >= WORTH_ENLARGING * self._extent(backbone):
                return self.unit(backbone, recipe, hard_deadline)
        return None

    def _frozen_records(self, backbone: Backbone) -> list[UnitRecord]:
        return [
            one
            for one in self._records
            if one.recipe["backbone"] == backbone.settings.label and not one.recipe["epochs"]
        ]

    def _attempt(self, backbone: Backbone) -> str:
        """One that proves too slow gets a second, which is sized by the speed that the first has measured."""
        was_late = any(one.status == "pruned" and one.fold == self.fold for one in self._frozen_records(backbone))
        return f"{backbone.settings.label} {was_late}"

    def _extent(self, backbone: Backbone) -> float:
        """The square root of the pixels that it has been frozen on, in the fold that has had fewest."""
        extents = dict.fromkeys(range(self.settings.data.folds), 0.0)
        for one in (one for one in self._frozen_records(backbone) if one.status == "ok"):
            extents[one.fold] = max(extents[one.fold], one.recipe["image_size"] * math.sqrt(one.recipe["images"]))
        return min(extents.values())

    def frozen_recipe(
        self, backbone: Backbone, share: float, most: float, speedup: float, is_first: bool
    ) -> CandidateRecipe | None:
        """Within `share` seconds, or else at the smallest size within `most`, with fewer images if need be."""
        train, held_out = self.split_sizes["train"], self.split_sizes["val"] + self.split_sizes["test"]

        def images_in(seconds: float, size: int) -> int:
            """Folds share the features of all images, but each has a sample of its own."""
            passes = int(
                (seconds - SETUP_SECONDS * self.folds_at_once) * speedup / self.seconds_per_image(backbone, size)
            )
            return train if passes >= train + held_out else passes // self.folds_at_once - held_out

        sizes = backbone.sizes[-1:] if backbone.is_optional else backbone.sizes
        size = max((size for size in sizes if images_in(share, size) == train), default=sizes[0])
        fewest = (
            train if backbone.is_optional else min(train, FEWEST_IMAGES if is_first else FEWEST_IMAGES_BESIDE_OTHERS)
        )
        if images_in(most, size) < fewest:
            return None
        images = max(images_in(share, size), min(FEWEST_IMAGES_BESIDE_OTHERS, images_in(most, size)))
        return CandidateRecipe(image_size=size, images=images, class_weights=self.settings.fit.class_weights)

    def least_seconds(self, speedup: float) -> float:
        """For any model at all."""
        every = sum(self.split_sizes.values())
        images = min(every, self.folds_at_once * (every - max(0, self.split_sizes["train"] - FEWEST_IMAGES)))
        first = self.backbones[0]
        return SETUP_SECONDS * self.folds_at_once + images * self.seconds_per_image(first, first.sizes[0]) / speedup

    def expected_frozen(self, seconds: float, speedup: float) -> list[CandidateUnit]:
        share = seconds / sum(not one.is_optional for one in self.backbones)
        recipes = (
            (one, self.frozen_recipe(one, share, seconds, speedup, not n)) for n, one in enumerate(self.backbones)
        )
        return [self.unit(backbone, recipe, 0) for backbone, recipe in recipes if recipe]

    def same_as(self, unit: CandidateUnit, deadline: float) -> CandidateUnit:
        """Another fold's frozen candidate, for this fold."""
        backbone = next(one for one in self.backbones if one.settings.label == unit.network)
        return self.unit(backbone, unit.recipe, deadline)

    def proposals(
        self, end_of_frozen: float, end: float, freezes: bool
    ) -> Callable[[float, int], CandidateUnit | None]:
        """The next unit, given a trial's speed-up and the number of trials at once."""

        def propose(speedup: float, at_once: int) -> CandidateUnit | None:
            frozen = self.frozen(end_of_frozen, end, speedup, at_once) if freezes else None
            return frozen or self.fine_tuning(end, speedup)

        return propose

    def could_fine_tune(self, seconds: float, speedup: float) -> bool:
        self._records = self.records()
        known = takewhile(lambda idea: not idea[2], self._ideas())
        has_time = any(self._sized(backbone, values, seconds, speedup) for backbone, values, _ in known)
        self.ending = self._nothing_to_gain() or ("" if has_time else "no fine-tuning fits in the time left")
        return not self.ending

    def fine_tuning(self, deadline: float, speedup: float) -> CandidateUnit | None:
        self._records = self.records()
        if ending := self._nothing_to_gain():
            self.ending = ending
            return None
        left, taken = deadline - time.time(), self._proposed | {_idea(record) for record in self._own()}
        seconds = min(left, max(LONG_TRIAL_SECONDS, left / 3))
        self.ending = "no further candidate fits in the time left"
        for backbone, values, is_drawn in self._ideas():
            if recipe := self._sized(backbone, values, seconds, speedup):
                unit = self.unit(backbone, recipe, deadline)
                if (idea := _idea(unit.records[0])) not in taken:
                    self._proposed.add(idea)
                    return replace(unit, most_seconds=seconds, may_be_pruned=is_drawn)
                self.ending = "the settings that fit in the time left have been tried" if is_drawn else self.ending
        return None

    def unit(self, backbone: Backbone, recipe: CandidateRecipe, deadline: float) -> CandidateUnit:
        place = self.fold, self.settings.data.folds, self.settings.seed
        return CandidateUnit.of(backbone.settings, recipe, *place, began=self.clock.began, deadline=deadline)

    def seconds_per_image(self, backbone: Backbone, size: int) -> float:
        """As the backbone's latest candidate measured, else any other's."""
        known = {one.settings.label: one for one in self.backbones}
        rates = {
            name: record.seconds_per_image / known[name].work(record.recipe["image_size"])
            for record in self._records
            if record.seconds_per_image and (name := record.recipe["backbone"]) in known
        }
        return backbone.work(size) * rates.get(
            backbone.settings.label, max(rates.values(), default=self.seconds_per_work)
        )

    def _own(self) -> list[UnitRecord]:
        """No choice is made across folds."""
        return [record for record in self._records if record.fold == self.fold]

    def _ideas(self) -> Iterator[tuple[Backbone, dict[str, Any], bool]]:
        """The better a backbone has validated, the sooner and the more often it comes."""
        own, fit = self._own(), self.settings.fit
        losses = {one.recipe["backbone"]: one.scores["val_loss"] for one in sorted(own, key=_loss)[::-1] if one.scores}
        usable = [one for one in self.backbones if one.settings.label in losses or not one.is_optional]
        ranked = sorted(usable, key=lambda one: losses.get(one.settings.label, math.inf))
        known = [sampling.known_good(one, fit.space, fit.class_weights or "") for one in ranked]
        for round_of_values in zip(*known, strict=True):
            yield from ((one, values, False) for one, values in zip(ranked, round_of_values, strict=True))
        for attempt in range(DRAWS):
            seed = derive_seed(self.settings.seed, len(own), len(self._proposed), attempt)
            backbone = ranked[min(len(ranked), np.random.default_rng(seed).geometric(0.5)) - 1]
            earlier = [one for one in own if one.recipe["backbone"] == backbone.settings.label and one.recipe["epochs"]]
            yield backbone, sampling.draw(backbone, fit.space, earlier, seed), True

    def _sized(
        self, backbone: Backbone, values: dict[str, Any], seconds: float, speedup: float
    ) -> CandidateRecipe | None:
        """With smaller images, and then fewer in each epoch, where that is what lets it train."""
        sizes, train = self.split_sizes, self.split_sizes["train"]

        def images_per_epoch(size: int, epochs: int) -> int:
            passes = (seconds - SETUP_SECONDS) * speedup / self.seconds_per_image(backbone, size)
            return int((passes - 2 * sizes["val"] - sizes["test"]) / (1 + 1.1 * STEP_COST * epochs))

        enough = min(values["epochs"], max(ENOUGH_EPOCHS, values["epochs"] * 3 // 4))
        fitting = [
            size for size in backbone.sizes if size <= values["image_size"] and images_per_epoch(size, enough) >= train
        ]
        size = max(fitting, default=backbone.sizes[0])
        images = min(train, images_per_epoch(size, min(values["epochs"], FEWEST_EPOCHS)))
        if images < min(train, FEWEST_IMAGES_BESIDE_OTHERS):
            return None
        own: dict[str, Any] = values | {"image_size": size, "images": images}
        augmentation = Augmentation(**{key.name: own.pop(key.name) for key in fields(Augmentation)})
        return CandidateRecipe(**own, augmentation=augmentation)

    def _nothing_to_gain(self) -> str | None:
        own = self._own()
        if any(record.scores.get("val_accuracy") == 1 and _loss(record) < 0.02 for record in own):
            return "a candidate answers every validation image rightly and surely, so validation can show no gain"
        best = list(accumulate(map(_loss, own), min))
        if len(best) > PATIENCE + len(self.backbones) and not best[-1] < 0.99 * best[-PATIENCE - 1]:
            return f"the last {PATIENCE} candidates did not lower the validation loss"
        return None


def _loss(record: UnitRecord) -> float:
    return record.scores.get("val_loss", math.inf)


def _idea(record: UnitRecord) -> str:
    """Its settings but for the number of images, which goes with the clock."""
    return repr(sorted((key, value) for key, value in record.recipe.items() if key != "images"))
