"""How often the 95% intervals hold the true score, in made-up test sets, and how wide they are beside Wilson's.

python -m studies.interval_coverage [--samples 1000]
"""

import argparse
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import pandas as pd
from scipy import special

from raytrain.statistics.intervals import differences_with_intervals, score_with_intervals
from raytrain.statistics.scores import METRICS, Predictions, score

IMAGES_FOR_THE_TRUTH = 400_000


@dataclass(frozen=True)
class Design:
    """An image is answered rightly where its margin, which is normal, is above zero."""

    patients: int = 50
    images: int = 1
    """Of each patient, or their mean."""
    rate: float = 0.8
    """The true share of each class that is answered rightly."""
    prevalence: float = 0.5
    """Of class 1. The other classes share the rest."""
    num_classes: int = 2
    correlation: float = 0.5
    """Between the margins of a patient's images."""
    other_rate: float | None = None
    """That of class 0, if it differs."""
    has_unequal_sizes: bool = False
    has_mixed_labels: bool = False
    has_hopeless_patients: bool = False
    """Half of the errors then come from patients whose every image is confidently wrong."""
    is_paired: bool = False
    """The score is then the lead over a second model, which shares most of the noise and makes more errors."""

    @property
    def positive(self):
        return 1 if self.num_classes == 2 else None


FAMILIES = {
    "1 image a patient": Design(),
    "1 image, specificity 0.9": Design(other_rate=0.9),
    "10 images, correlation 0.5": Design(images=10),
    "10 images, correlation 0.95, unequal sizes": Design(images=10, correlation=0.95, has_unequal_sizes=True),
    "10 images, correlation 0.8, mixed labels": Design(images=10, correlation=0.8, has_mixed_labels=True),
    "10 images, independent but for hopeless patients": Design(images=10, correlation=0, has_hopeless_patients=True),
    "3 classes, 1 image": Design(num_classes=3),
    "4 classes, 10 images, mixed labels": Design(images=10, num_classes=4, correlation=0.8, has_mixed_labels=True),
    "difference, 1 image": Design(is_paired=True),
    "difference, 10 images, correlation 0.8": Design(images=10, correlation=0.8, is_paired=True),
}


def draw(design, random):
    """Targets, the answers of one model or two, and patients."""
    count, num_classes = design.patients, design.num_classes
    sizes = random.geometric(1 / design.images, count) if design.has_unequal_sizes else design.images
    patients = np.repeat(np.arange(count), sizes)
    owners = np.arange(len(patients)) if design.has_mixed_labels else patients
    rest = random.choice(np.delete(np.arange(num_classes), 1), len(patients))
    targets = np.where(random.random(len(patients)) < design.prevalence, 1, rest)[owners]
    rivals = (targets + random.integers(1, num_classes, count)[patients]) % num_classes
    errors = 1 - np.where(targets == 0, design.other_rate or design.rate, design.rate)
    errors /= 1 + design.has_hopeless_patients
    is_hopeless = design.has_hopeless_patients & (random.random(count)[patients] < errors)

    def noise():
        shared, own = random.normal(size=count)[patients], random.normal(size=len(patients))
        return np.sqrt(design.correlation) * shared + np.sqrt(1 - design.correlation) * own

    def answers(margins):
        logits, rows = np.full((len(targets), num_classes), -1.0), np.arange(len(targets))
        logits[rows, rivals], logits[rows, targets] = 0, margins - 10 * is_hopeless
        return Predictions.most_likely(special.softmax(logits, axis=1))

    level, luck = special.ndtri(1 - errors), noise()
    second = [answers(level - 0.3 + 0.8 * luck + 0.6 * noise())] if design.is_paired else []
    return targets, [answers(level + luck), *second], patients


def true_scores(design):
    """From very many images. How they fall into patients does not matter."""
    large = replace(design, patients=IMAGES_FOR_THE_TRUTH, images=1, has_unequal_sizes=False)
    targets, models, _ = draw(large, np.random.default_rng(0))
    scores = [pd.Series(score(targets, model, design.positive)) for model in models]
    return scores[0] - scores[1] if design.is_paired else scores[0]


def wilson_width(share, size, z=1.959964):
    return 2 * z * np.sqrt(share * (1 - share) / size + (z / size / 2) ** 2) / (1 + z**2 / size)


def simulate(design, truth, samples, seed):
    """By metric: the `coverage` in samples with every class, and for independent images the `width` over Wilson's."""
    random, rows, sizes = np.random.default_rng(seed), [], []
    estimate = differences_with_intervals if design.is_paired else score_with_intervals
    while len(rows) < samples:
        targets, models, patients = draw(design, random)
        if (counts := np.bincount(targets, minlength=design.num_classes)).all():
            rows.append(estimate(targets, *models, patients, design.positive))
            cases = dict.fromkeys(METRICS, counts.min()) | {"accuracy": len(targets)}
            cases["balanced_accuracy"] = design.num_classes**2 / (1 / counts).sum()
            if design.positive:
                answered = (models[0].choices == 1).sum()
                cases |= {"sensitivity": counts[1], "specificity": counts[0], "precision": answered}
            sizes.append(cases)
    table, sizes = pd.DataFrame(rows), pd.DataFrame(sizes)
    value, low, high = (
        table[[name + end for name in METRICS]].set_axis(METRICS, axis=1) for end in ("", "_low", "_high")
    )
    is_comparable = (sizes >= 50) & (design.images == 1) & (not design.is_paired)
    is_comparable["balanced_accuracy"] &= sizes.auc >= 50
    widths = (high - low) / wilson_width(value.where(is_comparable), sizes)
    return pd.DataFrame({"coverage": ((low <= truth) & (high >= truth)).mean(), "width": widths.max()})


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--samples", type=int, default=1000, help="test sets for each setting")
    samples, results = parser.parse_args().samples, {}
    for (name, family), rate, prevalence in product(FAMILIES.items(), (0.5, 0.8, 0.95, 0.99), (0.05, 0.5)):
        design = replace(family, rate=rate, prevalence=prevalence)
        truth = true_scores(design)
        for patients in (10, 50, 200):
            sized = replace(design, patients=patients)
            results[name, rate, prevalence, patients] = simulate(sized, truth, samples, seed=len(results))
    table = pd.concat(results, names=["family", "rate", "prevalence", "patients", "metric"])
    by_metric = table.groupby(["family", "metric"], sort=False)
    lowest, widest = 100 * by_metric.coverage.min().unstack(sort=False), by_metric.width.max().unstack(sort=False)
    print("Lowest coverage (%)", lowest.round(1).to_string(), sep="\n")
    print("Greatest width over Wilson's", widest.dropna(how="all").round(2).to_string(), sep="\n")
    print("Lowest of all", table.coverage.nsmallest(10).to_string(), sep="\n")
    print(f"Mean coverage: {table.coverage.mean():.1%}")


if __name__ == "__main__":
    main()
