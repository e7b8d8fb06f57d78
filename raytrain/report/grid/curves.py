"""Training curves, with the epoch at which each rule stopped."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from raytrain.report.document import Picture
from raytrain.report.phrases import when
from raytrain.report.plots import COLOURS, key, legend, panels, picture, short, whole_ticks

ARCHITECTURES_PER_FIGURE = 4
CHARACTERS_ACROSS = 100
ENDINGS = {"rule fired": "o", "capped": "^", "collapsed or diverged": "X"}


def pictures(trials: pd.DataFrame, epochs: pd.DataFrame) -> list[Picture]:
    finished = trials[trials.record.notna()]
    rates = np.sort(finished.learning_rate.unique())
    spread = rates[np.unique([0, (len(rates) - 1) // 2, len(rates) - 1])]
    shown = finished[finished.learning_rate.isin(spread)].drop_duplicates(["architecture", "learning_rate", "stopper"])
    names, colours = list(shown.architecture.unique()), dict(zip(spread, COLOURS, strict=False))
    return [
        _figure(number, shown, names[start : start + ARCHITECTURES_PER_FIGURE], epochs, colours)
        for number, start in enumerate(range(0, len(names), ARCHITECTURES_PER_FIGURE), start=1)
    ]


def _figure(
    number: int, trials: pd.DataFrame, architectures: Sequence[str], epochs: pd.DataFrame, colours: dict[float, str]
) -> Picture:
    stoppers = list(trials.stopper.unique())
    columns = len(stoppers) + 1
    figure, all_axes = panels(len(architectures) * columns, columns, 2.2)
    for row, architecture in enumerate(architectures):
        *of_rules, of_entropy = all_axes[row * columns : (row + 1) * columns]
        own = trials[trials.architecture == architecture]
        for axes, stopper in zip(of_rules, stoppers, strict=True):
            for _, trial in own[own.stopper == stopper].iterrows():
                _accuracy(axes, trial, epochs[epochs.trial_id == trial.trial_id], colours[trial.learning_rate])
            axes.set(title=_title(architecture, stopper, columns), ylabel="Accuracy (%)")
            if axes is not of_rules[0]:
                axes.sharex(of_rules[0])
                axes.sharey(of_rules[0])
        _entropy(of_entropy, own, epochs, colours)
        of_entropy.set(title=_title(architecture, "weights", columns), ylabel="Entropy (bits)")
        of_rules[0].autoscale()
    for axes in all_axes:
        whole_ticks(axes)
        axes.set_xlabel("Epoch")
    entries = [(f"rate {rate:g}", key(colour)) for rate, colour in colours.items()]
    entries += [("training", key()), ("validation", key(linestyle=":"))]
    endings = {_ending(trial) for _, trial in trials[trials.architecture.isin(architectures)].iterrows()}
    legend(figure, entries + [(name, key(marker=marker)) for name, marker in ENDINGS.items() if name in endings])
    caption = (
        "Accuracy until each rule stopped, and the entropy of the first fully connected layer's weights, at the "
        f"lowest, middle and highest learning rate and the first seed{when(epochs.fold.any(), ' and fold')}. "
        "Marks on the entropy are the entropy rule's."
    )
    return picture(f"curves_{number}", caption, figure)


def _title(architecture: str, subject: str, columns: int) -> str:
    room = max(CHARACTERS_ACROSS // columns, 8)
    title = f"{architecture}, {subject}"
    return title if len(title) <= room else f"{short(architecture, room)}\n{short(subject, room)}"


def _accuracy(axes: Axes, trial: pd.Series, history: pd.DataFrame, colour: str) -> None:
    watched = history[history.epoch <= trial.epochs]
    axes.plot(watched.epoch, 100 * watched.train_accuracy, color=colour)
    axes.plot(watched.epoch, 100 * watched.val_accuracy, ":", color=colour)
    _mark_stop(axes, trial, 100 * watched.train_accuracy, colour)


def _entropy(axes: Axes, trials: pd.DataFrame, epochs: pd.DataFrame, colours: dict[float, str]) -> None:
    reading = trials[trials.stopper.str.startswith("entropy")]
    for _, trial in (trials if reading.empty else reading).drop_duplicates("trial_id").iterrows():
        history = epochs[epochs.trial_id == trial.trial_id]
        axes.plot(history.epoch, history.entropy, color=colours[trial.learning_rate])
    for _, trial in reading.iterrows():
        watched = epochs[(epochs.trial_id == trial.trial_id) & (epochs.epoch <= trial.epochs)]
        _mark_stop(axes, trial, watched.entropy, colours[trial.learning_rate])


def _mark_stop(axes: Axes, trial: pd.Series, curve: pd.Series, colour: str) -> None:
    size = 10 - 2.5 * COLOURS.index(colour)  # so that one mark does not hide another
    axes.plot(trial.epochs, curve.ffill().iloc[-1], ENDINGS[_ending(trial)], color=colour, markersize=size, zorder=3)


def _ending(trial: pd.Series) -> str:
    if trial.status != "ok":
        return "collapsed or diverged"
    return "capped" if trial.stop_reason == "max_epochs" else "rule fired"
