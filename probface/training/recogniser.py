"""Fitting the default recogniser on other people: its blocks, and then its variances."""

from collections.abc import Sequence

import numpy as np

from probface.errors import ProbfaceError
from probface.recognition.features import Embedding, Stills, join, network_of
from probface.recognition.identity.likelihood import LASTING, Variances
from probface.recognition.identity.recogniser import Recogniser
from probface.tracking.embedder import shipped_embedder
from probface.training.blocks import fit_blocks, is_studio
from probface.training.recipes import Recipe
from probface.training.samples import SPOILERS, Cast, Sample
from probface.training.variances import Trials, draw_trials, fit_variances

LEAST_PEOPLE = 6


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
        others = fit_blocks([people[1 - half :: 2] for people in grouped], cohort, recipe)
        halves = (people[half::2] for people in paired)
        trials += [_trials(others, own, rng) for own in halves if len(own) > 1 and any(map(_has_two_sessions, own))]
    if not trials:
        raise ProbfaceError("a recogniser needs a folder with four or more people, to try them against each other")
    everyone = [own for people in grouped for own in people]
    recogniser = fit_blocks(grouped, cohort, recipe)
    variances = fit_variances(trials, recipe, rng)
    variances = variances._replace(moving=_moving_share(recogniser, variances, everyone))
    networks = {"learned": shipped_embedder().network, "embeddings": network_of(embedding)}
    return recogniser._replace(variances=variances, networks=networks)


def _by_person(samples: Sequence[Sample]) -> list[list[Sample]]:
    people: dict[str, list[Sample]] = {}
    for sample in samples:
        if sample.clip:
            people.setdefault(sample.recording.person, []).append(sample)
    return list(people.values())


def _has_two_sessions(own: Sequence[Sample]) -> bool:
    return len({sample.recording.session for sample in own}) > 1


def _trials(recogniser: Recogniser, people: Cast, rng: np.random.Generator) -> Trials:
    rows = [
        (person, sample.recording.session, condition, stills)
        for person, own in enumerate(people)
        for sample in own
        for condition, stills in _conditions(sample)
    ]
    *labels, parts = zip(*rows, strict=True)
    persons, sessions, conditions = map(np.array, labels)
    stills = join(parts)
    return draw_trials(
        recogniser.directions(stills), stills.quality, persons, sessions, conditions, is_studio(people), rng
    )


def _conditions(sample: Sample) -> list[tuple[int, Stills]]:
    """A clear picture and its poor copies, numbered from 0. A profile is one more way of being poor."""
    if sample.is_profile:
        return [(len(SPOILERS) + 1, sample.first)]
    return list(enumerate([sample.first, *sample.poor_copies]))


def _moving_share(recogniser: Recogniser, variances: Variances, people: Cast) -> np.ndarray:
    """How much frames vary beyond what their quality explains, over how much recordings vary at the least.

    Too small a share makes a lively clip look like a run of cuts, so the livelier clips set it. Without clips it stays.
    """
    shares = []
    for sample in [sample for own in people for sample in own if len(sample.clip) > 2]:
        vectors, poor = recogniser._replace(variances=variances).features(sample.stills)
        spread = np.array([block.var(0, ddof=1).sum() for block in vectors])
        shares.append((spread - (1 - LASTING) * poor.mean(0)) / variances.shares[..., 2].min(0))
    if not shares:
        return variances.moving
    return np.quantile(shares, 0.9, axis=0).clip(0.05, 0.8).astype(np.float32)
