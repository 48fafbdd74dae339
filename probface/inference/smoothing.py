"""Whole paths from a filter's particles, by backward sampling."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from probface.inference.filters import Particles, resample
from probface.inference.state_space import (
    Data,
    Frame,
    Path,
    State,
    StateSpaceModel,
    count_frames,
    frame_at,
    free_names,
    log_prob,
)

RIVALS = 15


def backward_sample(
    model: StateSpaceModel,
    key: PRNGKeyArray,
    history: Particles,
    ancestors: Int[Array, "frames particles"],
    data: Data,
    draws: int,
) -> tuple[Path, Int[Array, "draws frames"]]:
    """Paths ``(draws, frames, ...)`` of the random names, and which particle each takes in each frame.

    A state's parent is chosen anew among its ancestor and a few rivals drawn by weight. That leaves the backward
    distribution invariant (Dau and Chopin 2023), and its cost does not grow with the number of particles.
    """
    frames = count_frames(data)
    keys = jax.random.split(key, frames)
    free = free_names(model, data)

    def earlier(chosen: Array, now: tuple[PRNGKeyArray, Particles, State, Array, Frame]) -> tuple[Array, Array]:
        key, before, states, own_ancestors, frame = now
        if len(free) < len(states):  # a derived name fits its own ancestor alone
            return own_ancestors[chosen], own_ancestors[chosen]
        rival_key, choice_key = jax.random.split(key)
        others = jax.random.choice(rival_key, len(own_ancestors), (draws, RIVALS), p=jnp.exp(before.log_weights))
        candidates = jnp.column_stack([own_ancestors[chosen], others]).astype(chosen.dtype)

        def fit(parent: Array, child: Array) -> Array:
            return log_prob(model.transition(frame_at(before.states, parent), frame), frame_at(states, child))

        fits = jax.vmap(jax.vmap(fit, (0, None)))(candidates, chosen)
        parents = candidates[jnp.arange(draws), jax.random.categorical(choice_key, fits)]
        return parents, parents

    # Copies stay side by side, where ArviZ's autocorrelation finds them.
    chosen = resample(keys[0], history.log_weights[-1], draws)[None]
    if frames > 1:
        later = frame_at((keys, history.states, ancestors, data), slice(1, None))
        inputs = later[0], frame_at(history, slice(None, -1)), *later[1:]
        chosen = jnp.concatenate([jax.lax.scan(earlier, chosen[0], inputs, reverse=True)[1], chosen])
    paths = {name: history.states[name][jnp.arange(frames), chosen.T] for name in free}
    return paths, chosen.T
