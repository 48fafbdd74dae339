"""Head pose: the rotation under which a mean 3D head, seen from afar, best matches the landmarks."""

from functools import cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from probface.inference.gaussian import inverse2, product, sqrt2
from probface.io import archive


class Head(NamedTuple):
    """In a camera's axes: x to the right, y down, z away."""

    points: Float[np.ndarray, "68 3"]
    weights: Float[np.ndarray, " 68"]  # low where expression or the outline moves a point
    # For yaw and pitch: from the fitted angle to the true one, and the sd that a head's own form leaves.
    gains: Float[np.ndarray, " 2"]
    offsets: Float[np.ndarray, " 2"]
    sds: Float[np.ndarray, " 2"]


@cache
def shipped_head() -> Head:
    with archive.load(archive.locate("head"), "head") as (arrays, _):
        return Head(**arrays)


def cameras(head: Head, landmarks: Float[np.ndarray, "... 68 2"]) -> Float[np.ndarray, "... 2 3"]:
    """The linear map from the head to the picture, by weighted least squares."""
    root = np.sqrt(head.weights)[:, None]
    solver = np.linalg.pinv(root * np.column_stack([head.points, np.ones(len(root))])) * root.T
    return np.tensordot(landmarks, solver[:3], (-2, 1))


def rotations(cameras: Float[np.ndarray, "... 2 3"]) -> Float[np.ndarray, "... 3 3"]:
    """The nearest rotation to each camera, by polar decomposition: what is left is a wide or a long face."""
    across, down = np.moveaxis(product(inverse2(sqrt2(cameras @ cameras.mT)), cameras), -2, 0)
    return np.stack([across, down, np.cross(across, down)], -2)


def angles(head: Head, landmarks: Float[np.ndarray, "... 68 2"]) -> Float[np.ndarray, "... 3"]:
    """Yaw, pitch and roll in degrees, for ``R = roll yaw pitch``, so that turning the picture changes roll alone.

    They are positive towards the picture's right, upwards, and clockwise.
    """
    rotation = rotations(cameras(head, landmarks))
    yaw = np.arcsin(rotation[..., 2, 0].clip(-1, 1))
    pitch = np.arctan2(-rotation[..., 2, 1], rotation[..., 2, 2])
    roll = np.arctan2(rotation[..., 1, 0], rotation[..., 0, 0])
    fitted = np.degrees(np.stack([yaw, pitch, roll], -1))
    return fitted * np.append(head.gains, 1) + np.append(head.offsets, 0)
