import re
import shutil
import subprocess
import sys

import pytest
from PIL import Image

from raytrain.report.command import without_paths
from raytrain.report.latex import escape
from raytrain.store import RunFolder
from tests.report.made_up import SECRET, fill_ensemble, fill_grid, start_run
from tests.report.reading import markup, reported, table, text

NAMES = ("$\\frac{$", "_a_b & 50% #1", "<script>alert(1)</script>", "=1+1", "[Ödem] ~^", "肺炎")


@pytest.fixture(params=["grid_report", "ensemble_report"])
def report(request):
    return request.getfixturevalue(request.param)


def contents(folder):
    paths = [folder.path / "report.html", *folder.path.glob("figures/*"), *folder.path.glob("tables/*")]
    return {path.name: path.read_bytes() for path in paths}


def test_each_figure_and_table_on_the_page_is_also_two_files(report):
    named = re.findall(r"\b(figures|tables)/(\w+)", text(report))
    suffixes = {"figures": (".png", ".pdf"), "tables": (".csv", ".tex")}
    files = contents(report)
    assert set(files) == {"report.html"} | {name + suffix for kind, name in named for suffix in suffixes[kind]}
    for name in (name for kind, name in named if kind == "figures"):
        assert Image.open(report.path / "figures" / f"{name}.png").width > 600
        assert files[f"{name}.pdf"].startswith(b"%PDF")
        assert b"/Type3" not in files[f"{name}.pdf"]


def test_the_page_needs_no_other_file(report):
    assert not re.search(r'src=|href="[^#]|url\(|@import|<script|<link', markup(report))


def test_no_path_file_name_or_patient_id_is_shown(report):
    assert SECRET in report.info.command
    assert SECRET in (report.path / "splits.csv").read_text()
    assert [name for name, content in contents(report).items() if f"{SECRET}-".encode() in content] == []


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ("--config a/b.yaml --out s3://c/d --from-grid 'e f'", "--config FILE --out RUN --from-grid GRID"),
        ("--set 'data.image_root=/Jane Doe' --set seed=1", "--set data.image_root=FOLDER --set seed=1"),
        ("--set ensemble.members.weights=/jane/a.pt", "--set ensemble.members.weights=FILE"),
        (
            "--set 'ensemble.members=[{weights: /Doe, Jane/a, name: a}, {name: b, weights: /{jane}/b}]'",
            "--set 'ensemble.members=[{weights: FILE, name: a}, {name: b, weights: FILE}]'",
        ),
        ("--set ensemble.class_weights=balanced --set data.image_root=null", None),
    ],
)
def test_the_command_is_shown_with_its_settings_and_without_its_paths(typed, shown):
    lines = without_paths(f"raytrain ensemble '/data/Jane Doe' {typed}")
    assert lines.replace("\\\n  ", "") == f"raytrain ensemble DATA {shown or typed}"


def test_no_figure_is_shown_as_nan(report):
    assert not re.search(r"\bnan\b|<NA>|\bNone\b", text(report))


def test_a_moved_run_gives_the_same_bytes(report, tmp_path):
    copy = RunFolder.open(shutil.copytree(report.path, tmp_path / report.path.name))
    assert contents(reported(copy)) == contents(report)


@pytest.fixture(scope="module", params=["grid", "ensemble"])
def oddly_named(request, tmp_path_factory):
    settings = {"grid": {"architectures": NAMES[:3], "learning_rates": [0.001]}, "ensemble": {"members": NAMES[:3]}}
    folder = start_run(tmp_path_factory.mktemp("odd") / "run", request.param, settings, NAMES)
    return reported(fill_grid(folder) if request.param == "grid" else fill_ensemble(folder))


def test_names_stay_text(oddly_named):
    """Drawing `$\\frac{$` as mathematics would have raised an error."""
    assert "<script" not in markup(oddly_named)
    assert all(name in text(oddly_named) for name in NAMES)
    assert "'=1+1" in list(table(oddly_named, "tables/splits")["class"])
    assert r"\_a\_b \& 50\% \#1 & " in (oddly_named.path / "tables" / "splits.tex").read_text(encoding="utf-8")


def test_latex_escapes_commands_and_mathematics():
    assert escape(r"\input{x} $1^2$") == r"\textbackslash{}input\{x\} \$1\textasciicircum{}2\$"


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_tables_compile(oddly_named, tmp_path):
    tables = [path.read_text(encoding="utf-8") for path in oddly_named.path.glob("tables/*.tex")]
    body = "\\clearpage\n".join(tables).replace(NAMES[-1], "CJK")  # which takes XeLaTeX or LuaLaTeX
    preamble = r"\documentclass{article}\usepackage{adjustbox,booktabs,longtable}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{preamble}\n{body}\\end{{document}}", encoding="utf-8")
    done = subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, capture_output=True, input=b"")
    assert done.returncode == 0, done.stdout[-2000:]


def test_plotting_is_imported_only_to_build_and_ray_torch_and_mlflow_never():
    program = """
import sys, raytrain.report
print({"matplotlib", "jinja2"} & set(sys.modules))
import raytrain.report.grid, raytrain.report.ensemble, raytrain.report.page
print({"ray", "torch", "mlflow"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["set()", "set()"]
