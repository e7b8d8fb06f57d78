"""The report of an ensemble: what is the best classifier, and how good is it really?"""

from raytrain.report.document import Block, Report, Section
from raytrain.report.ensemble import combining, figures, tables
from raytrain.report.ensemble.answer import answer
from raytrain.report.ensemble.findings import Findings
from raytrain.report.ensemble.methods import methods
from raytrain.report.provenance import closing_sections, has_patients, run_warnings, subtitle
from raytrain.store import RunFolder
from raytrain.store.ensemble_results import EnsembleResult


def compose(folder: RunFolder, result: EnsembleResult) -> Report:
    findings = Findings(folder, result, result.combination) if result.combination else None
    return Report(
        title="Fine-tuned models and their ensembles",
        subtitle=subtitle(folder),
        warnings=run_warnings(folder, result.members.status, "member"),
        answer=answer(findings) if findings else ["No member has finished, so there is no answer yet."],
        sections=[
            *(_results(findings) if findings else []),
            *closing_sections(folder, methods(folder), result.members),
        ],
    )


def _results(findings: Findings) -> list[Section]:
    per_patient = [tables.per_patient(findings)] if has_patients(findings.folder) else []
    scores: list[Block] = [
        figures.side_by_side(findings),
        tables.per_image(findings),
        *per_patient,
        tables.validation(findings),
    ]
    errors: list[Block] = [
        figures.ranking_curves(findings),
        figures.confusion_matrices(findings),
        tables.per_class(findings),
    ]
    return [
        Section("Scores", scores),
        Section("Does combining help?", combining.blocks(findings) if len(findings.members) > 1 else []),
        Section("Errors", errors),
        Section("Calibration", [figures.reliability_plot(findings), tables.calibration(findings)]),
        Section("Training", [figures.training_curves(findings), tables.members(findings)]),
    ]
