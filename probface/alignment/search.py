"""Searching an image for faces: the finder proposes freely, and the fit confirms."""

from collections.abc import Sequence
from operator import attrgetter

import numpy as np

from probface.alignment.passes import Fitter, fit_poses
from probface.alignment.result import Alignment
from probface.detection.finder import find_candidates, look_again, same_face
from probface.inference.geometry import Similarity
from probface.inference.layers import Weights
from probface.io.images import to_grey

# A face needs the log-odds of the finder and of the fit to sum above CONFIRMED.
# A proposal whose first fit leaves that sum below HOPELESS is not cut again.
LEAST_FINDER_LOG_ODDS, CONFIRMED, HOPELESS = -1.75, 4.0, -3.0
# The finder's second look costs far less than a fit, so a doubtful proposal must pass it first.
WORTH_A_FIT = -1.0
# Where the finder is this sure and a local search is not, it tries again from nearby poses.
SURE = 1.5
RESTARTS = Similarity(np.array([1, 1, 1, 1, 0.83, 1.2]) + 0j, 0.12 * np.array([1, -1, 1j, -1j, 0, 0]))

_log_odds = attrgetter("log_odds")


def search(fitter: Fitter, finder: Weights, pixels: np.ndarray, known: Sequence[Alignment]) -> list[Alignment]:
    """The confirmed faces other than those known, most confident first."""
    pixels = to_grey(pixels)
    boxes, log_odds = find_candidates(finder, pixels, LEAST_FINDER_LOG_ODDS)
    poses = boxes.after(fitter.model.start)

    # Sure proposals first: most doubtful ones are parts of those faces, and then need no fit.
    sure = log_odds > SURE
    for face in known:
        sure &= ~same_face(poses, face.pose)
    faces = _with_new(known, _confirm(fitter, pixels, poses.at(sure), log_odds[sure]))

    doubtful = log_odds <= SURE
    for face in faces:
        inside = np.abs(poses.shift - face.pose.shift) < 0.7 * abs(face.pose.factor)
        doubtful &= ~(same_face(poses, face.pose) | inside)
    second_look = look_again(finder, pixels, boxes.at(doubtful))
    doubtful[doubtful] = log_odds[doubtful] + 2 * second_look > WORTH_A_FIT
    faces = _with_new(faces, _confirm(fitter, pixels, poses.at(doubtful), log_odds[doubtful]))
    return sorted(faces[len(known) :], key=_log_odds, reverse=True)


def _confirm(fitter: Fitter, pixels: np.ndarray, poses: Similarity, log_odds: np.ndarray) -> list[Alignment]:
    """The fits that bear out their proposals, most confident first."""
    if not len(log_odds):
        return []
    fits = fit_poses(fitter, [pixels] * len(log_odds), poses, give_up=HOPELESS - log_odds)
    confirmed = []
    for index, (face, proposed) in enumerate(zip(fits, log_odds, strict=True)):
        if fitter.model.detector.restarts and proposed > SURE and face.log_odds < 2 * SURE:
            nearby = poses.at(index).after(RESTARTS)
            others = fit_poses(fitter, [pixels] * len(nearby.shift), nearby)
            face = max(face, *others, key=_log_odds)
        if face.log_odds > max(0, CONFIRMED - proposed):
            confirmed.append(face)
    return sorted(confirmed, key=_log_odds, reverse=True)


def _with_new(known: Sequence[Alignment], found: Sequence[Alignment]) -> list[Alignment]:
    """The known faces, then each found one that is none of those before it."""
    faces = list(known)
    for face in found:
        if not any(same_face(other.pose, face.pose) for other in faces):
            faces.append(face)
    return faces
