"""The paper's batch baseline: alpha and beta drawn once from the enrolment stills, and never adapted."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpyro.distributions import Delta, DiscreteUniform, Normal

from probface.inference.arrays import Numbers
from probface.inference.geometry import unit
from probface.inference.sharing import bucket
from probface.inference.state_space import Law, State, StateSpaceModel, frame_at
from probface.recognition import gabor
from probface.recognition.paper import frames
from probface.recognition.paper.model import mixture
from probface.sampling import mcmc

if TYPE_CHECKING:
    from probface.recognition.paper.preset import Paper

CHAINS, WARMUP = 4, 300


class Enrolment(NamedTuple):
    """What a person's extra stills say about log alpha and the log betas, and their prior."""

    weights: Float[Numbers, " stills"]
    distances: Float[Numbers, " stills"]  # the squared Mahalanobis distances of their deformations
    cosines: Float[Numbers, "stills resolutions"]  # with the template
    prior_mean: Float[Numbers, " 6"]
    prior_sd: Float[Numbers, ""]


class Frame(NamedTuple):
    frame: frames.Frame
    logs: Float[Numbers, "draws 6"]


def _prior(data: Enrolment) -> Law:
    return {"logs": Normal(data.prior_mean, data.prior_sd)}


def _log_likelihood(state: State, data: Enrolment) -> Array:
    """Eq. 5 for the deformations, and for the jets the same mixture that scores a frame."""
    log_alpha, log_betas = state["logs"][0], state["logs"][1:]
    deformations = frames.POINTS * log_alpha - jnp.exp(log_alpha) * data.distances / 2
    return data.weights @ (deformations + jax.vmap(mixture, (0, None))(data.cosines, log_betas))


ENROLMENT = StateSpaceModel(_prior, lambda state, data: _prior(data), _log_likelihood)


def enrolment_draws(preset: Paper, draws: int, seed: int) -> Float[np.ndarray, "identities draws 6"]:
    """NUTS on each person's extra stills. Someone who has none gets everyone else's, together worth one."""
    own = []
    for stills, jets, points, root in zip(preset.people, *preset.templates, strict=True):
        white = np.linalg.solve(root, (stills.points[1:] - points).reshape(-1, len(root)).T)
        own.append(np.column_stack([(white**2).sum(0), (unit(stills.jets[1:], (1, 3)) * jets).sum((1, 3))]))
    everyone, priors = np.concatenate(own), preset.priors
    prior_mean = np.log([priors.alpha, *[priors.beta] * gabor.RESOLUTIONS])

    def sample(rows: np.ndarray, weight: float) -> np.ndarray:
        padded = np.pad(
            np.column_stack([np.full(len(rows), weight), rows]), ((0, bucket(len(rows) + 1) - len(rows)), (0, 0))
        )
        data = Enrolment(padded[:, 0], padded[:, 1], padded[:, 2:], prior_mean, np.array(priors.log_sd))
        run = mcmc(ENROLMENT, frame_at(data, None), draws=max(4, -(-draws // CHAINS)), warmup=WARMUP, seed=seed)
        return run.paths["logs"].reshape(-1, len(prior_mean))[:draws]

    pooled = cache(lambda: sample(everyone, 1 / max(1, len(everyone))))
    logs = np.array([sample(rows, 1.0) if len(rows) else pooled() for rows in own])
    return logs[np.resize(np.arange(len(logs)), bucket(len(logs)))]


@cache
def without_adaptation(model: StateSpaceModel) -> StateSpaceModel:
    """The model with every frame as its first, and alpha and beta from the enrolment's draws."""

    def first(now: Frame) -> Law:
        return {
            "draw_index": DiscreteUniform(0, len(now.logs) - 1),
            **model.initial(now.frame),
            "log_alpha": lambda new: Delta(now.logs[new["draw_index"], 0]),
            "log_beta": lambda new: Delta(now.logs[new["draw_index"], 1:]),
        }

    return StateSpaceModel(
        first, lambda state, now: first(now), lambda state, now: model.log_likelihood(state, now.frame)
    )
