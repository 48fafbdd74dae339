"""The default preset: following a face with the identity model, and simulating from it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from probface.alignment.result import decompose
from probface.inference.filters import Particles, particle_filter
from probface.inference.runtime import check_count, check_total, compiled
from probface.inference.seeds import generator, random_key
from probface.inference.state_space import StateSpaceModel, draw_path, frame_at, repeated
from probface.recognition.features import POINTS
from probface.recognition.following import Following, Options, Seen, Step
from probface.recognition.identity.model import Frame, Priors, log_joint, renewal
from probface.recognition.identity.people import SLOTS, People, Shortlist, closeness, shortlist, spread_over_people
from probface.recognition.identity.recogniser import Recogniser, Vectors

PARTICLES, MAX_PARTICLES = 48, 4_000_000


class Run(NamedTuple):
    particles: Particles
    log_who: Float[Array, "particles 2 slots"]  # given each particle


class Filters(NamedTuple):
    runs: list[Run]
    features: Vectors
    slot_of: np.ndarray


class Default(NamedTuple):
    people: People
    recogniser: Recogniser
    priors: Priors

    def particles(self, options: Options) -> int:
        return PARTICLES if options.particles is None else options.particles

    def follower(self, model: StateSpaceModel, options: Options, prior: np.ndarray) -> Step:
        count = check_count("particles", self.particles(options), 2, MAX_PARTICLES)
        check_total(
            f"{options.runs:,} runs of {count:,} particles", options.runs * count * sum(map(len, self.people.totals))
        )
        proposed = "guided" if model.proposal else "bootstrap"
        method = "mcmc" if options.method == "mcmc" else "tempered" if options.tempered else proposed
        is_small = len(prior) <= SLOTS + 1
        variances, everyone = jax.device_put(
            (self.recogniser.variances, shortlist(self.people, prior, None)[0] if is_small else None)
        )

        def step(keys: list[PRNGKeyArray], before: Following | None, now: Seen) -> Following:
            features, poor = frame_at(self.recogniser.features(now.sighting.stills), 0)
            elapsed = now.time - before.seen.time if before else 0.0
            expected = (
                predict(before.probabilities, prior, self.priors.switch_rate * elapsed) if before else prior[None]
            )
            if everyone is None:
                # Those who were likely a moment ago keep their slots.
                merit = closeness(self.people, features) + 2 * expected[:, :-1].mean(0) - 4 * (prior[:-1] == 0)
                slots, slot_of = shortlist(self.people, prior, merit)
            else:
                slots, slot_of = everyone, np.arange(len(prior) - 1)
            frame = Frame(
                features, before.filters.features if before else features, poor, elapsed, 1.0, slots, variances
            )

            olds = [run.particles for run in before.filters.runs] if before else [None] * len(keys)
            runs, tables = zip(
                *(_step(model, count, method, *one, frame) for one in zip(keys, olds, strict=True)), strict=True
            )
            log_slots, ess, distinct, totals = np.moveaxis(np.array(tables, float), 1, 0)
            probabilities = np.array([spread_over_people(np.exp(own), prior, slot_of) for own in log_slots])
            probabilities /= probabilities.sum(1, keepdims=True)
            with np.errstate(divide="ignore", invalid="ignore"):
                gain = np.nan_to_num(np.log(probabilities / expected)[:, :-1], posinf=0, neginf=-745)
            alone = np.bincount(slot_of)[slot_of] == 1
            by_person = [ess[:, 0, slot_of], distinct[:, 0, slot_of], np.full(gain.shape, count)]
            figures = np.stack([totals[:, 0, :1] + gain, *(alone * part for part in by_person)], 1)
            changed = bool(totals[:, 1, 0].mean() > 0.5)
            return Following(now, probabilities, figures, changed, Filters(list(runs), features, slot_of))

        return step

    def frame(self, identity: int, before: Seen | None, now: Seen) -> Frame:
        (features, poor), (earlier, _) = (
            frame_at(self.recogniser.features(seen.sighting.stills), 0) for seen in (now, before or now)
        )
        elapsed = np.float32(now.time - (before or now).time)
        return Frame(features, earlier, poor, elapsed, np.float32(0), self._given(identity), self.recogniser.variances)

    def _given(self, identity: int) -> Shortlist:
        means, members = frame_at((self.people.means, self.people.members), [identity])
        return Shortlist(means, self.people.totals, members, np.array([[0], [-np.inf]], np.float32))

    def draw(self, belief: Following, run: int, who: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """The model says nothing of where the face is, so ``pose`` and ``points`` are the aligner's posterior."""
        (states, log_weights), log_who = jax.device_get(belief.filters.runs[run])
        slot_of, face = belief.filters.slot_of, belief.seen.sighting.face
        chosen = np.empty(len(who), int)
        for identity in np.unique(who):
            own = log_who[:, 0, slot_of[identity]] if identity < len(slot_of) else np.logaddexp.reduce(log_who[:, 1], 1)
            weights = np.exp(log_weights + own - (log_weights + own).max(), dtype=float)
            chosen[who == identity] = rng.choice(len(weights), (who == identity).sum(), p=weights / weights.sum())
        landmarks = face.sample(len(who), rng)
        where = {"pose": decompose(face.trace.model, landmarks)["pose"], "points": landmarks[:, POINTS["default"], :]}
        return {"particle": chosen, "since": states["since"][chosen], "log_scale": states["log_scale"][chosen], **where}

    def simulate(self, model: StateSpaceModel, identity: int, frames: int, fps: float, seed: int) -> dict[str, PyTree]:
        """Clear frames of one person, in a new recording that shares nothing else with the gallery."""
        from probface.recognition.identity.simulation import simulate_stay

        mean = frame_at(self.people.means, identity)
        poor = self.recogniser.variances.poor(np.zeros(self.recogniser.variances.quality.shape[1] - 1, np.float32))
        blank = Frame(mean, mean, poor, 1 / fps, 0.0, self._given(identity), self.recogniser.variances)
        data = repeated(blank, frames)
        log_scale = np.asarray(draw_path(model, random_key(seed, mean), data)["log_scale"])
        keeps, variances = jax.device_get(jax.vmap(renewal)(log_scale, data))
        features = simulate_stay(blank, keeps, variances, generator(seed, mean))
        before = tuple(np.concatenate([block[:1], block[:-1]]) for block in features)
        evidence = data._replace(features=features, before=before)
        return {"changed": np.zeros(frames, np.int32), "log_scale": log_scale, "evidence": evidence}


def predict(probabilities: np.ndarray, prior: np.ndarray, expected_changes: float) -> np.ndarray:
    """Who it is after a time without a picture."""
    stay = np.exp(-expected_changes)
    return stay * probabilities - np.expm1(-expected_changes) * prior


@compiled("model", "count", "method")
def _step(
    model: StateSpaceModel, count: int, method: str, key: PRNGKeyArray, before: Particles | None, frame: Frame
) -> tuple[Run, Float[Array, "4 2 slots"]]:
    """The run, and in one array by slot: log probability, ESS, distinct particles; then the evidence and P(changed)."""
    sampler = particle_filter(model, count, method)
    particles, info = sampler.init(key, frame) if before is None else sampler.step(key, before, frame)
    log_who = jax.nn.log_softmax(jax.vmap(log_joint, (0, None))(particles.states, frame), axis=(1, 2))
    joint = particles.log_weights[:, None, None] + log_who
    log_slots = logsumexp(joint, 0)
    given = jnp.nan_to_num(jnp.exp(joint - log_slots))
    ess = jnp.minimum(1 / (given**2).sum(0), count)
    distinct = jnp.minimum(jnp.minimum(count * given, 1).sum(0), info.distinct)
    changed = jnp.exp(particles.log_weights) @ particles.states["changed"]
    totals = jnp.broadcast_to(jnp.stack([info.log_evidence, changed])[:, None], ess.shape)
    return Run(particles, log_who), jnp.stack([log_slots, ess, distinct, totals])
