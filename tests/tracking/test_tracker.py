import math
import weakref

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import probface as pf
from probface.evaluation.landmarks import point_errors
from probface.evaluation.sequence import HEAD, Puppet, crossing
from probface.inference import wishart
from probface.inference.geometry import crop_frame
from probface.io.crops import cut
from probface.io.results import write_netcdf
from probface.io.video import read_frames
from probface.tracking.association import assign
from probface.tracking.tracker import Tracker, follow_one


@pytest.fixture(scope="module")
def puppet(hopper, face):
    return Puppet(hopper, face.landmarks)


@pytest.mark.parametrize("model", ["default", "paper"])
def test_a_covered_face_is_marked_and_found_again(puppet, model):
    frames, truths = map(np.array, zip(*(puppet.frame(index / 25, index) for index in range(30)), strict=True))
    frames[10:15] = 90
    track = pf.track(frames, model, fps=50)
    assert track.found.tolist() == [True] * 10 + [False] * 5 + [True] * 15
    assert_allclose(track.time, np.arange(30) / 50)
    assert np.isnan(track.landmarks[~track.found]).all()
    assert point_errors(track.landmarks, truths)[track.found].mean() < (2.5 if model == "default" else 7)


def test_a_bystander_is_never_taken_for_the_face(hopper, collins, blank, face):
    both, one = np.hstack([hopper, collins]), np.hstack([blank, collins])
    for box in (None, face.box):
        track = pf.track([np.hstack([hopper, blank])] * 2 + [both] * 10 + [one] * 3 + [both] * 2, box=box)
        assert track.found.tolist() == [True] * 12 + [False] * 3 + [True] * 2
        assert np.nanmax(track.landmarks[..., 0]) < 256


def test_a_bystander_who_leaves_is_not_searched_for(hopper, collins, blank, monkeypatch):
    aligner, searches = pf.Aligner(), []
    search = aligner.search
    monkeypatch.setattr(aligner, "search", lambda *arguments: searches.append(1) or search(*arguments))
    alone = np.hstack([hopper, blank])
    frames = [alone] + [np.hstack([hopper, collins])] * 8 + [alone] * 15
    assert pf.track(frames, aligner).found.all()
    assert len(searches) == 3
    assert len(pf.track_all(frames, aligner)) == 2
    assert len(searches) > 3 + 15


def test_forgetting_keeps_the_prior_supple_and_no_frame_is_kept(puppet):
    def suppleness(memory):
        tracker, alive = Tracker(pf.Aligner(), memory=memory), weakref.WeakValueDictionary()
        frames = (alive.setdefault(index, puppet.frame(0, index)[0]) for index in range(400))
        for _, face, _ in follow_one(read_frames(frames), tracker):
            assert len(alive) <= 3
            memory = face.trace.fit.memory
        return np.median(
            np.sqrt(np.diag(wishart.expected(memory.belief).covariance) / tracker.aligner.model.mesh.variances)
        )

    assert suppleness(0.5) > 0.5 > 0.3 > suppleness(math.inf)


def test_a_track_goes_to_arviz_and_to_video(tmp_path, hopper, blank):
    track = pf.track([hopper, blank, hopper], times=[0, 0.5, 2])
    tree = track.to_arviz()
    write_netcdf(tmp_path / "a.nc", tree)
    xr.testing.assert_identical(xr.load_datatree(tmp_path / "a.nc"), tree)
    assert_allclose(tree.posterior.landmarks.mean(("chain", "draw"))[::2], track.landmarks[::2], atol=1.5)
    track.annotate([hopper, blank, hopper], tmp_path / "a.mp4")
    times, frames = zip(*read_frames(tmp_path / "a.mp4"), strict=True)
    assert_allclose(times, [0, 0.5, 2])
    assert np.abs(frames[0].astype(int) - hopper).max() > 100 and np.ptp(frames[1]) < 30
    assert len(track.plot().lines) == 2


def test_tracks_keep_their_people_through_a_crossing(hopper, collins):
    to_mesh = crop_frame(HEAD, 0.55 * HEAD).inverse()
    heads = [cut(one, pf.align(one)[0].pose.after(to_mesh), HEAD, colour=True) for one in (hopper, collins)]
    frames, places = crossing([heads[0]], [heads[1]])
    everyone = sorted(pf.track_all(frames), key=lambda track: track.landmarks[0, 30, 0])
    boxed = pf.track(frames, box=pf.align(heads[0])[0].box)
    assert len(everyone) == 2
    for track, lefts in zip([*everyone, boxed], places.T[[0, 1, 0]], strict=True):
        across = track.landmarks[:, 30, 0] - lefts[track.frame]
        assert np.nanmax(abs(across - across[0])) < 0.3 * HEAD
        assert track.found[:10].all() and track.found[-10:].all()
    assert not boxed.found.all()


def test_a_cut_ends_a_track(hopper, collins, face):
    shift = (face.landmarks - pf.align(collins)[0].landmarks).mean(0).astype(int)
    frames = [hopper] * 4 + [np.roll(collins, shift[::-1], (0, 1))] * 4
    assert [track.frame.tolist() for track in pf.track_all(frames)] == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert pf.track(frames, box=face.box).found.tolist() == [True] * 4 + [False] * 4
    with pytest.warns(pf.ProbfaceWarning, match="a new one is followed from 0.16 s"):
        draws = pf.track(frames).sample(400)[..., 30, 0]
    together = np.corrcoef(draws.T)
    assert together[2, 3] > 0.9 and abs(together[3, 4]) < 0.2


def test_assignment_takes_the_best_pairs_and_no_unlikely_one():
    assert assign([[5, 4], [4, -1]]) == [(0, 1), (1, 0)]
    assert assign([[5, -1], [2, -1]]) == [(0, 0)]
    assert assign([[-1, 3], [-2, -1]]) == [(0, 1)]
    assert assign([]) == assign([[], []]) == []


def test_a_resting_face_is_fitted_again_in_time_or_once_it_moves(hopper):
    rng = np.random.default_rng(0)
    frames = [np.clip(hopper + rng.normal(0, 2, hopper.shape), 0, 255).astype(np.uint8) for _ in range(9)]
    frames[8] = np.roll(frames[8], 20, axis=1)
    tracker = Tracker(pf.Aligner(), rest=0.19)
    faces = [tracker.step(frame)[0] for frame in read_frames(frames, fps=25)]
    assert [index for index in range(1, 9) if faces[index] is not faces[index - 1]] == [5, 8]
    assert_allclose(faces[8].landmarks.mean(0) - faces[7].landmarks.mean(0), (20, 0), atol=1.5)
