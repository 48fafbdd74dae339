"""The recognition paper's Tables 1 and 2, and SMC against NUTS on real frames."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from probface.evaluation.comparison import CONVERGED, LEAST_RUNS
from probface.evaluation.footage import enrol_grid
from probface.evaluation.identities import model_of, sighted, split_sessions, top_enrolled
from probface.evaluation.report import Request, Row, Table, share
from probface.evaluation.samplers import run_chains, run_filters
from probface.io.progress import progress
from probface.recognition.features import join
from probface.recognition.following import Options
from probface.recognition.model import RecognitionModel
from probface.recognition.paper.matcher import match_clip
from probface.recognition.recognize import recognize, recognize_clip
from probface.recognition.result import Recognition
from probface.training.samples import Sample

SEEDS, GALLERY_SIZE, ENROLLED_FRAMES = 3, 10, 19
# With the paper's error in %, seconds and mean particle count.
SCHEMES = {
    "MCMC": (Options("mcmc"), "11.0, 1155, 36000"),
    "SMC, fixed shares": (Options(), ""),
    "SMC": (Options(resampling="joint"), "2.3, 2329, 36000"),
    "SMC, pruned": (Options(resampling="pruned"), "2.3, 1135, 17488"),
    "SMC, fixed shares, guided": (Options(guided=True), ""),
}
HEADER = ["method", "wrong clips, %", "ms a clip", "mean particles"]


class Trial(NamedTuple):
    person: str
    wrong: bool
    seconds: float
    particles: float


def _galleries(request: Request, preset: str) -> list[tuple[RecognitionModel, list[Sample]]]:
    """Galleries of ten from the first 19 frames of session 1, each with its people's later clips."""
    enrolment, probes = split_sessions(sighted(request.data, "vidtimit", preset))
    stills = {person: join(sample.stills for sample in own if sample.clip) for person, own in enrolment.items()}
    folds = []
    for start in range(0, len(stills), GALLERY_SIZE):
        people = list(stills)[start : start + GALLERY_SIZE]
        model = model_of({person: stills[person].at(slice(ENROLLED_FRAMES)) for person in people}, preset)
        folds.append((model, [probe for probe in probes if probe.recording.person in people]))
    return folds


def _trial(person: str, run: Callable[[], Recognition | dict[str, float]]) -> Trial:
    began = time.perf_counter()
    result = run()
    seconds = time.perf_counter() - began
    if isinstance(result, dict):
        return Trial(person, max(result, key=result.__getitem__) != person, seconds, 0)
    return Trial(
        person, top_enrolled(result) != person, seconds, float(result.history.particles.sum("identity").mean())
    )


def _row(name: str, trials: Sequence[Trial]) -> list[object]:
    """The median time leaves out compilation, and MCMC's drawing from the enrolment stills."""
    people, wrong, seconds, particles = zip(*trials, strict=True)
    return [name, share(wrong, people), f"{1000 * np.median(seconds):.0f}", f"{np.mean(particles):.0f}"]


def tables(request: Request) -> list[Table]:
    """Error, time and particle count of MCMC, SMC and pruned SMC on VidTIMIT and on GRID."""
    folds = [(model, probes[:: request.every]) for model, probes in _galleries(request, "paper")]
    clips = [(model, probe.recording.person, probe.clip) for model, probes in folds for probe in probes]
    matches = [_trial(person, partial(match_clip, model, clip)) for model, person, clip in clips]
    rows = [[*_row("template matching", matches), ""]]
    for name, (options, paper) in SCHEMES.items():
        seeded = [options._replace(seed=request.seed + offset) for offset in range(1 if options.guided else SEEDS)]
        jobs = [(person, partial(recognize_clip, model, clip, own)) for own in seeded for model, person, clip in clips]
        rows.append([*_row(name, [_trial(*job) for job in progress(jobs, name)]), paper])

    gallery, videos = enrol_grid(request.folder("grid"), "paper")
    on_grid = []
    for name, resampling in (("SMC", "joint"), ("SMC, pruned", "pruned")):
        run = partial(recognize, gallery=gallery, resampling=resampling, seed=request.seed)
        on_grid.append(_row(name, [_trial(who, partial(run, frames)) for who, frames in videos.items()]))
    return [
        Table("VidTIMIT, galleries of 10, tracking apart", [*HEADER, "the paper's error, seconds, particles"], rows),
        Table("GRID, 30 frames, tracking included", HEADER, on_grid),
    ]


def samplers(request: Request) -> list[Table]:
    """Tempered SMC against NUTS on the first frame of each person's first later clip, given that person."""
    rows, converged, agreed, spreads = [], [], [], []
    for model, probes in _galleries(request, request.model):
        firsts = {probe.recording.person: probe for probe in reversed(probes)}
        for person in progress(model.names[:: request.every], "comparing"):
            data = model.evidence(firsts[person].clip[:1], person)
            smc = run_filters(model.state_space, data, "tempered", 500, LEAST_RUNS, 100, request.seed)
            nuts = run_chains(model.state_space, data, 1000, request.seed)
            gap = max(_largest_gap(smc.statistics, nuts.statistics, key) for key in ("mean", "sd"))
            converged.append(nuts.figures["r_hat"] < CONVERGED)
            agreed.append(converged[-1] and gap < 4)
            spreads.append(smc.figures["log_evidence_sd"])
            evidences = smc.figures["log_evidence"], nuts.figures["log_evidence"], spreads[-1]
            rows.append([person, f"{nuts.figures['r_hat']:.3f}", gap, *evidences])
    header = ["person", "R-hat", "largest gap, in standard errors", "log-evidence: tempered", "bridge", "tempered sd"]
    totals: list[Row] = [
        ["frames on which NUTS converges", f"{sum(converged)} of {len(converged)}"],
        ["of those, with every mean and sd within 4 standard errors", sum(agreed)],
        ["tempered log-evidence sd, nats: median", np.median(spreads)],
        ["the same, at most", max(spreads)],
    ]
    return [Table(f"Samplers by frame, {request.model}", header, rows), Table("In all", ["figure", "value"], totals)]


def _largest_gap(one: dict[str, np.ndarray], other: dict[str, np.ndarray], key: str) -> float:
    error = np.hypot(one[f"mcse_{key}"], other[f"mcse_{key}"])
    return float((abs(one[key] - other[key]) / error).max())
