"""The report of a grid: which architecture, learning rate and stopping rule?"""

from raytrain.report.document import Block, Report, Section
from raytrain.report.floors import score_floors
from raytrain.report.grid import comparisons, curves, overview, replay, tables
from raytrain.report.grid.answer import answer
from raytrain.report.grid.methods import methods, protocol_warnings
from raytrain.report.provenance import closing_sections, run_warnings, subtitle
from raytrain.store import RunFolder
from raytrain.store.grid_results import GridResult


def compose(folder: RunFolder, result: GridResult) -> Report:
    trials, comparison, floors = result.trials, result.comparison, score_floors(folder)
    kept = tables.score_kept_models(folder, trials)
    sections = []
    if comparison.all_pairs.any():
        sections.append(Section("Rule against baseline", comparisons.blocks(folder, comparison)))
    if trials.record.notna().any():
        accuracy: list[Block] = [
            tables.means(trials, floors),
            *overview.accuracy_against_epochs(trials),
            tables.kept(kept, floors),
        ]
        sections += [
            Section("Accuracy and cost", accuracy),
            Section("Learning rates", [overview.rate_map(trials)]),
            Section("Training curves", curves.pictures(trials, result.epochs)),
            Section("Sensitivity to δ", replay.blocks(folder, result)),
            Section("Class by class", tables.nearest_the_mean(folder, trials)),
        ]
    return Report(
        title="Stopping rules compared" if len(comparison) else "Architectures and learning rates compared",
        subtitle=subtitle(folder),
        warnings=[*run_warnings(folder, trials.status, "result"), *protocol_warnings(folder, trials)],
        answer=answer(folder, result, kept, floors),
        sections=[*sections, *closing_sections(folder, methods(folder, trials), trials)],
    )
