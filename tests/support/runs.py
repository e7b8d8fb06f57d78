"""Settings for quick runs, and ways to compare what they leave."""

import pandas as pd
import timm
import torch
from mlflow import MlflowClient
from safetensors.torch import save_file

from tests.support.networks import TINY

MEMBERS = ("test_resnet", "test_efficientnet", "test_byobnet")


def grid_config(**grid):
    defaults = {
        "architectures": [TINY],
        "learning_rates": [0.003, 0.01],
        "stoppers": [{"rule": "patience", "patience": 2}, "entropy"],
        "max_epochs": 12,
        "batch_size": 16,
    }
    return {
        "data": {"image_size": 32},
        "grid": defaults | grid,
        "resources": {"cpus_per_trial": 1},
        "report": {"automatic": False},
    }


def write_weights(folder, name):
    """Stands in for pretrained weights, so that no test downloads any."""
    torch.manual_seed(0)
    path = folder / f"{name}.safetensors"
    save_file(timm.create_model(name).state_dict(), path)
    return path


def ensemble_config(folder, members=MEMBERS[:2], **ensemble):
    defaults = {
        "members": [{"name": name, "weights": str(write_weights(folder, name))} for name in members],
        "head_epochs": 3,
        "finetune_epochs": 4,
        "finetune_learning_rate": 0.003,
        "schedule": "plateau",  # from random weights, so few steps need the full rate and varied views
        "warmup_epochs": 0,
        "max_gradient_norm": None,
        "augmentation": {"min_crop_area": 0.6},
        "batch_size": 16,
    }
    return grid_config() | {"ensemble": defaults | ensemble}


def fit_config(folder, **space):
    """Two backbones at two rates, and nothing else to try."""
    backbones = [{"name": name, "weights": str(write_weights(folder, name))} for name in ("test_resnet", "test_vit")]
    fixed = {
        "layer_decay": 0.9,
        "weight_decay": 0.01,
        "epochs": 3,
        "min_crop_area": 0.9,
        "rotation": 5,
        "intensity": 0.1,
    }
    fixed |= {"learning_rate": [0.001, 0.003], "image_size": 32, "vertical_flip": False, "class_weights": "balanced"}
    own = {"minutes": 30, "backbones": backbones, "max_networks": 3, "space": fixed | space}
    return grid_config() | {"data": {"image_size": 40}, "fit": own}


def timeless(table):
    return table.drop(columns="seconds", errors="ignore").reset_index(drop=True)


def assert_same_tables(run, reference):
    names = sorted(path.name for path in reference.glob("*.csv"))
    assert "epochs.csv" in names
    for name in names:
        tables = [pd.read_csv((folder / name).open("rb")) for folder in (run, reference)]
        times = [column for column in tables[1] if "seconds" in column]
        pd.testing.assert_frame_equal(*(table.drop(columns=times) for table in tables), check_exact=True, obj=name)


def mlflow_runs(uri, run):
    """The client, the parent run of the run folder named `run`, and its children by name."""
    client = MlflowClient(uri)
    runs = client.search_runs([client.get_experiment_by_name("raytrain").experiment_id], max_results=5000)
    (parent,) = [candidate for candidate in runs if candidate.info.run_name == run]
    children = [child for child in runs if child.data.tags.get("mlflow.parentRunId") == parent.info.run_id]
    by_name = {child.info.run_name: child for child in children}
    assert len(by_name) == len(children), "a run was logged twice"
    return client, parent, by_name


def assert_mirrored(uri, run):
    """Each row of a grid's table is one finished run with each epoch once."""
    client, parent, children = mlflow_runs(uri, run.name)
    trials = pd.read_csv((run / "trials.csv").open("rb"))
    assert parent.info.status == "FINISHED"
    assert len(children) == len(trials)
    for row in trials.itertuples():
        child = children[f"{row.trial_id} {row.stopper}"]
        steps = sorted(point.step for point in client.get_metric_history(child.info.run_id, "train_loss"))
        assert (child.info.status, steps) == ("FINISHED", list(range(1, row.epochs + 1)))
        assert abs(child.data.metrics["test_accuracy"] - row.test_accuracy) < 1e-12
