"""The report of an ensemble: what is the best classifier, and how good is it really?"""

from raytrain.report import diagnostics, folds
from raytrain.report.appendix import closing_sections
from raytrain.report.calibration import calibration_tables
from raytrain.report.document import Block, Report, Section
from raytrain.report.ensemble import combiners, figures, tables
from raytrain.report.ensemble.answer import answer
from raytrain.report.ensemble.findings import Findings
from raytrain.report.ensemble.methods import methods
from raytrain.report.phrases import when
from raytrain.report.provenance import has_patients, run_warnings, subtitle
from raytrain.results.ensemble import EnsembleResult
from raytrain.store import RunFolder


def compose(folder: RunFolder, result: EnsembleResult) -> Report:
    findings, where = Findings(folder, result), when(folder.num_folds > 1, " in every fold")
    return Report(
        title=f"{'A grid’s' if folder.info.from_grid else 'Fine-tuned'} models and their ensembles",
        subtitle=subtitle(folder),
        warnings=run_warnings(folder, result.members.status, "member"),
        answer=answer(findings) if findings.members else [f"No member has finished{where}, so there is no answer yet."],
        sections=[
            *(result_sections(findings) + _training(findings) if findings.members else []),
            *closing_sections(folder, methods(folder, result), result.members),
        ],
    )


def _training(findings: Findings) -> list[Section]:
    return [Section("Training", [figures.training_curves(findings), tables.members(findings)])]


def result_sections(findings: Findings) -> list[Section]:
    per_patient = tables.per_patient(findings) if has_patients(findings.folder) else []
    scores: list[Block] = [
        figures.side_by_side(findings),
        tables.per_image(findings),
        *per_patient,
        tables.validation(findings),
    ]
    errors: list[Block] = [
        diagnostics.ranking_curves(findings),
        diagnostics.confusion_matrices(findings),
        diagnostics.per_class(findings),
    ]
    folder, result = findings.folder, findings.result
    spread = (
        folds.blocks(findings.fold_scores, result.pooled[result.pooled.split == "test"]) if folder.num_folds > 1 else []
    )
    calibration: list[Block] = [
        *calibration_tables(folder, result.calibration, "All scores in this report are of the models with it."),
        diagnostics.reliability_plot(findings),
        diagnostics.reliability_table(findings),
    ]
    return [
        Section("Scores", scores),
        Section("Folds", spread),
        Section("Does combining help?", combiners.blocks(findings) if len(findings.members) > 1 else []),
        Section("Errors", errors),
        Section("Calibration", calibration),
    ]
