"""Fitting the default recogniser on other people: its whitening, and then its variances."""

import logging
import math
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from probface.alignment.aligner import as_aligner
from probface.alignment.result import Alignment
from probface.errors import ProbfaceError
from probface.inference.geometry import unit
from probface.io.files import PathLike
from probface.io.images import list_images
from probface.io.people import Recording, read_people
from probface.io.progress import progress
from probface.io.video import Frame, is_still, read_frames
from probface.recognition import look
from probface.recognition.features import Embedding, Stills, join, network_of, sight
from probface.recognition.following import Seen
from probface.recognition.identity.likelihood import Variances
from probface.recognition.identity.recogniser import Recogniser, Whitening, directions
from probface.recognition.photos import describe_main_face, main_face
from probface.recognition.quality import COVARIATES
from probface.tracking.embedder import shipped_embedder
from probface.tracking.tracker import Tracker, follow_one
from probface.training import degrade
from probface.training.recipes import Recipe
from probface.training.variances import Trials, draw_trials, fit_variances

log = logging.getLogger(__name__)
LEAST_PEOPLE, CLIP_FRAMES = 6, 30
# A nuisance direction must rest on this many faces, so that none is anybody's template.
FACES_PER_DIRECTION = 20
# In choosing those directions, how much one person's changes count beside the cohort's variation.
WITHIN_WEIGHT = 0.5
# Poor copies teach what quality does. So many recordings of a data set get them.
DEGRADED = 600
LOOK_WAVES = 96
# A profile's "turned" covariate is above this. So many directions are dropped for profiles, and for each kind of copy.
PROFILE, PROFILE_DIRECTIONS, COPY_DIRECTIONS = 1.5, 4, 1


class Sample(NamedTuple):
    """A recording, sighted. Its clip is empty if no face was found."""

    recording: Recording
    clip: list[Seen]
    poor_copies: list[Stills]  # of its first frame: blurred, behind a visor, and behind sunglasses

    @property
    def stills(self) -> Stills:
        return join(seen.sighting.stills for seen in self.clip)

    @property
    def first(self) -> Stills:
        return self.clip[0].sighting.stills


def read_set(folder: PathLike, recipe: Recipe) -> list[Recording]:
    """A folder's recordings, less those that the recipe keeps for reporting."""
    folder = Path(folder)
    recordings = read_people(folder, recipe["person"], recipe["photos"])
    paths = (Path(folder.name, one.path.relative_to(folder)).as_posix() for one in recordings)
    kept = [one for one, path in zip(recordings, paths, strict=True) if not re.fullmatch(recipe["reserved"], path)]
    log.info("%s: %d recordings to fit on, %d reserved", folder, len(kept), len(recordings) - len(kept))
    return kept


def watch(
    recordings: Sequence[Recording], preset: str = "default", embedding: Embedding | None = None, degraded: int = 0
) -> list[Sample]:
    """The first ``degraded`` recordings also get poor copies."""
    aligner, samples = as_aligner("default"), []

    def faces(recording: Recording) -> Iterator[tuple[Frame, Alignment | None]]:
        frames = read_frames(recording.path, times=recording.times)
        if is_still(recording.path):
            return ((frame, main_face(aligner.search(frame.pixels), frame.pixels)) for frame in frames)
        return ((frame, face) for frame, face, _ in follow_one(frames, Tracker(aligner)))

    for number, recording in enumerate(progress(recordings, "finding faces")):
        found = list(islice(((frame, face) for frame, face in faces(recording) if face), CLIP_FRAMES))
        clip = [Seen(frame.time, sight(frame.pixels, face, preset, embedding)) for frame, face in found]
        copies = []
        if found and number < degraded:
            (_, pixels), face = found[0]
            for spoil in (degrade.out_of_focus, degrade.visor, degrade.sunglasses):
                poor = spoil(pixels, face.landmarks)
                copies.append(sight(poor, aligner.fit(poor, face.box), preset, embedding).stills)
        samples.append(Sample(recording, clip, copies))
    if missed := [sample.recording.path for sample in samples if not sample.clip]:
        log.warning("no face was found in %d of %d recordings, such as %s", len(missed), len(samples), missed[0])
    return samples


def watch_set(folder: PathLike, recipe: Recipe, embedding: Embedding | None = None) -> list[Sample]:
    return watch(read_set(folder, recipe), embedding=embedding, degraded=DEGRADED)


def cohort_images(folders: Sequence[PathLike], recipe: Recipe) -> list[Path]:
    images = [path for folder in folders for path in list_images(folder, "**/*")]
    return images[:: math.ceil(len(images) / recipe["cohort_size"]) or 1]


def read_cohort(folders: Sequence[PathLike], recipe: Recipe, embedding: Embedding | None = None) -> list[Stills]:
    """The main face of each picture. Nobody's name is needed."""
    images = progress(cohort_images(folders, recipe), "cohort")
    found = (describe_main_face(path, as_aligner("default"), embedding) for path in images)
    return [stills for stills in found if stills]


def train_recogniser(
    sets: Sequence[Sequence[Sample]], cohort: Sequence[Stills], recipe: Recipe, embedding: Embedding | None = None
) -> Recogniser:
    """Strangers are drawn from a person's own set, where cameras and light are alike.

    Each half of the people is tried under a whitening fitted to the other half.
    """
    grouped = [_by_person(samples) for samples in sets]
    paired = [people for people in grouped if sum(map(_has_two_sessions, people)) > 1]
    if sum(sum(map(_has_two_sessions, people)) for people in paired) < LEAST_PEOPLE:
        raise ProbfaceError(f"a recogniser needs at least {LEAST_PEOPLE} people with two or more stills or clips each")
    rng = np.random.default_rng(recipe["seed"])
    trials: list[Trials] = []
    for half in (0, 1):
        others = fit_features([own for people in grouped for own in people[1 - half :: 2]], cohort, recipe)
        halves = (people[half::2] for people in paired)
        trials += [_trials(others, own, rng) for own in halves if len(own) > 1 and any(map(_has_two_sessions, own))]
    if not trials:
        raise ProbfaceError("a recogniser needs a folder with four or more people, to try them against each other")
    everyone = [own for people in grouped for own in people]
    recogniser = fit_features(everyone, cohort, recipe)
    variances = fit_variances(trials, recipe)
    variances = variances._replace(moving=_moving_share(recogniser, variances, everyone))
    networks = {"learned": shipped_embedder().network, "embeddings": network_of(embedding)}
    return recogniser._replace(variances=variances, networks=networks)


def fit_features(people: Sequence[Sequence[Sample]], cohort: Sequence[Stills], recipe: Recipe) -> Recogniser:
    """The way from stills to unit vectors. The variances are left empty."""
    stills = [join(sample.stills for sample in own) for own in people]
    population = join([*cohort, *(own.at([0]) for own in stills)])
    whitening = _fit_whitening([own.jets for own in stills], population.jets, recipe)
    poor = _poor_kinds([sample for own in people for sample in own])
    centres, maps = {}, {}
    for block in ("learned", "jets", "embeddings"):
        vectors = unit(whitening(population.jets) if block == "jets" else getattr(population, block))
        count, size = vectors.shape
        if not size:
            continue
        # Shrunk, so that a few people's mean is not taken for everyone's.
        centres[block] = vectors.sum(0) / (count + 2)
        if block != "jets" and count > FACES_PER_DIRECTION * 10:
            values, axes = np.linalg.eigh(_scatter(vectors - centres[block]))
            maps[block] = axes / (values + recipe["embedding_ridge"]) ** 0.5
            for pictures, most in poor:
                mapped = (unit(getattr(pictures, block)) - centres[block]) @ maps[block]
                shared = np.linalg.svd(unit(mapped), full_matrices=False).Vh[:most]
                maps[block] -= maps[block] @ shared.T @ shared
    centres["look"] = np.zeros(2 * LOOK_WAVES, np.float32)
    frequencies = np.random.default_rng(recipe["seed"]).normal(0, 1 / recipe["look_scale"], (look.SIZE, LOOK_WAVES))
    return Recogniser(
        whitening, centres, maps, frequencies.astype(np.float32), Variances(*[np.zeros(0)] * len(Variances._fields)), {}
    )


def _poor_kinds(samples: Sequence[Sample]) -> list[tuple[Stills, int]]:
    """To a network all profiles look alike, and so do all faces behind one visor. Those directions name nobody."""
    profiles = [sample.first for sample in samples if sample.first.quality[0, COVARIATES.index("turned")] > PROFILE]
    copies = zip(*(sample.poor_copies for sample in samples if sample.poor_copies), strict=True)
    kinds = [(profiles, PROFILE_DIRECTIONS), *((own, COPY_DIRECTIONS) for own in copies)]
    return [(join(own), most) for own, most in kinds if len(own) >= FACES_PER_DIRECTION * most]


def _by_person(samples: Sequence[Sample]) -> list[list[Sample]]:
    people: dict[str, list[Sample]] = {}
    for sample in samples:
        if sample.clip:
            people.setdefault(sample.recording.person, []).append(sample)
    return list(people.values())


def _has_two_sessions(own: Sequence[Sample]) -> bool:
    return len({sample.recording.session for sample in own}) > 1


def _deviations(people: Sequence[np.ndarray]) -> np.ndarray:
    """From each person's own mean. Many frames of one person are worth no more than a few stills."""
    return np.concatenate([(own - own.mean(0)) * min(1, 4 / max(len(own) - 1, 1)) ** 0.5 for own in people])


def _scatter(deviations: np.ndarray) -> np.ndarray:
    """Over the first axis, scaled to a mean variance of one."""
    columns = np.ascontiguousarray(np.moveaxis(deviations, 0, -1))
    matrix = columns @ columns.mT
    return matrix * matrix.shape[-1] / (np.linalg.trace(matrix)[..., None, None] + 1e-12)


def _fit_whitening(people: Sequence[np.ndarray], population: np.ndarray, recipe: Recipe) -> Whitening:
    """Whiten jets by how one person varies and how faces vary at large, and find what many faces share."""
    vectors, crowd = [directions(own) for own in people], directions(population)
    centre = (np.mean([own.mean(0) for own in vectors], axis=0) + crowd.mean(0)) / 2
    values, axes = np.linalg.eigh(_scatter(_deviations(vectors)) + _scatter(crowd - centre))
    whitening = Whitening(centre, axes / np.sqrt(values + recipe["ridge"])[:, None], np.zeros(0))

    within = _deviations([whitening.whiten(own) for own in people])
    shared = _scatter(whitening.whiten(population)) + WITHIN_WEIGHT * _scatter(within)
    count = min(recipe["nuisance"], len(population) // FACES_PER_DIRECTION)
    nuisance = np.linalg.eigh(shared)[1][:, ::-1][:, :count].T
    return whitening._replace(nuisance=np.ascontiguousarray(nuisance))


def _trials(recogniser: Recogniser, people: Sequence[Sequence[Sample]], rng: np.random.Generator) -> Trials:
    rows = [
        (person, sample.recording.session, condition, stills)
        for person, own in enumerate(people)
        for sample in own
        for condition, stills in enumerate([sample.first, *sample.poor_copies])
    ]
    *labels, parts = zip(*rows, strict=True)
    persons, sessions, conditions = map(np.array, labels)
    stills = join(parts)
    return draw_trials(recogniser.directions(stills), stills.quality, persons, sessions, conditions, rng)


def _moving_share(recogniser: Recogniser, variances: Variances, people: Sequence[Sequence[Sample]]) -> np.ndarray:
    """How much frames vary within a clip, over how much recordings vary at the least. Without clips it stays."""
    shares = []
    for sample in [sample for own in people for sample in own if len(sample.clip) > 2]:
        vectors, poor = recogniser._replace(variances=variances).features(sample.stills)
        spread = np.array([block.var(0, ddof=1).sum() for block in vectors])
        shares.append(spread / (variances.shares[..., 2].min(0) + poor.mean(0)))
    return np.clip(np.median(shares, axis=0), 0.05, 0.8).astype(np.float32) if shares else variances.moving
