from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.networks import SLOW
from tests.support.processes import finished, settings_file
from tests.support.runs import MEMBERS, ensemble_config, grid_config


@dataclass
class Experiment:
    """A job that checkpoints every epoch and lasts long enough to be disturbed, with its undisturbed result."""

    words: list
    worker: str
    reference: Path

    def has_checkpoint(self, run):
        return any(run.glob("_work/checkpoints/*.pt")) or any(run.glob("_work/checkpoints/*/*/state.pt"))


def undisturbed(job, data, config, worker, folder):
    config["resources"] |= {"checkpoint_seconds": 0}
    words = [job, data, "--config", settings_file(folder, config)]
    assert finished(*words, "--out", folder / "reference").status == 0
    return Experiment(words, worker, folder / "reference")


@pytest.fixture(scope="session")
def grid(scans, tmp_path_factory):
    stoppers = [{"rule": "fixed", "epochs": 10}, "entropy", {"rule": "patience", "patience": 2}]
    stoppers.append({"rule": "settled", "churn": 0.1})
    config = grid_config(architectures=[SLOW], learning_rates=[0.003, 0.01, 0.03], stoppers=stoppers, max_epochs=10)
    return undisturbed("grid", scans, config, r"ray::\w+Trainable", tmp_path_factory.mktemp("grid"))


@pytest.fixture(scope="session")
def ensemble(manifest, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ensemble")
    config = ensemble_config(folder, MEMBERS[:2], head_epochs=6, finetune_epochs=24, schedule="cosine")
    return undisturbed("ensemble", manifest, config, "ray::RayTrainWorker", folder)


@pytest.fixture(params=["grid", pytest.param("ensemble", marks=pytest.mark.slow)])
def experiment(request):
    return request.getfixturevalue(request.param)
