"""The filters and NUTS on the same posterior, ranked by their error for the time spent."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy.special import softmax

from probface.errors import ProbfaceError
from probface.evaluation.samplers import Account, errors, flatten, pool, run_chains, run_filters
from probface.inference.labels import Labels
from probface.inference.runtime import check_count
from probface.inference.seeds import Seed, as_number
from probface.inference.sharing import MAX_PARTICLES
from probface.inference.state_space import Data, StateSpaceModel
from probface.io.files import PathLike
from probface.io.progress import progress
from probface.io.video import VideoLike
from probface.recognition.following import Options
from probface.recognition.gallery import Gallery
from probface.recognition.model import Clip, RecognitionModel, as_model
from probface.recognition.recognize import recognize_clip
from probface.reporting.trees import to_tree

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

LEAST_RUNS, CONVERGED = 20, 1.01
# The reference is tempered SMC with at least so many particles, in so many times the runs.
REFERENCE_PARTICLES, REFERENCE_BATCHES = 500, 3
FIGURES = ("log_evidence", "log_evidence_sd", "seconds", "divergences", "r_hat")


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Several samplers on one posterior.

    Attributes:
        identity: whose last state is described: the likeliest of those compared.
        ranking: by sampler, best first: the ``error`` of one run or chain against a long reference, its ``bias``
            and ``noise``, its ``seconds``, and the ``error_in_equal_time`` left when runs are averaged for as long
            as the slowest takes. Errors are in posterior sd.
        sweep: the same by sampler and ``factor`` on the particles or draws, which are its ``size``.
        summary: by sampler and parameter: mean, sd, their standard errors, R-hat, ESS, ESS a second.
        evidence: by sampler and identity: log-evidence, its sd between runs, and the probability among those
            compared; seconds, divergences and the worst R-hat.
        notes: what is wrong with any of it.

    Example:
        >>> gallery, stills = pf.demo.cast()
        >>> comparison = pf.compare(pf.demo.clip(2), gallery, frames=2, identities=1)
        >>> sorted(comparison.ranking.to_dataframe().index)
        ['bootstrap', 'guided', 'nuts', 'tempered']
    """

    identity: str
    ranking: xr.Dataset
    sweep: xr.Dataset
    summary: xr.Dataset
    evidence: xr.Dataset
    notes: list[str]
    settings: dict[str, object]
    draws: dict[str, dict[str, np.ndarray]]
    labels: Labels

    def __repr__(self) -> str:
        marginals = self.summary[["mean", "sd", "r_hat", "ess_bulk", "ess_tail"]].isel(parameter=slice(10))
        frames = [
            self.ranking.to_dataframe(),
            marginals.to_dataframe(["parameter", "sampler"]),
            self.evidence.to_dataframe(["identity", "sampler"]),
        ]
        tables = (frame.to_string(float_format="{:.5g}".format, na_rep="-") for frame in frames)
        return "\n\n".join([f"The last frame's state, given {self.identity!r}; best first", *tables, *self.notes])

    def to_arviz(self) -> xr.DataTree:
        """``posterior`` holds the NUTS draws; each filter's group holds its runs as chains."""
        groups = {"posterior" if name == "nuts" else name: draws for name, draws in self.draws.items()}
        tree = to_tree(groups, self.labels, {**self.settings, "identity": self.identity, "notes": self.notes})
        for name in ("ranking", "sweep", "summary", "evidence"):
            tree[name] = getattr(self, name)
        return tree

    def plot(self) -> Figure:
        """The first ten marginals, overlaid."""
        from probface.reporting.identities import plot_marginals

        pooled = {name: np.concatenate(flatten(draws)) for name, draws in self.draws.items()}
        return plot_marginals(pooled, list(self.summary.parameter.values[:10]))

    def plot_sweep(self, ax: Axes | None = None) -> Axes:
        """Error against time."""
        from probface.reporting.identities import plot_sweep

        return plot_sweep(ax, self.sweep)


def compare(
    video: VideoLike,
    gallery: Gallery | PathLike,
    *,
    frames: int = 1,
    identities: int = 2,
    particles: int = 500,
    runs: int = LEAST_RUNS,
    draws: int = 500,
    sweep: Sequence[float] = (),
    seed: Seed = 0,
    box: ArrayLike | None = None,
    model: RecognitionModel | PathLike | None = None,
    fps: float | None = None,
    times: Iterable[float] | None = None,
) -> Comparison:
    """Run each sampler on a still or a clip's first ``frames``, for the likeliest ``identities``.

    Args:
        particles, runs: for every filter.
        draws: for each of four NUTS chains.
        sweep: further factors on the particles and draws to try, such as ``(0.25, 4)``.

    Example:
        >>> gallery, stills = pf.demo.cast()
        >>> comparison = pf.compare(pf.demo.clip(2), gallery, frames=2, identities=1)
        >>> comparison.identity
        'Grace Hopper'
    """
    model, seed = as_model(gallery, model), as_number(seed)
    check_count("identities", identities, 1, 100)
    clip = model.watch(video, frames, box=box, fps=fps, times=times)
    first_look = recognize_clip(model, clip, Options(seed=seed)).history.probabilities.values.mean(0)
    chosen = [model.names[index] for index in np.argsort(-first_look, kind="stable")[:identities]]
    return compare_clip(model, clip, chosen, particles, runs, draws, seed, sweep)


def compare_clip(
    model: RecognitionModel,
    clip: Clip,
    names: list[str],
    particles: int,
    runs: int,
    draws: int,
    seed: int,
    sweep: Sequence[float] = (),
) -> Comparison:
    check_count("runs", runs, LEAST_RUNS, 10_000)
    if not all(0 < factor < np.inf for factor in sweep):
        raise ProbfaceError(f"sweep needs positive factors, not {sweep!r}")
    sizes = {factor: (_times(factor, particles), _times(factor, draws)) for factor in sorted({1, *sweep})}
    for factor, (own_particles, own_draws) in sizes.items():
        scaled = "" if factor == 1 else f" times {factor}"
        check_count(f"particles{scaled}", own_particles, 2, MAX_PARTICLES)
        check_count(f"draws{scaled}", own_draws, 20, 100_000)

    space = model.state_space
    table = {
        name: _run_all(space, model.compact_evidence(clip, name), particles, runs, draws, seed)
        for name in progress(names, "comparing")
    }
    best = max(names, key=lambda name: table[name]["tempered"].figures["log_evidence"])
    data, accounts = model.compact_evidence(clip, best), table[best]
    long = run_filters(space, data, "tempered", max(particles, REFERENCE_PARTICLES), runs, 1, seed, REFERENCE_BATCHES)
    reference = pool(long)

    rows = []
    for factor, (own_particles, own_draws) in sizes.items():
        own = accounts if factor == 1 else _run_all(space, data, own_particles, runs, own_draws, seed)
        size = dict.fromkeys(own, own_particles) | {"nuts": own_draws}
        rows.append([errors(account, reference) | {"size": size[name]} for name, account in own.items()])
    swept = _dataset(rows, rows[0][0], factor=list(sizes), sampler=list(accounts))

    labels = getattr(data, "labels", Labels())
    notes = [note for name, row in table.items() for note in _notes(name, row)]
    settings = {"frames": len(clip), "particles": particles, "runs": runs, "draws": draws, "seed": seed}
    return Comparison(
        identity=best,
        ranking=_ranked(swept.sel(factor=1, drop=True)),
        sweep=swept,
        summary=_summary(accounts, labels),
        evidence=_evidence(table),
        notes=notes,
        settings=settings | {"reference_error": reference.error},
        draws={name: account.draws for name, account in accounts.items()},
        labels=labels,
    )


def _times(factor: float, count: int) -> int:
    return count if factor == 1 else round(factor * count)


def _run_all(
    model: StateSpaceModel, data: Data, particles: int, runs: int, draws: int, seed: int
) -> dict[str, Account]:
    methods = ["bootstrap", *["guided"] * bool(model.proposal or model.initial_proposal), "tempered"]
    filters = {method: run_filters(model, data, method, particles, runs, draws, seed) for method in methods}
    return filters | {"nuts": run_chains(model, data, draws, seed)}


def _dataset(rows: Sequence[Sequence[dict[str, float]]], keys: Iterable[str], **coords: Sequence[object]) -> xr.Dataset:
    variables = {key: (tuple(coords), [[cell.get(key, np.nan) for cell in row] for row in rows]) for key in keys}
    return xr.Dataset(variables, coords)


def _ranked(figures: xr.Dataset) -> xr.Dataset:
    """Averaging more runs removes their noise but never their bias."""
    variance = figures.noise**2 * figures.seconds / figures.seconds.max()
    return figures.assign(error_in_equal_time=np.sqrt(figures.bias**2 + variance)).sortby("error_in_equal_time")


def _evidence(table: dict[str, dict[str, Account]]) -> xr.Dataset:
    rows = [[account.figures for account in row.values()] for row in table.values()]
    figures = _dataset(rows, FIGURES, identity=list(table), sampler=list(next(iter(table.values()))))
    return figures.assign(probability=(("identity", "sampler"), softmax(figures.log_evidence.values, axis=0)))


def _summary(accounts: dict[str, Account], labels: Labels) -> xr.Dataset:
    parameters = []
    for name, part in accounts["nuts"].draws.items():
        axes = [labels.coords[dim] for dim in labels.dims[name]] if name in labels.dims else map(range, part.shape[2:])
        for where in product(*axes):
            parameters.append(f"{name}[{', '.join(map(str, where))}]" if where else name)
    blank, dims = np.full(len(parameters), np.nan), ("sampler", "parameter")
    variables = {
        key: (dims, [account.statistics.get(key, blank) for account in accounts.values()])
        for key in accounts["nuts"].statistics
    }
    return xr.Dataset(variables, {"sampler": list(accounts), "parameter": parameters})


def _notes(name: str, accounts: dict[str, Account]) -> list[str]:
    notes, nuts = [], accounts["nuts"]
    means, sds = nuts.moments.swapaxes(0, 1)
    if (means.std(0) > sds.mean(0)).any():
        notes.append(f"{name}: the NUTS chains sit in different modes, so its means and evidence are not valid.")
    elif not nuts.figures["r_hat"] < CONVERGED:
        notes.append(f"{name}: NUTS has not converged (R-hat {nuts.figures['r_hat']:.3f}); ask for more draws.")
    for sampler, account in accounts.items():
        if account.figures.get("log_evidence_sd", 0) > 1:
            notes.append(
                f"{name}: the {sampler} filter's log-evidence varies by over 1 nat, so it is probably too low."
            )
    return notes
