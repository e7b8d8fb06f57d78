"""Logistic regression on frozen features, with its strength chosen by cross-validation by patient."""

import warnings

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from threadpoolctl import ThreadpoolController

from raytrain.combining import softmax
from raytrain.data.split.stratify import draw
from raytrain.models.classifier import VARIANCE_OFFSET, Classifier

STRENGTHS = 10.0 ** np.arange(-3, 1.1, 0.5)
"""scikit-learn's C, from the most regularised on."""
USUAL_STRENGTH = 0.01
FOLDS, MOST_IMAGES = 3, 2000
_BLAS = ThreadpoolController()


def choose_strength(features: np.ndarray, targets: np.ndarray, patients: np.ndarray, is_balanced: bool) -> float:
    """The first beyond which the held-out log loss no longer falls."""
    features, targets, patients = (values[:MOST_IMAGES] for values in (_standardised(features), targets, patients))
    folds = np.array(draw(targets.astype(str).tolist(), patients.tolist(), dict.fromkeys("abc", 1 / FOLDS), seed=0))
    tests = [folds == fold for fold in np.unique(folds) if {*targets[folds != fold]} == {*range(targets.max() + 1)}]
    weights = 1 / np.bincount(targets)[targets] if is_balanced else np.ones(len(targets))
    regressions, best = [_regression(is_balanced) for _ in tests], (np.inf, USUAL_STRENGTH)
    for strength in STRENGTHS if tests else ():
        loss = 0.0
        for regression, test in zip(regressions, tests, strict=True):
            _fit(regression, strength, features[~test], targets[~test])
            stated = softmax(features[test] @ regression.coef_.T + regression.intercept_)
            loss -= weights[test] @ np.log(stated[np.arange(test.sum()), targets[test]].clip(min=1e-12))
        if loss > 0.99 * best[0]:
            break
        best = loss, strength
    return float(best[1])


def fit_head(model: Classifier, features: np.ndarray, targets: np.ndarray, strength: float, is_balanced: bool) -> None:
    _fit(regression := _regression(is_balanced), strength, _standardised(features), targets)
    fitted = {
        "scaler.gain": [gain := _gain(features)],
        "scaler.norm.running_mean": gain * features.mean(axis=0),
        "scaler.norm.running_var": gain**2 * features.var(axis=0),
        "head.weight": regression.coef_,
        "head.bias": regression.intercept_,
    }
    model.load_state_dict({name: torch.tensor(values) for name, values in fitted.items()}, strict=False)


def _gain(features: np.ndarray) -> float:
    return float(features.var(axis=0).mean() + 1e-20) ** -0.5


def _standardised(features: np.ndarray) -> np.ndarray:
    features = _gain(features) * features
    return (features - features.mean(axis=0)) / np.sqrt(features.var(axis=0) + VARIANCE_OFFSET)


def _regression(is_balanced: bool) -> LogisticRegression:
    return LogisticRegression(class_weight="balanced" if is_balanced else None, warm_start=True, tol=1e-3)


def _fit(regression: LogisticRegression, strength: float, features: np.ndarray, targets: np.ndarray) -> None:
    with warnings.catch_warnings(action="ignore"), _BLAS.limit(limits=1):  # that 100 steps did not quite converge
        regression.set_params(C=strength).fit(features, targets)
