"""Finding faces, and nothing else."""

import numpy as np
from skimage import data as samples

import probface as pf
from probface.detection.finder import load_finder, nearest_candidate


def test_faces_come_most_confident_first_and_only_faces(hopper, collins, blank):
    faces = pf.align(np.hstack([hopper, collins]))
    assert sorted(int(face.landmarks[:, 0].mean() // 256) for face in faces) == [0, 1]
    assert faces[0].confidence >= faces[1].confidence
    for picture in (blank, blank[:1, :1], blank[:3], samples.brick(), samples.rocket()):
        assert pf.align(picture) == []


def test_the_nearest_candidate_is_the_labelled_face(hopper, collins, blank, face):
    weights = load_finder()
    both = np.hstack([collins, hopper])
    box = nearest_candidate(weights, both, face.landmarks + np.array([256, 0]))
    assert abs(box.shift - (face.pose.shift + 256)) < 0.1 * abs(face.pose.factor)
    assert nearest_candidate(weights, blank, face.landmarks) is None
