"""Closed-set and open-set recognition, with everything refitted without the people tested."""

from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from probface.errors import check_choice
from probface.evaluation.report import Request, Table, interval
from probface.io import benchmarks
from probface.io.people import Recording, read_people
from probface.io.progress import progress
from probface.recognition.follower import Options
from probface.recognition.gallery import POINTS, Gallery
from probface.recognition.model import RecognitionModel
from probface.recognition.recognize import recognize_clip
from probface.recognition.result import Recognition
from probface.recognition.whitened import Recogniser
from probface.training.recipes import read_recipe
from probface.training.recogniser import Sample, read_cohort, train_recogniser, watch

SETS = ("vidtimit", "london", "imm")


def recordings(request: Request, name: str) -> list[Recording]:
    folder = request.folder(name)
    return (
        benchmarks.read_vidtimit(folder)
        if name == "vidtimit"
        else read_people(folder, read_recipe("recogniser")["person"])
    )


@cache
def sighted(data: Path, name: str, preset: str) -> list[Sample]:
    return watch(recordings(Request(data, data), name), preset)


@cache
def _cohort(data: Path) -> np.ndarray:
    return read_cohort([face.image for face in benchmarks.read_300w(Request(data, data).folder("300w"), "train")])


@cache
def _refitted(data: Path, name: str, without: frozenset[str]) -> Recogniser:
    """The shipped recipe, less these people of one set."""
    sets = [
        [s for s in sighted(data, other, "default") if other != name or s.recording.person not in without]
        for other in SETS
    ]
    return train_recogniser([own for own in sets if own], _cohort(data), read_recipe("recogniser"))


def split_sessions(samples: Sequence[Any]) -> tuple[dict[str, list[Any]], list[Any]]:
    """Each person's first session, for enrolment, and every recording of the others."""
    enrolment: dict[str, list[Any]] = {}
    probes: list[Any] = []
    for sample in samples:
        recording = getattr(sample, "recording", sample)
        own = enrolment.setdefault(recording.person, [])
        first = getattr(own[0], "recording", own[0]) if own else recording
        (own if recording.session == first.session else probes).append(sample)
    return enrolment, probes


def _model(
    preset: str, enrolment: dict[str, list[Sample]], people: Collection[str], recogniser: Any
) -> RecognitionModel:
    gallery = Gallery(preset)
    for person in people:
        gallery.add(person, enrolment[person][0].first)
    return RecognitionModel(gallery, recogniser)


def top_enrolled(result: Recognition) -> str | None:
    return max(result.probabilities, key=result.probabilities.__getitem__) if result.found else None


def _closed_set(request: Request, name: str) -> list[Table]:
    check_choice("the preset (--model)", request.model, POINTS)
    enrolment, probes = split_sessions(sighted(request.data, name, request.model))
    recogniser = _refitted(request.data, name, frozenset(enrolment)) if request.model == "default" else None
    model = _model(request.model, enrolment, enrolment, recogniser or "recogniser")
    results = [recognize_clip(model, probe.clip, Options(seed=request.seed)) for probe in progress(probes, name)]
    people = [probe.recording.person for probe in probes]
    wrong = np.array([top_enrolled(result) != person for result, person in zip(results, people, strict=True)])

    spreads, shares = [], []
    for probe in [probe for probe in probes if probe.clip][::4]:
        runs = recognize_clip(model, probe.clip, Options(seed=request.seed), runs=5).by_run.sel(
            identity=probe.recording.person
        )
        spreads.append(float(runs.log_evidence.sum("frame").std(ddof=1)))
        shares += list((runs.ess / runs.particles.where(runs.particles > 0)).values.ravel())
    rows = [
        ["wrong", f"{wrong.sum()} of {len(wrong)}"],
        ["wrong, %", interval(wrong, people)],
        ["sd of the true person's log-evidence between seeds, nats a clip: median", np.median(spreads)],
        ["the same, at most", max(spreads)],
        ["median ESS, % of particles", 100 * np.nanmedian(shares)],
    ]
    return [Table(f"{name}, one still, {request.model}", ["figure", "value (95% interval)"], rows)]


def vidtimit(request: Request) -> list[Table]:
    """Enrol one still of each person, and identify the clips of the later sessions."""
    return _closed_set(request, "vidtimit")


def london(request: Request) -> list[Table]:
    """Enrol the neutral photos, and identify the smiling ones."""
    return _closed_set(request, "london")


def open_set(request: Request) -> list[Table]:
    """Each later VidTIMIT clip, once with its person enrolled and once without."""
    from probface.reporting.curves import plot_reliability

    enrolment, probes = split_sessions(sighted(request.data, "vidtimit", "default"))
    names, rng = list(enrolment), np.random.default_rng(request.seed)
    designs = {
        "other half of VidTIMIT": ([names[0::2], names[1::2]], (1, 3, 10)),
        "no VidTIMIT at all": ([names], (1, 3, 10, len(names))),
    }
    rows, reliability = [], {}
    for design, (folds, sizes) in designs.items():
        stated: list[tuple[float, bool]] = []
        for size in sizes:
            trials = []
            for fold in folds:
                recogniser = _refitted(request.data, "vidtimit", frozenset(fold))
                for probe in progress([probe for probe in probes if probe.recording.person in fold], "open set"):
                    person = probe.recording.person
                    others = [str(name) for name in rng.permutation([name for name in fold if name != person])]
                    member, stranger = (
                        recognize_clip(
                            _model("default", enrolment, people, recogniser), probe.clip, Options(seed=request.seed)
                        )
                        for people in ([person, *others[: size - 1]], others[:size])
                    )
                    loss = -np.log([member.probabilities[person] + 1e-12, stranger.unknown + 1e-12]).mean()
                    trials.append(
                        (
                            person,
                            member.identity == person,
                            stranger.identity is None,
                            max(stranger.probabilities.values()),
                            loss,
                        )
                    )
                    stated += [(max(r.probabilities.values()), top_enrolled(r) == person) for r in (member, stranger)]
            people, named, rejected, worst, loss = zip(*trials, strict=True)
            rows.append(
                [
                    design,
                    size,
                    interval(named, people),
                    interval(rejected, people),
                    f"{max(worst):.3f}",
                    f"{np.mean(loss):.3f}",
                ]
            )
        reliability[design] = (np.array([p for p, _ in stated]), np.array([true for _, true in stated]))
    request.save(plot_reliability(reliability), "reliability.png")
    header = ["fitted with", "gallery", "named, %", "strangers rejected, %", "highest for a stranger", "log-loss"]
    return [Table("VidTIMIT, open set", header, rows)]
