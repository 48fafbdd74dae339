"""Searching an image for faces: the finder proposes and judges, and the fit has a say in the doubtful cases."""

from collections.abc import Sequence
from operator import attrgetter

import numpy as np

from probface.alignment.passes import Fitter, fit_poses
from probface.alignment.result import Alignment
from probface.detection.finder import PLAIN, WORTH_A_LOOK, Candidates, Finder, look_closer, propose, same_face
from probface.inference.geometry import Similarity
from probface.io.images import to_grey

# A face needs the finder's log-odds and the fit's to sum above CONFIRMED. The fit's say is bounded:
# a profile is a face, though it cannot be fitted well.
CONFIRMED, AGAINST, IN_FAVOUR = 2.5, -4.0, 3.0
WORTH_A_FIT = CONFIRMED - IN_FAVOUR
# A PLAIN proposal that led to no face is fitted at two sizes, and needs so high a sum of its log-odds and the fit's.
# In a picture with no face so far, the best two that are POSSIBLE are also fitted turned.
POSSIBLE, VOUCHED = -0.5, 5.0
RETRIES = Similarity(np.array([1, 0.6, 1j, -1, -1j, 0.7 + 0.7j, 0.7 - 0.7j, 0.8]), np.array([0, 0.1j, *[0] * 6]))
# Unlikely proposals get a closer look only up to so many for each area of a smallest face: 38 in a VGA image.
MOST_LOOKS = 0.15
# A local search whose log-odds are below this tries again from nearby poses.
SURE = 3.0
RESTARTS = Similarity(np.array([1, 1, 1, 1, 0.83, 1.2]) + 0j, 0.12 * np.array([1, -1, 1j, -1j, 0, 0]))

_log_odds = attrgetter("log_odds")


def search(
    fitter: Fitter, finder: Finder, pixels: np.ndarray, known: Sequence[Alignment], smallest: float
) -> list[Alignment]:
    """The confirmed faces other than those known, most confident first."""
    pixels = to_grey(pixels)
    proposals = propose(finder.scanner, pixels, WORTH_A_LOOK, smallest)
    most = max(MOST_LOOKS * pixels.size / smallest**2, 16, int(np.sum(proposals.log_odds > POSSIBLE)))
    proposals = proposals.at(np.arange(len(proposals.log_odds)) < most)
    candidates = _distinct(look_closer(finder, pixels, _elsewhere(fitter, proposals, known)))
    faces = _with_new(known, _confirm(fitter, pixels, candidates))
    if faces:
        doubted = _elsewhere(fitter, proposals.at(proposals.log_odds > PLAIN), faces)
        faces = _with_new(faces, _second_chance(fitter, pixels, doubted, RETRIES.at(np.arange(2))))
    else:
        doubted = proposals.at(np.flatnonzero(proposals.log_odds > POSSIBLE)[:2])
        faces = _with_new([], _second_chance(fitter, pixels, doubted, RETRIES))
    return sorted(faces[len(known) :], key=_log_odds, reverse=True)


def _elsewhere(fitter: Fitter, proposals: Candidates, faces: Sequence[Alignment]) -> Candidates:
    starts = proposals.poses.after(fitter.model.start)
    new = np.ones(len(proposals.log_odds), bool)
    for face in faces:
        new &= ~same_face(starts, face.pose)
    return proposals.at(new)


def _with_new(known: Sequence[Alignment], found: Sequence[Alignment]) -> list[Alignment]:
    """The known faces, then each found one that is none of those before it."""
    faces = list(known)
    for face in found:
        if not any(same_face(other.pose, face.pose) or _is_part(face, other) for other in faces):
            faces.append(face)
    return faces


def _is_part(face: Alignment, other: Alignment) -> bool:
    """A doubtful fit that overlaps a surer face is its forehead or its chin."""
    overlaps = abs(face.pose.shift - other.pose.shift) < 0.75 * abs(other.pose.factor)
    return bool(overlaps and face.log_odds < min(VOUCHED, other.log_odds))


def _second_chance(fitter: Fitter, pixels: np.ndarray, proposals: Candidates, retries: Similarity) -> list[Alignment]:
    """Under a hat or much hair, the finder takes the whole head for the face. Then only a fit can vouch for it."""
    confirmed = []
    for index in range(len(proposals.log_odds)):
        starts = proposals.poses.at(index).after(fitter.model.start).after(retries)
        fits = fit_poses(fitter, [pixels] * len(starts.shift), starts, give_up=AGAINST)
        face = max(fits, key=_log_odds)
        if face.log_odds + min(proposals.log_odds[index], 1) > VOUCHED:
            confirmed.append(face)
    return confirmed


def _distinct(candidates: Candidates) -> Candidates:
    """Those worth a fit, without any that lies on a likelier one or is a part of it."""
    kept: list[int] = []
    for index in np.argsort(-candidates.log_odds)[: np.sum(candidates.log_odds > WORTH_A_FIT)]:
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
