"""Which of an ensemble's models `predict` gives by default."""

from collections.abc import Mapping

import numpy as np

from raytrain.combining import Stack
from raytrain.statistics.intervals import differences_with_intervals
from raytrain.statistics.scores import Predictions, SelectionMetric


def recommend(
    answers: Mapping[str, Predictions], targets: np.ndarray, groups: np.ndarray, metric: SelectionMetric
) -> str:
    """The stack, unless the 95% interval of another model's lead over it lies above zero.

    The highest of several scores on a small validation set is mostly the luckiest.
    """
    stack = answers[Stack.name]
    leads = {name: differences_with_intervals(targets, own, stack, groups, None) for name, own in answers.items()}
    clear = {name: lead[metric] for name, lead in leads.items() if lead[f"{metric}_low"] > 0}
    return max(clear, key=clear.__getitem__, default=Stack.name)
