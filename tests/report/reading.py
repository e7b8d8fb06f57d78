"""Building a made-up run's report, and reading it back."""

import html
import re

import pandas as pd

from raytrain.jobs import job_named
from raytrain.report import build_report
from raytrain.store import RunFolder


def reported(folder: RunFolder) -> RunFolder:
    job = job_named(folder.info.job)
    build_report(folder, job.derive(folder), job.report)
    return folder


def markup(folder: RunFolder) -> str:
    """The page without its pictures."""
    return re.sub(r'src="data:[^"]*"', "", (folder.path / "report.html").read_text(encoding="utf-8"))


def text(folder: RunFolder, pattern: str = "<body>.*") -> str:
    return html.unescape(re.sub("<[^>]*>", "", " ".join(re.findall(pattern, markup(folder), re.DOTALL))))


def answer(folder: RunFolder) -> str:
    return text(folder, '<section id="answer">.*?</section>')


def warnings(folder: RunFolder) -> str:
    return text(folder, '<p class="warning".*?</p>')


def table(folder: RunFolder, name: str) -> pd.DataFrame:
    return pd.read_csv((folder.path / f"{name}.csv").open("rb"))


def figures(folder: RunFolder) -> set[str]:
    return {path.stem for path in (folder.path / "figures").glob("*")}
