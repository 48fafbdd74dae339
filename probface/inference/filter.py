"""Running the particle filter frame by frame, and sharing its particles among hypotheses."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from probface.errors import ProbfaceError, check_choice
from probface.inference.particles import Dynamics, LogLikelihood, Particles, resample, step
from probface.inference.runtime import check_count, spread

SHARING = ("fixed", "joint", "pruned")
# Blocks for each hypothesis at the start, when they can change hands.
BLOCKS = 12
MAX_PARTICLES, MAX_BLOCKS = 4_000_000, 4096


class Diagnostics(NamedTuple):
    """One frame's figures, by hypothesis."""

    log_evidence: np.ndarray
    ess: np.ndarray
    distinct: np.ndarray
    particles: np.ndarray


def bucket(count: int) -> int:
    """The next of 1, 2, 4, 6, 8, 10, 12, 16, 20, 24, 32 and so on: few shapes to compile, and little padding."""
    power = 2 ** math.ceil(math.log2(count))
    return min(size for size in (power, power // 8 * 6, power // 16 * 10) if size >= count)


def share_blocks(log_posterior: np.ndarray, sharing: str) -> np.ndarray:
    """How many blocks each hypothesis gets. Each keeps one, so that none is ruled out for good."""
    relative = np.exp(log_posterior - log_posterior.max())
    if sharing == "pruned":  # eq. 18: the leader's count stays as it is, and the rest follow in proportion
        return np.maximum(1, np.rint(BLOCKS * relative)).astype(int)
    spare = (BLOCKS - 1) * len(relative)
    return 1 + np.diff(np.rint(spare * np.cumsum(relative) / relative.sum()), prepend=0).astype(int)


class Filter:
    """One particle filter for each hypothesis. It gives one-step evidences; the caller combines them.

    Weights are normalised within a hypothesis, so particle counts never enter its evidence. (The
    paper's eq. 17 sums weights across shared particles, which counts past evidence twice.)
    """

    def __init__(
        self,
        log_likelihood: LogLikelihood,
        state_size: int,
        hypotheses: int,
        particles: int,
        key: jax.Array,
        sharing: str = "fixed",
        tempered: bool = False,
    ) -> None:
        check_choice("sharing", sharing, SHARING)
        blocks = 1 if sharing == "fixed" else BLOCKS
        size = -(-check_count("particles", particles, 2 * blocks, MAX_PARTICLES) // blocks)
        if hypotheses * particles > MAX_PARTICLES or hypotheses * blocks > MAX_BLOCKS:
            raise ProbfaceError(
                f"{particles:,} particles for each of {hypotheses:,} identities is past the limit of "
                f"{MAX_PARTICLES:,} particles or {MAX_BLOCKS // blocks:,} identities"
            )
        self.log_likelihood, self.key = log_likelihood, key
        self.sharing, self.tempered, self.time = sharing, tempered, 0
        self.counts = np.full(hypotheses, blocks)
        self.fresh = np.ones(hypotheses, bool)
        owners = self._owners()
        self.streams = len(owners) if sharing == "joint" else blocks
        states = np.zeros((len(owners), size, state_size), np.float32)
        self.particles = spread(Particles(states, states[..., 0], owners))  # type: ignore[arg-type]
        self._degenerate = False

    def _owners(self) -> np.ndarray:
        """Padding blocks belong to one more hypothesis, which nobody reads."""
        padding = bucket(self.counts.sum()) - self.counts.sum()
        return np.repeat(np.arange(len(self.counts) + 1, dtype=np.int32), [*self.counts, padding])

    def place(self, states: np.ndarray) -> None:
        """Replace the particles by equally weighted ones, ``(hypotheses, particles, state)``, under fixed sharing."""
        owners = self._owners()
        states = states[np.minimum(owners, len(states) - 1)]
        self.particles = Particles(states, np.full(states.shape[:2], -np.log(states.shape[1]), np.float32), owners)  # type: ignore[arg-type]
        self.fresh[:] = self._degenerate = False

    def advance(self, initial: Dynamics, dynamics: Dynamics, data: Any, log_posterior: np.ndarray) -> Diagnostics:
        """Take in one frame. ``log_posterior``, from the frame before, decides the shares of particles."""
        self.time += 1
        counts = self.counts
        if self.sharing != "fixed" and self.time > 1:
            self.counts = share_blocks(log_posterior, self.sharing)
        owners = self._owners()
        if (self._degenerate and not self.fresh.all()) or (counts != self.counts).any():
            self.particles = resample(self.key, self.time, self.particles, owners)
        self.particles, info = step(
            self.key, self.time, self.particles, np.append(self.fresh, True)[owners], initial, dynamics, data,
            self.log_likelihood, self.streams, self.tempered,
        )  # fmt: skip
        self.fresh[:] = False
        log_evidence, ess, distinct = (np.asarray(part, float)[: len(self.counts)] for part in info)
        particles = self.counts * self.particles.states.shape[1]
        self._degenerate = bool((ess < particles / 2).any())
        return Diagnostics(log_evidence, ess, distinct, particles)


def draw(particles: Particles, hypothesis: int, draws: int, rng: np.random.Generator) -> np.ndarray:
    """Equally weighted states of one hypothesis."""
    states, weights = weighted(particles, hypothesis)
    return states[rng.choice(len(weights), draws, p=weights)]


def weighted(particles: Particles, hypothesis: int) -> tuple[np.ndarray, np.ndarray]:
    """One hypothesis's states and their normalised weights."""
    states, log_weights, owners = map(np.asarray, particles)
    weights = np.exp(log_weights[owners == hypothesis].astype(float)).ravel()
    return states[owners == hypothesis].reshape(len(weights), -1), weights / weights.sum()
