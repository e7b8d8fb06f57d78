"""Building a report, and telling whether the one in a run folder still holds."""

import hashlib
import json
import logging
from dataclasses import asdict
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from upath import UPath

from raytrain import __version__
from raytrain.files import remove, write_bytes, write_csv
from raytrain.report.command import without_paths
from raytrain.results.result import Result
from raytrain.store import RunFolder

if TYPE_CHECKING:
    from raytrain.report.document import Report

logger = logging.getLogger(__name__)

PAGE = "report.html"


def build_report(folder: RunFolder, result: Result, compose: str) -> None:
    """`compose` names the job's function from the folder and the result to a `Report`."""
    _discard(folder)
    from raytrain.report import plots  # matplotlib takes a second to import

    with plots.style([*folder.info.classes, *(record.label or record.architecture for record in result.records)]):
        report = resolve_name(compose)(folder, result)
    write_files(report, folder.path, _basis(folder, result))


def refresh_report(folder: RunFolder, result: Result, compose: str) -> None:
    """Leave a current report or none. Hours of training do not end in an error on the report's account."""
    try:
        if is_current(folder, result):
            return
        _discard(folder)
        if folder.settings.report.automatic:
            logger.info("Building the report.")
            build_report(folder, result, compose)
    except Exception as error:
        logger.warning(
            f"The report could not be built ({type(error).__name__}: {error}). The tables are complete, and "
            f"`raytrain report {folder.path}` tries again."
        )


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


def is_current(folder: RunFolder, result: Result) -> bool:
    path = folder.path / PAGE
    if not path.exists():
        return False
    with path.open("rb") as file:
        return _basis(folder, result).encode() in file.read(1000)


def _discard(folder: RunFolder) -> None:
    for name in (PAGE, "figures", "tables"):
        remove(folder.path / name)


def _basis(folder: RunFolder, result: Result) -> str:
    """A digest of all that the report shows. The page's head carries it."""
    shown = folder.settings.model_dump(mode="json", exclude={"resources", "tracking", "report"})
    info = asdict(folder.info) | {"command": without_paths(folder.info.command)}
    described = [__version__, folder.path.name, info, shown, folder.settings.report.margin]
    digest = hashlib.sha256(json.dumps(described).encode())
    for name in ["audit.json", "models.json", *result.table_files]:
        digest.update((folder.path / name).read_bytes())
    return digest.hexdigest()
