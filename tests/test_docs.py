"""The docs' commands and Python examples, run as written but for smaller networks, images and epochs."""

import re
import shlex
import shutil
import sys
from contextlib import chdir

import pandas as pd
import pytest
import yaml
from typer.testing import CliRunner

import raytrain
from raytrain.cli.commands import app
from raytrain.config import load_settings
from raytrain.config.changes import flatten
from tests.support.images import write_folders, write_manifest
from tests.support.processes import ROOT, Command, settings_file
from tests.support.runs import MEMBERS, ensemble_config, fit_config, grid_config, mlflow_runs

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUN_ELSEWHERE = {
    "architecture.md": "below",
    "own-tuner.md": "in test_stoppers.py",
    "clusters.md": "in tests/faults",
    "launching.md": "cloud launches",
    "results.md": "long studies",
    "performance.md": "benchmarks",
}
NOT_RAYTRAIN = ("make ", "pip ", "uv ", "export ", "mlflow models serve", "curl ", "raytrain ui", "raytrain demo")
"""These have tests of their own, since they install, download or serve."""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """Settings that make any run quick."""
    config = ensemble_config(tmp_path_factory.mktemp("weights"), MEMBERS[:1], head_epochs=1, finetune_epochs=1)
    config["grid"] |= {"max_epochs": 2, "learning_rates": [0.01]}
    config["fit"] = fit_config(tmp_path_factory.mktemp("weights"), learning_rate=0.001, epochs=1)["fit"]
    return dict(flatten(config))


@pytest.fixture(scope="module")
def desk(tmp_path_factory, small, shared_ray):
    """A working folder with everything that the examples name."""
    root = tmp_path_factory.mktemp("desk")
    shutil.copytree(ROOT / "experiments", root / "experiments")
    data = write_folders(root / "DATA", ("sick", "normal"))
    write_manifest(root)
    external = write_manifest(root / "other-hospital", count=120)
    pd.read_csv(external).assign(site=["north", "south", "east"] * 40).to_csv(external, index=False)
    for folder in ("new/scans", "more/scans", "some/folder"):
        shutil.copytree(data / "sick", root / folder)
    for name in ("one.png", "a.png", "scan.png"):
        shutil.copy(next(data.glob("*/*.png")), root / name)
    with chdir(root):
        raytrain.run_ensemble(data, overrides=small, out="RUN")
    return root


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if page.name not in RUN_ELSEWHERE], ids=lambda page: page.name)
def test_a_pages_examples_run(page, desk, small, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(desk, tmp_path / "desk"))
    smaller = [f"--set={key}={yaml.safe_dump([value], default_flow_style=True)[1:-2]}" for key, value in small.items()]
    for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        if line and not line.startswith(NOT_RAYTRAIN):
            program, verb, *words = shlex.split(line, comments=True)
            result = CliRunner().invoke(app, [verb, *words, *(smaller if verb in ("fit", "grid", "ensemble") else [])])
            assert (program, result.exit_code, result.exception) == ("raytrain", 0, None), line

    for name in ("fit", "run_grid", "run_ensemble"):
        job = getattr(raytrain, name)
        monkeypatch.setattr(
            raytrain, name, lambda *given, job=job, **own: job(*given, overrides=small, **own), raising=False
        )
    shutil.rmtree("external", ignore_errors=True)
    for code in blocks(page, "python"):
        exec(code, {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_settings_are_valid_and_its_links_lead_somewhere(page):
    for text in blocks(page, "yaml"):
        load_settings("ensemble", yaml.safe_load(text))
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.slow
def test_a_new_rule_takes_one_file_and_one_line(scans, tmp_path):
    module, line = blocks(ROOT / "docs/architecture.md", "python")[2:]
    assert len(line.splitlines()) == 1
    stopping = shutil.copytree(ROOT / "raytrain", tmp_path / "raytrain") / "stopping"
    (stopping / "good_enough.py").write_text(module)
    (stopping / "__init__.py").write_text(line + (stopping / "__init__.py").read_text())

    config = grid_config(stoppers=["patience", {"rule": "good_enough", "accuracy": 0.6}], learning_rates=[0.01])
    settings = settings_file(tmp_path, config | {"report": {"automatic": True}})
    words = ("-m", "raytrain", "grid", scans, "--config", settings, "--out", "run")
    with Command(sys.executable, *words, cwd=tmp_path, PYTHONPATH=f"{tmp_path}:{ROOT}") as command:
        assert command.finish() == 0
    trials, epochs = (pd.read_csv(tmp_path / "run" / name) for name in ("trials.csv", "epochs.csv"))
    assert trials.set_index("stopper").epochs["good_enough"] == epochs.epoch[epochs.train_accuracy >= 0.6].min()
    assert "good_enough" in (tmp_path / "run/report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_a_new_job_takes_one_module_and_one_line(manifest, tmp_path):
    module, line = blocks(ROOT / "docs/architecture.md", "python")[:2]
    assert len(line.splitlines()) == 1
    jobs = shutil.copytree(ROOT / "raytrain", tmp_path / "raytrain") / "jobs"
    (jobs / "probe.py").write_text(module)
    (jobs / "__init__.py").write_text((jobs / "__init__.py").read_text() + line)

    config = ensemble_config(tmp_path) | {"report": {"automatic": True}}
    del config["ensemble"]["finetune_epochs"]
    run = tmp_path / "run"
    for words in (("probe", manifest, "--config", settings_file(tmp_path, config), "--out", run), ("report", run)):
        with Command(
            sys.executable, "-m", "raytrain", *words, cwd=tmp_path, PYTHONPATH=f"{tmp_path}:{ROOT}"
        ) as command:
            assert (command.finish(), "Recommended" in command.stdout) == (0, True)
    assert list(pd.read_csv(run / "members.csv").finetune_epochs) == [0, 0]
    assert mlflow_runs(f"sqlite:///{tmp_path}/mlflow.db", "run")[1].data.tags["job"] == "probe"
