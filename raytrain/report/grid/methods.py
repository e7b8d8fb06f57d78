"""A grid's methods, written from its settings."""

import pandas as pd

from raytrain.data.notes import count
from raytrain.report.calibration import calibration_methods
from raytrain.report.phrases import METRIC_NAMES, listed, margin_in_points, sentences, when
from raytrain.report.provenance import describe_data, describe_intervals, describe_optimizer, independent_unit
from raytrain.stopping import Entropy, Fixed, Patience, Rule, Settled
from raytrain.store import RunFolder


def protocol_warnings(folder: RunFolder, trials: pd.DataFrame) -> list[str]:
    if trials.trained_on.nunique() < 2:
        return []
    favoured = trials.stopper[trials.trained_on == "train+val"].unique()
    num_train, num_val = (len(folder.images_in(split, fold=0)) for split in ("train", "val"))
    return [
        f"Unpaired protocol: {listed(favoured)} also trained on the validation images, and so on "
        f"{num_val / num_train:.0%} more images per epoch ({num_train + num_val:,} against {num_train:,}). That "
        "flatters both its epochs and its accuracy. Compare images processed and seconds too."
    ]


def methods(folder: RunFolder, trials: pd.DataFrame) -> list[str]:
    return [
        sentences(describe_data(folder), _training(folder, trials), calibration_methods(folder)),
        _statistics(folder, trials),
    ]


def rules_of(folder: RunFolder) -> list[Rule]:
    """Those of the settings, then any that earlier settings left finished."""
    recorded = (record.rule for record in folder.records().values() if record.rule)
    return list(dict.fromkeys([*folder.settings.grid.stoppers, *recorded]))


def _training(folder: RunFolder, trials: pd.DataFrame) -> str:
    grid, rates, rules = folder.settings.grid, trials.learning_rate, rules_of(folder)
    architectures = [
        name + when(name == "retinet", " (an approximation of RetiNet)") for name in trials.architecture.unique()
    ]
    at_rates = (
        f"{rates.nunique()} learning rates from {rates.min():g} to {rates.max():g}"
        if rates.nunique() > 1
        else f"a learning rate of {rates.min():g}"
    )
    has_unvalidated = (trials.trained_on == "train+val").any()
    return sentences(
        f"We trained {listed(architectures)} from scratch at {at_rates}, with "
        f"{count(trials.repeat.nunique(), 'seed')} each, using {describe_optimizer(grid)} "
        f"for at most {count(grid.max_epochs, 'epoch')}.",
        *map(_describe_rule, rules),
        when(
            any(isinstance(rule, Entropy) for rule in rules),
            "The entropy rule is a reconstruction of Karthik and Mahadevappa (2024): the histogram's bins and the "
            "formula for δ are raytrain's own.",
        ),
        "Rules that need no validation data trained on the validation images too."
        if has_unvalidated
        else when(len(rules) > 1, "All rules watched the same training run."),
        when(
            grid.batchnorm_images,
            f"BatchNorm statistics were recomputed from up to {grid.batchnorm_images:,} training images for scoring.",
        ),
        f"Models were chosen by validation {METRIC_NAMES[folder.settings.selection_metric]}"
        + when(has_unvalidated, ", or by training loss where they had none")
        + ".",
    )


def _describe_rule(rule: Rule) -> str:
    match rule:
        case Patience():
            return (
                f"The patience rule stopped after {count(rule.patience, 'epoch')} without a lower validation loss, and "
                "returned the weights with the lowest."
            )
        case Entropy():
            return (
                f"The entropy rule stopped, from epoch {rule.min_epochs} on, once the Shannon entropy of the first "
                f"fully connected layer's weights changed in an epoch by less than δ = {_describe_delta(rule)}."
            )
        case Settled():
            return (
                "The settled rule, which is raytrain's own, kept a running mean of the weights. It stopped once the "
                "training loss had halved or levelled off, and that mean's probabilities for a sample of training "
                f"images moved by less than {rule.churn:g} of the distance from the classes' shares to the labels, on "
                "average over three epochs. It returned the mean or the last weights, whichever fitted that better."
            )
        case Fixed():
            return f"The fixed rule stopped after {count(rule.epochs, 'epoch')}."
    return f"Another rule was {rule.describe(in_full=True)}."


def _describe_delta(rule: Entropy) -> str:
    if rule.delta is not None:
        return f"{rule.delta:g} bits"
    if rule.initial_fraction is not None:
        return f"{rule.initial_fraction:g} × its initial value"
    return f"{rule.ratio:g} × its largest change in the first {count(rule.min_epochs, 'epoch')}"


def _statistics(folder: RunFolder, trials: pd.DataFrame) -> str:
    pooling = when(
        folder.num_folds > 1,
        "As folds are not independent, they made one result, with their mean epochs and pooled accuracy, which was "
        "healthy only if all of them were. ",
    )
    comparisons = (
        "Rules were compared on pairs of results with the same architecture, learning rate and seed. "
        f"{pooling}Epochs were "
        "tested for normality by Shapiro-Wilk and compared by Kruskal-Wallis; epochs and accuracy were compared by "
        "the Wilcoxon signed-rank test, with Holm's correction over all comparisons. As all pairs share one test set, "
        f"the 95% interval for the change in accuracy resamples pairs and test {independent_unit(folder)} together, "
        "and takes its width from their variance components and Student's t. A rule was non-inferior for an "
        f"architecture if that interval excluded a loss of {margin_in_points(folder.settings.report.margin)} or more, "
        "both with and without collapsed and diverged trials."
    )
    return sentences(when(trials.stopper.nunique() > 1, comparisons), describe_intervals(folder))
