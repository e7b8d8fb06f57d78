"""The sections that close both reports: the data audit, the methods, and the way to run it again."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from raytrain.report.command import without_paths
from raytrain.report.departures import PAPERS, departures_table
from raytrain.report.document import Block, Code, Section, Table
from raytrain.report.phrases import listed, sentences, whole
from raytrain.report.provenance import SPLIT_NAMES, fold_column, has_patients
from raytrain.store import RunFolder

LEAKS = {"patient": "a patient", "identical": "identical pixels", "near_copy": "a near-copy"}


def closing_sections(folder: RunFolder, methods: Iterable[str], units: pd.DataFrame) -> list[Section]:
    """`units` has the `device` and `precision` of all that was trained."""
    audit, has_paper = folder.audit, folder.settings.section in PAPERS and not folder.info.from_grid
    notes = [*(f"Warning: {warning}" for warning in audit["warnings"]), sentences(*audit["decisions"])]
    return [
        Section("Data audit", [*filter(None, notes), _split_table(folder), _checks_table(folder)]),
        Section("Methods", [*methods, *([_against_paper(folder)] if has_paper else [])]),
        Section(
            "Reproducing",
            [
                "This command makes the run, or continues it. Capitals stand for its paths, which are in the run "
                "folder's run.json; config.yaml has every setting.",
                Code(without_paths(folder.info.command)),
                _environment_table(folder, units),
            ],
        ),
    ]


def _against_paper(folder: RunFolder) -> Block:
    departures = departures_table(folder.settings)
    return departures if departures.rows else "No setting departs from the paper."


def _split_table(folder: RunFolder) -> Table:
    def rows_of(sizes: Mapping[str, Any]) -> pd.DataFrame:
        counts = pd.DataFrame(sizes["counts"])
        totals = {"all images": counts.sum()} | ({"patients": sizes["patients"]} if has_patients(folder) else {})
        rows = pd.concat([counts, pd.DataFrame.from_dict({name: dict(row) for name, row in totals.items()}, "index")])
        return rows.reset_index(names="class")

    if folder.num_folds == 1:
        values = rows_of(folder.audit)
    else:
        values = pd.concat(rows_of(sizes).assign(fold=fold) for fold, sizes in enumerate(folder.audit["folds"]))
    names = fold_column(folder, values) | {"Class": values["class"]}
    columns = {name: values[split].map(whole) for split, name in SPLIT_NAMES.items()}
    return Table("splits", "Images in each set.", values, names | columns, len(names))


def _checks_table(folder: RunFolder) -> Table:
    audit = folder.audit

    def tally(counts: Mapping[str, int]) -> str:
        return ", ".join(f"{name}: {number:,}" for name, number in counts.items()) or "none"

    facts = {
        "File formats": tally(audit["formats"]),
        "Pixel modes": tally(audit["modes"]),
        "Images left out": tally(audit["excluded"]),
        "Repeated images": whole(audit["duplicate_images"]),
        "Sets of identical images with different labels": whole(audit["label_conflicts"]),
        "Near-copies across sets": whole(audit["near_copies"]),
    }
    for kind, what in LEAKS.items():
        is_known = kind != "patient" or has_patients(folder)
        facts[f"Images sharing {what} with a held-out set"] = whole(audit["leakage"][kind]) if is_known else "unknown"
    return _facts_table("audit", "What the checks of the data found.", facts)


def _environment_table(folder: RunFolder, units: pd.DataFrame) -> Table:
    info, used = folder.info, units[["device", "precision"]].dropna().drop_duplicates()
    facts = {
        "Machine that began the run": info.hardware,
        "Trained on": listed(f"{device} in {precision}" for device, precision in used.to_numpy()),
        "Seed": str(folder.settings.seed),
        "Data fingerprint": info.data_fingerprint,
        "Versions": ", ".join(f"{library} {version}" for library, version in info.versions.items()),
    }
    return _facts_table("environment", "Hardware and software.", facts)


def _facts_table(name: str, caption: str, facts: Mapping[str, str]) -> Table:
    values = pd.DataFrame(facts.items(), columns=["item", "value"])
    return Table(name, caption, values, {"Item": list(facts), "Value": list(facts.values())}, name_columns=2)
