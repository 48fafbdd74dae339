"""Head pose: the rotation under which a mean 3D head, seen from afar, best matches the landmarks."""

from functools import cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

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
    """A rotation near each camera. Rows are scaled apart, since a wide or a long face stretches one of them."""
    across, down = np.moveaxis(cameras / np.linalg.norm(cameras, axis=-1, keepdims=True), -2, 0)
    both, apart = (row / np.linalg.norm(row, axis=-1, keepdims=True) for row in (across + down, across - down))
    across, down = (both + apart) / np.sqrt(2), (both - apart) / np.sqrt(2)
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
