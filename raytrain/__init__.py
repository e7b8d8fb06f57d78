"""Stopping-rule grids and fine-tuned ensembles for image classifiers, on Ray, tracked in MLflow."""

__version__ = "0.1.0"
