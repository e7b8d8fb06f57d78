"""What every job returns, and the files that every job derives."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd
from upath import UPath

from raytrain.files import write_csv
from raytrain.results.calibration import calibration_table
from raytrain.results.folds import Fold, joined_catalog
from raytrain.store.folder import RunFolder
from raytrain.store.records import UnitRecord


@dataclass(frozen=True, kw_only=True)
class Result:
    folder: UPath
    epochs: pd.DataFrame
    pooled: pd.DataFrame
    """Scores of all folds' images together, each answered by its own fold's model."""
    calibration: pd.DataFrame | None
    recommended: str | None
    """The model that `load_model` gives by default."""
    folds: list[Fold] = field(repr=False)
    records: list[UnitRecord] = field(repr=False)
    """All that the run should have, finished or not."""
    table_files: list[str] = field(repr=False)

    @property
    def is_complete(self) -> bool:
        return all(record.is_finished for record in self.records)


def with_failures(folder: RunFolder, records: Iterable[UnitRecord]) -> list[UnitRecord]:
    failures = folder.failures()
    return [
        replace(record, status="failed", stop_reason=failures[record.unit])
        if record.unit in failures and not record.is_finished
        else record
        for record in records
    ]


def write_results(
    folder: RunFolder, folds: Sequence[Fold], pooled: pd.DataFrame, tables: Mapping[str, pd.DataFrame]
) -> dict[str, Any]:
    """Write the tables and `models.json`. Returns them as fields of a `Result`."""
    calibration, catalog = calibration_table(folder, folds), joined_catalog(folds)
    optional = {"pooled": pooled if folds[1:] else None, "calibration": calibration}
    files = {f"{name}.csv": table for name, table in {**tables, **optional}.items() if table is not None}
    for name, table in files.items():
        write_csv(folder.path / name, table)
    catalog.write(folder.path)
    fields = {"folder": folder.path, "recommended": catalog.recommended, "folds": folds, "table_files": list(files)}
    return {**tables, **fields, "pooled": pooled, "calibration": calibration}
