"""The bootstrap filter, tempered SMC and NUTS on the same posterior."""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
import xarray as xr
from arviz_stats.base import array_stats
from numpy.typing import ArrayLike

from probface.inference.filter import Filter, draw, weighted
from probface.inference.hypotheses import normalise
from probface.inference.nuts import bridge_log_evidence, run_nuts
from probface.inference.runtime import check_count, check_seed
from probface.inference.scoring import log_sum_exp
from probface.io.files import PathLike
from probface.io.progress import progress
from probface.io.video import VideoLike
from probface.recognition.follower import Options
from probface.recognition.gallery import Gallery
from probface.recognition.model import DIMS, Clip, RecognitionModel, as_model, path_model
from probface.recognition.preset import state_size, unpack
from probface.recognition.recognize import recognize_clip
from probface.reporting.trees import to_tree

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SAMPLERS = ["bootstrap", "tempered", "nuts"]
LEAST_RUNS, CONVERGED = 20, 1.01


class Run(NamedTuple):
    """One sampler's account of one identity's last state."""

    draws: np.ndarray  # (chains or runs, draws, state)
    statistics: dict[str, np.ndarray]  # each (state,)
    figures: dict[str, float]


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Three samplers on one posterior.

    Attributes:
        identity: whose last state ``summary`` describes: the likeliest of those compared.
        summary: by sampler and parameter: mean, sd, their standard errors, R-hat, ESS, ESS a second.
        evidence: by sampler and identity: log-evidence, its sd between runs, and the uncalibrated
            probability among those compared; seconds, divergences and the worst R-hat.
        notes: what is wrong with any of it.
    """

    identity: str
    summary: xr.Dataset
    evidence: xr.Dataset
    notes: list[str]
    settings: dict[str, Any]
    draws: dict[str, np.ndarray]
    model: RecognitionModel

    def __repr__(self) -> str:
        shown = self.summary[["mean", "sd", "r_hat", "ess_bulk", "ess_tail", "ess_per_second"]].isel(
            parameter=slice(10)
        )
        tables = (
            table.to_dataframe([first, "sampler"]).to_string(float_format="{:.5g}".format, na_rep="-")
            for table, first in ((shown, "parameter"), (self.evidence, "identity"))
        )
        return "\n\n".join([f"The last frame's state, given {self.identity!r}", *tables, *self.notes])

    def to_arviz(self) -> xr.DataTree:
        """``posterior`` holds the NUTS draws; ``bootstrap`` and ``tempered`` hold each run as a chain."""
        groups = {
            "posterior" if name == "nuts" else name: unpack(self.model.preset.layout, draws)
            for name, draws in self.draws.items()
        }
        tree = to_tree(
            groups, DIMS, self.model.coords, {**self.settings, "identity": self.identity, "notes": self.notes}
        )
        tree["summary"], tree["evidence"] = self.summary, self.evidence
        return tree

    def plot(self) -> Figure:
        """The marginals of the pose and the hyperparameters, overlaid."""
        from probface.reporting.identities import plot_marginals

        pooled = {name: draws.reshape(-1, draws.shape[-1]) for name, draws in self.draws.items()}
        return plot_marginals(pooled, list(self.summary.parameter.values[:10]))


def compare(
    video: VideoLike,
    gallery: Gallery | PathLike,
    *,
    frames: int = 1,
    identities: int = 2,
    particles: int = 500,
    runs: int = LEAST_RUNS,
    draws: int = 500,
    seed: int = 0,
    box: ArrayLike | None = None,
    model: RecognitionModel | PathLike | None = None,
    fps: float | None = None,
    times: Iterable[float] | None = None,
) -> Comparison:
    """Run each sampler on a still or a clip's first ``frames``, for the likeliest ``identities``.

    ``particles`` is for tempered SMC; the bootstrap filter has at least its preset's usual number.
    """
    model = as_model(gallery, model)
    clip = model.watch(video, frames, box=box, fps=fps, times=times)
    first_look = recognize_clip(model, clip, Options(seed=seed)).history.log_evidence.values.sum(0)
    chosen = [model.names[index] for index in np.argsort(-first_look)[: check_count("identities", identities, 1, 100)]]
    return compare_clip(model, clip, chosen, particles, runs, draws, seed)


def compare_clip(
    model: RecognitionModel, clip: Clip, names: list[str], particles: int, runs: int, draws: int, seed: int
) -> Comparison:
    check_count("runs", runs, LEAST_RUNS, 10_000), check_count("draws", draws, 100, 100_000), check_seed(seed)
    table = []
    for name in progress(names, "comparing"):
        evidence = model.evidence(clip, name)
        bootstrap = _run_smc(model, evidence, max(particles, model.preset.particles), runs, draws, seed, False)
        tempered = _run_smc(model, evidence, particles, runs, draws, seed, True)
        table.append([bootstrap, tempered, _run_nuts(model, evidence, draws, seed)])

    figures = {key: np.array([[run.figures.get(key, np.nan) for run in row] for row in table]) for key in _FIGURES}
    figures["probability"] = np.exp(np.apply_along_axis(normalise, 0, figures["log_evidence"]))
    best = int(figures["log_evidence"][:, 1].argmax())
    blank = np.full(state_size(model.preset.layout), np.nan)
    summary = xr.Dataset(
        {
            key: (("sampler", "parameter"), [run.statistics.get(key, blank) for run in table[best]])
            for key in table[best][2].statistics
        },
        {"sampler": SAMPLERS, "parameter": _labels(model)},
    )
    by_identity = xr.Dataset(
        {key: (("identity", "sampler"), values) for key, values in figures.items()},
        {"identity": names, "sampler": SAMPLERS},
    )
    notes = [note for name, row in zip(names, table, strict=True) for note in _notes(name, row)]
    settings = {"frames": len(clip), "particles": particles, "runs": runs, "draws": draws, "seed": seed}
    own = {name: run.draws for name, run in zip(SAMPLERS, table[best], strict=True)}
    return Comparison(names[best], summary, by_identity, notes, settings, own, model)


_FIGURES = ("log_evidence", "log_evidence_sd", "seconds", "divergences", "r_hat")


def _run_smc(
    model: RecognitionModel, evidence: Any, particles: int, runs: int, draws: int, seed: int, tempered: bool
) -> Run:
    frames = [jax.tree.map(lambda part, at=at: part[at], evidence) for at in range(len(evidence.dynamics.sd))]
    size, rng = state_size(model.preset.layout), np.random.default_rng(seed)

    def run(number: int) -> tuple[float, Any]:
        key = jax.random.fold_in(jax.random.key(seed), number)
        own = Filter(model.preset.log_likelihood, size, 1, particles, key, tempered=tempered)
        return sum(
            own.advance(now.dynamics, now.dynamics, now.data, np.zeros(1)).log_evidence[0] for now in frames
        ), own.particles

    run(0)  # compiles
    began = time.perf_counter()
    logs, clouds = zip(*map(run, range(runs)), strict=True)
    seconds = time.perf_counter() - began

    # Resampled particles are not a Markov chain: their worth shows in how independent runs scatter.
    samples = [weighted(cloud, 0) for cloud in clouds]
    means = np.array([weights @ states for states, weights in samples])
    spreads = np.array([weights @ (states - means.mean(0)) ** 2 for states, weights in samples])
    sd = np.sqrt(spreads.mean(0))
    mean_error = means.std(0, ddof=1) / np.sqrt(runs)
    equal = np.array([draw(cloud, 0, draws, rng) for cloud in clouds])
    edges = np.quantile(equal, [0.05, 0.95], axis=(0, 1))
    tails = np.array([[weights @ (states <= edge) for edge in edges] for states, weights in samples])
    statistics = {
        "mean": means.mean(0),
        "sd": sd,
        "mcse_mean": mean_error,
        "mcse_sd": spreads.std(0, ddof=1) / np.sqrt(runs) / (2 * sd),
        "ess_bulk": (sd / mean_error) ** 2,
        "ess_tail": runs * 0.05 * 0.95 / (tails.var(0, ddof=1).max(0) + 1e-12),
        "ess_per_second": (sd / mean_error) ** 2 / seconds,
    }
    figures = {
        "log_evidence": log_sum_exp(np.array(logs)) - np.log(runs),
        "log_evidence_sd": np.std(logs, ddof=1),
        "seconds": seconds,
    }
    return Run(equal, statistics, figures)


def _run_nuts(model: RecognitionModel, evidence: Any, draws: int, seed: int) -> Run:
    chains = run_nuts(path_model, evidence, seed, draws=draws)
    last = [chains.draws[name][:, :, -1].reshape(*chains.diverging.shape, -1) for name in model.preset.layout]
    states = np.concatenate(last, -1).astype(float)
    by_parameter = np.moveaxis(states, -1, 0)
    bulk = array_stats.ess(by_parameter, method="bulk")
    statistics = {
        "mean": states.mean((0, 1)),
        "sd": states.std((0, 1)),
        "mcse_mean": array_stats.mcse(by_parameter, method="mean"),
        "mcse_sd": array_stats.mcse(by_parameter, method="sd"),
        "r_hat": array_stats.rhat(by_parameter),
        "ess_bulk": bulk,
        "ess_tail": array_stats.ess(by_parameter, method="tail", prob=(0.05, 0.95)),
        "ess_per_second": bulk / chains.seconds,
    }
    figures = {
        "log_evidence": bridge_log_evidence(path_model, evidence, chains, seed),
        "seconds": chains.seconds,
        "divergences": chains.diverging.sum(),
        "r_hat": statistics["r_hat"].max(),
    }
    return Run(states, statistics, figures)


def _notes(name: str, row: list[Run]) -> list[str]:
    notes, nuts = [], row[2]
    if (nuts.draws.mean(1).std(0) > nuts.draws.std(1).mean(0)).any():
        notes.append(f"{name}: the NUTS chains sit in different modes, so its means and evidence are not valid.")
    elif not nuts.figures["r_hat"] < CONVERGED:
        notes.append(f"{name}: NUTS has not converged (R-hat {nuts.figures['r_hat']:.3f}); ask for more draws.")
    for sampler, run in zip(SAMPLERS[:2], row, strict=False):
        if run.figures["log_evidence_sd"] > 1:
            notes.append(
                f"{name}: the {sampler} filter's log-evidence varies by over 1 nat, so it is probably too low."
            )
    return notes


def _labels(model: RecognitionModel) -> list[str]:
    labels = []
    for name, shape in model.preset.layout.items():
        for index in np.ndindex(shape):
            where = ", ".join(str(model.coords[dim][at]) for dim, at in zip(DIMS.get(name, []), index, strict=True))
            labels.append(f"{name}[{where}]" if where else name)
    return labels
