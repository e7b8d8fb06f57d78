"""Figures and lists as a reader sees them."""

from collections.abc import Callable, Iterable

import pandas as pd

MISSING = "–"
METRIC_NAMES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "f1": "F1",
    "auc": "AUC",
    "sensitivity": "sensitivity",
    "specificity": "specificity",
    "precision": "precision",
}


def number(value: float, spec: str = ".1f") -> str:
    return MISSING if pd.isna(value) else format(value, spec).replace("-", "−")


def whole(value: float) -> str:
    return number(value, "z,.0f")


def thousandths(value: float) -> str:
    return number(value, "z.3f")


def hundredfold(fraction: float) -> str:
    """A percentage without its sign, for a column whose heading has it."""
    return number(100 * fraction, "z.1f")


def percent(fraction: float) -> str:
    return number(fraction, "z.1%")


def points(difference: float) -> str:
    return number(100 * difference, "+z.1f").replace("+0.0", "0.0")


def margin_in_points(margin: float) -> str:
    return f"{100 * margin:g} point" + when(margin != 0.01, "s")


def p_value(p: float) -> str:
    return "< 0.001" if p < 0.001 else thousandths(p)


def span(low: float, high: float, show: Callable[[float], str]) -> str:
    return f"{show(low)} to {show(high)}"


def with_intervals(table: pd.DataFrame, column: str, show: Callable[[float], str] = hundredfold) -> list[str]:
    """A column's cells, each followed by its `_low` and `_high` where those make an interval."""
    return [
        show(value) + when(high - low > 1e-12, f" ({span(low, high, show)})")
        for value, low, high in table[[column, f"{column}_low", f"{column}_high"]].to_numpy(float)
    ]


def with_interval(scores: pd.Series, metric: str) -> str:
    value, low, high = scores[[metric, f"{metric}_low", f"{metric}_high"]]
    return f"{percent(value)} (95% interval {span(low, high, percent)})"


def heading(metric: str) -> str:
    name = METRIC_NAMES[metric]
    return name[0].upper() + name[1:]


def listed(items: Iterable[object]) -> str:
    *others, last = [str(item) for item in items] or ["none"]
    return f"{', '.join(others)} and {last}" if others else last


def without_repeats(labels: Iterable[str]) -> list[str]:
    """Blank where a label is the same as the one above it."""
    labels = list(labels)
    return ["" if index and label == labels[index - 1] else label for index, label in enumerate(labels)]


def sentences(*parts: str) -> str:
    return " ".join(filter(None, parts))


def when(condition: object, text: str) -> str:
    return text if condition else ""
