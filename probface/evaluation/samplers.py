"""One sampler's account of a model's last state, in independent runs or chains."""

from typing import NamedTuple

import jax
import numpy as np
from arviz_stats.base import array_stats
from jaxtyping import Array, Float, PRNGKeyArray
from scipy.special import logsumexp, softmax

from probface.inference.filters import Particles, particle_filter, run_filter
from probface.inference.runtime import check_total, compiled, in_parallel, timed
from probface.inference.seeds import generator, random_key
from probface.inference.state_space import Data, State, StateSpaceModel, frame_at, free_names, state_size
from probface.sampling import mcmc

Moments = Float[np.ndarray, "runs 2 parameters"]  # each run's mean and sd


class Account(NamedTuple):
    draws: dict[str, np.ndarray]  # each (runs, draws, ...)
    moments: Moments
    statistics: dict[str, np.ndarray]  # each (parameters,)
    figures: dict[str, float]
    log_evidences: Float[np.ndarray, " runs"] | None = None  # a filter's


def flatten(states: dict[str, np.ndarray]) -> Float[np.ndarray, "runs draws parameters"]:
    return np.concatenate([part.reshape(*part.shape[:2], -1) for part in states.values()], -1, dtype=float)


def _continuous(model: StateSpaceModel, data: Data, states: State) -> dict[str, np.ndarray]:
    return {name: np.asarray(states[name]) for name in free_names(model, data) if states[name].dtype.kind == "f"}


@compiled("model", "particles", "method")
def _last_particles(
    model: StateSpaceModel, particles: int, method: str, keys: PRNGKeyArray, data: Data
) -> tuple[Particles, Array]:
    def run(key: PRNGKeyArray) -> tuple[Particles, Array]:
        history, info = run_filter(particle_filter(model, particles, method), key, data)
        last = frame_at(history, -1)
        return last._replace(states={name: last.states[name] for name in free_names(model, data)}), info.log_evidence

    return jax.lax.map(run, keys)


def run_filters(
    model: StateSpaceModel, data: Data, method: str, particles: int, runs: int, draws: int, seed: int, batches: int = 1
) -> Account:
    """``batches`` repeats all the runs side by side, which compiles nothing new but spoils their timing."""
    check_total(f"{batches * runs:,} runs of {particles:,} particles", runs * particles * state_size(model, data))
    subject = data, particles, batches, list(method.encode())
    keys = jax.random.split(random_key(seed, subject), (batches, runs))
    batches_done = in_parallel(lambda own: timed(_last_particles, model, particles, method, own, data), list(keys))
    results, seconds = zip(*batches_done, strict=True)
    (states, log_weights), by_frame = jax.tree.map(lambda *parts: np.concatenate(parts), *results)
    states, logs, runs = _continuous(model, data, states), by_frame.sum(1, dtype=float), batches * runs
    flat, weights = flatten(states), softmax(log_weights.astype(float), axis=1)

    def expect(values: np.ndarray) -> np.ndarray:
        return np.einsum("rn,...rnp->...rp", weights, values)

    # Resampled particles are not a Markov chain: their worth shows in how independent runs scatter.
    means = expect(flat)
    spreads = expect((flat - means.mean(0)) ** 2)
    sd, mean_error = np.sqrt(spreads.mean(0)), means.std(0, ddof=1) / np.sqrt(runs)
    rng = generator(seed, subject)
    chosen = np.sort([rng.choice(particles, draws, p=own) for own in weights])
    equal = {name: part[np.arange(runs)[:, None], chosen] for name, part in states.items()}
    tails = expect(flat <= np.quantile(flatten(equal), [0.05, 0.95], axis=(0, 1))[:, None, None])
    statistics = {
        "mean": means.mean(0),
        "sd": sd,
        "mcse_mean": mean_error,
        "mcse_sd": spreads.std(0, ddof=1) / np.sqrt(runs) / (2 * sd),
        "ess_bulk": (sd / mean_error) ** 2,
        "ess_tail": runs * 0.05 * 0.95 / (tails.var(1, ddof=1).max(0) + 1e-12),
        "ess_per_second": (sd / mean_error) ** 2 / sum(seconds),
    }
    figures = {
        "log_evidence": logsumexp(logs) - np.log(runs),
        "log_evidence_sd": logs.std(ddof=1),
        "seconds": sum(seconds),
    }
    moments = np.stack([means, np.sqrt(expect((flat - means[:, None]) ** 2))], 1)
    return Account(equal, moments, statistics, figures, logs)


def run_chains(model: StateSpaceModel, data: Data, draws: int, seed: int) -> Account:
    run = mcmc(model, data, draws=draws, warmup=min(draws, 500), seed=seed)
    states = _continuous(model, data, frame_at(run.paths, (slice(None), slice(None), -1)))
    flat = flatten(states)
    by_parameter = np.moveaxis(flat, -1, 0)
    bulk = array_stats.ess(by_parameter, method="bulk")
    statistics = {
        "mean": flat.mean((0, 1)),
        "sd": flat.std((0, 1)),
        "mcse_mean": array_stats.mcse(by_parameter, method="mean"),
        "mcse_sd": array_stats.mcse(by_parameter, method="sd"),
        "r_hat": array_stats.rhat(by_parameter),
        "ess_bulk": bulk,
        "ess_tail": array_stats.ess(by_parameter, method="tail", prob=(0.05, 0.95)),
        "ess_per_second": bulk / run.seconds,
    }
    figures = {
        "log_evidence": run.log_evidence,
        "seconds": run.seconds,
        "divergences": run.divergences,
        "r_hat": statistics["r_hat"].max(),
    }
    return Account(states, np.stack([flat.mean(1), flat.std(1)], 1), statistics, figures)


class Reference(NamedTuple):
    moments: Float[np.ndarray, "2 parameters"]
    error: float  # its own, in posterior sd


def pool(long: Account) -> Reference:
    """Runs weighted by their evidence, which unlike their plain mean converges however few particles each has."""
    assert long.log_evidences is not None
    weights, (means, sds) = softmax(long.log_evidences), long.moments.swapaxes(0, 1)
    mean = weights @ means
    moments = np.stack([mean, np.sqrt(weights @ (sds**2 + (means - mean) ** 2))])
    scatter = ((long.moments - moments) / moments[1]) ** 2
    return Reference(moments, float(np.sqrt(scatter.mean() * (weights @ weights))))


def errors(account: Account, reference: Reference) -> dict[str, float]:
    """Root mean squares over the parameters' means and sds, in posterior sd; and the seconds of one run."""
    gaps = (account.moments - reference.moments) / reference.moments[1]
    noise = gaps.var(0, ddof=1).mean()
    bias = max(0.0, (gaps.mean(0) ** 2).mean() - noise / len(gaps) - reference.error**2)
    seconds = account.figures["seconds"] / len(gaps)
    return {"error": np.sqrt((gaps**2).mean()), "bias": np.sqrt(bias), "noise": np.sqrt(noise), "seconds": seconds}
