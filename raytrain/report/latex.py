"""A table as LaTeX, for `\\input` in a document that loads booktabs, longtable and adjustbox."""

from collections.abc import Iterable

from raytrain.report.document import Table

ROWS_ON_A_PAGE = 40
LONGEST_UNWRAPPED = 60
ESCAPES = str.maketrans(
    {char: f"\\{char}" for char in "#$%&_{}"}
    | {char: f"{{{char}}}" for char in "[*"}  # after a line break, either would be read as its argument
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "–": "--", "\n": " ", "\r": " "}
    | {"−": "$-$", "×": r"$\times$", "÷": r"$\div$", "δ": r"$\delta$", "≥": r"$\geq$"}
)


def escape(text: str) -> str:
    return text.translate(ESCAPES)


def render(table: Table) -> str:
    alignment = "".join(_alignment(table, column) for column in range(len(table.columns)))
    caption = rf"\caption{{{escape(table.caption)}}}\label{{tab:{table.name}}}"
    head = [r"\toprule", _row(map(_stacked, table.columns)), r"\midrule"]
    body = [*(_row(_cells(table, row)) for row in table.rows), r"\bottomrule"]
    if len(table.rows) > ROWS_ON_A_PAGE:
        lines = [
            *(r"\begingroup\scriptsize\setlength{\tabcolsep}{3pt}", rf"\begin{{longtable}}{{{alignment}}}"),
            *(rf"{caption}\\", *head, r"\endfirsthead", *head, r"\endhead", *body),
            *(r"\end{longtable}", r"\endgroup"),
        ]
    else:
        lines = [
            *(r"\begin{table}", r"\centering", caption + r"\smallskip", r"\begin{adjustbox}{max width=\linewidth}"),
            *(rf"\begin{{tabular}}{{{alignment}}}", *head, *body, r"\end{tabular}"),
            *(r"\end{adjustbox}", r"\end{table}"),
        ]
    return "\n".join([r"% \usepackage{adjustbox,booktabs,longtable}", *lines, ""])


def _alignment(table: Table, column: int) -> str:
    if column >= table.name_columns:
        return "r"
    return r"p{0.4\linewidth}" if any(len(row[column]) > LONGEST_UNWRAPPED for row in table.rows) else "l"


def _cells(table: Table, row: tuple[str, ...]) -> list[str]:
    names, figures = row[: table.name_columns], row[table.name_columns :]
    bracket = "\n(" if table.is_crowded else " ("
    return [*map(escape, names), *(_stacked(figure.replace(" (", bracket)) for figure in figures)]


def _row(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _stacked(text: str) -> str:
    lines = [escape(line) for line in text.split("\n")]
    return lines[0] if len(lines) == 1 else r"\begin{tabular}[t]{@{}r@{}}" + r"\\".join(lines) + r"\end{tabular}"
