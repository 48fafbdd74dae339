"""Running a state-space model under SMC, NUTS or particle MCMC, and the results."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from probface.errors import ProbfaceError
from probface.inference.arrays import Numbers
from probface.inference.filters import particle_filter, run_filter
from probface.inference.labels import Labels
from probface.inference.predictive import companions
from probface.inference.runtime import MAX_DRAWS, check_count, check_total, compiled, timed
from probface.inference.seeds import Seed, as_number, generator, random_key
from probface.inference.smoothing import backward_sample
from probface.inference.state_space import (
    Data,
    Path,
    State,
    StateSpaceModel,
    count_frames,
    free_names,
    state_shapes,
    state_size,
)

if TYPE_CHECKING:
    from numpyro.distributions import Distribution
    from xarray import DataTree

MAX_RUNS = 10_000
# A filter of so many particles finds each NUTS chain a start where the posterior has its mass.
STARTING_PARTICLES = 500


@dataclass(eq=False, repr=False)
class _Run:
    """What is costly is worked out on first use, or before pickling, since a model's functions may not pickle."""

    model: StateSpaceModel = field()
    data: Data
    key: PRNGKeyArray
    settings: dict[str, object]
    seconds: float  # without compilation

    KEPT: ClassVar[tuple[str, ...]] = ("paths", "_statistics", "_groups", "_labels")
    if TYPE_CHECKING:

        @cached_property
        def paths(self) -> Path: ...
        @cached_property
        def _statistics(self) -> Path: ...

    def __getstate__(self) -> dict[str, object]:
        for name in self.KEPT:
            getattr(self, name)
        return {name: value for name, value in vars(self).items() if name not in ("model", "data", "key")}

    @cached_property
    def _groups(self) -> dict[str, Path]:
        others = companions(self.model, jax.random.fold_in(self.key, MAX_RUNS), self.paths, self.data)
        return {"posterior": self.paths, **jax.device_get(others)}

    @cached_property
    def _labels(self) -> Labels:
        labels = getattr(self.data, "labels", None)
        names = {name for group in self._groups.values() for name in group}
        return (labels if isinstance(labels, Labels) else Labels()).along("frame", names)

    def to_arviz(self) -> DataTree:
        """Whole paths, ``(chain, draw, frame, ...)``, with the prior, predictions, likelihood and diagnostics."""
        from probface.reporting.trees import to_tree

        return to_tree({**self._groups, "sample_stats": self._statistics}, self._labels, self.settings)


@dataclass(eq=False, repr=False)
class FilterRun(_Run):
    """Independent runs of a particle filter.

    Attributes:
        log_evidence: ``(runs,)``. Its exponential is unbiased, and its spread is the Monte Carlo error.
        by_frame: the one-step ``log_evidence``, ``ess`` and ``distinct`` particles, each ``(runs, frames)``.
        paths: smoothed draws by name, ``(runs, draws, frames, ...)``.
    """

    by_frame: Path
    particles: int
    method: str
    draws: int

    def __repr__(self) -> str:
        runs, frames = self.by_frame["ess"].shape
        spread = f" (sd {self.log_evidence.std(ddof=1):.2f} over {runs} runs)" if runs > 1 else ""
        return f"FilterRun({self.method!r}, {frames} frames, log-evidence {self.log_evidence.mean():.2f}{spread})"

    @property
    def log_evidence(self) -> np.ndarray:
        return self.by_frame["log_evidence"].sum(1, dtype=float)

    @cached_property
    def _smoothed(self) -> tuple[Path, np.ndarray, np.ndarray]:
        runs, frames = self.by_frame["ess"].shape
        size = _path_size(self.model, self.data)
        check_total(
            f"smoothing {self.particles:,} particles over {frames:,} frames", self.particles * (size + 2 * frames)
        )
        check_total(f"{runs:,} runs of {self.draws:,} paths over {frames:,} frames", runs * self.draws * size)
        keys = jax.random.split(self.key, runs)
        return jax.device_get(_smooth(self.model, self.particles, self.method, self.draws, keys, self.data))

    @cached_property
    def paths(self) -> Path:
        return self._smoothed[0]

    @cached_property
    def _statistics(self) -> Path:
        return {"log_weight": self._smoothed[1]}

    def to_arviz(self) -> DataTree:
        """Each run is a chain, and copies of a particle are adjacent draws, so ArviZ's ESS and R-hat hold."""
        tree = super().to_arviz()
        by_frame = {name: (("chain", "frame"), values) for name, values in self.by_frame.items()}
        tree["sample_stats"] = tree["sample_stats"].to_dataset().assign(by_frame)
        return tree


@dataclass(eq=False, repr=False)
class ChainRun(_Run):
    """NUTS on whole paths.

    Attributes:
        paths: draws by name, ``(chains, draws, frames, ...)``.
        log_evidence: by bridge sampling; it is only as good as the chains' convergence.
    """

    paths: Path = field()  # type: ignore[assignment]
    _statistics: Path = field()  # type: ignore[assignment]

    KEPT = (*_Run.KEPT, "log_evidence")

    def __repr__(self) -> str:
        chains, draws = self._statistics["diverging"].shape
        return f"ChainRun({chains} chains of {draws} draws, {self.divergences} divergences)"

    @property
    def divergences(self) -> int:
        return int(self._statistics["diverging"].sum())

    @cached_property
    def log_evidence(self) -> float:
        from probface.inference.nuts import bridge_log_evidence

        return bridge_log_evidence(self.model, self.data, self.paths, generator(self.key, ()))


@dataclass(frozen=True, eq=False, repr=False)
class ParameterRun:
    """Particle MCMC on a model's fixed parameters: ``parameters`` are ``(chains, draws, ...)`` by name."""

    parameters: Path
    prior: Path
    statistics: Path
    settings: dict[str, object]

    def __repr__(self) -> str:
        return f"ParameterRun({', '.join(self.parameters)}; {self.statistics['acceptance_rate'].mean():.0%} accepted)"

    def to_arviz(self) -> DataTree:
        from probface.reporting.trees import to_tree

        groups = {"posterior": self.parameters, "prior": self.prior, "sample_stats": self.statistics}
        return to_tree(groups, Labels(), self.settings)


def smc(
    model: StateSpaceModel,
    data: Data,
    *,
    particles: int = 1000,
    runs: int = 4,
    seed: Seed = 0,
    method: str = "bootstrap",
    draws: int = 250,
) -> FilterRun:
    """Filter ``data``, a pytree with a leading time axis, in several independent runs.

    Args:
        method: ``"bootstrap"``, ``"guided"`` or ``"tempered"``; see ``particle_filter``.
        draws: smoothed paths from each run. They are drawn when first asked for.

    Example:
        >>> run = pf.smc(pf.demo.random_walk(), [0.3, 0.4, 0.1])
        >>> run.log_evidence.shape, run.paths["level"].shape
        ((4,), (4, 250, 3))
    """
    data, seed = _as_arrays(data), as_number(seed)
    particle_filter(model, particles, method)
    check_count("runs", runs, 1, MAX_RUNS)
    check_count("draws", draws, 1, MAX_DRAWS)
    check_total(f"{runs:,} runs of {particles:,} particles", runs * particles * state_size(model, data))
    key = random_key(seed, data)
    by_frame, seconds = timed(_filter, model, particles, method, jax.random.split(key, runs), data)
    _check_evidence(by_frame["log_evidence"])
    settings = {"sampler": "smc", "method": method, "particles": particles, "runs": runs, "draws": draws, "seed": seed}
    return FilterRun(model, data, key, settings, seconds, by_frame, particles, method, draws)


def mcmc(
    model: StateSpaceModel,
    data: Data,
    *,
    draws: int = 500,
    warmup: int = 500,
    chains: int = 4,
    seed: Seed = 0,
    start: Mapping[str, Numbers] | None = None,
) -> ChainRun:
    """NUTS on the whole path. Each chain starts from ``start``, or from a path that a small filter of its own drew.

    Example:
        >>> run = pf.mcmc(pf.demo.random_walk(), [0.3, 0.4, 0.1])
        >>> run.to_arviz().posterior["level"].dims
        ('chain', 'draw', 'frame')
    """
    from probface.inference.nuts import run_nuts

    data, seed = _as_arrays(data), as_number(seed)
    _check_chains(chains, draws, warmup, _path_size(model, data))
    key = random_key(seed, data)
    if start is None:
        method = "guided" if model.proposal or model.initial_proposal else "bootstrap"
        keys = jax.random.split(key, chains)
        paths, _, log_evidence = jax.device_get(_smooth(model, STARTING_PARTICLES, method, 1, keys, data))
        _check_evidence(log_evidence)
        starts = {name: path[:, 0] for name, path in paths.items()}
    else:
        starts = {name: np.stack([start[name]] * chains) for name in free_names(model, data)}
    key = jax.random.fold_in(key, MAX_RUNS + 1)
    run, seconds = timed(run_nuts, model, jax.random.split(key, chains), data, starts, warmup, draws)
    settings = {"sampler": "nuts", "draws": draws, "warmup": warmup, "chains": chains, "seed": seed}
    return ChainRun(model, data, key, settings, seconds, run.draws, run.statistics)


def particle_mcmc(
    build: Callable[[State], StateSpaceModel],
    prior: Mapping[str, Distribution],
    data: Data,
    *,
    particles: int = 200,
    method: str = "bootstrap",
    draws: int = 1000,
    warmup: int = 500,
    chains: int = 4,
    seed: Seed = 0,
) -> ParameterRun:
    """The posterior of fixed parameters, with the path summed out by a filter.

    Args:
        build: from a value for each of ``prior``'s names to the model.
        particles: enough for the log-evidence to vary by about 1 between runs of ``smc``.

    Example:
        >>> import numpyro.distributions as dist
        >>> prior = {"step": dist.HalfNormal(1.0)}
        >>> run = pf.particle_mcmc(lambda own: pf.demo.random_walk(own["step"]), prior, [0.3, 0.4, 0.1])
        >>> run.parameters["step"].shape
        (4, 1000)
    """
    from probface.inference.marginal import marginal_sampler, run_marginal
    from probface.inference.state_space import draw

    data, seed = _as_arrays(data), as_number(seed)
    chain_key, prior_key = jax.random.split(random_key(seed, data))
    prior_draws = jax.vmap(jax.vmap(lambda key: draw(key, prior)))
    size = state_size(build(draw(prior_key, prior)), data)
    _check_chains(chains, draws, warmup, len(prior))
    check_total(f"{particles:,} particles", particles * size)

    @compiled()
    def run(keys: PRNGKeyArray, data: Data) -> tuple[State, State]:
        sampler = marginal_sampler(build, prior, data, particles, method)
        return jax.lax.map(lambda key: run_marginal(sampler, key, warmup, draws), keys)

    parameters, statistics = jax.device_get(run(jax.random.split(chain_key, chains), data))
    from_prior = jax.device_get(prior_draws(jax.random.split(prior_key, (chains, draws))))
    settings = {"sampler": "pmmh", "method": method, "particles": particles, "warmup": warmup, "seed": seed}
    return ParameterRun(parameters, from_prior, statistics, settings)


def _as_arrays(data: Data) -> Data:
    """Lists and pandas columns count as arrays, and a table as its columns."""
    data = dict(data.items()) if hasattr(data, "columns") else data
    try:
        arrays = jax.tree.map(lambda part: jnp.asarray(np.asarray(part)), data, is_leaf=lambda part: type(part) is list)
    except (TypeError, ValueError) as error:
        raise ProbfaceError(f"data must hold arrays of numbers ({error})") from error
    count_frames(arrays)
    return arrays


def _path_size(model: StateSpaceModel, data: Data) -> int:
    shapes = state_shapes(model, data)
    return count_frames(data) * sum(math.prod(shapes[name]) for name in free_names(model, data))


def _check_chains(chains: int, draws: int, warmup: int, size: int) -> None:
    check_count("chains", chains, 1, MAX_RUNS)
    check_count("draws", draws, 4, MAX_DRAWS)
    check_count("warmup", warmup, 0, MAX_DRAWS)
    check_total(f"{chains:,} chains of {draws:,} draws", chains * draws * size)


def _check_evidence(log_evidence: np.ndarray) -> None:
    for frame in np.flatnonzero(~np.isfinite(log_evidence).all(0))[:1]:
        if np.isnan(log_evidence[:, frame]).any():
            raise ProbfaceError(
                f"the model gives NaN at frame {frame}; for a missing value, log_likelihood must give 0"
            )
        raise ProbfaceError(f"no particle gives frame {frame} a finite likelihood; check it, or use more particles")


@compiled("model", "particles", "method")
def _filter(model: StateSpaceModel, particles: int, method: str, keys: PRNGKeyArray, data: Data) -> Path:
    def run(key: PRNGKeyArray) -> Path:
        _, info = run_filter(particle_filter(model, particles, method), key, data)
        return {"log_evidence": info.log_evidence, "ess": info.ess, "distinct": info.distinct}

    return jax.lax.map(run, keys)


@compiled("model", "particles", "method", "draws")
def _smooth(
    model: StateSpaceModel, particles: int, method: str, draws: int, keys: PRNGKeyArray, data: Data
) -> tuple[Path, Array, Array]:
    """The same runs again, this time keeping their particles: paths, their last states' weights, the evidence."""

    def run(key: PRNGKeyArray) -> tuple[Path, Array, Array]:
        history, info = run_filter(particle_filter(model, particles, method), key, data)
        backward_key = jax.random.fold_in(key, count_frames(data))
        paths, chosen = backward_sample(model, backward_key, history, info.ancestors, data, draws)
        return paths, history.log_weights[-1, chosen[:, -1]], info.log_evidence

    return jax.lax.map(run, keys)
