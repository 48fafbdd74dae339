"""The paper's model (section 3): deforming templates under a von Mises-Fisher mixture."""

from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from numpyro.distributions import Normal

from probface.inference import von_mises_fisher
from probface.inference.distributions import Simulator, standard_normal
from probface.inference.geometry import placement, to_complex, unit
from probface.inference.state_space import Law, State, StateSpaceModel
from probface.recognition import gabor
from probface.recognition.paper.frames import (
    DIMENSION,
    POINTS,
    REACH,
    Frame,
    bent,
    in_window,
    motion,
    response_maps,
    similarities,
)
from probface.recognition.paper.guide import guide

FRAME = 1 / 25
# Long clips let a random walk wander, and past this float32 could not tell cosines apart.
MOST_LOG_BETA = 12
# A simulated jet is eight plane waves, in radians a pixel across and down.
WAVES = np.pi / 8 * np.stack([f(np.pi * np.arange(gabor.ORIENTATIONS) / gabor.ORIENTATIONS) for f in (np.cos, np.sin)])


class Priors(NamedTuple):
    """Spreads of the pose are ``(scale, roll, x, y)`` in the window; steps are standard deviations over 1/25 s."""

    pose_sd: tuple[float, ...] = (0.03, 0.03, 1.0, 1.0)
    pose_step: tuple[float, ...] = (0.004, 0.004, 0.2, 0.2)
    alpha: float = 1.0
    beta: float = 200.0
    log_sd: float = 0.3  # of the first log alpha and log beta
    log_step: float = 0.1
    deformation_sd: float = 0.6  # px, until extra stills say otherwise


def state_space(priors: Priors) -> StateSpaceModel:
    """The state is ``pose`` (x, y, size, roll in the image), ``log_alpha``, ``log_beta`` and ``deformation``."""
    return StateSpaceModel(
        initial=partial(initial, priors),
        transition=partial(transition, priors),
        log_likelihood=log_likelihood,
        proposal=lambda state, frame: guide(transition(priors, state, frame), initial(priors, frame), frame),
        observe=observe,
        initial_proposal=lambda frame: guide(initial(priors, frame), initial(priors, frame), frame),
    )


def initial(priors: Priors, frame: Frame) -> Law:
    return {
        "pose": Normal(frame.tracked, _in_image(priors.pose_sd, frame)),
        "log_alpha": Normal(jnp.log(priors.alpha), priors.log_sd),
        "log_beta": Normal(jnp.full(gabor.RESOLUTIONS, jnp.log(priors.beta)), priors.log_sd),
        "deformation": standard_normal((POINTS, 2)),
    }


def transition(priors: Priors, state: State, frame: Frame) -> Law:
    """Eqs. 7-8, with the pose carried along by the tracker. The deformation is drawn anew at every frame."""
    steps = jnp.sqrt(frame.elapsed / FRAME)
    turn = placement(frame.tracked).factor / placement(frame.tracked_before).factor
    gap = state["pose"] - frame.tracked_before
    x, y = turn.real * gap[0] - turn.imag * gap[1], turn.imag * gap[0] + turn.real * gap[1]
    carried = frame.tracked + jnp.stack([x, y, abs(turn) * gap[2], gap[3]])
    return {
        "pose": Normal(carried, steps * _in_image(priors.pose_step, frame), validate_args=False),
        "log_alpha": Normal(state["log_alpha"], steps * priors.log_step, validate_args=False),
        "log_beta": Normal(state["log_beta"], steps * priors.log_step, validate_args=False),
        "deformation": standard_normal((POINTS, 2)),
    }


def _in_image(spread: tuple[float, ...], frame: Frame) -> Array:
    scale, roll, x, y = spread
    size = frame.tracked[2]
    pixel = size / abs(gabor.MESH_IN_WINDOW.factor)
    return jnp.stack([x * pixel, y * pixel, scale * size, jnp.asarray(roll)])


@jax.jit
def log_likelihood(state: State, frame: Frame) -> Array:
    cosines = similarities(frame, bent(state, frame.template), motion(state["pose"], frame.tracked))
    return mixture(cosines, state["log_beta"])


def mixture(cosines: Array, log_betas: Array) -> Array:
    """Eqs. 3-4: ``log (1/R) sum_r C(beta_r) exp(beta_r cos_r)``. Term by term, the work vectorises over particles."""
    terms = [
        von_mises_fisher.log_density(cosine, jnp.exp(jnp.minimum(log_beta, MOST_LOG_BETA)), DIMENSION)
        for cosine, log_beta in zip(cosines, log_betas, strict=True)
    ]
    top = jax.lax.stop_gradient(reduce(jnp.maximum, terms))
    return top + jnp.log(sum(jnp.exp(term - top) for term in terms) / gabor.RESOLUTIONS)


def draw_jets(key: PRNGKeyArray, state: State, frame: Frame) -> Array:
    """The jets at a state's points. Under the mixture one resolution follows the template; the others say nothing."""
    noise_key, choice_key, match_key = jax.random.split(key, 3)
    jets = unit(jax.random.normal(noise_key, frame.template.jets.shape), (0, 2))
    chosen = jax.random.randint(choice_key, (), 0, gabor.RESOLUTIONS)
    direction = jnp.asarray(frame.template.jets)[:, chosen].ravel()
    match = von_mises_fisher.sample(match_key, direction, jnp.exp(state["log_beta"][chosen]))
    return jets.at[:, chosen].set(match.reshape(POINTS, -1))


def spread_jets(jets: Array, state: State, frame: Frame) -> dict[str, Array]:
    """The frame's fields if those jets went on as plane waves.

    A wave only turns a jet's phases, so jets that say nothing look alike from everywhere, as the likelihood assumes.
    """
    offsets = in_window(state["pose"], bent(state, frame.template), frame.tracked) - frame.centres
    cells = np.moveaxis(np.indices((2 * REACH + 1,) * 2)[::-1] - REACH, 0, -1)
    phases = (cells - offsets[:, None, None]) @ WAVES
    at_points = to_complex(jets.reshape(POINTS, gabor.RESOLUTIONS, 2, -1).mT)
    waves = at_points[:, None, None] * jnp.exp(1j * phases[..., None, :])
    maps = response_maps(jnp.concatenate([waves.real, waves.imag], -1), frame.template.jets)
    sag = (2 - 2 * jnp.cos(WAVES)).mean(1)[:, None, None] * jnp.ones_like(frame.sag)
    return {"maps": maps, "sag": sag}


def observe(state: State, frame: Frame) -> Law:
    def field(name: str, key: PRNGKeyArray) -> Array:
        return spread_jets(draw_jets(key, state, frame), state, frame)[name]

    return {name: Simulator(partial(field, name)) for name in ("maps", "sag")}
