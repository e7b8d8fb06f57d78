"""The ensemble's answer, in a few sentences."""

from raytrain.report.ensemble.findings import Findings
from raytrain.report.floors import describe_floors
from raytrain.report.provenance import describe_accuracy, has_patients, patients_caveat
from raytrain.report.wording import METRIC_NAMES, listed, percent, points, sentences, span, thousandths

COMBINER_NAMES = {"hard_vote": "the hard vote", "soft_vote": "the soft vote", "stacked": "the stack"}


def answer(findings: Findings) -> list[str]:
    folder, model = findings.folder, findings.combination.recommended
    test = findings.scores("test").set_index("model").loc[model]
    positive = folder.info.positive_class
    details = [
        f"Its AUC is {thousandths(test.auc)}.",
        f"For {positive}, sensitivity is {percent(test.sensitivity)} and specificity {percent(test.specificity)}."
        if positive
        else f"Its balanced accuracy is {percent(test.balanced_accuracy)}.",
        f"Per patient, accuracy is {percent(findings.patient_scores.set_index('model').accuracy[model])}."
        if has_patients(folder)
        else patients_caveat(folder),
    ]
    return [
        f"The recommended model, chosen on validation, is {_describe(findings, model)}. "
        + describe_accuracy(folder, test),
        sentences(*details),
        _about_combining(findings),
        describe_floors(folder, findings.floors, test.accuracy_low),
    ]


def _describe(findings: Findings, model: str) -> str:
    combiner = findings.combination.combiners.get(model)
    return f"{COMBINER_NAMES.get(model, model)} of {listed(combiner['members'])}" if combiner else model


def _about_combining(findings: Findings) -> str:
    if len(findings.members) == 1:
        return "With one member there is nothing to combine."
    model, metric = findings.combination.recommended, METRIC_NAMES[findings.folder.settings.selection_metric]
    if model not in findings.combination.combiners:
        return f"No vote or stack beat this single model on validation {metric}, so combining is not shown to help."
    gain = findings.gains.set_index("model").loc[model]
    is_clear = gain.sign_p < 0.05 and gain.accuracy_low * gain.accuracy_high > 0
    return sentences(
        f"Against the member that validated best, {findings.best_member}, its test accuracy differs by "
        f"{points(gain.accuracy)} points ({span(gain.accuracy_low, gain.accuracy_high, points)}).",
        f"So combining {'helps' if gain.accuracy > 0 else 'does harm'} here."
        if is_clear
        else "The data cannot tell whether combining helps.",
    )
