"""What all figures share: their style, their layout, and how they become files."""

import io
import logging
import math
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from raytrain.report.document import Picture
from raytrain.report.phrases import METRIC_NAMES

logger = logging.getLogger(__name__)

PAGE_INCHES = 9.6
DOTS_PER_INCH = 200
MOST_CELLS_LABELLED = 12
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7b5cb8", "#8c6d31")  # colour-blind safe
INK, GREY = "#1c2229", "#8a939c"
FONT = "DejaVu Sans"
STYLE = {
    "figure.constrained_layout.h_pad": 0.07,
    "figure.constrained_layout.w_pad": 0.08,
    "font.size": 8.5,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "lines.markersize": 5,
    "text.parse_math": False,  # a name may hold dollar signs
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
}


@contextmanager
def style(names: Iterable[str]) -> Iterator[None]:
    """The report's look, whatever the user's own settings, with fonts for the script that `names` are in."""
    with matplotlib.style.context(["default", STYLE | {"font.family": _fonts_for(names)}]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def _fonts_for(names: Iterable[str]) -> list[str]:
    families, missing = [], {ord(char) for name in names for char in name if char.isprintable()}
    fonts = [font for font in font_manager.fontManager.ttflist if not font.name.startswith("Last Resort")]
    for font in sorted(fonts, key=lambda font: (font.name != FONT, font.style != "normal", font.name, font.fname)):
        if found := missing & font_manager.get_font(font.fname).get_charmap().keys():
            families.append(font.name)
            missing -= found
        if not missing:
            break
    else:
        logger.warning(f"No font that matplotlib knows has {chr(min(missing))}, so figures show a box in its place.")
    return list(dict.fromkeys([FONT, *families]))


def panels(count: int, columns: int, height_inches: float, width_inches: float = 4.2) -> tuple[Figure, list[Axes]]:
    """A figure of `count` panels in rows. The sizes are each panel's, as far as the page is wide."""
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = Figure((min(PAGE_INCHES, columns * width_inches), rows * height_inches + 0.4), layout="constrained")
    grid = figure.add_gridspec(rows, columns)
    return figure, [figure.add_subplot(grid[index]) for index in range(count)]


def forest(
    rows: pd.DataFrame, labels: Sequence[str], columns: Sequence[str], looks: Sequence[Mapping[str, Any]] = ()
) -> tuple[Figure, list[Axes]]:
    """A panel for each of `columns`, with each row's value and its `_low` and `_high` in percent."""
    figure, all_axes = panels(len(columns), len(columns), 0.7 + 0.25 * len(rows), PAGE_INCHES / len(columns))
    looks = looks or [{"color": COLOURS[0], "marker": "o"}] * len(rows)
    for axes, column in zip(all_axes, columns, strict=True):
        values = 100 * rows[[f"{column}_low", column, f"{column}_high"]].to_numpy(float)
        for row, (line, look) in enumerate(zip(values, looks, strict=True)):
            axes.plot(line, [row] * 3, markevery=[1], **look)
        axes.set_yticks(range(len(rows)), labels if axes is all_axes[0] else [""] * len(rows))
        axes.set(xlabel=f"Test {METRIC_NAMES.get(column, column)} (%)", ylim=(len(rows) - 0.4, -0.6))
        axes.grid(axis="y", color="#eef0f3")
    return figure, all_axes


def palette(names: Iterable[Any]) -> dict[Any, str]:
    return dict(zip(dict.fromkeys(names), cycle(COLOURS)))


def key(colour: str = INK, **look: Any) -> Line2D:
    """A legend's sample of a line or a marker."""
    look = {"color": colour, "linestyle": "" if "marker" in look else "-"} | look
    return Line2D([], [], **look)


def legend(figure: Figure, entries: Sequence[tuple[str, Artist]]) -> None:
    labels, handles = zip(*entries, strict=True)
    fitting = int(figure.get_figwidth() / (0.65 + 0.065 * max(map(len, labels))))
    rows = math.ceil(len(labels) / max(fitting, 1))
    figure.set_figheight(figure.get_figheight() + 0.18 * (rows - 1))
    figure.legend(handles, labels, loc="outside upper center", ncols=math.ceil(len(labels) / rows))


def whole_ticks(axes: Axes) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))


def short(name: str, length: int = 34) -> str:
    return name if len(name) <= length else f"{name[: length // 2]}…{name[1 - length // 2 :]}"


def matrix(
    axes: Axes, shares: np.ndarray, texts: np.ndarray, rows: Sequence[str], columns: Sequence[str], most: float = 1
) -> None:
    """Cells shaded by `shares`, and labelled while there is room."""
    axes.pcolormesh(
        np.arange(len(columns) + 1) - 0.5, np.arange(len(rows) + 1) - 0.5, shares, cmap="Blues", clim=(0, most)
    )
    axes.invert_yaxis()
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    step = math.ceil(len(rows) / MOST_CELLS_LABELLED)
    across = [short(name, 16) for name in columns[::step]]
    slant: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(range(0, len(columns), step), across, **slant if len(across) * max(map(len, across)) > 26 else {})
    axes.set_yticks(range(0, len(rows), step), [short(name) for name in rows[::step]])
    for (row, column), text in np.ndenumerate(texts) if step == 1 else ():
        if text:
            colour = "white" if shares[row, column] > 0.55 * most else INK
            axes.text(column, row, text, ha="center", va="center", color=colour, size=8, in_layout=False)


def picture(name: str, caption: str, figure: Figure) -> Picture:
    figure.set_dpi(DOTS_PER_INCH)
    if engine := figure.get_layout_engine():  # once, where `savefig` would lay out and draw twice for each format
        engine.execute(figure)
        figure.set_layout_engine(None)
    png, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png", dpi=DOTS_PER_INCH)
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Picture(name, caption, png.getvalue(), pdf.getvalue(), figure.get_figwidth())
