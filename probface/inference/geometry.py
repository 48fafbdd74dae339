"""Similarity transforms of the plane."""

from typing import NamedTuple

import numpy as np

from probface.inference.arrays import Numbers


class Similarity(NamedTuple):
    """The map ``z -> factor * z + shift`` on points read as complex numbers, in NumPy or JAX.

    The fields may have leading batch axes.
    """

    factor: Numbers
    shift: Numbers

    def __call__(self, points: Numbers) -> Numbers:
        xp = points.__array_namespace__()
        moved = xp.asarray(self.factor)[..., None] * to_complex(points) + xp.asarray(self.shift)[..., None]
        return xp.stack([moved.real, moved.imag], axis=-1)

    def covariances(self, before: Numbers) -> np.ndarray:
        """The 2 x 2 covariances of points once they are moved. Their traceless part turns twice."""
        factor = np.asarray(self.factor)[..., None]
        level = (before[..., 0, 0] + before[..., 1, 1]) * (abs(factor) ** 2 / 2)
        rest = ((before[..., 0, 0] - before[..., 1, 1]) / 2 + 1j * before[..., 0, 1]) * factor**2
        return np.stack([level + rest.real, rest.imag, rest.imag, level - rest.real], -1).reshape(before.shape)

    def after(self, first: "Similarity") -> "Similarity":
        return Similarity(self.factor * first.factor, self.factor * first.shift + self.shift)

    def inverse(self) -> "Similarity":
        return Similarity(1 / self.factor, -self.shift / self.factor)

    def at(self, index: Numbers) -> "Similarity":
        return Similarity(self.factor[index], self.shift[index])

    @property
    def parameters(self) -> Numbers:
        """The pose ``(x, y, size, roll)`` of a shape of unit size round the origin."""
        xp = self.factor.__array_namespace__()
        return xp.stack([self.shift.real, self.shift.imag, abs(self.factor), xp.angle(self.factor)], -1)

    @property
    def matrix(self) -> np.ndarray:
        a, t = complex(self.factor), complex(self.shift)
        return np.array([[a.real, -a.imag, t.real], [a.imag, a.real, t.imag]])


def placement(pose: Numbers) -> Similarity:
    """The similarity whose ``parameters`` are this pose."""
    xp = pose.__array_namespace__()
    return Similarity(pose[..., 2] * xp.exp(1j * pose[..., 3]), to_complex(pose))


def to_complex(points: Numbers) -> Numbers:
    return points[..., 0] + 1j * points[..., 1]


def linear_part(factor: Numbers) -> Numbers:
    """The 2 x 2 matrix that multiplies by a complex number."""
    xp = factor.__array_namespace__()
    return xp.stack([xp.stack([factor.real, -factor.imag], -1), xp.stack([factor.imag, factor.real], -1)], -2)


def fit_similarity(source: Numbers, target: Numbers, weights: Numbers | None = None) -> Similarity:
    """The least-squares similarity from one set of points to another."""
    z, w = to_complex(source), to_complex(target)
    shares = 1 / z.shape[-1] if weights is None else weights / weights.sum(-1, keepdims=True)
    centre = (shares * z).sum(-1)
    centred = z - centre[..., None]
    factor = (shares * centred.conj() * w).sum(-1) / (shares * centred.conj() * centred).real.sum(-1)
    return Similarity(factor, (shares * w).sum(-1) - factor * centre)


def bounding_box(points: np.ndarray) -> np.ndarray:
    low = np.nanmin(points, axis=-2)
    return np.concatenate([low, np.nanmax(points, axis=-2) - low], axis=-1)


def box_pose(box: np.ndarray) -> Similarity:
    """The upright pose that takes a unit square round the origin to a box ``(x, y, width, height)``."""
    return Similarity(np.sqrt(box[..., 2] * box[..., 3]) + 0j, to_complex(box[..., :2] + box[..., 2:] / 2))


def crop_frame(size: int, unit: float) -> Similarity:
    """From the mesh to the pixels of a square crop in which one mesh unit spans ``unit`` pixels."""
    return Similarity(unit + 0j, (size - 1) / 2 * (1 + 1j))


def unit(vectors: Numbers, axis: int | tuple[int, ...] = -1) -> Numbers:
    return vectors / ((vectors**2).sum(axis, keepdims=True) + 1e-12) ** 0.5
