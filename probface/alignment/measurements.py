"""From draws of the landmarks to the numbers that people ask for."""

from collections.abc import Callable, Mapping

import numpy as np
from jaxtyping import Float

from probface.alignment import regions
from probface.alignment.head import angles, shipped_head
from probface.errors import ProbfaceError
from probface.inference.geometry import to_complex

Points = Float[np.ndarray, "... landmarks 2"]
Functions = Mapping[str, Callable[[np.ndarray], float]]
SUMMARY = ("mean", "sd", "lower", "upper")


def _span(points: Points, start: int, end: int) -> np.ndarray:
    return to_complex(points[..., end, :] - points[..., start, :])


def _gap(points: Points, upper: list[int], lower: list[int], along: np.ndarray) -> np.ndarray:
    """How far some points lie below others, across a line and in units of its length. It is signed."""
    return (to_complex(points[..., lower, :] - points[..., upper, :]).mean(-1) / along).imag


def eye_distance(points: Points) -> np.ndarray:
    """Between the outer corners, in pixels."""
    return abs(_span(points, 36, 45))


def eye_openness(points: Points, eye: list[int]) -> np.ndarray:
    """Height over width: the eye aspect ratio."""
    return _gap(points, eye[1:3], eye[4:6], _span(points, eye[0], eye[3]))


def mouth_opening(points: Points) -> np.ndarray:
    corners = _span(points, 48, 54)
    return _gap(points, [62], [66], corners) * abs(corners) / eye_distance(points)


FACIAL: dict[str, Callable[[Points], np.ndarray]] = {
    "left_eye_openness": lambda points: eye_openness(points, regions.LEFT_EYE),
    "right_eye_openness": lambda points: eye_openness(points, regions.RIGHT_EYE),
    "mouth_opening": mouth_opening,
    "mouth_width": lambda points: abs(_span(points, 48, 54)) / eye_distance(points),
    # From the eyes' corners, which a blink does not move.
    "brow_height": lambda points: _gap(points, [18, 20, 23, 25], [36, 39, 42, 45], _span(points, 36, 45)),
    "eye_distance": eye_distance,
}
NAMES = ("yaw", "pitch", "roll", *FACIAL)


def head_offsets(draws: int, rng: np.random.Generator) -> Float[np.ndarray, "draws 3"]:
    """What a head's own form adds to its angles. It is one person's, so it holds through a clip."""
    return rng.standard_normal((draws, 3)) * np.append(shipped_head().sds, 0)


def names_of(functions: Functions | None, landmarks: int) -> list[str]:
    """The measurements that are asked for, if they can be taken."""
    if functions is None and landmarks != 68:
        raise ProbfaceError("the built-in measurements need the 68-point markup; give your own functions")
    if functions is None:
        return list(NAMES)
    if not (isinstance(functions, Mapping) and functions and all(map(callable, functions.values()))):
        raise ProbfaceError("give your own measurements as {name: function of the (landmarks, 2) points}")
    return list(functions)


def measure(draws: Points, functions: Functions | None, offsets: Float[np.ndarray, "... 3"]) -> dict[str, np.ndarray]:
    """Each measurement of each draw. The draws run along the first axis."""
    names = names_of(functions, draws.shape[-2])
    if functions is not None:
        return {name: _apply(name, functions[name], draws) for name in names}
    yaw, pitch, roll = np.moveaxis(angles(shipped_head(), draws) + offsets, -1, 0)
    # The draws of a head that is upside down must not fall on both sides of 180 degrees.
    roll = roll[0] + (roll - roll[0] + 180) % 360 - 180
    return {"yaw": yaw, "pitch": pitch, "roll": roll} | {name: own(draws) for name, own in FACIAL.items()}


def _apply(name: str, function: Callable[[np.ndarray], float], draws: Points) -> np.ndarray:
    # A copy, since a function may change its argument.
    faces = draws.reshape(-1, *draws.shape[-2:]).astype(float)
    values = np.empty(len(faces))
    for index, face in enumerate(faces):
        value = np.asarray(function(face))
        if value.size != 1 or value.dtype.kind not in "biuf":
            raise ProbfaceError(f"the measurement {name!r} must give one real number for a face, not {value!r:.60}")
        values[index] = value.item()
    return values.reshape(draws.shape[:-2])


def summarise(values: Mapping[str, np.ndarray], probability: float) -> Float[np.ndarray, "... measurements 4"]:
    """The columns of ``SUMMARY``; the interval is the central one."""
    tail = (1 - check_probability(probability)) / 2
    stacked = np.stack(list(values.values()), -1)
    return np.stack([stacked.mean(0), stacked.std(0), *np.quantile(stacked, [tail, 1 - tail], axis=0)], -1)


def check_probability(probability: float) -> float:
    if not 0 < probability < 1:
        raise ProbfaceError(f"probability must lie between 0 and 1, not {probability!r}")
    return probability
