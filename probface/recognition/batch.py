"""The paper's batch baseline: alpha and beta drawn once from the enrolment stills, and never adapted."""

from functools import lru_cache
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro.distributions import Normal

from probface.inference import von_mises_fisher
from probface.inference.nuts import run_nuts
from probface.recognition.paper import DIMENSION, Paper

LEARNED = slice(4, 10)  # log alpha and log beta, in the state vector
CHAINS = 4


class Enrolment(NamedTuple):
    """All that the extra stills say about alpha and beta, and their prior."""

    stills: Any
    distance: Any  # the mean squared Mahalanobis distance of their deformations
    cosines: Any  # their mean similarity to the template, by resolution
    prior_mean: Any
    prior_sd: Any


def enrolment_model(data: Enrolment) -> None:
    logs = numpyro.sample("logs", Normal(data.prior_mean, data.prior_sd).to_event())
    numpyro.factor("deformations", data.stills * (18 * logs[0] - jnp.exp(logs[0]) * data.distance) / 2)
    numpyro.factor("jets", data.stills * von_mises_fisher.log_density(data.cosines, jnp.exp(logs[1:]), DIMENSION).sum())


@lru_cache(maxsize=1)
def enrolment_draws(preset: Paper, particles: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """States ``(identities, particles, state)`` that hold the draws, and a mask of the coordinates drawn."""
    initial, _ = preset.dynamics(0, np.zeros(4))
    own = [
        np.column_stack([(np.linalg.solve(root, deformations.T) ** 2).sum(0), cosines])
        for root, deformations, cosines in zip(preset.roots, preset.deformations, preset.cosines, strict=True)
    ]
    # Someone with one still gets the pooled prior: everyone else's average, worth one still.
    everyone = np.concatenate(own)
    pooled = everyone.mean(0, keepdims=True) if len(everyone) else everyone
    states = np.zeros((len(own), particles, len(initial.sd)), np.float32)
    for index, rows in enumerate(own):
        rows = rows if len(rows) else pooled
        mean = (rows.sum(0) / max(len(rows), 1)).astype(np.float32)
        data = Enrolment(np.float32(len(rows)), mean[0], mean[1:], initial.shift[LEARNED], initial.sd[LEARNED])
        chains = run_nuts(enrolment_model, data, seed, CHAINS, warmup=300, draws=-(-particles // CHAINS))
        states[index, :, LEARNED] = chains.draws["logs"].reshape(-1, 6)[:particles]
    learned = np.zeros_like(initial.sd)
    learned[LEARNED] = 1
    return states, learned
