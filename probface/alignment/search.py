"""Searching an image for faces: the finder proposes, the fit has a say, and the finder's judge settles doubts."""

from collections.abc import Sequence
from functools import partial
from itertools import compress
from operator import attrgetter

import numpy as np

from probface.alignment.passes import Fitter, fit_poses
from probface.alignment.result import Alignment
from probface.detection.finder import WORTH_A_LOOK, Candidates, Finder, look_closer, propose, propose_turned, same_face
from probface.detection.judge import judge
from probface.inference.geometry import Similarity
from probface.inference.runtime import in_parallel
from probface.io.images import to_grey

# The verifier's log-odds and the fit's are summed. The fit's say is bounded: a profile is a face, though it cannot be
# fitted well. Between DISMISSED and PLAIN the judge decides, with half a say for the fit; without one, LIKELY does.
AGAINST, IN_FAVOUR = -4.0, 5.0
DISMISSED, LIKELY, PLAIN = -3.0, 2.5, 5.0
# A fit needs so much from the verifier, and from it and the scanner together. The sum halves the fits in a crowd.
WORTH_A_FIT, JOINTLY = -1.5, -0.5
# A poor fit within so many sizes of another face is a part of it.
BESIDE = 0.6
# In radians. A picture with no face so upright may be on its side.
UPRIGHT = 0.7
# A local search whose log-odds are below this tries again from nearby poses.
SURE = 3.0
RESTARTS = Similarity(np.array([1, 1, 1, 1, 0.83, 1.2]) + 0j, 0.12 * np.array([1, -1, 1j, -1j, 0, 0]))

_log_odds = attrgetter("log_odds")


def search(
    fitter: Fitter, finder: Finder, pixels: np.ndarray, known: Sequence[Alignment], smallest: float
) -> list[Alignment]:
    """The confirmed faces other than those known, most confident first."""
    grey = to_grey(pixels)
    faces = list(known)
    # A local search cannot put a badly sized start right, and the judge would turn such a tile down.
    plain = LIKELY if fitter.model.detector.restarts else PLAIN

    def add_faces(proposals: Candidates) -> None:
        proposals = _elsewhere(fitter, proposals, faces)
        verified = look_closer(finder, grey, proposals)
        hopeful = (verified.log_odds > WORTH_A_FIT) & (verified.log_odds + proposals.log_odds > JOINTLY)
        candidates = _distinct(verified.at(hopeful))
        for face in _confirmed(finder, pixels, candidates, _fit(fitter, grey, candidates), plain):
            if not any(_repeats(face, other) for other in faces):
                faces.append(face)

    add_faces(propose(finder.scanner, grey, WORTH_A_LOOK, smallest))
    if not known and not any(abs(np.angle(face.pose.factor)) < UPRIGHT for face in faces):
        add_faces(propose_turned(finder.scanner, grey, smallest))
    return sorted(faces[len(known) :], key=_log_odds, reverse=True)


def _repeats(face: Alignment, other: Alignment) -> bool:
    """The judge sees a tile's surroundings, so it may take an ear for the face beside it."""
    reach = BESIDE * max(abs(face.pose.factor), abs(other.pose.factor))
    is_part = face.log_odds < 0 and abs(face.pose.shift - other.pose.shift) < reach
    return bool(is_part or same_face(other.pose, face.pose))


def _elsewhere(fitter: Fitter, proposals: Candidates, faces: Sequence[Alignment]) -> Candidates:
    starts = proposals.poses.after(fitter.model.start)
    new = np.ones(len(proposals.log_odds), bool)
    for face in faces:
        new &= ~same_face(starts, face.pose)
    return proposals.at(new)


def _distinct(candidates: Candidates) -> Candidates:
    """Without any that lies on a likelier one or is a part of it."""
    kept: list[int] = []
    for index in np.argsort(-candidates.log_odds):
        own, others = candidates.poses.at(index), candidates.poses.at(np.array(kept, int))
        inside = abs(others.shift - own.shift) < 0.45 * abs(others.factor)
        if not (inside | same_face(others, own)).any():
            kept.append(index)
    return candidates.at(np.array(kept, int))


def _fit(fitter: Fitter, pixels: np.ndarray, candidates: Candidates) -> list[Alignment]:
    poses = candidates.poses.after(fitter.model.start)
    fits = fit_poses(fitter, [pixels] * len(poses.shift), poses, give_up=AGAINST)
    for index, (face, log_odds) in enumerate(zip(fits, candidates.log_odds, strict=True)):
        if fitter.model.detector.restarts and log_odds > LIKELY and face.log_odds < SURE:
            nearby = poses.at(index).after(RESTARTS)
            fits[index] = max(face, *fit_poses(fitter, [pixels] * len(nearby.shift), nearby), key=_log_odds)
    return fits


def _confirmed(
    finder: Finder, pixels: np.ndarray, candidates: Candidates, fits: list[Alignment], plain: float
) -> list[Alignment]:
    """The fits of the candidates that are faces, most confident first."""
    say = np.clip([face.log_odds for face in fits], AGAINST, IN_FAVOUR)
    log_odds = candidates.log_odds + say
    is_face = log_odds > LIKELY
    if finder.judge:
        doubtful = np.flatnonzero((log_odds > DISMISSED) & (log_odds <= plain))
        verdicts = in_parallel(partial(judge, finder.judge, pixels), list(map(candidates.poses.at, doubtful)))
        is_face[doubtful] = verdicts + say[doubtful] / 2 > 0
    return sorted(compress(fits, is_face), key=_log_odds, reverse=True)
