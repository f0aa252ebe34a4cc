"""Probabilities from decision values: a sigmoid for each pair of classes (Platt, 1999)."""

import numpy as np
from scipy import optimize, special

LEAST_SLOPE = 1e-3
"""A few rows may suggest a falling curve, which would reverse the decision values' order."""


def fit_sigmoid(scores: np.ndarray, is_positive: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The slope and offset of the log odds, from the scores of held-out rows."""
    if not len(scores):
        return np.array([1.0, 0.0])
    weight = weight / weight.mean()
    positive, negative = weight[is_positive].sum(), weight[~is_positive].sum()
    # Soft targets keep the curve finite when the scores separate the classes.
    target = np.where(is_positive, (positive + 1) / (positive + 2), 1 / (negative + 2))
    unit = np.abs(scores).mean() or 1.0
    design = np.column_stack([scores / unit, np.ones(len(scores))])

    def loss(line: np.ndarray) -> tuple[float, np.ndarray]:
        odds = design @ line
        gradient = weight * (special.expit(odds) - target) @ design
        return weight @ (np.logaddexp(0, odds) - target * odds), gradient

    bounds = [(LEAST_SLOPE, None), (None, None)]
    found = optimize.minimize(loss, [1.0, 0.0], jac=True, bounds=bounds, tol=1e-12)
    return np.asarray(found.x / [unit, 1.0])
