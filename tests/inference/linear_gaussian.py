"""A linear-Gaussian model, and its exact answer from one dense Gaussian over the whole path."""

import numpy as np
from numpyro.distributions import Normal
from scipy import stats

import probface as pf

KEEP, STEP, NOISE, FRAMES = 0.7, 0.5, 0.8, 8
Y = np.random.default_rng(1).normal(0.3, 1.0, (FRAMES, 2)).astype(np.float32)


def build(step=STEP, noise=NOISE):
    def guide(mean, sd, y):
        """Near the best proposal, but not it, so that the weights have work to do."""
        gain = sd**2 / (sd**2 + noise**2)
        return {"x": Normal(mean + 0.8 * gain * (y - mean), sd)}

    return pf.StateSpaceModel(
        initial=lambda y: {"x": Normal(np.zeros(2), 1.0)},
        transition=lambda state, y: {"x": Normal(KEEP * state["x"], step)},
        log_likelihood=lambda state, y: Normal(state["x"], noise).log_prob(y),
        proposal=lambda state, y: guide(KEEP * state["x"], step, y),
        observe=lambda state, y: Normal(state["x"], noise),
        initial_proposal=lambda y: guide(0, 1.0, y),
    )


MODEL = build()


def exact(y=Y, step=STEP):
    """The log-evidence, and the smoothed means and sds."""
    lags = np.subtract.outer(np.arange(len(y)), np.arange(len(y)))
    root = np.tril(KEEP**lags) * np.r_[1, [step] * (len(y) - 1)]
    prior = root @ root.T
    total = prior + NOISE**2 * np.eye(len(y))
    gain = prior @ np.linalg.inv(total)
    sd = np.sqrt(np.diag(prior - gain @ prior))
    return stats.multivariate_normal(cov=total).logpdf(y.T).sum(), gain @ y, np.broadcast_to(sd[:, None], y.shape)
