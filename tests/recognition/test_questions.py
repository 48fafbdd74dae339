"""Verification, identification, clustering and streams."""

import gc
import itertools
import pickle
import tracemalloc

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logit

import probface as pf


def test_verification_is_symmetric_and_obeys_bayes_rule(hopper, collins, clip):
    other_view = clip(hopper)[5][:, ::-1]
    same, different = pf.verify(hopper, other_view), pf.verify(hopper, collins)
    assert same.probability > 0.99 and different.probability < 0.1
    assert pf.verify(collins, hopper) == different == pickle.loads(pickle.dumps(different))
    assert_allclose(logit(pf.verify(hopper, collins, prior=0.9).probability), different.log_bayes_factor + np.log(9))


def test_clips_are_verified_and_a_frozen_one_is_one_photo(hopper, collins, clip):
    assert (
        pf.verify(clip(hopper), clip(hopper, seed=1)).probability
        > 0.99
        > 0.1
        > pf.verify(clip(hopper), collins).probability
    )
    assert_allclose(
        pf.verify([hopper] * 9, collins).log_bayes_factor, pf.verify(hopper, collins).log_bayes_factor, rtol=0.1
    )


def test_no_face_gives_the_prior_and_a_poor_one_little_more(hopper, blank, face):
    with pytest.warns(pf.ProbfaceWarning, match="the second input: no face"):
        result = pf.verify(hopper, blank, prior=0.2)
    assert (result.found, result.log_bayes_factor) == (False, 0) and result.probability == pytest.approx(0.2)
    clear, blurred = (pf.verify(hopper, own).log_bayes_factor for own in (hopper, cv2.GaussianBlur(hopper, (0, 0), 6)))
    assert abs(blurred) < clear / 2


def test_the_main_face_is_the_one_in_the_middle(hopper, collins):
    assert pf.verify(np.hstack([collins, hopper, collins]), hopper).probability > 0.99


def test_each_face_in_a_photo_is_identified(gallery, hopper, collins, blank):
    left, right = pf.identify(np.hstack([collins, hopper]), gallery)
    assert (left.identity, right.identity) == ("collins", "hopper") and left.box[0] < 256 < right.box[0]
    assert pf.identify(blank, gallery) == []
    gallery.remove("collins")
    [stranger] = pf.identify(collins, gallery)
    assert stranger.identity is None and stranger.probability == stranger.unknown
    assert_allclose(stranger.unknown, pf.recognize(collins, gallery).unknown, rtol=1e-4)


def test_unrelated_photos_are_named_one_by_one(gallery, hopper, collins):
    probabilities = pf.recognize([hopper, collins, hopper, collins], gallery).history.probabilities
    assert_array_equal(probabilities > 0.9, [[1, 0], [0, 1]] * 2)


def test_faces_are_sorted_into_people(hopper, collins, blank, clip):
    photos = [clip(collins)[3], hopper, blank, np.hstack([clip(hopper)[6], collins])]
    result = pickle.loads(pickle.dumps(pf.cluster(photos)))
    assert (result.labels.tolist(), result.photos.tolist()) == ([0, 1, 1, 0], [0, 1, 3, 3])
    assert_allclose(result.together, result.labels[:, None] == result.labels, atol=0.1)
    assert [pf.cluster(own).labels.tolist() for own in ([], [blank], hopper)] == [[], [], [0]]


def test_a_stream_answers_as_frames_arrive_and_agrees_with_recognize(gallery, hopper, collins, blank, clip):
    frames, read = [blank, *clip(hopper, 3), *clip(collins, 3)], []
    beliefs = []
    for belief in pf.stream((read.append(None) or frame for frame in frames), gallery):
        assert len(read) == belief.frame + 1
        beliefs.append(belief)
    assert [belief.identity for belief in beliefs] == [None] + ["hopper"] * 3 + ["collins"] * 3
    assert_allclose([belief.unknown for belief in beliefs[1:]], pf.recognize(frames, gallery).history.unknown[1:])


def test_a_stream_keeps_nothing(gallery, hopper, clip):
    beliefs = pf.stream(itertools.cycle(clip(hopper)), gallery)

    def memory_after(frames):
        for _ in range(frames):
            next(beliefs)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    memory_after(20)
    tracemalloc.start()
    early, late = memory_after(600), memory_after(400)  # JAX's own caches fill first
    tracemalloc.stop()
    assert late - early < 400 * 200  # a row of history alone is larger


def test_two_people_cannot_share_a_name(tmp_path, hopper, collins, clip):
    from probface.io.video import Frame, write_video

    gallery = pf.Gallery()
    write_video(tmp_path / "cut.mp4", [Frame(n / 25, own) for n, own in enumerate(clip(hopper, 9) + clip(collins, 3))])
    with pytest.raises(pf.ProbfaceError, match=r"two people: .*cut.mp4 at 0.36 s"):
        gallery.enroll("ada", tmp_path / "cut.mp4")
    assert gallery.names == []
    gallery.enroll("ada", tmp_path / "cut.mp4", check=False)
    assert gallery.names == ["ada"]
