"""Similarity transforms, and the crops that they cut from images."""

import math
from typing import Any, NamedTuple

import cv2
import numpy as np

from probface.io.images import to_grey


class Similarity(NamedTuple):
    """The map ``z -> factor * z + shift`` on points read as complex numbers, in NumPy or JAX.

    The fields may have leading batch axes.
    """

    factor: Any
    shift: Any

    def __call__(self, points: Any) -> Any:
        xp = points.__array_namespace__()
        moved = xp.asarray(self.factor)[..., None] * to_complex(points) + xp.asarray(self.shift)[..., None]
        return xp.stack([moved.real, moved.imag], axis=-1)

    def covariances(self, before: np.ndarray) -> np.ndarray:
        """The 2 x 2 covariances of points once they are moved. Their traceless part turns twice."""
        factor = np.asarray(self.factor)[..., None]
        level = (before[..., 0, 0] + before[..., 1, 1]) * (abs(factor) ** 2 / 2)
        rest = ((before[..., 0, 0] - before[..., 1, 1]) / 2 + 1j * before[..., 0, 1]) * factor**2
        return np.stack([level + rest.real, rest.imag, rest.imag, level - rest.real], -1).reshape(before.shape)

    def after(self, first: "Similarity") -> "Similarity":
        return Similarity(self.factor * first.factor, self.factor * first.shift + self.shift)

    def inverse(self) -> "Similarity":
        return Similarity(1 / self.factor, -self.shift / self.factor)

    def at(self, index: Any) -> "Similarity":
        return Similarity(self.factor[index], self.shift[index])

    @property
    def matrix(self) -> np.ndarray:
        a, t = complex(self.factor), complex(self.shift)
        return np.array([[a.real, -a.imag, t.real], [a.imag, a.real, t.imag]])


def to_complex(points: Any) -> Any:
    return points[..., 0] + 1j * points[..., 1]


def linear_part(factor: Any) -> Any:
    """The 2 x 2 matrix that multiplies by a complex number."""
    xp = factor.__array_namespace__()
    return xp.stack([xp.stack([factor.real, -factor.imag], -1), xp.stack([factor.imag, factor.real], -1)], -2)


def fit_similarity(source: Any, target: Any) -> Similarity:
    """The least-squares similarity from one set of points to another."""
    z, w = to_complex(source), to_complex(target)
    centred = z - z.mean(-1, keepdims=True)
    factor = (centred.conj() * w).sum(-1) / (centred.conj() * centred).real.sum(-1)
    return Similarity(factor, w.mean(-1) - factor * z.mean(-1))


def bounding_box(points: np.ndarray) -> np.ndarray:
    low = np.nanmin(points, axis=-2)
    return np.concatenate([low, np.nanmax(points, axis=-2) - low], axis=-1)


def box_pose(box: np.ndarray) -> Similarity:
    """The upright pose that takes a unit square round the origin to a box ``(x, y, width, height)``."""
    return Similarity(np.sqrt(box[..., 2] * box[..., 3]) + 0j, to_complex(box[..., :2] + box[..., 2:] / 2))


def crop_frame(size: int, unit: float) -> Similarity:
    """From the mesh to the pixels of a square crop in which one mesh unit spans ``unit`` pixels."""
    return Similarity(unit + 0j, (size - 1) / 2 * (1 + 1j))


def cut(image: np.ndarray, to_image: Similarity, size: int) -> np.ndarray:
    """The grey square whose pixels ``to_image`` places in the image. Only that region is touched."""
    factor, shift = complex(to_image.factor), complex(to_image.shift)
    # Halving first keeps the warp from aliasing.
    halvings = max(0, math.floor(math.log2(abs(factor) / 0.85)))
    step = 2**halvings
    centre = factor * (size - 1) / 2 * (1 + 1j) + shift
    reach = (abs(factor.real) + abs(factor.imag)) * size / 2 + 3 * step
    height, width = image.shape[:2]
    left = int(min(max(centre.real - reach, 0), width - 1)) // step * step
    top = int(min(max(centre.imag - reach, 0), height - 1)) // step * step
    region = to_grey(
        image[top : max(top + 1, int(centre.imag + reach)), left : max(left + 1, int(centre.real + reach))]
    )
    for _ in range(halvings):
        region = cv2.pyrDown(region)
    matrix = Similarity(factor / step, (shift - complex(left, top)) / step).matrix
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(region, matrix, (size, size), flags=flags, borderMode=cv2.BORDER_REPLICATE)
