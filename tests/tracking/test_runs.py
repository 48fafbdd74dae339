"""Frames that are fitted ahead, against frames that are fitted as they come."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import probface as pf
from probface.alignment.passes import begin_fits
from probface.evaluation.landmarks import point_errors
from probface.evaluation.sequence import Puppet
from probface.inference.geometry import Similarity
from probface.io.video import read_frames
from probface.tracking.tracker import Tracker, follow_one


@pytest.fixture(scope="module")
def puppet(hopper, face):
    return Puppet(hopper, face.landmarks)


def fits(frames, live):
    return [face for _, face, _ in follow_one(read_frames(frames), Tracker(pf.Aligner()), live)]


def test_a_run_is_the_single_fits_in_turn(puppet):
    aligner, frames = pf.Aligner(), [puppet.frame(index / 25, index, 0.3).pixels for index in range(6)]
    first = fits(frames[:2], live=True)[1]
    memory, keeps = first.trace.fit.memory, np.float32([0.9, 0.1, 1, 0.5])
    poses = Similarity(*np.array([first.pose] * 4).T)
    faces, last = begin_fits(aligner.fitter, frames[2:], poses, memory, keeps)
    for pixels, keep, face in zip(frames[2:], keeps, faces(), strict=True):
        [alone] = aligner.fit_poses([pixels], poses.at([0]), [memory._replace(keep=keep)])
        memory = alone.trace.fit.memory
        assert_allclose(face.landmarks, alone.landmarks, atol=1e-3)
    assert_allclose(last.belief.scatter, memory.belief.scatter, atol=1e-6)


def test_a_face_that_leaves_its_run_is_fitted_again(puppet):
    shots = [puppet.frame(index / 25, index, 0.2, shift=20 * (index >= 12)) for index in range(24)]
    frames, truths = map(np.array, zip(*shots, strict=True))
    ahead, live = fits(frames, live=False), fits(frames, live=True)
    assert np.mean([len(face.trace.fits.landmarks) > 1 for face in ahead]) > 0.4
    errors, live_errors = (point_errors(np.array([face.landmarks for face in own]), truths) for own in (ahead, live))
    assert (errors.mean(1) < live_errors.mean(1) + 0.3).all()


def test_a_source_may_reuse_its_array(puppet):
    frames = [puppet.frame(index / 25, index).pixels for index in range(12)]

    def camera():
        buffer = np.empty_like(frames[0])
        for pixels in frames:
            buffer[:] = pixels
            yield buffer

    assert_allclose(pf.track(camera()).landmarks, pf.track(frames).landmarks)
