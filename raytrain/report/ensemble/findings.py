"""What several parts of an ensemble's report need, computed once."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from raytrain.evaluation.bootstrap import differences_with_intervals, patient_numbers, score_with_intervals
from raytrain.evaluation.diagnostics import by_patient
from raytrain.evaluation.paired import sign_test
from raytrain.evaluation.scores import Predictions
from raytrain.report.floors import score_floors
from raytrain.store import RunFolder
from raytrain.store.combination import Combination
from raytrain.store.ensemble_results import EnsembleResult


@dataclass(frozen=True)
class Findings:
    folder: RunFolder
    result: EnsembleResult
    combination: Combination

    @property
    def members(self) -> list[str]:
        """Those that have finished."""
        return [model for model in self.answers if model not in self.combination.combiners]

    @property
    def best_member(self) -> str:
        """On validation."""
        return self.combination.ranking[0]

    @property
    def featured(self) -> list[str]:
        """The models that figures single out: the recommended one, the best member and the combiners."""
        return list(dict.fromkeys([self.combination.recommended, self.best_member, *self.combination.combiners]))

    @cached_property
    def targets(self) -> np.ndarray:
        return self.folder.images_in("test").target.to_numpy()

    @cached_property
    def groups(self) -> np.ndarray:
        return self.folder.images_in("test").group.to_numpy()

    @cached_property
    def answers(self) -> dict[str, Predictions]:
        """Each model's, for the test images."""
        classes, predictions = pd.Index(self.folder.info.classes), self.result.predictions
        return {
            model: Predictions(own[[f"p_{name}" for name in classes]].to_numpy(), classes.get_indexer(own.prediction))
            for model, own in predictions[predictions.split == "test"].groupby("model", sort=False)
        }

    @cached_property
    def floors(self) -> pd.DataFrame:
        return score_floors(self.folder)

    def scores(self, split: str) -> pd.DataFrame:
        """Per image: the models, then the floors."""
        both = pd.concat([self.result.metrics.drop(columns="fold"), self.floors], ignore_index=True)
        return both[both.split == split]

    @cached_property
    def patient_scores(self) -> pd.DataFrame:
        rows = []
        for model, answers in self.answers.items():
            cases = by_patient(self.targets, answers, self.groups)
            scores = score_with_intervals(*cases, self.folder.info.positive, self.folder.settings.seed)
            rows.append({"model": model, "cases": len(cases[0])} | scores)
        return pd.DataFrame(rows)

    @cached_property
    def gains(self) -> pd.DataFrame:
        """Each combiner's test scores less the best member's, and on how many patients it does better and worse."""
        best, positive, seed = self.answers[self.best_member], self.folder.info.positive, self.folder.settings.seed
        rows = []
        for model in self.combination.combiners:
            own = self.answers[model]
            lead = (own.choices == self.targets).astype(int) - (best.choices == self.targets)
            leads = np.bincount(patient_numbers(self.groups), lead)
            better, worse = int((leads > 0).sum()), int((leads < 0).sum())
            rows.append(
                {"model": model, "against": self.best_member}
                | differences_with_intervals(self.targets, own, best, self.groups, positive, seed)
                | {"better": better, "worse": worse, "sign_p": sign_test(better, worse)}
            )
        return pd.DataFrame(rows)
