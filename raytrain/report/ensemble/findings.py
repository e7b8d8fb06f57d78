"""What several parts of an ensemble's report need, computed once."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from raytrain.combining import COMBINERS
from raytrain.report.baselines import score_baselines
from raytrain.report.score_tables import score_patients
from raytrain.results.ensemble import EnsembleResult
from raytrain.results.folds import pooled_answers
from raytrain.statistics.intervals import differences_with_intervals, patient_numbers
from raytrain.statistics.paired import sign_test
from raytrain.statistics.scores import Predictions
from raytrain.store import RunFolder
from raytrain.store.names import RECOMMENDED


@dataclass(frozen=True)
class Findings:
    """About the models that every fold has, each image being answered by its own fold's."""

    folder: RunFolder
    result: EnsembleResult

    @property
    def recommended(self) -> str:
        assert self.result.recommended, "there are findings only once a member has finished"
        return self.result.recommended

    @property
    def members(self) -> list[str]:
        """Those that have finished."""
        return [model for model in self.answers if model in self.result.folds[0].catalog.networks]

    @property
    def combiners(self) -> list[str]:
        return [model for model in self.answers if model in COMBINERS]

    @property
    def best_members(self) -> list[str]:
        """Each fold's, on validation."""
        return [combination.ranking[0] for combination in self.result.combinations.values()]

    @property
    def best_member(self) -> str:
        """What to call them."""
        first, *others = dict.fromkeys(self.best_members)
        return "each fold's own" if others else first

    @property
    def featured(self) -> list[str]:
        """The models that figures single out: the recommended one, the best member and the combiners."""
        models = dict.fromkeys([self.recommended, self.best_member, *self.combiners])
        return [model for model in models if model in self.answers]

    @cached_property
    def targets(self) -> np.ndarray:
        return self.folder.images_in("test").target.to_numpy()

    @cached_property
    def groups(self) -> np.ndarray:
        return self.folder.images_in("test").group.to_numpy()

    @cached_property
    def answers(self) -> dict[str, Predictions]:
        """Each model's, for the test images."""
        return pooled_answers(self.result.folds, "test")

    @cached_property
    def baselines(self) -> pd.DataFrame:
        return score_baselines(self.folder)

    def scores(self, split: str) -> pd.DataFrame:
        """Per image: the models, then the baselines."""
        both = pd.concat([self.result.pooled, self.baselines], ignore_index=True)
        return both[both.split == split]

    @cached_property
    def fold_scores(self) -> pd.DataFrame:
        """Test scores by model and fold, and as `recommended` those of each fold's `choice`."""
        test = self.result.metrics[self.result.metrics.split == "test"]
        test = test.assign(choice=test.model)
        choices = {fold: combination.recommended for fold, combination in self.result.combinations.items()}
        return pd.concat([test, test[test.model == test.fold.map(choices)].assign(model=RECOMMENDED)])

    @cached_property
    def patient_scores(self) -> pd.DataFrame:
        return score_patients(self.targets, self.answers, self.groups, self.folder.info.positive)

    @cached_property
    def gains(self) -> pd.DataFrame:
        """Each combiner's test scores less the best member's, and on how many patients it does better and worse."""
        folds, positive = self.result.folds, self.folder.info.positive
        best = Predictions.joined([fold.answers(self.best_members[fold.number], "test") for fold in folds])
        rows = []
        for model in self.combiners + [RECOMMENDED] * (len(folds) > 1):
            own = self.answers[model]
            lead = (own.choices == self.targets).astype(int) - (best.choices == self.targets)
            leads = np.bincount(patient_numbers(self.groups), lead)
            better, worse = int((leads > 0).sum()), int((leads < 0).sum())
            rows.append(
                {"model": model, "against": self.best_member}
                | differences_with_intervals(self.targets, own, best, self.groups, positive)
                | {"better": better, "worse": worse, "sign_p": sign_test(better, worse)}
            )
        return pd.DataFrame(rows)
