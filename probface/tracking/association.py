"""Which face continues which track: by where the track is expected, and by who the face looks like."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from probface.alignment.result import Alignment
from probface.inference.geometry import Similarity, crop_frame, unit
from probface.io.crops import cut
from probface.tracking.embedder import shipped_embedder

# The side of a thumbnail and the face's size in it. While two correlate so well, the face needs no new embedding.
SIDE, FACE, UNCHANGED = 20, 22, 0.93
# The cosine of two embeddings at which a face in the expected place is as likely someone else's, and the odds' slope.
EVEN_COSINE, SLOPE = 0.57, 20.0
# How far a face strays from where it is expected, in its own sizes: at once, and in a second.
STRAY, STRAY_A_SECOND = 0.3, 1.0
# What the wrong place can cost in log-odds. Past that, looks alone decide.
ANYWHERE = 3.0
# The seconds over which a track's looks and its speed follow the face's.
LOOKS_FADE, SPEED_FADES = 2.0, 0.2


class Looks(NamedTuple):
    thumbnail: np.ndarray  # of unit length
    embedding: np.ndarray  # likewise; empty for a markup that cannot be embedded


class Expectation(NamedTuple):
    """What a track knows of its face."""

    time: float  # when it was last seen
    place: complex
    size: float
    velocity: complex
    looks: Looks  # the latest that were embedded
    usual: np.ndarray  # the embedding's recent mean


def thumbnail(pixels: np.ndarray, pose: Similarity) -> np.ndarray:
    """The product of two is their correlation."""
    levels = cut(pixels, pose.after(crop_frame(SIDE, FACE).inverse()), SIDE).astype(np.float32).ravel()
    return unit(levels - levels.mean())


def looks_of(pixels: np.ndarray, face: Alignment, before: Looks | None = None) -> Looks:
    """``before`` itself, if the picture of the face has hardly changed since."""
    picture = thumbnail(pixels, face.pose)
    if before is not None and picture @ before.thumbnail > UNCHANGED:
        return before
    embedding = shipped_embedder()(pixels, face) if len(face.landmarks) == 68 else np.zeros(0)
    return Looks(picture, unit(embedding))


def first_sight(time: float, face: Alignment, looks: Looks) -> Expectation:
    return Expectation(time, complex(face.pose.shift), abs(face.pose.factor), 0j, looks, looks.embedding)


def seen_again(track: Expectation, time: float, face: Alignment, looks: Looks) -> Expectation:
    elapsed, place = max(time - track.time, 1e-3), complex(face.pose.shift)
    velocity = track.velocity - np.expm1(-elapsed / SPEED_FADES) * ((place - track.place) / elapsed - track.velocity)
    usual = unit(track.usual - np.expm1(-elapsed / LOOKS_FADE) * (looks.embedding - track.usual))
    return Expectation(time, place, abs(face.pose.factor), velocity, looks, usual)


def log_odds(track: Expectation, time: float, face: Alignment, looks: Looks) -> float:
    """That this face continues this track."""
    elapsed = time - track.time
    coasted = track.place + track.velocity * min(elapsed, 1.0)
    gap = min(abs(face.pose.shift - coasted), abs(face.pose.shift - track.place)) / track.size
    misplaced = min((gap / (STRAY + STRAY_A_SECOND * min(elapsed, 1.0))) ** 2 / 2, ANYWHERE)
    if not looks.embedding.size:
        return ANYWHERE - 0.1 - misplaced
    # The latest looks follow a turning head, and the usual ones stop a slow slide onto someone else.
    cosine = float(looks.embedding @ (track.usual + track.looks.embedding)) / 2
    return SLOPE * (cosine - EVEN_COSINE) - misplaced


def assign(odds: Sequence[Sequence[float]]) -> list[tuple[int, int]]:
    """The pairs of row and column with the highest summed log-odds, each more likely than not."""
    table = np.maximum(np.array(odds, float, ndmin=2), 0)
    possible = table > 0
    if (possible.sum(0) <= 1).all() and (possible.sum(1) <= 1).all():
        # Nothing is contested, which spares the usual clip the time that SciPy takes to import.
        return [(row, column) for row, column in np.argwhere(possible).tolist()]
    from scipy.optimize import linear_sum_assignment

    pairs = zip(*linear_sum_assignment(table, maximize=True), strict=True)
    return [(int(row), int(column)) for row, column in pairs if possible[row, column]]
