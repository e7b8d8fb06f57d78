"""Building a report, and telling whether the one in a run folder still holds."""

import hashlib
import json
from dataclasses import asdict
from typing import TYPE_CHECKING

from upath import UPath

from raytrain import __version__
from raytrain.files import remove, write_bytes, write_csv
from raytrain.report.command import without_paths
from raytrain.store import RunFolder
from raytrain.store.ensemble_results import EnsembleResult
from raytrain.store.grid_results import GridResult

if TYPE_CHECKING:
    from raytrain.report.document import Report

PAGE = "report.html"
SOURCES = {
    "grid": ("audit.json", "trials.csv", "epochs.csv", "comparison.csv", "models.json"),
    "ensemble": ("audit.json", "members.csv", "epochs.csv", "metrics.csv", "models.json"),
}


def build_report(folder: RunFolder, result: GridResult | EnsembleResult) -> None:
    discard_report(folder)
    from raytrain.report import drawing, ensemble, grid  # matplotlib takes a second to import

    with drawing.style([*folder.info.classes, *_model_names(result)]):
        report = grid.compose(folder, result) if isinstance(result, GridResult) else ensemble.compose(folder, result)
    write_files(report, folder.path, _basis(folder))


def write_files(report: Report, out: UPath, basis: str) -> None:
    """The page goes last, so one that is current has all its figures and tables beside it."""
    from raytrain.report import latex, page

    for picture in report.pictures:
        write_bytes(out / "figures" / f"{picture.name}.png", picture.png)
        write_bytes(out / "figures" / f"{picture.name}.pdf", picture.pdf)
    for table in report.tables:
        write_csv(out / "tables" / f"{table.name}.csv", table.values)
        write_bytes(out / "tables" / f"{table.name}.tex", latex.render(table).encode())
    write_bytes(out / PAGE, page.render(report, basis).encode())


def is_current(folder: RunFolder) -> bool:
    path = folder.path / PAGE
    if not path.exists():
        return False
    with path.open("rb") as file:
        return _basis(folder).encode() in file.read(1000)


def discard_report(folder: RunFolder) -> None:
    for name in (PAGE, "figures", "tables"):
        remove(folder.path / name)


def _basis(folder: RunFolder) -> str:
    """A digest of all that the report shows. The page's head carries it."""
    shown = folder.settings.model_dump(mode="json", exclude={"resources", "tracking", "report"})
    info = asdict(folder.info) | {"command": without_paths(folder.info.command)}
    described = [__version__, folder.path.name, info, shown, folder.settings.report.margin]
    digest = hashlib.sha256(json.dumps(described).encode())
    for name in SOURCES[folder.info.job]:
        digest.update((folder.path / name).read_bytes())
    return digest.hexdigest()


def _model_names(result: GridResult | EnsembleResult) -> list[str]:
    return list(result.trials.architecture if isinstance(result, GridResult) else result.members.member)
