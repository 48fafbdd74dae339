"""Searching an image for faces: the finder proposes and judges, and the fit has a say in the doubtful cases."""

from collections.abc import Sequence
from operator import attrgetter

import numpy as np

from probface.alignment.passes import Fitter, fit_poses
from probface.alignment.result import Alignment
from probface.detection.finder import WORTH_A_LOOK, Candidates, Finder, look_closer, propose, propose_turned, same_face
from probface.inference.geometry import Similarity
from probface.io.images import to_grey

# A face needs the finder's log-odds and the fit's to sum above CONFIRMED. The fit's say is bounded:
# a profile is a face, though it cannot be fitted well.
CONFIRMED, AGAINST, IN_FAVOUR = 2.5, -4.0, 5.0
# A fit needs so much from the verifier, and from it and the scanner together. The sum halves the fits in a crowd.
WORTH_A_FIT, JOINTLY = -1.5, -0.5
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
    pixels = to_grey(pixels)
    faces = list(known)

    def add_faces(proposals: Candidates) -> None:
        proposals = _elsewhere(fitter, proposals, faces)
        judged = look_closer(finder, pixels, proposals)
        hopeful = (judged.log_odds > WORTH_A_FIT) & (judged.log_odds + proposals.log_odds > JOINTLY)
        for face in _confirm(fitter, pixels, _distinct(judged.at(hopeful))):
            if not any(same_face(other.pose, face.pose) for other in faces):
                faces.append(face)

    add_faces(propose(finder.scanner, pixels, WORTH_A_LOOK, smallest))
    if not known and not any(abs(np.angle(face.pose.factor)) < UPRIGHT for face in faces):
        add_faces(propose_turned(finder.scanner, pixels, smallest))
    return sorted(faces[len(known) :], key=_log_odds, reverse=True)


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


def _confirm(fitter: Fitter, pixels: np.ndarray, candidates: Candidates) -> list[Alignment]:
    """The fits that bear out their candidates, most confident first."""
    poses = candidates.poses.after(fitter.model.start)
    fits = fit_poses(fitter, [pixels] * len(poses.shift), poses, give_up=AGAINST)
    confirmed = []
    for index, (face, judged) in enumerate(zip(fits, candidates.log_odds, strict=True)):
        if fitter.model.detector.restarts and judged > CONFIRMED and face.log_odds < SURE:
            nearby = poses.at(index).after(RESTARTS)
            others = fit_poses(fitter, [pixels] * len(nearby.shift), nearby)
            face = max(face, *others, key=_log_odds)
        if judged + np.clip(face.log_odds, AGAINST, IN_FAVOUR) > CONFIRMED:
            confirmed.append(face)
    return sorted(confirmed, key=_log_odds, reverse=True)
