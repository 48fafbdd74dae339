"""The alignment paper's Figures 2 and 3, and what its plug-in prior costs."""

import math
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from probface.alignment.aligner import Aligner
from probface.alignment.shape_model import ShapeModel
from probface.detection import finder
from probface.evaluation import sequence
from probface.evaluation.report import Request, Table, interval
from probface.inference import wishart
from probface.inference.geometry import Similarity, bounding_box, box_pose
from probface.io import benchmarks, datasets
from probface.io.datasets import LabelledFace
from probface.io.images import read_image
from probface.io.progress import progress
from probface.io.video import read_frames
from probface.reporting import curves
from probface.tracking.track import follow_one
from probface.tracking.tracker import MEMORY, Tracker
from probface.training.aligners import train_aligner
from probface.training.recipes import read_recipe

WITHIN = 7.5
ONE, BOTH = ("intensity",), ("intensity", "gradient")
# Method, local strategy and detectors; then the paper's figures on IMM and BioID.
VARIANTS: dict[str, tuple[str, str, tuple[str, ...], Any, Any]] = {
    "ASM": ("asm", "wpr", ONE, 50.0, 70.0),
    "BASM-WPR": ("basm", "wpr", ONE, 58.4, 77.1),
    "CQF": ("cqf", "gr", ONE, 45.4, 47.0),
    "GMM3": ("gmm3", "gmm3", ONE, 40.8, 51.7),
    "BCLM-GR": ("bclm", "gr", ONE, 48.3, 54.2),
    "BASM-GR": ("basm", "gr", ONE, 51.8, 63.5),
    "SCMS-KDE": ("scms", "kde", ONE, 54.6, 69.0),
    "BCLM-KDE": ("bclm", "kde", ONE, 57.1, 71.9),
    "BASM-KDE as printed": ("basm-printed", "kde", ONE, 65.4, 80.3),
    "BASM-KDE repaired": ("basm-repaired", "kde", ONE, "", ""),
    "BASM-KDE": ("basm", "kde", ONE, 65.4, 80.3),
    "BASM-KDE-H": ("basm", "kde-h", ONE, 64.0, 79.9),
    "BCLM-KDE fusion": ("bclm", "kde", BOTH, "", ""),
    "BASM-KDE fusion": ("basm", "kde", BOTH, 72.5, 88.2),
}
TRACKED = ["ASM", "CQF", "SCMS-KDE", "BCLM-KDE", "BASM-KDE as printed", "BASM-KDE", "BASM-KDE fusion"]


def _variant(model: Any, name: str) -> Aligner:
    method, local, detectors, *_ = VARIANTS[name]
    return Aligner(model, method=method, local=local, detectors=detectors)


def _rms(fitted: np.ndarray, truth: np.ndarray) -> Any:
    return np.sqrt(((fitted - truth) ** 2).sum(-1).mean(-1))


def _errors(model: Any, faces: Sequence[LabelledFace], ours: Any = slice(None)) -> dict[str, np.ndarray]:
    """Every variant from the same upright boxes. A face that the finder misses counts as a failure."""
    weights, aligners = finder.load_finder(), {name: _variant(model, name) for name in VARIANTS}
    errors = {name: np.full(len(faces), np.inf) for name in ("start", *VARIANTS)}
    for index, (image, truth) in enumerate(progress(faces, "fitting")):
        pixels = read_image(image)
        poses, _ = finder.find_candidates(weights, pixels, 0)
        if len(poses.shift):
            nearest = [np.abs(poses.shift - box_pose(bounding_box(truth)).shift).argmin()]
            upright = Similarity(abs(poses.factor[nearest]), poses.shift[nearest])
            for name, aligner in aligners.items():
                [face] = aligner.fit_poses([pixels], upright.after(aligner.model.start))
                errors[name][index] = _rms(face.landmarks[ours], truth)
            errors["start"][index] = _rms(face.iterations[0][ours], truth)
    return errors


def figure2(request: Request) -> list[Table]:
    """Every method on IMM (trained on half the people, both ways) and on BioID."""
    recipe, faces = read_recipe("paper"), datasets.read_faces(request.folder("imm"))
    recipe["split"] |= {"group": r"(\d+)-.*", "validation": 0.01}
    people = np.array([int(datasets.group_of(face.image, recipe["split"]["group"])) for face in faces])
    halves = [
        [face for face, person in zip(faces, people, strict=True) if (person > 20) == late] for late in (False, True)
    ]
    folds = [_errors(train_aligner(halves[1 - fold], recipe), halves[fold]) for fold in (0, 1)]
    imm = {name: np.concatenate([fold[name] for fold in folds]) for name in folds[0]}
    bioid = _errors("paper", benchmarks.read_bioid(request.folder("bioid"))[:: request.every], benchmarks.SHARED_OURS)

    rows, people = [], np.sort(people)
    for name in imm:
        *_, on_imm, on_bioid = VARIANTS.get(name, ("", ""))
        rows.append(
            [
                name,
                interval(imm[name] <= WITHIN, people),
                str(on_imm),
                interval(bioid[name] <= WITHIN),
                str(on_bioid),
                np.median(bioid[name]),
            ]
        )
    gaps = [
        [
            f"{basm} less {bclm}",
            *(
                interval(1.0 * (own[basm] <= WITHIN) - (own[bclm] <= WITHIN), by)
                for own, by in ((imm, people), (bioid, None))
            ),
        ]
        for basm, bclm in (("BASM-KDE", "BCLM-KDE"), ("BASM-KDE fusion", "BCLM-KDE fusion"))
    ]
    for name, errors in (("imm", imm), ("bioid", bioid)):
        request.save(curves.plot_cumulative_errors(errors, 20, WITHIN), f"figure2-{name}.png")
    return [
        Table(
            f"Images within {WITHIN} px RMS, %", ["method", "IMM", "paper", "BioID", "paper", "BioID median, px"], rows
        ),
        Table("Paired differences, points", ["methods", "IMM", "BioID"], gaps),
    ]


def _track_sequence(tracker: Tracker, faces: Sequence[LabelledFace], seed: int) -> tuple[np.ndarray, float, int]:
    """Each frame's error; the prior's sd after the stillness, over the PCA's; the most frames alive at once."""
    alive: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()
    truths, errors, most, stiffness = [], [], 0, np.nan

    def frames() -> Iterator[np.ndarray]:
        for index, (pixels, points) in enumerate(sequence.long_sequence(faces[0], faces[1], seed)):
            alive[index] = pixels
            truths.append(points)
            yield pixels

    for index, (_, face) in enumerate(progress(follow_one(read_frames(frames()), tracker), "tracking", sequence.END)):
        errors.append(_rms(face.landmarks, truths[index]) if face else np.nan)
        most = max(most, len(alive))
        if face and index == sequence.FAST - 1 and tracker.aligner.settings.method == "basm":
            prior = wishart.expected(face.trace.fit.memory.belief).covariance
            stiffness = np.median(np.sqrt(np.diag(prior) / tracker.aligner.model.mesh.variances))
    return np.array(errors), stiffness, most


def figure3(request: Request) -> list[Table]:
    """Tracking error by method on 5,000 frames with known landmarks."""
    faces = benchmarks.read_300w(request.folder("300w"), "test")
    if request.model == "paper":
        trackers = {name: Tracker(_variant("paper", name)) for name in TRACKED}
        trackers["BASM-KDE fusion, never reset"] = Tracker(Aligner("paper"), memory=math.inf)
    else:
        pairs = ((request.model, MEMORY), (f"{request.model}, never reset", math.inf))
        trackers = {name: Tracker(Aligner(request.model), memory=memory) for name, memory in pairs}
    rows, errors = [], {}
    for name, tracker in trackers.items():
        own, stiffness, most = _track_sequence(tracker, faces, request.seed)
        errors[name] = own
        first, fast, replay = (
            np.nanmean(own[a:b])
            for a, b in ((0, sequence.STILL), (sequence.FAST, sequence.COVERED), (sequence.REPLAY, None))
        )
        delays = [np.append(own[at:] < 10, True).argmax() for at in (sequence.UNCOVERED, sequence.CUT, sequence.REPLAY)]
        rows.append(
            [
                name,
                np.nanmean(own),
                first,
                fast,
                replay,
                max(delays),
                np.isnan(own).sum(),
                "" if np.isnan(stiffness) else stiffness,
                most,
            ]
        )
    request.save(curves.plot_errors_by_frame(errors), f"figure3-{'paper' if request.model == 'paper' else 'model'}.png")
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
    return [Table("Tracking RMS error, px", header, rows)]


def plug_in(request: Request) -> list[Table]:
    """How far NUTS on fuller models is from BASM's Gaussian answer, on five faces."""
    aligner = Aligner(request.model)
    gaps: dict[str, list[Any]] = {}
    for image, points in benchmarks.read_300w(request.folder("300w"), "test")[::111]:
        face = aligner.fit(image, bounding_box(points))
        mean, covariance = ShapeModel(face, prior="plug-in").conjugate()
        sd = np.sqrt(np.diag(covariance))[4:]
        for name, model in {
            "the same model": ShapeModel(face, prior="plug-in"),
            "hierarchical prior": ShapeModel(face, prior="hierarchical"),
            "raw response maps": ShapeModel(face, "maps", "plug-in"),
        }.items():
            draws = model.sample(500, request.seed, chains=2).posterior["shape"].values
            gaps.setdefault(name, []).append([np.abs(draws.mean((0, 1)) - mean[4:]) / sd, draws.std((0, 1)) / sd])
    header = ["NUTS on", "mean shift of a mode, in sd", "its sd over the conjugate sd"]
    return [
        Table(
            f"The plug-in posterior, {request.model}",
            header,
            [[name, *np.mean(own, (0, 2))] for name, own in gaps.items()],
        )
    ]
