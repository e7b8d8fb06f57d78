"""The report of a grid: which architecture, learning rate and stopping rule?"""

from raytrain.report import folds
from raytrain.report.appendix import closing_sections
from raytrain.report.baselines import score_baselines
from raytrain.report.calibration import calibration_tables
from raytrain.report.document import Block, Report, Section
from raytrain.report.grid import comparisons, curves, delta_sensitivity, overview, tables
from raytrain.report.grid.answer import answer
from raytrain.report.grid.methods import methods, protocol_warnings
from raytrain.report.provenance import run_warnings, subtitle
from raytrain.results.grid import GridResult
from raytrain.store import RunFolder

UNCALIBRATED = "Every other table and figure shows the models without it."


def compose(folder: RunFolder, result: GridResult) -> Report:
    trials, cells, comparison, baselines = result.trials, result.pooled, result.comparison, score_baselines(folder)
    kept = tables.score_kept_models(folder, result.kept)
    sections = []
    if comparison.all_pairs.any():
        sections.append(Section("Rule against baseline", comparisons.blocks(folder, comparison)))
    if cells.record.notna().any():
        accuracy: list[Block] = [
            tables.means(folder, cells, baselines),
            *overview.accuracy_against_epochs(cells),
            tables.kept(folder, kept, baselines),
        ]
        spread = folds.blocks(tables.kept_by_fold(result), kept) if folder.num_folds > 1 else []
        sections += [
            Section("Accuracy and cost", accuracy),
            Section("Folds", spread),
            Section("Calibration", calibration_tables(folder, result.calibration, UNCALIBRATED)),
            Section("Learning rates", [overview.rate_map(cells)]),
            Section("Training curves", curves.pictures(trials, result.epochs)),
            Section("Sensitivity to δ", delta_sensitivity.blocks(folder, result)),
            Section("Class by class", tables.nearest_the_mean(folder, cells)),
        ]
    return Report(
        title="Stopping rules compared" if len(comparison) else "Architectures and learning rates compared",
        subtitle=subtitle(folder),
        warnings=[*run_warnings(folder, trials.status, "result"), *protocol_warnings(folder, trials)],
        answer=answer(folder, result, kept, baselines),
        sections=[*sections, *closing_sections(folder, methods(folder, trials), trials)],
    )
