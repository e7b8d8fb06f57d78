"""The ensemble's answer, in a few sentences."""

from raytrain.report.baselines import baseline_warning, describe_baselines
from raytrain.report.calibration import describe_calibration
from raytrain.report.ensemble.findings import Findings
from raytrain.report.folds import ABOUT_PREDICT, describe_choices, describe_spread
from raytrain.report.phrases import (
    METRIC_NAMES,
    listed,
    percent,
    points,
    sentences,
    span,
    thousandths,
    when,
    with_interval,
)
from raytrain.report.provenance import describe_accuracy, has_patients, patients_caveat

COMBINER_NAMES = {"hard_vote": "the hard vote", "soft_vote": "the soft vote", "stacked": "the stack"}


def answer(findings: Findings) -> list[str]:
    folder, model = findings.folder, findings.recommended
    test = findings.scores("test").set_index("model").loc[model]
    positive = folder.info.positive_class
    details = [
        f"Its balanced accuracy is {with_interval(test, 'balanced_accuracy')}, and its AUC {thousandths(test.auc)}.",
        when(
            positive,
            f"For {positive}, sensitivity is {percent(test.sensitivity)} and specificity {percent(test.specificity)}.",
        ),
        _about_patients(findings) if has_patients(folder) else patients_caveat(folder),
    ]
    paragraphs = [
        baseline_warning(folder, findings.result.folds),
        _about_recommended(findings, describe_accuracy(folder, test)),
        sentences(*details),
        describe_calibration(folder, findings.result.folds),
        _about_combining(findings),
        describe_baselines(folder, findings.baselines),
        when(folder.num_folds > 1, ABOUT_PREDICT),
    ]
    return list(filter(None, paragraphs))


def _about_recommended(findings: Findings, accuracy: str) -> str:
    model, combination = findings.recommended, findings.result.combination
    if combination is None:
        scores = findings.fold_scores.replace({"choice": COMBINER_NAMES})
        return sentences(describe_choices(scores, "model, chosen on validation"), accuracy, describe_spread(scores))
    if combiner := combination.combiners.get(model):
        model = f"{COMBINER_NAMES.get(model, model)} of {listed(combiner['members'])}"
    return f"The recommended model, chosen on validation, is {model}. {accuracy}"


def _about_patients(findings: Findings) -> str:
    """Only where all are scored: those with a single class may be the easier ones."""
    scores = findings.patient_scores
    if scores.empty or scores.left_out.any():
        return ""
    return f"Per patient, accuracy is {percent(scores.set_index('model').accuracy[findings.recommended])}."


def _about_combining(findings: Findings) -> str:
    if all(len(own.ranking) == 1 for own in findings.result.combinations.values()):
        return "With one member there is nothing to combine."
    model, metric = findings.recommended, METRIC_NAMES[findings.folder.settings.selection_metric]
    if not any(own.recommended in own.combiners for own in findings.result.combinations.values()):
        single = "this single model" if findings.folder.num_folds == 1 else "any fold's best member"
        return f"No vote or stack beat {single} on validation {metric}, so combining is not shown to help."
    gain = findings.gains.set_index("model").loc[model]
    is_agreed = gain.accuracy * gain.balanced_accuracy > 0  # accuracy alone can be won by giving up a rare class
    is_clear = is_agreed and gain.sign_p < 0.05 and gain.accuracy_low * gain.accuracy_high > 0
    return sentences(
        f"Against the member that validated best, {findings.best_member}, its test accuracy differs by "
        f"{points(gain.accuracy)} points ({span(gain.accuracy_low, gain.accuracy_high, points)}).",
        f"So combining {'helps' if gain.accuracy > 0 else 'does harm'} here."
        if is_clear
        else "The data cannot tell whether combining helps.",
    )
