"""The posterior over who one face is, frame by frame."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from probface.errors import ProbfaceError, check_choice
from probface.inference.filter import Diagnostics, Filter
from probface.inference.hypotheses import normalise
from probface.inference.particles import Dynamics, Particles
from probface.inference.runtime import check_seed
from probface.recognition.model import RecognitionModel
from probface.recognition.paper import Paper
from probface.recognition.preset import Sighting, state_size

# Names or None (for unknown) to weights, or one weight for each name in the gallery's order.
Prior = Mapping[str | None, float] | Sequence[float]


class Options(NamedTuple):
    method: str = "smc"
    particles: int | None = None
    resampling: str = "fixed"
    tempered: bool = False
    seed: int = 0


class Cloud(NamedTuple):
    """The particles after a frame."""

    particles: Particles
    identities: np.ndarray  # of the filter's hypotheses
    probabilities: np.ndarray


def log_prior(model: RecognitionModel, prior: Prior | None) -> np.ndarray:
    """Over the gallery's names and, last, nobody."""
    unknown = model.preset.unknown
    if isinstance(prior, Mapping):
        if odd := set(model.names) ^ (prior.keys() - {None}):
            raise ProbfaceError(f"prior needs a weight for each enrolled name and no other; see {min(odd, key=str)!r}")
        if None in prior:
            if model.gallery.preset == "paper":
                raise ProbfaceError("the paper preset has no unknown person to give a prior to")
            unknown = prior[None] / (sum(prior.values()) or 1)
        prior = [prior[name] for name in model.names]
    weights = np.ones(len(model.names)) if prior is None else np.asarray(prior, float)
    if weights.shape != (len(model.names),) or not (
        (weights >= 0).all() and 0 < weights.sum() < np.inf and unknown >= 0
    ):
        raise ProbfaceError(f"prior needs {len(model.names)} weights that are not negative, and not all zero")
    with np.errstate(divide="ignore"):
        return normalise(np.log(np.append((1 - unknown) * weights / weights.sum(), unknown)))


class Follower:
    """One run of the filter over one face, and the identity posterior that it feeds."""

    def __init__(self, model: RecognitionModel, options: Options, prior: Prior | None = None, run: int = 0) -> None:
        check_choice("method", options.method, ("smc", "mcmc"))
        preset, people = model.preset, len(model.names)
        if options.method == "mcmc" and (options.tempered or options.resampling != "fixed"):
            raise ProbfaceError("tempered and resampling are options of method='smc'")
        self.preset, self.options = preset, options
        self.log_prior = log_prior(model, prior)
        self.belief = preset.belief(self.log_prior)
        self.identities = np.arange(min(people, preset.slots))
        self.particles = (
            (500 if options.tempered else preset.particles) if options.particles is None else options.particles
        )
        # Idle slots cost little, and spare the plain filter a compilation for each gallery size.
        plain = options.resampling == "fixed" and not options.tempered
        self.filter = Filter(
            preset.log_likelihood,
            state_size(preset.layout),
            preset.slots if plain else len(self.identities),
            self.particles,
            jax.random.fold_in(jax.random.key(check_seed(options.seed)), run),
            options.resampling,
            options.tempered,
        )
        self.time: float | None = None
        self._batch = None
        if options.method == "mcmc" and isinstance(preset, Paper):
            from probface.recognition.batch import enrolment_draws

            self._batch = enrolment_draws(preset, self.particles, options.seed + run)

    def restart(self) -> None:
        """Forget the face so far: another has taken its place."""
        self.belief, self.time = self.preset.belief(self.log_prior), None
        self.filter.fresh[:] = True

    def probabilities(self, time: float) -> np.ndarray:
        """At this time, after the transition alone since the last frame with a face."""
        return np.exp(self.belief.predict(0 if self.time is None else time - self.time))

    @property
    def cloud(self) -> Cloud:
        return Cloud(self.filter.particles, self.identities.copy(), np.exp(self.belief.log_posterior))

    def step(self, time: float, sighting: Sighting, features: Any) -> tuple[Diagnostics, bool]:
        """Take in a frame. Returns figures for every identity, and whether the person has just changed."""
        elapsed, self.time = 0 if self.time is None else time - self.time, time
        people, active = len(self.log_prior) - 1, len(self.identities)
        screen = self._prune(features) if people > active else np.zeros(people)
        initial, dynamics = self.preset.dynamics(elapsed, sighting.pose_sd)
        if self._batch is not None:
            states, learned = self._batch
            self.filter.place(states)
            dynamics = Dynamics(learned, initial.shift * (1 - learned), initial.sd * (1 - learned))
        elif self.options.method == "mcmc":
            self.filter.fresh[:] = True
        data = self.preset.data(features, sighting, self.identities)
        seen = self.filter.advance(initial, dynamics, data, self.belief.log_posterior[self.identities])

        # A pruned identity is scored by the screen, at the level of the filtered ones.
        level = np.median(seen.log_evidence[:active] - screen[self.identities])
        everyone = Diagnostics(screen + level, np.zeros(people), np.zeros(people), np.zeros(people))
        for whole, part in zip(everyone, seen, strict=True):
            whole[self.identities] = part[:active]
        log_odds = self.preset.log_odds(everyone.log_evidence, sighting)
        return everyone, self.belief.update(log_odds, elapsed, sighting.clarity)

    def _prune(self, features: Any) -> np.ndarray:
        """Hand the slots to the likeliest identities so far and to those that best match this frame."""
        screen, slots = self.preset.screen(features).astype(float), len(self.identities)
        merit = np.where(np.isfinite(self.log_prior[:-1]), screen, -np.inf)
        if self.filter.time:
            merit[np.argpartition(-self.belief.log_posterior[:-1], slots // 3)[: slots // 3]] = np.inf
        wanted = np.argpartition(-merit, slots - 1)[:slots]
        leaving = ~np.isin(self.identities, wanted)
        self.identities[leaving] = np.setdiff1d(wanted, self.identities)
        self.filter.fresh[:slots] |= leaving
        return screen
