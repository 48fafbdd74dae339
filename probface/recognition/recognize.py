"""Recognising everyone in a video: all at once, or frame by frame."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from probface.inference.seeds import Seed, as_number
from probface.io.files import PathLike
from probface.io.progress import progress
from probface.io.video import VideoLike, read_frames
from probface.recognition.answers import Belief, identification
from probface.recognition.following import Options
from probface.recognition.gallery import Gallery
from probface.recognition.lanes import Moment, follow_clip, follow_everyone, follower
from probface.recognition.model import Clip, Prior, RecognitionModel, as_model
from probface.recognition.result import Recognition
from probface.recognition.timeline import record


def recognize(
    video: VideoLike,
    gallery: Gallery | PathLike,
    *,
    seed: Seed = 0,
    method: str = "smc",
    particles: int | None = None,
    resampling: str = "fixed",
    tempered: bool = False,
    guided: bool = False,
    runs: int = 1,
    prior: Prior | None = None,
    box: ArrayLike | None = None,
    model: RecognitionModel | PathLike | None = None,
    fps: float | None = None,
    times: Iterable[float] | None = None,
) -> Recognition:
    """The posterior over who is in a video.

    Args:
        method: ``"smc"``, or ``"mcmc"``: the paper's batch baseline, or in the default preset a chain at each frame.
        particles: for each identity.
        resampling: how the paper's identities share particles: ``"fixed"``, ``"joint"`` or ``"pruned"``.
        tempered: bring each frame in gradually, with HMC moves.
        guided: use the model's proposal, as the default preset always does.
        runs: independent runs of the filter; they are averaged, and are ArviZ's chains.
        prior: a weight for each name, and optionally for None (unknown).
        box: follow only the face that is here in the first frame.
        model: a ``RecognitionModel`` with other priors or parts, or the path of a trained recogniser.

    Example:
        >>> gallery, stills = pf.demo.cast()
        >>> pf.recognize(pf.demo.clip(5), gallery).identity
        'Grace Hopper'
    """
    model = as_model(gallery, model)
    options = Options(method, particles, resampling, tempered, guided, runs, as_number(seed))
    probabilities = model.prior(prior)
    step = follower(model, options, probabilities)
    frames = progress(read_frames(video, fps, times), "recognising")
    return _result(model, options, probabilities, follow_everyone(model, step, options, frames, box))


def recognize_clip(model: RecognitionModel, clip: Clip, options: Options) -> Recognition:
    """The same for one face that was sighted before, so that protocols track each clip only once."""
    prior = model.prior()
    return _result(model, options, prior, follow_clip(follower(model, options, prior), options, clip))


def stream(
    frames: VideoLike,
    gallery: Gallery | PathLike,
    *,
    seed: Seed = 0,
    particles: int | None = None,
    prior: Prior | None = None,
    box: ArrayLike | None = None,
    model: RecognitionModel | PathLike | None = None,
    fps: float | None = None,
    times: Iterable[float] | None = None,
) -> Iterator[Belief]:
    """Who is on screen, after each frame of a video or of any iterator, as it arrives. Nothing is kept.

    Example:
        >>> gallery, stills = pf.demo.cast()
        >>> for belief in pf.stream(pf.demo.clip(2), gallery):
        ...     print(belief.frame, belief.identity)
        0 Grace Hopper
        1 Grace Hopper
    """
    model = as_model(gallery, model)
    options = Options(particles=particles, seed=as_number(seed))
    step = follower(model, options, model.prior(prior))

    def belief(frame: int, moment: Moment) -> Belief:
        visible = [(number, lane.belief) for number, lane in enumerate(moment.lanes) if lane.visible]
        faces = [identification(model.names, own.probabilities[0], own.seen.sighting.face.box, n) for n, own in visible]
        return Belief(frame, moment.time, faces)

    moments = follow_everyone(model, step, options, read_frames(frames, fps, times), box)
    return (belief(*one) for one in enumerate(moments))


def _result(model: RecognitionModel, options: Options, prior: np.ndarray, moments: Iterable[Moment]) -> Recognition:
    settings = {
        "preset": model.gallery.preset,
        "recogniser": model.recogniser,
        **options._replace(particles=model.preset.particles(options))._asdict(),
        "prior": prior.tolist(),
        "priors": model.priors._asdict(),
    }
    timelines, time = record(moments, model.names, prior, getattr(model.priors, "switch_rate", 0.0))
    return Recognition(timelines, time, model.names, model.preset, settings)
