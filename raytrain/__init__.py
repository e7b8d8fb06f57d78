"""Image classifiers in a given time, fine-tuned ensembles and stopping-rule grids, on Ray, tracked in MLflow."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

# These libraries read their switches on import, and every worker imports this package first.
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")

_HOMES = {
    "EntropyStopper": "distributed.stoppers",
    "InputError": "errors",
    "PatienceStopper": "distributed.stoppers",
    "WeightEntropy": "stopping.weight_entropy",
    "evaluate": "jobs.evaluate.evaluate",
    "export": "inference.onnx_export",
    "fit": "jobs.fit",
    "inspect": "jobs.inspect",
    "load_model": "inference.model",
    "local_ray": "distributed.local",
    "rebuild_report": "jobs.driver",
    "run_ensemble": "jobs.ensemble",
    "run_grid": "jobs.grid",
}
__all__ = [
    "EntropyStopper",
    "InputError",
    "PatienceStopper",
    "WeightEntropy",
    "evaluate",
    "export",
    "fit",
    "inspect",
    "load_model",
    "local_ray",
    "rebuild_report",
    "run_ensemble",
    "run_grid",
]

if TYPE_CHECKING:
    from raytrain.distributed.local import local_ray
    from raytrain.distributed.stoppers import EntropyStopper, PatienceStopper
    from raytrain.errors import InputError
    from raytrain.inference.model import load_model
    from raytrain.inference.onnx_export import export
    from raytrain.jobs.driver import rebuild_report
    from raytrain.jobs.ensemble import run_ensemble
    from raytrain.jobs.evaluate.evaluate import evaluate
    from raytrain.jobs.fit import fit
    from raytrain.jobs.grid import run_grid
    from raytrain.jobs.inspect import inspect
    from raytrain.stopping.weight_entropy import WeightEntropy


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'raytrain' has no attribute {name!r}")
    return getattr(import_module(f"raytrain.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
