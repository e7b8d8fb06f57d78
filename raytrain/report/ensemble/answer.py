"""The ensemble's answer, in a few sentences."""

from raytrain.report.calibration import describe_calibration
from raytrain.report.ensemble.findings import Findings
from raytrain.report.floors import describe_floors
from raytrain.report.folds import ABOUT_PREDICT, describe_choices, describe_spread
from raytrain.report.provenance import describe_accuracy, has_patients, patients_caveat
from raytrain.report.wording import METRIC_NAMES, listed, percent, points, sentences, span, thousandths, when

COMBINER_NAMES = {"hard_vote": "the hard vote", "soft_vote": "the soft vote", "stacked": "the stack"}


def answer(findings: Findings) -> list[str]:
    folder, model = findings.folder, findings.recommended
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
    paragraphs = [
        _about_recommended(findings, describe_accuracy(folder, test)),
        sentences(*details),
        describe_calibration(folder, findings.result.folds),
        _about_combining(findings),
        describe_floors(folder, findings.floors, test.accuracy_low),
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


def _about_combining(findings: Findings) -> str:
    if len(findings.members) == 1:
        return "With one member there is nothing to combine."
    model, metric = findings.recommended, METRIC_NAMES[findings.folder.settings.selection_metric]
    if not any(own.recommended in own.combiners for own in findings.result.combinations.values()):
        single = "this single model" if findings.folder.num_folds == 1 else "any fold's best member"
        return f"No vote or stack beat {single} on validation {metric}, so combining is not shown to help."
    gain = findings.gains.set_index("model").loc[model]
    is_clear = gain.sign_p < 0.05 and gain.accuracy_low * gain.accuracy_high > 0
    return sentences(
        f"Against the member that validated best, {findings.best_member}, its test accuracy differs by "
        f"{points(gain.accuracy)} points ({span(gain.accuracy_low, gain.accuracy_high, points)}).",
        f"So combining {'helps' if gain.accuracy > 0 else 'does harm'} here."
        if is_clear
        else "The data cannot tell whether combining helps.",
    )
