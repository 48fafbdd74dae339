"""The recognition paper's Tables 1 and 2, and SMC against NUTS on real frames."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from probface.evaluation.compare import CONVERGED, LEAST_RUNS, compare_clip
from probface.evaluation.footage import enrol_grid
from probface.evaluation.identities import sighted, split_sessions, top_enrolled
from probface.evaluation.report import Request, Table, interval
from probface.io.progress import progress
from probface.recognition.follower import Options
from probface.recognition.gallery import Gallery, Stills, join
from probface.recognition.matcher import match_clip
from probface.recognition.model import RecognitionModel
from probface.recognition.recognize import recognize, recognize_clip
from probface.training.recogniser import Sample

SEEDS = 3
# With the paper's error in %, seconds and mean particle count.
SCHEMES = {
    "MCMC": (Options("mcmc"), "11.0, 1155, 36000"),
    "SMC, fixed shares": (Options(), ""),
    "SMC": (Options(resampling="joint"), "2.3, 2329, 36000"),
    "SMC, pruned": (Options(resampling="pruned"), "2.3, 1135, 17488"),
}


def _galleries(request: Request, preset: str) -> list[tuple[RecognitionModel, list[Sample]]]:
    """Galleries of ten from the first 19 frames of session 1, each with its people's later clips."""
    enrolment, probes = split_sessions(sighted(request.data, "vidtimit", preset))
    folds = []
    for start in range(0, len(enrolment), 10):
        gallery = Gallery(preset)
        for person in list(enrolment)[start : start + 10]:
            stills = join(sample.stills for sample in enrolment[person] if sample.stills)
            gallery.add(person, Stills(*(part[:19] for part in stills)))
        folds.append(
            (RecognitionModel(gallery), [probe for probe in probes if probe.recording.person in gallery.people])
        )
    return folds


def _row(name: str, trials: Sequence[tuple[str, bool, float]], seconds: float, paper: str = "") -> list[Any]:
    people, wrong, particles = zip(*trials, strict=True)
    return [name, interval(wrong, people), 1000 * seconds / len(trials), f"{np.mean(particles):.0f}", paper]


def tables(request: Request) -> list[Table]:
    """Error, time and particle count of MCMC, SMC and pruned SMC on VidTIMIT and on GRID."""
    folds, seeds = _galleries(request, "paper"), range(request.seed, request.seed + SEEDS)
    began, trials = time.perf_counter(), []
    for model, probes in folds:
        for probe in probes:
            scores = match_clip(model, probe.clip)
            trials.append((probe.recording.person, max(scores, key=scores.__getitem__) != probe.recording.person, 0.0))
    rows = [_row("template matching", trials, time.perf_counter() - began)]

    for name, (options, paper) in SCHEMES.items():
        recognize_clip(folds[1 % len(folds)][0], folds[0][1][0].clip, options)  # compiles
        trials, seconds = [], 0.0
        for model, probes, seed in progress([(*fold, seed) for fold in folds for seed in seeds], name):
            for probe in probes:
                began = time.perf_counter()
                result = recognize_clip(model, probe.clip, options._replace(seed=seed))
                seconds += time.perf_counter() - began
                particles = float(result.history.particles.sum("identity").mean())
                trials.append((probe.recording.person, top_enrolled(result) != probe.recording.person, particles))
        rows.append(_row(name, trials, seconds, paper))

    gallery, clips = enrol_grid(request.folder("grid"), "paper")
    on_grid = []
    for name, resampling in (("SMC", "joint"), ("SMC, pruned", "pruned")):
        for seed in seeds[:2]:  # the first round compiles
            began = time.perf_counter()
            results = {
                who: recognize(frames, gallery, resampling=resampling, seed=seed) for who, frames in clips.items()
            }
            seconds = time.perf_counter() - began
        trials = [
            (who, r.identity != who, float(r.history.particles.sum("identity").mean())) for who, r in results.items()
        ]
        on_grid.append(_row(name, trials, seconds)[:-1])
    header = ["method", "wrong clips, %", "ms a clip", "mean particles", "the paper's error, seconds, particles"]
    return [
        Table("VidTIMIT, galleries of 10, tracking apart", header, rows),
        Table("GRID, 30 frames, tracking included", header[:-1], on_grid),
    ]


def samplers(request: Request) -> list[Table]:
    """Tempered SMC against NUTS on the first frame of each person's first later clip, given that person."""
    rows, converged, worst, spreads = [], [], [], []
    for model, probes in _galleries(request, request.model):
        firsts = {probe.recording.person: probe for probe in reversed(probes)}
        for person in progress(model.names[:: request.every], "comparing"):
            result = compare_clip(model, firsts[person].clip[:1], [person], 500, LEAST_RUNS, 1000, request.seed)
            smc, nuts = (result.summary.sel(sampler=name) for name in ("tempered", "nuts"))
            gap = max(
                float((abs(smc[key] - nuts[key]) / np.hypot(smc[f"mcse_{key}"], nuts[f"mcse_{key}"])).max())
                for key in ("mean", "sd")
            )
            evidence = result.evidence.sel(identity=person)
            converged.append(float(nuts.r_hat.max()) < CONVERGED)
            worst.append(gap)
            spreads.append(float(evidence.log_evidence_sd[1]))
            rows.append(
                [
                    person,
                    f"{float(nuts.r_hat.max()):.3f}",
                    gap,
                    *evidence.log_evidence.values,
                    *evidence.log_evidence_sd.values[:2],
                ]
            )
    header = [
        "person",
        "R-hat",
        "largest gap, in standard errors",
        "log-evidence: bootstrap",
        "tempered",
        "bridge",
        "sd: bootstrap",
        "tempered",
    ]
    totals = [
        ["frames on which NUTS converges", f"{sum(converged)} of {len(converged)}"],
        ["of those, with every mean and sd within 4 standard errors", int((np.array(worst)[converged] < 4).sum())],
        ["tempered log-evidence sd, nats: median", np.median(spreads)],
        ["the same, at most", max(spreads)],
    ]
    return [Table(f"Samplers by frame, {request.model}", header, rows), Table("In all", ["figure", "value"], totals)]
