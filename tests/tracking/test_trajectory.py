"""The posterior over time: its draws, its gaps, and what is measured from it."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probface as pf
from probface.evaluation.sequence import Puppet
from probface.io.video import Frame
from probface.tracking.blinks import find_blinks
from probface.tracking.tracker import Tracker
from probface.training.augment import Portrait
from probface.training.expressions import closed


def noisy(pixels, frames, levels=4):
    noise = np.random.default_rng(0).normal(0, levels, (frames, *pixels.shape))
    return (pixels + noise).clip(0, 255).astype(np.uint8)


@pytest.fixture(scope="module")
def moving(hopper, face):
    """Longer than two blocks, with a gap across the end of the first."""
    puppet = Puppet(hopper, face.landmarks)
    frames, truth = map(np.array, zip(*(puppet.frame(index / 25, index) for index in range(70)), strict=True))
    frames[28:35] = 90
    return frames, truth, pf.track(frames)


def test_draws_have_the_smoothed_means_and_covariances(moving):
    track = moving[2]
    draws = track.sample(3000, seed=1)[:, track.found]
    sd = np.sqrt(np.diagonal(track.covariance[track.found], axis1=2, axis2=3))
    assert np.abs((draws.mean(0) - track.landmarks[track.found]) / sd).max() < 0.1
    assert np.abs(draws.std(0) / sd - 1).max() < 0.1
    assert_array_equal(track.sample(5, seed=1), pickle.loads(pickle.dumps(track)).sample(5, seed=1))


def test_sampled_measurements_are_those_of_the_table(moving):
    track = moving[2]
    yaw = track.sample_measurements(seed=3)["yaw"]
    assert_allclose(yaw.mean(0), track.measurements(seed=3).xs("yaw", level="measurement")["mean"], atol=1e-3)
    assert np.diff(yaw[:, :20]).std(0).mean() < 0.2 * yaw.std(0).mean()


def test_a_change_of_one_pixel_is_no_repeat(hopper, face):
    changed = hopper.copy()
    x, y = face.landmarks[37].astype(int) // 5 * 5 + 2
    changed[y, x] += 128
    tracker = Tracker(pf.Aligner())
    first, same, other = (tracker.step(Frame(*one))[0] for one in enumerate([hopper, hopper.copy(), changed]))
    assert first is same is not other


def test_a_gap_is_bridged_with_growing_uncertainty(moving):
    _, truth, track = moving
    assert np.isnan(track.landmarks[28:35]).all() and not track.found[28:35].any()
    draws = track.sample(500)
    steps = (draws - draws[:, 27:28]).std(0).mean((1, 2))
    assert steps[28] < steps[29] < steps[30]
    assert draws[:, 31].std(0).mean() > draws[:, [27, 35]].std(0).mean()
    assert np.abs(draws[:, 31].mean(0) - truth[31]).mean() < 2.5
    assert np.isfinite(track.measurements()["mean"]).all()


def test_a_long_gap_is_not_bridged(hopper, blank, face):
    track = pf.track([hopper, blank, hopper], box=face.box, times=[0, 2, 4])
    assert np.isnan(track.sample(4)).all((0, 2, 3)).tolist() == [False, True, False]


def test_smoothing_ends_where_filtering_does_and_is_surer_before(moving, monkeypatch):
    # Both must filter the same fits, so no crop is cut ahead.
    monkeypatch.setattr("probface.tracking.runs.AHEAD", 0)
    frames, _, _ = moving
    track, live = pf.track(frames), list(pf.track_live(iter(frames)))
    assert [one.found for one in live] == track.found.tolist()
    assert_allclose(live[-1].landmarks, track.landmarks[-1], atol=1e-3)
    filtered = np.array([one.covariance for one in live])
    assert (np.trace(track.covariance, axis1=2, axis2=3) <= 1.001 * np.trace(filtered, axis1=2, axis2=3))[:28].all()
    assert not np.allclose(live[10].landmarks, track.landmarks[10], atol=1e-3)


def test_a_still_face_is_unsure_where_it_is_but_sure_that_it_stays(hopper, face):
    draws = pf.track(noisy(hopper, 30)).sample(300)
    assert np.diff(draws, axis=1).std(0).mean() < 0.3 * draws.std(0).mean()
    assert draws.std(0).mean() > 0.8 * face.sample().std(0).mean()


def test_a_blink_is_found_and_not_flattened(collins):
    portrait = Portrait(collins, pf.align(collins)[0].landmarks)
    closures = np.interp(np.arange(40), [18, 20, 21, 24], [0, 1, 1, 0])
    frames = [closed(portrait, closure).pixels for closure in closures]
    track = pf.track(frames)
    [blink] = track.blinks().itertuples()
    assert blink.frame in (20, 21) and blink.probability > 0.9
    table = track.measurements().xs("left_eye_openness", level="measurement")
    alone = pf.align(frames[20])[0].measurements().loc["left_eye_openness", "mean"]
    assert table["mean"][20] < alone + 0.03 < 0.6 * table["mean"][0]
    ax = track.plot_measurement("left_eye_openness")
    assert_allclose(ax.lines[0].get_ydata(), table["mean"])
    assert track.blinks().columns.equals(pf.track(frames[:15]).blinks().columns)


def test_a_blink_is_as_probable_as_its_draws_and_a_doze_is_none():
    time, openness = np.arange(300) / 25, np.full((100, 300), 0.3)
    openness[:40, 50:53] = 0.1
    openness[:, 150:185] = 0.05
    assert find_blinks(time, openness) == [(50, 2.0, 2.0, 2.08, 0.4)]


def test_a_track_without_a_face_has_empty_answers(blank):
    track = pf.track([blank] * 3)
    assert track.measurements()["mean"].isna().all() and track.blinks().empty
    assert pf.track_all([blank] * 3) == []
