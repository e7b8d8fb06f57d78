"""What a report is made of. All text in it is plain: each renderer does its own escaping."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd


@dataclass(frozen=True)
class Table:
    name: str
    caption: str
    values: pd.DataFrame
    """Unrounded, for the CSV file."""
    columns: Mapping[str, Iterable[str]]
    """By heading, the cells as the page and LaTeX show them."""
    name_columns: int = 1
    """How many columns, from the left, hold words rather than figures."""

    @property
    def rows(self) -> list[tuple[str, ...]]:
        return list(zip(*self.columns.values(), strict=True))

    @property
    def is_crowded(self) -> bool:
        """Whether so many figures have a bracket after them that it has to go below."""
        return any(sum(" (" in cell for cell in row[self.name_columns :]) > 4 for row in self.rows)


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    png: bytes
    pdf: bytes
    width_inches: float


@dataclass(frozen=True)
class Code:
    text: str


Block = str | Table | Picture | Code


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Report:
    title: str
    subtitle: str
    warnings: Sequence[str]
    answer: Sequence[str]
    sections: Sequence[Section]

    @property
    def tables(self) -> list[Table]:
        return [block for section in self.sections for block in section.blocks if isinstance(block, Table)]

    @property
    def pictures(self) -> list[Picture]:
        return [block for section in self.sections for block in section.blocks if isinstance(block, Picture)]
