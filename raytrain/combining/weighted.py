"""A weighted sum of logits, fitted on validation images that may be few."""

from collections.abc import Sequence

import numpy as np

from raytrain.combining.combiners import Logits, Stack, softmax

PRIOR_DEVIATION = 0.2
"""Of each weight around an equal share. About a hundred patients count as much as this prior."""


def fit_weights(
    logits: Sequence[np.ndarray],
    targets: np.ndarray,
    is_balanced: bool,
    evidence: float,
    deviation: float = PRIOR_DEVIATION,
) -> tuple[np.ndarray, float]:
    """The likeliest weights of at least zero, and their mean log loss. The images count as `evidence` patients."""
    from scipy.optimize import minimize

    shares = 1 / np.bincount(targets)[targets] if is_balanced else np.ones(len(targets))
    shares, equal = shares / shares.sum(), np.full(len(logits), 1 / len(logits))
    stacked = np.stack([np.hstack([0 * own, own]) if own.shape[1] == 1 else own for own in logits]).astype(float)
    truth = np.eye(stacked.shape[2])[targets]

    def loss_and_gradient(weights: np.ndarray, prior: float) -> tuple[float, np.ndarray]:
        stated, distance = softmax(np.tensordot(weights, stacked, 1)), weights - equal
        loss = -shares @ np.log((stated * truth).sum(axis=1).clip(min=1e-300)) + prior * distance @ distance / 2
        return loss, np.tensordot(stacked, shares[:, None] * (stated - truth), 2) + prior * distance

    prior = 1 / (evidence * deviation**2)
    weights = minimize(loss_and_gradient, equal, (prior,), jac=True, bounds=[(0, None)] * len(logits)).x
    return weights, float(loss_and_gradient(weights, 0)[0])


def scaled_log_loss(logits: np.ndarray, targets: np.ndarray, is_balanced: bool) -> float:
    """The log loss at about the best temperature, so that a network is not ranked low for confidence alone."""
    return fit_weights([logits], targets, is_balanced, len(targets), deviation=1)[1]


def weighted_stack(logits: Logits, weights: np.ndarray) -> Stack:
    outputs = next(iter(logits.values())).shape[1]
    return Stack(list(logits), np.kron(weights, np.eye(outputs)).tolist(), [0.0] * outputs)
