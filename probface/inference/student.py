"""The planar Student-t distribution, described by its covariance rather than its scale."""

import numpy as np

from probface.inference.arrays import Numbers
from probface.inference.gaussian import determinant2, mahalanobis


def log_density(offset: Numbers, covariance: Numbers, dof: Numbers) -> Numbers:
    xp = covariance.__array_namespace__()
    tail = (dof / 2 + 1) * xp.log1p(mahalanobis(offset, covariance) / (dof - 2))
    return xp.log(dof / (dof - 2) / (2 * np.pi)) - xp.log(determinant2(covariance)) / 2 - tail


def radius_squared(probability: float, dof: float) -> float:
    """The squared Mahalanobis distance within which this much probability lies."""
    return float((dof - 2) * ((1 - probability) ** (-2 / dof) - 1))


def sample(root: np.ndarray, dof: float, draws: int, rng: np.random.Generator) -> np.ndarray:
    """Zero-mean draws with covariance ``root @ root.T``, in any dimension."""
    normal = rng.standard_normal((draws, root.shape[1])) @ root.T
    return normal * np.sqrt((dof - 2) / rng.chisquare(dof, (draws, 1)))
