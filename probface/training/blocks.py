"""Fitting the way from a still's raw features to the unit vectors of the identity model's blocks."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from probface.inference.geometry import unit
from probface.recognition import look
from probface.recognition.features import Stills, join
from probface.recognition.identity.likelihood import Variances
from probface.recognition.identity.recogniser import Flaws, Recogniser, Whitening, directions
from probface.recognition.quality import COVARIATES
from probface.training.recipes import Recipe
from probface.training.samples import Cast, Sample

# A nuisance direction must rest on this many faces, so that none is anybody's template.
FACES_PER_DIRECTION = 20
# In choosing those directions, how much one person's changes count beside the cohort's variation.
WITHIN_WEIGHT = 0.5
# How many directions a network gives to all profiles, to all blurred faces, and to all hidden eyes.
FLAW_DIRECTIONS = (4, 1, 3)
LOOK_WAVES = 128
# A data set is one studio's if its looks' variances sum to less than this; web photos give about 50.
STUDIO = 20.0
# The variance of a look's number in a studio that was not seen, and how many studios this guess is worth.
LOOK_VARIANCE, LOOK_STUDIOS = 0.4, 0.2


def fit_blocks(casts: Sequence[Cast], cohort: Sequence[Stills], recipe: Recipe) -> Recogniser:
    """A recogniser whose variances are left empty."""
    people = list(chain.from_iterable(casts))
    stills = [join(sample.stills for sample in own) for own in people]
    population = join([*cohort, *(own.at([0]) for own in stills)])
    whitening = _fit_whitening([own.jets for own in stills], population.jets, recipe)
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
    centres["look"] = np.zeros(2 * LOOK_WAVES, np.float32)
    empty = Variances(*[np.zeros(0)] * len(Variances._fields))
    plain = Recogniser(whitening, centres, maps, {}, _fit_frequencies(casts, recipe), empty, {})
    return plain._replace(flaws={block: _fit_flaws(plain, block, list(chain.from_iterable(people))) for block in maps})


def is_studio(cast: Cast) -> bool:
    return bool(_looks(cast).var(0).sum() < STUDIO)


def _looks(cast: Cast) -> np.ndarray:
    return np.array([sample.first.look[0] for own in cast for sample in own])


def _fit_frequencies(casts: Sequence[Cast], recipe: Recipe) -> np.ndarray:
    """Waves that are slow along the ways in which one studio's look varies, such as a head before the backdrop."""
    studios = [np.cov(_looks(cast).T, ddof=0) for cast in casts if cast and is_studio(cast)]
    covariance = sum(studios, LOOK_STUDIOS * LOOK_VARIANCE * np.eye(look.SIZE)) / (len(studios) + LOOK_STUDIOS)
    white = np.random.default_rng(recipe["seed"]).normal(0, 1 / recipe["look_scale"], (look.SIZE, LOOK_WAVES))
    return np.linalg.solve(np.linalg.cholesky(2 * covariance).T, white).astype(np.float32)


def _fit_flaws(plain: Recogniser, block: str, samples: Sequence[Sample]) -> Flaws:
    """To a network all profiles look alike, and so do all faces behind one visor."""
    frontal = [sample for sample in samples if not sample.is_profile]
    profiles = [sample.first for sample in samples if sample.is_profile]
    blurred = [copy for sample in frontal for copy in sample.poor_copies[:1]]
    hidden = [copy for sample in frontal for copy in sample.poor_copies[1:]]
    clear = np.array([sample.first.quality[0] for sample in frontal])
    signs = np.zeros((len(FLAW_DIRECTIONS), len(COVARIATES) + 1), np.float32)
    shared = np.zeros((len(signs), max(FLAW_DIRECTIONS), len(plain.centres[block])), np.float32)
    for kind, (own, count) in enumerate(zip((profiles, blurred, hidden), FLAW_DIRECTIONS, strict=True)):
        if min(len(own), len(clear)) >= FACES_PER_DIRECTION * count:
            flawed = join(own)
            signs[kind] = _telling_apart(flawed.quality, clear)
            shared[kind, :count] = np.linalg.svd(plain.direction(block, flawed), full_matrices=False).Vh[:count]
    return Flaws(signs, shared)


def _telling_apart(these: np.ndarray, those: np.ndarray) -> np.ndarray:
    """Logistic regression at even odds: the slopes, then the intercept."""
    from scipy.optimize import minimize

    def loss(line: np.ndarray) -> float:
        slopes, intercept = line[:-1], line[-1]
        missed = np.logaddexp(0, -(these @ slopes + intercept)).mean()
        mistaken = np.logaddexp(0, those @ slopes + intercept).mean()
        return missed + mistaken + 1e-3 * slopes @ slopes

    return minimize(loss, np.zeros(these.shape[1] + 1)).x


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
