"""One filter for each of several hypotheses, side by side, with the particles shared among them in blocks."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from probface.errors import ProbfaceError, check_choice
from probface.inference.filters import Particles, particle_filter, resample
from probface.inference.runtime import check_count, compiled, spread
from probface.inference.state_space import StateSpaceModel, state_shapes

SHARING = ("fixed", "joint", "pruned")
# Blocks for each hypothesis at the start, when they can change hands.
BLOCKS = 12
MAX_PARTICLES, MAX_BLOCKS = 4_000_000, 4096


class Plan(NamedTuple):
    """How the filters run. It is compiled into them."""

    model: StateSpaceModel
    method: str
    sharing: str
    block_size: int


class Bank(NamedTuple):
    """Particles as ``[block, particle]``. A hypothesis's blocks are adjacent, and its weights sum to one."""

    # States are stored as one flat row a block: XLA writes their short last axes several times slower.
    particles: Particles
    shapes: dict[str, tuple[int, ...]]  # of one state
    owners: Int[np.ndarray, " blocks"]  # padding belongs to one more hypothesis, which nobody reads
    log_evidence: Float[np.ndarray, " hypotheses"]  # of all frames so far


class Figures(NamedTuple):
    """One frame's figures, by hypothesis."""

    log_evidence: np.ndarray
    ess: np.ndarray
    distinct: np.ndarray
    particles: np.ndarray


def plan(model: StateSpaceModel, hypotheses: int, particles: int, method: str, sharing: str) -> Plan:
    check_choice("resampling", sharing, SHARING)
    blocks = 1 if sharing == "fixed" else BLOCKS
    check_count("particles", particles, 2 * blocks, MAX_PARTICLES)
    if hypotheses * particles > MAX_PARTICLES or hypotheses * blocks > MAX_BLOCKS:
        raise ProbfaceError(
            f"{particles:,} particles for each of {hypotheses:,} identities is past the limit of "
            f"{MAX_PARTICLES:,} particles or {MAX_BLOCKS // blocks:,} identities"
        )
    return Plan(model, method, sharing, -(-particles // blocks))


def bucket(count: int) -> int:
    """The next of 1, 2, 4, 6, 8, 10, 12, 16, 20, 24, 32 and so on: few shapes to compile, and little padding."""
    power = 2 ** math.ceil(math.log2(count))
    return min(size for size in (power, power // 8 * 6, power // 16 * 10) if size >= count)


def share_blocks(log_posterior: np.ndarray, sharing: str) -> np.ndarray:
    """How many blocks each hypothesis gets. Each keeps one, so that none is ruled out for good."""
    if sharing == "fixed":
        return np.ones(len(log_posterior), int)
    relative = np.exp(log_posterior - log_posterior.max())
    if sharing == "pruned":  # eq. 18: the leader's count stays as it is, and the rest follow in proportion
        return np.maximum(1, np.rint(BLOCKS * relative)).astype(int)
    spare = (BLOCKS - 1) * len(relative)
    return 1 + np.diff(np.rint(spare * np.cumsum(relative) / relative.sum()), prepend=0).astype(int)


def advance(
    plan: Plan, key: PRNGKeyArray, bank: Bank | None, frames: PyTree, log_prior: np.ndarray
) -> tuple[Bank, Figures]:
    """Take in one frame, given for each hypothesis along its first axis. The first frame has no bank before it.

    Weights are normalised within a hypothesis, so particle counts never enter its evidence. (The paper's
    eq. 17 sums weights across shared particles, which counts past evidence twice.)
    """
    hypotheses = len(log_prior)
    counts = share_blocks(np.zeros(hypotheses) if bank is None else log_prior + bank.log_evidence, plan.sharing)
    padding = bucket(counts.sum()) - counts.sum()
    owners = np.repeat(np.arange(hypotheses + 1, dtype=np.int32), [*counts, padding])
    before, shapes = (None, state_shapes(plan.model, frames)) if bank is None else (bank.particles, bank.shapes)
    if bank is not None and plan.sharing != "fixed":
        before = regroup(key, bank.particles, bank.owners, owners)
    particles, by_hypothesis = _advance_blocks(plan, key, before, spread(owners), frames)
    log_evidence, ess, distinct = np.asarray(by_hypothesis, float)[:, :hypotheses]
    total = log_evidence if bank is None else bank.log_evidence + log_evidence
    return Bank(particles, shapes, owners, total), Figures(log_evidence, ess, distinct, counts * plan.block_size)


@compiled("plan")
def _advance_blocks(
    plan: Plan, key: PRNGKeyArray, before: Particles | None, owners: Array, frames: PyTree
) -> tuple[Particles, Float[Array, "3 blocks"]]:
    """Every hypothesis's n-th block gets one key: each estimate stays unbiased, and their gaps are steadier."""
    fixed = plan.sharing == "fixed"
    sampler = particle_filter(plan.model, plan.block_size, plan.method, resample_below=0.5 * fixed)
    blocks = jnp.arange(len(owners))
    rank = blocks - (owners[:, None] > owners).sum(1)

    def block(rank: Array | int, particles: Particles | None, owner: Array) -> tuple[Particles, tuple[Array, ...]]:
        own_key = jax.random.fold_in(key, 1 + rank)
        frame = jax.tree.map(lambda part: jnp.asarray(part).at[owner].get(mode="clip"), frames)
        if particles is None:
            after, info = sampler.init(own_key, frame)
        else:
            after, info = sampler.step(own_key, _shaped(particles, state_shapes(plan.model, frames)), frame)
        return jax.tree.map(jnp.ravel, after), info[:3]

    if fixed:
        after, (gains, ess, distinct) = jax.vmap(block, (None, 0, 0))(0, before, owners)
    else:  # a few blocks at a time, since each takes a copy of its owner's frame
        inputs = rank, before, owners
        after, (gains, ess, distinct) = jax.lax.map(
            lambda one: block(*one), inputs, batch_size=math.gcd(len(owners), 4)
        )
    mine = owners == blocks[:, None]
    totals = logsumexp(jnp.where(mine, gains, -jnp.inf), axis=1)
    log_shares = gains - totals[owners]
    shares = mine * jnp.exp(log_shares)
    counts = mine.sum(1, keepdims=True)
    figures = [totals - jnp.log(counts[:, 0]), 1 / (shares**2 @ (1 / ess)), jnp.minimum(counts * shares, 1) @ distinct]
    return after._replace(log_weights=after.log_weights + log_shares[:, None]), jnp.stack(figures)


@compiled()
def regroup(key: PRNGKeyArray, particles: Particles, before: Array, after: Array) -> Particles:
    """Resample within each hypothesis, into the blocks that ``after`` hands it."""
    size = particles.log_weights.shape[1]
    # With each hypothesis's mass in proportion to its new blocks, one systematic pass serves all.
    masses = (before[:, None] == after).sum(1, keepdims=True)
    log_weights = (particles.log_weights + jnp.log(masses)).ravel()
    count = size * len(after)
    # New padding has no earlier blocks, so its mass goes on one particle at the end.
    padding = jnp.log(len(after) - (after[:, None] == before).any(1).sum())
    chosen = resample(jax.random.fold_in(key, 0), jnp.append(log_weights, padding), count).reshape(-1, size)
    # Rounding at a border must not hand a particle to another hypothesis.
    first, end = (
        size * earlier.sum(1, keepdims=True) for earlier in (after[:, None] > before, after[:, None] >= before)
    )
    chosen = jnp.minimum(jnp.maximum(chosen, first), end - 1)
    rows = {name: part.reshape(size * len(before), -1) for name, part in particles.states.items()}
    states = {name: part[chosen].reshape(len(after), -1) for name, part in rows.items()}
    return Particles(states, jnp.full(chosen.shape, -jnp.log(size), log_weights.dtype))


def particles_of(bank: Bank, hypothesis: int) -> Particles:
    """One hypothesis's particles, as NumPy arrays."""
    own = bank.owners == hypothesis
    return _shaped(jax.tree.map(lambda part: np.asarray(part)[own].ravel(), bank.particles), bank.shapes)


def _shaped(flat: Particles, shapes: dict[str, tuple[int, ...]]) -> Particles:
    return flat._replace(states={name: flat.states[name].reshape(-1, *shape) for name, shape in shapes.items()})
