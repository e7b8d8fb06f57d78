"""Made-up studies whose truth is known."""

import numpy as np
from scipy import special, stats

from raytrain.statistics.scores import Predictions


def clustered_groups(random: np.random.Generator, num_patients: int, most_images: int = 5) -> np.ndarray:
    """Each image's patient number."""
    return np.repeat(np.arange(num_patients), random.integers(1, most_images + 1, num_patients))


def shared_test_set(
    random: np.random.Generator,
    num_cells: int,
    num_patients: int,
    change: float,
    cell_spread: float = 0.1,
    patient_spread: float = 0.3,
) -> tuple[np.ndarray, np.ndarray]:
    """Changes (cells × images) and groups, from a baseline of accuracy 0.85 and a rule of 0.85 + `change`.

    Both find the same patients hard. Each also has its own luck with each patient, in each cell and on each image.
    """
    groups = clustered_groups(random, num_patients)
    hardness = random.normal(0, 1, num_patients)[groups]
    deviation = np.sqrt(1 + patient_spread**2 + cell_spread**2 + 0.5**2)

    def is_right(accuracy: float) -> np.ndarray:
        luck = (
            random.normal(0, patient_spread, num_patients)[groups]
            + random.normal(0, cell_spread, (num_cells, 1))
            + random.normal(0, 0.5, (num_cells, len(groups)))
        )
        return (hardness + luck < deviation * stats.norm.ppf(accuracy)).astype(float)

    return is_right(0.85 + change) - is_right(0.85), groups


def noisy_answers(num_classes: int, num_images: int = 200, seed: int = 0) -> tuple[np.ndarray, Predictions]:
    """Unbalanced targets, which depend on the size alone, and a middling model's answers."""
    targets = np.arange(num_images) % (num_classes + 1) % num_classes
    logits = np.eye(num_classes)[targets] + np.random.default_rng(seed).normal(size=(num_images, num_classes))
    return targets, Predictions.most_likely(special.softmax(logits, axis=1))
