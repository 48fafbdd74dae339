"""Fitting the default recogniser's whitening, cohort and calibration."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from probface.alignment.aligner import as_aligner
from probface.errors import ProbfaceError
from probface.inference.scoring import fit_logistic
from probface.io.files import PathLike
from probface.io.images import read_image
from probface.io.people import Recording
from probface.io.progress import progress
from probface.io.video import read_frames
from probface.recognition import gabor
from probface.recognition.follower import Options
from probface.recognition.gallery import POINTS, Embedding, Gallery, Stills, describe, join
from probface.recognition.model import Clip, RecognitionModel
from probface.recognition.preset import sight
from probface.recognition.recognize import recognize_clip
from probface.recognition.whitened import Recogniser, directions, whiten
from probface.tracking.track import follow_one
from probface.tracking.tracker import Tracker
from probface.training.recipes import Recipe

log = logging.getLogger(__name__)
LEAST_PEOPLE, CLIP_FRAMES = 6, 30
# A nuisance direction must rest on this many faces, so that none is anybody's template.
FACES_PER_DIRECTION = 20
# In choosing those directions, how much one person's changes count beside the cohort's variation.
WITHIN_WEIGHT = 0.5


class Sample(NamedTuple):
    """A recording, sighted. Its clip is empty if no face was found."""

    recording: Recording
    clip: Clip
    stills: Stills | None

    @property
    def first(self) -> Stills:
        assert self.stills is not None
        return Stills(*(part[:1] for part in self.stills))


def watch(recordings: Sequence[Recording], preset: str = "default", embedding: Embedding | None = None) -> list[Sample]:
    samples = []
    for recording in progress(recordings, "finding faces"):
        steps = follow_one(read_frames(recording.path, times=recording.times), Tracker(as_aligner("default")))
        seen = ((frame.time, sight(frame.pixels, face, preset, embedding)) for frame, face in steps if face)
        clip = list(islice(seen, CLIP_FRAMES))
        stills = join(describe(one.window, one.embedding) for _, one in clip) if clip else None
        if not clip:
            log.warning("%s: no face was found", recording.path)
        samples.append(Sample(recording, clip, stills))
    return samples


def read_cohort(images: Sequence[PathLike]) -> np.ndarray:
    """The jets of the clearest face in every picture. Nobody's name is needed."""
    jets = np.zeros((0, len(POINTS["default"]), *gabor.JET), np.float32)
    found = []
    for path in progress(images, "cohort"):
        pixels = read_image(path)
        for face in as_aligner("default").search(pixels)[:1]:
            found.append(describe(gabor.cut_window(pixels, face, POINTS["default"]), np.zeros(0)).jets)
    return np.concatenate([jets, *found])


def _by_person(samples: Sequence[Sample]) -> list[list[Sample]]:
    people: dict[str, list[Sample]] = {}
    for sample in samples:
        if sample.clip:
            people.setdefault(sample.recording.person, []).append(sample)
    return list(people.values())


def _deviations(people: Sequence[np.ndarray]) -> np.ndarray:
    """From each person's own mean. Many frames of one person are worth no more than a few stills."""
    return np.concatenate([(own - own.mean(0)) * np.sqrt(min(1, 4 / max(len(own) - 1, 1))) for own in people])


def _scatter(deviations: np.ndarray) -> np.ndarray:
    """Over the first axis, scaled to a mean variance of one."""
    columns = np.moveaxis(deviations, 0, -1)
    matrix = columns @ columns.mT
    return matrix * matrix.shape[-1] / (np.linalg.trace(matrix)[..., None, None] + 1e-12)


def fit_whitening(people: Sequence[Sequence[Sample]], cohort: np.ndarray, recipe: Recipe) -> Recogniser:
    """Whiten by how one person varies and how faces vary at large; the calibration is left at none."""
    jets = [np.concatenate([sample.stills.jets for sample in own if sample.stills]) for own in people]
    vectors = [directions(own) for own in jets]
    population = np.concatenate([cohort, [own[0] for own in jets]])
    centre = (np.mean([own.mean(0) for own in vectors], axis=0) + directions(population).mean(0)) / 2
    values, axes = np.linalg.eigh(_scatter(_deviations(vectors)) + _scatter(directions(population) - centre))
    whitening = axes / np.sqrt(values + recipe["ridge"])[:, None]

    def white(faces: np.ndarray) -> np.ndarray:
        return whiten(centre, whitening, faces.swapaxes(0, 1)).swapaxes(0, 1).reshape(len(faces), -1)

    shared = _scatter(white(population)) + WITHIN_WEIGHT * _scatter(_deviations([white(own) for own in jets]))
    count = min(recipe["nuisance"], len(population) // FACES_PER_DIRECTION)
    nuisance = np.linalg.eigh(shared)[1][:, ::-1][:, :count].T
    size = np.array(people[0][0].first.embeddings.shape[1])
    centre, whitening, nuisance = (part.astype(np.float32) for part in (centre, whitening, nuisance))
    return Recogniser(centre, whitening, nuisance, np.array([1.0, 0, 0]), size)


def _trials(people: Sequence[Sequence[Sample]], recogniser: Recogniser, seed: int) -> np.ndarray:
    """Rows of (mean log-evidence, mean embedding cosine, same person, weight) between different sessions.

    A person's own matches weigh one in all, as do their matches with strangers, however often they were recorded.
    """
    # Unclear faces get little say in recognition, so they get none in its calibration.
    samples = [sample for own in people for sample in own if np.mean([one.clarity for _, one in sample.clip]) > 0.8]
    if not samples:
        return np.zeros((0, 4))
    sessions = {sample.recording.session: sample for sample in reversed(samples)}
    gallery = Gallery()
    for name, sample in sessions.items():
        gallery.add(name, sample.first)
    model = RecognitionModel(gallery, recogniser)
    model.preset.slots = len(gallery)
    embeddings = np.array([stills.embeddings[0] for stills in gallery.people.values()])
    trials = defaultdict(list)
    for sample in progress(samples, "calibrating"):
        assert sample.stills is not None
        evidence = recognize_clip(model, sample.clip, Options(seed=seed)).history.log_evidence.values.mean(0)
        scores = np.column_stack([evidence, embeddings @ sample.stills.embeddings.mean(0)])
        for (session, enrolled), score in zip(sessions.items(), scores, strict=True):
            if session != sample.recording.session:
                trials[sample.recording.person, enrolled.recording.person == sample.recording.person].append(score)
    return np.reshape([(*score, same, 1 / len(own)) for (_, same), own in trials.items() for score in own], (-1, 4))


def train_recogniser(sets: Sequence[Sequence[Sample]], cohort: np.ndarray, recipe: Recipe) -> Recogniser:
    """Strangers are drawn from a person's own set, where cameras and light are alike.

    Each half of the people is scored under a whitening fitted to the other half.
    """
    grouped = [_by_person(samples) for samples in sets]
    if sum(len({s.recording.session for s in own}) > 1 for people in grouped for own in people) < LEAST_PEOPLE:
        raise ProbfaceError(f"a recogniser needs at least {LEAST_PEOPLE} people with two or more stills or clips each")
    trials = [np.zeros((0, 4))]
    for half in (0, 1):
        others = fit_whitening([own for people in grouped for own in people[1 - half :: 2]], cohort, recipe)
        trials += [_trials(people[half::2], others, recipe["seed"]) for people in grouped if len(people[half::2]) > 1]
    table = np.concatenate(trials)
    scores, same, weights = table[:, :2], table[:, 2] > 0, table[:, 3]
    if min(same.sum(), (~same).sum()) < LEAST_PEOPLE:
        raise ProbfaceError("too few of the recordings show a clear, near-frontal face to calibrate on")
    # With equal weight on both classes, the log-odds are a log likelihood ratio.
    weights *= same.sum() / 2 / np.bincount(same, weights)[same.astype(int)]
    recogniser = fit_whitening([own for people in grouped for own in people], cohort, recipe)
    return recogniser._replace(calibration=fit_logistic(scores, same, ridge=0.1, weights=weights))
