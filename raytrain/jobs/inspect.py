"""`raytrain inspect`: what would be read, how it would be split, and what is wrong with it."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from raytrain.config import Config, load_settings
from raytrain.data import DataOptions, shortcut_predictions, shortcuts
from raytrain.data.notes import count, some
from raytrain.data.split.leakage import Leak
from raytrain.data.split.splitter import SPLITS
from raytrain.data.survey import Survey, survey_data
from raytrain.errors import InputError
from raytrain.files import Place

_CLUES = {"format": shortcuts.FORMAT, "size": shortcuts.SIZE, "format and size": shortcuts.FORMAT + shortcuts.SIZE}
_MOST_LINES = 10
_CONTROLS = {code: "\ufffd" for code in (*range(32), *range(127, 160)) if chr(code) != "\n"}


@dataclass(frozen=True)
class Shortcut:
    """The score, of a classifier that sees only the `clue`, on the validation and test images or over the folds."""

    clue: str
    accuracy: float
    balanced_accuracy: float
    chance: float
    predicts_label: bool
    """Whether it beats chance by more than 0.05 and by more than three standard errors."""


@dataclass(frozen=True)
class Inspection:
    survey: Survey
    shortcuts: list[Shortcut]

    @property
    def problems(self) -> list[str]:
        """What would make training refuse."""
        return self.survey.problems

    def as_dict(self) -> dict[str, Any]:
        """The data set's audit, with the names of the files behind each count."""
        survey = self.survey
        paths, labels = survey.table["path"].tolist(), survey.table["label"].tolist()

        def pair(leak: Leak) -> dict[str, str]:
            other = {"other": paths[leak.other], "other_split": leak.other_split}
            return {"path": paths[leak.row], "split": leak.split, "kind": leak.kind, **other}

        files = {
            "unreadable": survey.unreadable,
            "files_without_row": survey.listing.files_without_row,
            "rows_without_file": survey.listing.rows_without_file,
            "duplicates": [[paths[row] for row in rows] for rows in survey.duplicates],
            "label_conflicts": [{paths[row]: labels[row] for row in rows} for rows in survey.conflicts],
            "leakage": [pair(leak) for leak in survey.leaks],
            "near_copies": [pair(leak) for leak in survey.near_copies],
        }
        readable = survey.table[(survey.table["digest"] != "") & (survey.table["fold"] == 0)]
        sizes = Counter(zip(readable["width"].tolist(), readable["height"].tolist(), strict=True))
        return survey.audit() | {
            "sizes": {f"{width}x{height}": number for (width, height), number in sizes.most_common()},
            "shortcuts": [vars(shortcut) for shortcut in self.shortcuts],
            "files": files,
            "problems": self.problems,
        }

    def render(self) -> RenderableType:
        found = self.as_dict()
        notes = (_text(str(note), "yellow" if note.is_warning else "") for note in self.survey.notes)
        parts: list[RenderableType] = [*notes, _counts(found), _overview(found), *_lists(found["files"])]
        if self.shortcuts:
            parts += _shortcut_scores(self.shortcuts)
        parts += [_text(f"\nTraining would refuse. {problem}", "red") for problem in self.problems]
        if not self.problems:
            parts.append(_text("\nReady to train.", "green"))
        return Group(*parts)


def inspect(data: Place, config: Config = None, *, overrides: Mapping[str, Any] | None = None) -> Inspection:
    """What would be read, how it would be split, and what is wrong with it."""
    settings = load_settings("grid", config, overrides)
    inspection = inspect_data(data, settings.data, seed=settings.seed)
    try:
        settings.calibration.check(inspection.survey.classes)
    except InputError as error:
        inspection.problems.append(str(error))
    return inspection


def inspect_data(source: Place, options: DataOptions, *, seed: int) -> Inspection:
    """Describe a data set as training would see it, even one that training would refuse."""
    survey = survey_data(source, options, seed=seed)
    return Inspection(survey, list(_shortcuts(survey.table)))


def _shortcuts(table: pd.DataFrame) -> Iterator[Shortcut]:
    rows = np.flatnonzero(table["split"].isin(["test"] if table["fold"].any() else ["val", "test"]))
    labels = table["label"].to_numpy(object)[rows]
    if len(set(labels)) < 2 or not (table["split"] == "train").groupby(table["fold"]).any().all():
        return
    for clue, columns in _CLUES.items():
        by_class = pd.Series(correct := shortcut_predictions(table, rows, columns) == labels).groupby(labels)
        balanced, chance = float(by_class.mean().mean()), 1 / by_class.ngroups
        standard_error = chance * math.sqrt((chance * (1 - chance) / by_class.size()).sum())
        yield Shortcut(clue, float(correct.mean()), balanced, chance, balanced - chance > max(0.05, 3 * standard_error))


def _text(text: str, style: str = "") -> Text:
    """Text that neither Rich nor the terminal takes for instructions."""
    return Text(text.translate(_CONTROLS), style)


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD)
    for index, heading in enumerate(headings):
        table.add_column(heading, justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(_text, row))
    return table


def _counts(found: dict[str, Any]) -> Table:
    """A block of rows for each fold."""
    has_folds, cells = len(found["folds"]) > 1, []
    for fold, sizes in enumerate(found["folds"]):
        rows = [(label, [sizes["counts"][split][label] for split in SPLITS]) for label in found["classes"]]
        rows.append(("all images", [sum(sizes["counts"][split].values()) for split in SPLITS]))
        block = [[name, *(f"{number:,}" for number in (*numbers, sum(numbers)))] for name, numbers in rows]
        if found["patients_from"]:
            block.append(["patients", *(f"{sizes['patients'][split]:,}" for split in SPLITS), ""])
        cells += [[name, str(fold), *numbers] for name, *numbers in block] + [[]] if has_folds else block
    return _table(["class", *["fold"] * has_folds, *SPLITS, "all"], cells)


def _overview(found: dict[str, Any]) -> Table:
    def tally(numbers: dict[str, int], limit: int = _MOST_LINES) -> str:
        return some((f"{name} ({number:,})" for name, number in numbers.items() if number), limit) or "none"

    lines = {
        "Formats": tally(found["formats"]),
        "Modes": f"{tally(found['modes'])}; read as {'grey' if found['channels'] == 1 else 'colour'}",
        "Sizes": tally(found["sizes"], 4),
        "Duplicates": f"{count(found['duplicate_images'], 'image')} identical to another",
        "Leakage": tally({kind.replace("_", "-"): number for kind, number in found["leakage"].items()}),
        "Excluded": tally(found["excluded"]),
    }
    grid = Table.grid(padding=(0, 2))
    for name, line in lines.items():
        grid.add_row(_text(name, "bold"), _text(line))
    return grid


def _lists(files: dict[str, Any]) -> Iterator[Text]:
    def pair(leak: dict[str, str]) -> str:
        return f"{leak['path']} ({leak['split']}) and {leak['other']} ({leak['other_split']})"

    lists = {
        "Unreadable files": [f"{path}: {reason}" for path, reason in files["unreadable"].items()],
        "Rows without a file": files["rows_without_file"],
        "Files without a row": files["files_without_row"],
        "One patient on two sides": [pair(leak) for leak in files["leakage"] if leak["kind"] == "patient"],
        "Identical images on two sides": [pair(leak) for leak in files["leakage"] if leak["kind"] == "identical"],
        "Near-copies on two sides": [pair(leak) for leak in files["near_copies"]],
        "Identical images with different labels": [
            some((f"{path} ({label})" for path, label in labels.items()), 4) for labels in files["label_conflicts"]
        ],
    }
    for heading, lines in lists.items():
        if lines:
            yield _text(f"\n{heading}: {len(lines):,}", "bold")
            yield from (_text(f"  {line}") for line in lines[:_MOST_LINES])
        if len(lines) > _MOST_LINES:
            yield _text(f"  and {len(lines) - _MOST_LINES:,} more, which --json lists")


def _shortcut_scores(scores: list[Shortcut]) -> Iterator[RenderableType]:
    yield _table(
        ["label guessed from", "accuracy", "balanced accuracy", "by chance"],
        ([s.clue, f"{s.accuracy:.2f}", f"{s.balanced_accuracy:.2f}", f"{s.chance:.2f}"] for s in scores),
    )
    if telling := [score.clue for score in scores if score.predicts_label]:
        yield _text(
            f"The label goes with the files' {telling[-1] if len(telling) > 2 else telling[0]}, so a network can "
            "beat chance without reading the picture. Judge its scores against these.",
            "yellow",
        )
    else:
        yield _text("Neither file format nor image size clearly predicts the label.")
