"""Turning scores into probabilities, and putting intervals on measured figures."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit


def fit_logistic(
    features: np.ndarray, labels: np.ndarray, ridge: float, weights: np.ndarray | None = None
) -> np.ndarray:
    """Slopes, then the offset, by Newton's method.

    The ridge acts on standardised features and keeps separable classes from infinite slopes.
    """
    centre, spread = features.mean(0), features.std(0) + 1e-9
    design = np.column_stack([(features - centre) / spread, np.ones(len(features))])
    weights = np.ones(len(labels)) if weights is None else weights
    penalty = np.diag([*[ridge] * features.shape[1], 1e-6])
    fitted = np.append(np.zeros(features.shape[1]), np.log((weights @ labels + 0.5) / (weights @ ~labels + 0.5)))
    for _ in range(50):
        probability = expit(design @ fitted)
        curvature = (design.T * (weights * probability * (1 - probability))) @ design + penalty
        step = np.linalg.solve(curvature, design.T @ (weights * (labels - probability)) - penalty @ fitted)
        fitted += step / max(1, np.abs(step).max() / 3)
        if np.abs(step).max() < 1e-4:
            break
    slopes = fitted[:-1] / spread
    return np.append(slopes, fitted[-1] - slopes @ centre)


def bootstrap_mean(values: np.ndarray, groups: Sequence[object], seed: int = 0) -> tuple[float, float, float]:
    """The mean and its 95% interval, resampling whole groups (people, or images)."""
    _, index = np.unique(np.asarray(groups), return_inverse=True)
    totals, counts = np.bincount(index, np.asarray(values, float)), np.bincount(index)
    picks = np.random.default_rng(seed).integers(len(totals), size=(2000, len(totals)))
    low, high = np.percentile(totals[picks].sum(1) / counts[picks].sum(1), [2.5, 97.5])
    return float(totals.sum() / counts.sum()), float(low), float(high)
