"""The alignment paper's Figures 2 and 3, and what its plug-in prior costs."""

import math
import weakref
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from probface.alignment.aligner import Aligner
from probface.alignment.model import AlignmentModel, Settings
from probface.alignment.result import Alignment
from probface.alignment.shape_model import ShapeModel
from probface.alignment.updates import SHAPE
from probface.detection import finder
from probface.evaluation import sequence
from probface.evaluation.landmarks import ALL, Subset
from probface.evaluation.report import Request, Row, Table, interval, share
from probface.inference import wishart
from probface.inference.geometry import Similarity, bounding_box
from probface.io import benchmarks, datasets
from probface.io.datasets import LabelledFace
from probface.io.images import read_image
from probface.io.progress import progress
from probface.io.video import read_frames
from probface.reporting import curves
from probface.tracking.tracker import Tracker, follow_one
from probface.training.aligners import train_aligner
from probface.training.recipes import read_recipe

WITHIN = 7.5
ONE, BOTH = ("intensity",), ("intensity", "gradient")
# A tracker has found the face again once its error is below this, in pixels.
FOUND_AGAIN = 10

Model = str | tuple[AlignmentModel, Settings]
Errors = dict[str, np.ndarray]  # by method


class Variant(NamedTuple):
    """One way to fit, and the share within ``WITHIN`` that the paper reports for it."""

    method: str
    local: str
    detectors: tuple[str, ...]
    on_imm: float | None = None
    on_bioid: float | None = None

    def aligner(self, model: Model) -> Aligner:
        return Aligner(model, method=self.method, local=self.local, detectors=self.detectors)


VARIANTS = {
    "ASM": Variant("asm", "wpr", ONE, 50.0, 70.0),
    "BASM-WPR": Variant("basm", "wpr", ONE, 58.4, 77.1),
    "CQF": Variant("cqf", "gr", ONE, 45.4, 47.0),
    "GMM3": Variant("gmm3", "gmm3", ONE, 40.8, 51.7),
    "BCLM-GR": Variant("bclm", "gr", ONE, 48.3, 54.2),
    "BASM-GR": Variant("basm", "gr", ONE, 51.8, 63.5),
    "SCMS-KDE": Variant("scms", "kde", ONE, 54.6, 69.0),
    "BCLM-KDE": Variant("bclm", "kde", ONE, 57.1, 71.9),
    "BASM-KDE as printed": Variant("basm-printed", "kde", ONE, 65.4, 80.3),
    "BASM-KDE repaired": Variant("basm-repaired", "kde", ONE),
    "BASM-KDE": Variant("basm", "kde", ONE, 65.4, 80.3),
    "BASM-KDE-H": Variant("basm", "kde-h", ONE, 64.0, 79.9),
    "BCLM-KDE fusion": Variant("bclm", "kde", BOTH),
    "BASM-KDE fusion": Variant("basm", "kde", BOTH, 72.5, 88.2),
}
TRACKED = ["ASM", "CQF", "SCMS-KDE", "BCLM-KDE", "BASM-KDE as printed", "BASM-KDE", "BASM-KDE fusion"]


def _rms(fitted: np.ndarray, truth: np.ndarray) -> float:
    squared = ((fitted - truth) ** 2).sum(-1)
    return float(np.sqrt(squared.mean()))


def _errors(model: Model, faces: Sequence[LabelledFace], ours: Subset = ALL) -> Errors:
    """Every variant from the same upright boxes. A face that the finder misses counts as a failure."""
    weights = finder.load_finder()
    aligners = {name: variant.aligner(model) for name, variant in VARIANTS.items()}
    errors = {name: np.full(len(faces), np.inf) for name in ("start", *VARIANTS)}
    for index, (image, truth) in enumerate(progress(faces, "fitting")):
        pixels = read_image(image)
        box = finder.nearest_candidate(weights, pixels, truth)
        if box is None:
            continue
        upright = Similarity(np.abs([box.factor]), np.array([box.shift]))
        for name, aligner in aligners.items():
            [face] = aligner.fit_poses([pixels], upright.after(aligner.model.start))
            errors[name][index] = _rms(face.landmarks[ours], truth)
        errors["start"][index] = _rms(face.iterations[0][ours], truth)
    return errors


def _imm_errors(faces: Sequence[LabelledFace]) -> tuple[Errors, np.ndarray]:
    """Each half of the people, fitted by a model of the other half; and whose face each error is."""
    recipe = read_recipe("paper")
    person = r"(\d+)-.*"
    recipe["split"] |= {"group": person, "validation": 0.01}
    people = np.array([int(datasets.group_of(face.image, person)) for face in faces])
    early = list(compress(faces, people <= 20))
    late = list(compress(faces, people > 20))
    on_early = _errors(train_aligner(late, recipe), early)
    on_late = _errors(train_aligner(early, recipe), late)
    errors = {name: np.concatenate([on_early[name], on_late[name]]) for name in on_early}
    return errors, np.sort(people)


def _gain(errors: Errors, method: str, rival: str) -> np.ndarray:
    """For each image: 1 if only the method is within the mark, -1 if only its rival is, and otherwise 0."""
    return (errors[method] <= WITHIN).astype(float) - (errors[rival] <= WITHIN)


def figure2(request: Request) -> list[Table]:
    """Every method on IMM (trained on half the people, both ways) and on BioID."""
    imm, people = _imm_errors(datasets.read_faces(request.folder("imm")))
    faces = benchmarks.read_bioid(request.folder("bioid"))[:: request.every]
    bioid = _errors("paper", faces, benchmarks.SHARED_OURS)
    for name, errors in (("imm", imm), ("bioid", bioid)):
        request.save(curves.plot_cumulative_errors(errors, 20, WITHIN), f"figure2-{name}.png")

    paper_imm = {name: str(variant.on_imm) for name, variant in VARIANTS.items() if variant.on_imm}
    paper_bioid = {name: str(variant.on_bioid) for name, variant in VARIANTS.items() if variant.on_bioid}
    rows: list[Row] = []
    for name in imm:
        on_imm = share(imm[name] <= WITHIN, people), paper_imm.get(name, "")
        on_bioid = share(bioid[name] <= WITHIN), paper_bioid.get(name, "")
        rows.append([name, *on_imm, *on_bioid, np.median(bioid[name])])
    gains: list[Row] = []
    for basm, bclm in (("BASM-KDE", "BCLM-KDE"), ("BASM-KDE fusion", "BCLM-KDE fusion")):
        gain_imm = interval(_gain(imm, basm, bclm), people)
        gain_bioid = interval(_gain(bioid, basm, bclm))
        gains.append([f"{basm} less {bclm}", gain_imm, gain_bioid])
    header = ["method", "IMM", "paper", "BioID", "paper", "BioID median, px"]
    return [
        Table(f"Images within {WITHIN} px RMS, %", header, rows),
        Table("Paired differences, points", ["methods", "IMM", "BioID"], gains),
    ]


class Tracked(NamedTuple):
    """One tracker's run through the long sequence."""

    errors: np.ndarray  # NaN where it found no face
    suppleness: float | None  # BASM's prior sd after the stillness, over the PCA's
    most_frames: int  # alive at once


def _track_sequence(tracker: Tracker, faces: Sequence[LabelledFace], seed: int) -> Tracked:
    alive: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()
    truths = []

    def frames() -> Iterator[np.ndarray]:
        for index, (pixels, points) in enumerate(sequence.long_sequence(faces[0], faces[1], seed)):
            alive[index] = pixels
            truths.append(points)
            yield pixels

    errors = []
    suppleness, most_frames = None, 0
    steps = follow_one(read_frames(frames()), tracker)
    for index, (_, face, _) in enumerate(progress(steps, "tracking", sequence.END)):
        errors.append(_rms(face.landmarks, truths[index]) if face else np.nan)
        most_frames = max(most_frames, len(alive))
        if face and index == sequence.FAST - 1 and tracker.aligner.settings.method == "basm":
            suppleness = _suppleness(face)
    return Tracked(np.array(errors), suppleness, most_frames)


def _suppleness(face: Alignment) -> float:
    memory = face.trace.fit.memory
    assert memory is not None
    prior = wishart.expected(memory.belief).covariance
    ratios = np.diag(prior) / face.trace.model.mesh.variances
    return float(np.median(np.sqrt(ratios)))


def _trackers(model: str) -> dict[str, Tracker]:
    if model == "paper":
        trackers = {name: Tracker(VARIANTS[name].aligner(model)) for name in TRACKED}
        own = "BASM-KDE fusion"
    else:
        trackers = {model: Tracker(Aligner(model))}
        own = model
    return trackers | {f"{own}, never reset": Tracker(Aligner(model), memory=math.inf)}


def _tracking_row(name: str, run: Tracked) -> Row:
    errors = run.errors
    parts = errors, errors[: sequence.STILL], errors[sequence.FAST : sequence.COVERED], errors[sequence.REPLAY :]
    means = [np.nanmean(part) for part in parts]
    # A face that is never found again counts as found after the last frame.
    found = np.append(errors < FOUND_AGAIN, True)
    delay = max(found[at:].argmax() for at in (sequence.UNCOVERED, sequence.CUT, sequence.REPLAY))
    suppleness = "" if run.suppleness is None else run.suppleness
    return [name, *means, delay, np.isnan(errors).sum(), suppleness, run.most_frames]


def figure3(request: Request) -> list[Table]:
    """Tracking error by method on 5,000 frames with known landmarks."""
    faces = benchmarks.read_300w(request.folder("300w"), "test")
    trackers = _trackers(request.model)
    runs = {name: _track_sequence(tracker, faces, request.seed) for name, tracker in trackers.items()}
    plot = curves.plot_errors_by_frame({name: run.errors for name, run in runs.items()})
    request.save(plot, "figure3-paper.png" if request.model == "paper" else "figure3-model.png")
    header = [
        "method",
        "all",
        "first pass",
        "fast",
        "replay",
        "frames to find again",
        "frames not found (50 are covered)",
        "prior sd / PCA sd",
        "frames in memory",
    ]
    return [Table("Tracking RMS error, px", header, [_tracking_row(name, run) for name, run in runs.items()])]


def plug_in(request: Request) -> list[Table]:
    """How far NUTS on fuller models is from BASM's Gaussian answer, on five faces."""
    aligner = Aligner(request.model)
    gaps: dict[str, list[tuple[float, float]]] = {}
    for image, points in benchmarks.read_300w(request.folder("300w"), "test")[::111]:
        face = aligner.fit(image, bounding_box(points))
        plugged_in = ShapeModel(face, prior="plug-in")
        mean, covariance = plugged_in.conjugate()
        sd = np.sqrt(np.diag(covariance))[SHAPE]
        models = {
            "the same model": plugged_in,
            "hierarchical prior": ShapeModel(face, prior="hierarchical"),
            "raw response maps": ShapeModel(face, "maps", "plug-in"),
        }
        for name, model in models.items():
            draws = model.sample(500, request.seed, chains=2).posterior["shape"].values
            shifts = np.abs(draws.mean((0, 1)) - mean[SHAPE]) / sd
            ratios = draws.std((0, 1)) / sd
            gaps.setdefault(name, []).append((shifts.mean(), ratios.mean()))
    header = ["NUTS on", "mean shift of a mode, in sd", "its sd over the conjugate sd"]
    rows = [[name, *np.mean(own, 0)] for name, own in gaps.items()]
    return [Table(f"The plug-in posterior, {request.model}", header, rows)]
