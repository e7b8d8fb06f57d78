import pytest

from tests.report.made_up import fill_ensemble, fill_grid, start_run
from tests.report.reading import reported


@pytest.fixture(scope="session")
def grid_report(tmp_path_factory):
    """Two architectures at six rates, of which one cell collapsed."""
    grid = {"architectures": ["retinet", "octnet"], "learning_rates": [0.001, 0.002, 0.003, 0.004, 0.005, 0.006]}
    settings = {"grid": grid | {"max_epochs": 25}}
    folder = start_run(tmp_path_factory.mktemp("runs") / "grid", "grid", settings, ("a", "b", "c"))
    dead = ("octnet", 0.006)
    fill_grid(folder, lambda cell, rule: "collapsed" if (cell.architecture, cell.learning_rate) == dead else "ok")
    return reported(folder)


@pytest.fixture(scope="session")
def ensemble_report(tmp_path_factory):
    settings = {"ensemble": {"members": ["first", "second", "third"], "head_epochs": 4, "finetune_epochs": 3}}
    return reported(fill_ensemble(start_run(tmp_path_factory.mktemp("runs") / "ensemble", "ensemble", settings)))
