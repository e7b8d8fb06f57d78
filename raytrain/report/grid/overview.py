"""Every trial at a glance."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from raytrain.report.document import Picture
from raytrain.report.plots import COLOURS, INK, PAGE_INCHES, key, legend, palette, panels, picture, short, whole_ticks

MARGIN_SHARE, MARGIN_BINS = 0.14, 12
MOST_RATES_LABELLED = 15
MARKS: dict[str, dict[str, Any]] = {
    "capped": {"marker": "^", "markersize": 4.5, "markerfacecolor": "white", "markeredgewidth": 0.6, "color": INK},
    "collapsed": {"marker": "X", "markersize": 7, "markeredgecolor": "white", "color": COLOURS[1]},
    "diverged": {"marker": "D", "markersize": 5.5, "markeredgecolor": "white", "color": COLOURS[1]},
    "failed": {"marker": "s", "markersize": 5, "color": INK},
    "unfinished": {"marker": "o", "markersize": 4, "markeredgecolor": "white", "color": INK},
}


def accuracy_against_epochs(trials: pd.DataFrame) -> list[Picture]:
    healthy, colours = trials[trials.status == "ok"], palette(trials.stopper)
    if healthy.empty:
        return []
    healthy = healthy.assign(epochs=healthy.epochs.astype(float), percent=100 * healthy.test_accuracy)
    architectures = healthy.groupby("architecture", sort=False)
    figure, all_axes = panels(len(architectures), 2 if len(architectures) == 4 else 3, 2.7)
    for axes, (architecture, own) in zip(all_axes, architectures, strict=True):
        _scatter(axes, own, colours)
        _histograms(axes, own, colours)
        axes.set_title(short(architecture), y=1 + MARGIN_SHARE)
    entries = [(short(stopper, 60), key(colour, marker="o")) for stopper, colour in colours.items()]
    legend(figure, [*entries, ("capped", key(marker="^", markerfacecolor="white"))])
    caption = (
        "Test accuracy against epochs for every healthy trial, with each rule's least-squares line and marginal "
        "histograms. Better is up and to the left."
    )
    return [picture("accuracy_against_epochs", caption, figure)]


def _scatter(axes: Axes, trials: pd.DataFrame, colours: dict[str, str]) -> None:
    for stopper, own in trials.groupby("stopper", sort=False):
        colour, is_capped = colours[stopper], own.stop_reason == "max_epochs"
        axes.plot(own.epochs[~is_capped], own.percent[~is_capped], "o", color=colour, alpha=0.7, markeredgewidth=0)
        axes.plot(own.epochs[is_capped], own.percent[is_capped], "^", color=colour, markerfacecolor="none")
        if len(own) > 2 and own.epochs.nunique() > 1:
            ends = [own.epochs.min(), own.epochs.max()]
            axes.plot(ends, np.polyval(np.polyfit(own.epochs, own.percent, 1), ends), color=colour)
    axes.margins(0.08)
    axes.set(xlabel="Epochs", ylabel="Test accuracy (%)")
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    whole_ticks(axes)


def _histograms(axes: Axes, trials: pd.DataFrame, colours: dict[str, str]) -> None:
    above = axes.inset_axes((0, 1.01, 1, MARGIN_SHARE), xlim=axes.get_xlim())
    beside = axes.inset_axes((1.01, 0, MARGIN_SHARE, 1), ylim=axes.get_ylim())
    for stopper, own in trials.groupby("stopper", sort=False):
        look: dict[str, Any] = {"fill": True, "color": colours[stopper], "alpha": 0.45}
        above.stairs(*np.histogram(own.epochs, MARGIN_BINS, axes.get_xlim()), **look)
        beside.stairs(*np.histogram(own.percent, MARGIN_BINS, axes.get_ylim()), orientation="horizontal", **look)
    above.set_axis_off()
    beside.set_axis_off()


def rate_map(trials: pd.DataFrame) -> Picture:
    architectures, rates = pd.Index(trials.architecture.unique()), pd.Index(sorted(trials.learning_rate.unique()))
    trials = trials.assign(
        row=architectures.get_indexer(trials.architecture),
        column=rates.get_indexer(trials.learning_rate),
        percent=100 * trials.test_accuracy.where(trials.status == "ok"),
        mark=trials.status.mask((trials.status == "ok") & (trials.stop_reason == "max_epochs"), "capped"),
    )
    rules, is_wide = trials.groupby("stopper", sort=False), len(rates) > 6
    height = 0.9 + len(architectures) * (0.22 if len(rates) > MOST_RATES_LABELLED else 0.36)
    figure, all_axes = panels(len(rules), 1 if is_wide else 2, height, PAGE_INCHES if is_wide else 4.8)
    limits = (trials.percent.min() - 0.5, min(trials.percent.max() + 0.5, 100)) if trials.percent.any() else (0, 100)
    step = math.ceil(len(rates) / MOST_RATES_LABELLED)
    for axes, (stopper, own) in zip(all_axes, rules, strict=True):
        means = own.groupby(["row", "column"]).percent.mean().unstack()
        cells = means.reindex(index=range(len(architectures)), columns=range(len(rates))).to_numpy(float)
        mesh = axes.pcolormesh(cells, cmap="YlGnBu", clim=limits, edgecolor="white", linewidth=0.5)
        for (row, column), value in np.ndenumerate(cells) if step == 1 else ():
            if not np.isnan(value):
                colour = "white" if value > np.mean(limits) else INK
                axes.text(column + 0.5, row + 0.5, f"{value:.1f}", ha="center", va="center", color=colour, size=8)
        _mark(axes, own, has_room=step == 1)
        axes.set_xticks(np.arange(len(rates))[::step] + 0.5, [f"{rate:g}" for rate in rates[::step]])
        axes.set_yticks(np.arange(len(architectures)) + 0.5, [short(name, 24) for name in architectures])
        axes.set(title=short(stopper, 50), xlabel="Learning rate", ylim=(len(architectures), 0))
        axes.spines[:].set_visible(False)
        axes.tick_params(length=0)
    figure.colorbar(mesh, ax=all_axes, label="Test accuracy (%)", pad=0.02, aspect=30 if is_wide else 12)
    if shown := [(mark, key(**look)) for mark, look in MARKS.items() if (trials.mark == mark).any()]:
        legend(figure, shown)
    caption = (
        "Test accuracy of the healthy trials by architecture and learning rate, averaged over seeds; a mark means that "
        "at least one seed ended so. A collapsed network answers the same whatever the image. The kept models "
        "were not chosen from this map."
    )
    return picture("learning_rates", caption, figure)


def _mark(axes: Axes, trials: pd.DataFrame, has_room: bool) -> None:
    """In a cell's corner where it also shows a figure."""
    for mark, look in MARKS.items():
        marked = trials[trials.mark == mark]
        across, down = (0.5, 0.5) if not has_room else (0.88, 0.25) if mark == "capped" else (0.14, 0.5)
        axes.plot(marked.column + across, marked.row + down, linestyle="", **look)
