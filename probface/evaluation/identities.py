"""Closed-set and open-set recognition in studio footage, with no person or studio under test ever fitted on."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from probface.errors import check_choice
from probface.evaluation.report import Request, Table, share
from probface.io import benchmarks
from probface.io.people import Recording, read_people
from probface.io.progress import progress
from probface.recognition.features import POINTS, Stills
from probface.recognition.following import Options
from probface.recognition.gallery import Gallery
from probface.recognition.identity.recogniser import Recogniser, shipped_recogniser
from probface.recognition.model import RecognitionModel
from probface.recognition.recognize import recognize_clip
from probface.recognition.result import Recognition
from probface.training.recipes import read_recipe
from probface.training.recogniser import train_recogniser
from probface.training.samples import Sample, read_cohort, watch, watch_set

# What the shipped recogniser was fitted on.
FITTED_SETS, COHORT = ("cfp", "london", "imm", "pointing04", "grid"), "utkface"
GALLERY_SIZES = (1, 3, 10)

Enrolment = dict[str, list[Sample]]


def recordings(request: Request, name: str) -> list[Recording]:
    folder = request.folder(name)
    if name == "vidtimit":
        return benchmarks.read_vidtimit(folder)
    return read_people(folder, read_recipe("recogniser")["person"])


@cache
def sighted(data: Path, name: str, preset: str) -> list[Sample]:
    return watch(recordings(Request(data, data), name), preset)


@cache
def recogniser_without(data: Path, name: str) -> Recogniser:
    """The shipped recogniser or, if it has seen this set, its recipe on those of the other sets that are here."""
    if name not in FITTED_SETS:
        return shipped_recogniser()
    recipe = read_recipe("recogniser")
    folders = [data / other for other in FITTED_SETS if other != name and (data / other).is_dir()]
    cohort = read_cohort([data / COHORT] if (data / COHORT).is_dir() else [], recipe)
    return train_recogniser([watch_set(folder, recipe) for folder in folders], cohort, recipe)


def split_sessions(samples: Iterable[Sample]) -> tuple[Enrolment, list[Sample]]:
    """Each person's first session, for enrolment, and every recording of the others."""
    enrolment: Enrolment = {}
    probes: list[Sample] = []
    for sample in samples:
        own = enrolment.setdefault(sample.recording.person, [])
        is_first_session = not own or sample.recording.session == own[0].recording.session
        (own if is_first_session else probes).append(sample)
    return enrolment, probes


def model_of(
    stills: dict[str, Stills], preset: str = "default", recogniser: Recogniser | None = None
) -> RecognitionModel:
    gallery = Gallery(preset)
    for person, own in stills.items():
        gallery.add(person, own)
    return RecognitionModel(gallery, recogniser or "recogniser")


def top_enrolled(result: Recognition) -> str | None:
    return max(result.probabilities, key=result.probabilities.__getitem__) if result.found else None


def _one_still(request: Request, name: str, preset: str) -> tuple[dict[str, Stills], list[Sample]]:
    enrolment, probes = split_sessions(sighted(request.data, name, preset))
    return {person: own[0].first for person, own in enrolment.items()}, probes[:: request.every]


def _closed_set(request: Request, name: str) -> list[Table]:
    check_choice("the preset (--model)", request.model, POINTS)
    stills, probes = _one_still(request, name, request.model)
    model = model_of(
        stills, request.model, recogniser_without(request.data, name) if request.model == "default" else None
    )
    filters = {"": Options(seed=request.seed)}
    if request.model == "paper":
        filters[", guided"] = Options(guided=True, seed=request.seed)
    return [
        Table(f"{name}, one still, {request.model}{label}", ["figure", "value"], _closed_rows(model, probes, options))
        for label, options in filters.items()
    ]


def _closed_rows(model: RecognitionModel, probes: Sequence[Sample], options: Options) -> list[list[object]]:
    wrong = [
        top_enrolled(recognize_clip(model, probe.clip, options)) != probe.recording.person
        for probe in progress(probes, "naming")
    ]
    spreads, shares = [], []
    for probe in [probe for probe in probes if probe.clip][::4]:
        person = probe.recording.person
        runs = recognize_clip(model, probe.clip, options._replace(runs=5)).by_run.sel(identity=person)
        spreads.append(float(runs.log_evidence.sum("frame").std(ddof=1)))
        shares += list((runs.ess / runs.particles.where(runs.particles > 0)).values.ravel())
    return [
        ["wrong", f"{sum(wrong)} of {len(wrong)}"],
        ["wrong, % (95% interval)", share(wrong, [probe.recording.person for probe in probes])],
        ["sd of the true person's log-evidence between seeds, nats a clip: median", np.median(spreads)],
        ["the same, at most", max(spreads)],
        ["median ESS, % of particles", 100 * np.nanmedian(shares)],
    ]


def vidtimit(request: Request) -> list[Table]:
    """Enrol one still of each person, and identify the clips of the later sessions."""
    return _closed_set(request, "vidtimit")


def london(request: Request) -> list[Table]:
    """Enrol the neutral photos, and identify the smiling ones."""
    return _closed_set(request, "london")


class OpenTrial(NamedTuple):
    """One probe, with its person enrolled and without."""

    person: str
    member: Recognition
    stranger: Recognition

    @property
    def loss(self) -> float:
        return float(-np.log([self.member.probabilities[self.person] + 1e-12, self.stranger.unknown + 1e-12]).mean())


def open_trials(
    stills: dict[str, Stills], probes: Sequence[Sample], size: int, recogniser: Recogniser, seed: int
) -> Iterator[OpenTrial]:
    rng = np.random.default_rng([seed, size])
    for probe in progress(probes, "open set"):
        person = probe.recording.person
        others = rng.permutation([name for name in stills if name != person]).tolist()
        galleries = [person, *others[: size - 1]], others[:size]
        models = (model_of({name: stills[name] for name in names}, recogniser=recogniser) for names in galleries)
        yield OpenTrial(person, *(recognize_clip(model, probe.clip, Options(seed=seed)) for model in models))


OPEN_HEADER = ["named, %", "strangers rejected, %", "highest for a stranger", "log-loss"]


def open_cells(trials: Sequence[OpenTrial]) -> list[object]:
    people = [trial.person for trial in trials]
    return [
        share([trial.member.identity == trial.person for trial in trials], people),
        share([trial.stranger.identity is None for trial in trials], people),
        f"{max(max(trial.stranger.probabilities.values()) for trial in trials):.3f}",
        f"{np.mean([trial.loss for trial in trials]):.3f}",
    ]


def open_set(request: Request) -> list[Table]:
    """Each later VidTIMIT clip, and each smiling London photo if that set is here, with its person enrolled and not."""
    from probface.reporting.curves import plot_reliability

    rows, reliability = [], {}
    for name in ["vidtimit", *["london"] * (request.data / "london").is_dir()]:
        stills, probes = _one_still(request, name, "default")
        stated = []
        for size in GALLERY_SIZES:
            trials = list(open_trials(stills, probes, size, recogniser_without(request.data, name), request.seed))
            rows.append([name, size, *open_cells(trials)])
            stated += [
                (max(own.probabilities.values()), top_enrolled(own) == who) for who, *pair in trials for own in pair
            ]
        probabilities, truths = map(np.array, zip(*stated, strict=True))
        reliability[name] = probabilities, truths
    request.save(plot_reliability(reliability), "reliability.png")
    return [Table("Open set, one still", ["data", "gallery", *OPEN_HEADER], rows)]


def pointing04(request: Request) -> list[Table]:
    """Enrol a frontal still of the first series, and name the second's poses, with their person enrolled and not."""
    posed = [
        one
        for one in benchmarks.read_pointing04(request.folder("pointing04"))
        if one.person > benchmarks.POINTING_FITTED
    ]

    def samples(series: int, least: int, most: int) -> list[Sample]:
        chosen = [one for one in posed if one.series == series and least <= max(abs(one.tilt), abs(one.pan)) <= most]
        chosen = chosen[:: request.every if most else 1]
        return watch([Recording(str(one.person), str(series), one.path) for one in chosen])

    stills = {sample.recording.person: sample.first for sample in samples(1, 0, 0)}
    rows = []
    for label, turns in {"within 30": (0, 30), "45": (45, 45)}.items():
        trials = list(open_trials(stills, samples(2, *turns), len(stills), shipped_recogniser(), request.seed))
        rows.append([label, len(trials), share([trial.member.found for trial in trials]), *open_cells(trials)])
    return [Table("Pointing'04, one frontal still", ["degrees", "photos", "found, %", *OPEN_HEADER], rows)]
