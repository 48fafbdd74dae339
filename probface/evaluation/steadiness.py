"""Whether the tracker is steady on a still face, and keeps up with a moving one."""

from collections.abc import Iterator

import numpy as np

from probface.alignment.aligner import as_aligner
from probface.alignment.measurements import mouth_opening
from probface.evaluation.landmarks import HEADER, distance, point_errors
from probface.evaluation.report import Request, Row, Table, interval
from probface.evaluation.sequence import lively
from probface.inference.gaussian import trace2
from probface.inference.geometry import bounding_box
from probface.io import benchmarks
from probface.io.files import list_files
from probface.io.images import read_image, to_grey
from probface.io.video import read_frames
from probface.tracking.clips import track, track_live

# A point is blurred or covered where its variance is so many times its least in the clip.
UNSURE = 2.5


def noisy_stills(request: Request) -> Iterator[tuple[list[np.ndarray], np.ndarray]]:
    """Twenty test faces, each 40 times under sensor noise of 4 grey levels, with their labels."""
    rng = np.random.default_rng(request.seed)
    for image, points in benchmarks.read_300w(request.folder("300w"), "test")[::28]:
        grey = to_grey(read_image(image))
        noisy = grey + rng.normal(0, 4, (40, *grey.shape))
        frames = np.rint(noisy).clip(0, 255).astype(np.uint8)
        yield list(frames), points


def jitter(landmarks: np.ndarray, truth: np.ndarray) -> float:
    """The mean step between frames, in % of the eye corners' distance."""
    steps = np.linalg.norm(np.diff(landmarks, axis=0), axis=-1)
    return float(100 * np.nanmean(steps) / distance(truth))


def _mouth_range(landmarks: np.ndarray) -> float:
    low, high = np.percentile(mouth_opening(landmarks), [5, 95])
    return high - low


def steadiness(request: Request) -> list[Table]:
    """Jitter on noisy stills, and the share of GRID's mouth movement that tracking keeps."""
    aligner = as_aligner(request.model)
    steps, draw_steps, widths = [], [], []
    for frames, points in noisy_stills(request):
        still = track(frames, aligner, box=bounding_box(points))
        steps.append(jitter(still.landmarks, points))
        draws = still.sample(200, request.seed)
        sd = draws.std(0)
        draw_steps.append(np.mean(np.sqrt((np.diff(draws, axis=1) ** 2).mean(0)) / sd[1:]))
        photo = aligner.fit(frames[0], bounding_box(points)).covariance
        widths.append(np.mean(np.sqrt(trace2(still.covariance) / trace2(photo))))
    kept = []
    for clip in list_files(request.folder("grid"), "*.mpg"):
        alone = np.array([aligner.align(frame.pixels)[0].landmarks for frame in read_frames(clip)])
        tracked = track(clip, aligner).landmarks
        kept.append(_mouth_range(tracked) / _mouth_range(alone))
    rows: list[Row] = [
        ["jitter, % of eye distance", f"{np.mean(steps):.3f}"],
        ["step of a draw, over its sd", np.mean(draw_steps)],
        ["sd, over one photo's", np.mean(widths)],
        ["range of mouth opening kept, %", 100 * np.mean(kept)],
    ]
    return [Table(f"Steadiness, {request.model}", ["figure", "value"], rows)]


def smoothing(request: Request) -> list[Table]:
    """Test faces under known motion: the error frame by frame, filtered and smoothed, and the intervals' coverage."""
    aligner, rng = as_aligner(request.model), np.random.default_rng(request.seed)
    figures: dict[str, list[float]] = {}
    for face in benchmarks.read_300w(request.folder("300w"), "test")[:: 10 * request.every]:
        frames, truth = map(np.array, zip(*lively(face, rng), strict=True))
        box = bounding_box(truth[0])
        smoothed = track(frames, aligner, box=box)
        seen = smoothed.found
        fits = aligner.fit_batch(frames, bounding_box(truth))
        answers = {
            "fitted frame by frame": [one.landmarks for one in fits],
            "filtered": [one.landmarks for one in track_live(frames, aligner, box=box)],
            "smoothed": list(smoothed.landmarks),
        }
        errors = {name: point_errors(np.array(one), truth)[seen] for name, one in answers.items()}
        own = {f"NME, {name}": error.mean() for name, error in errors.items()}
        gains = errors["filtered"] - errors["smoothed"]
        variances = trace2(np.array([one.covariance for one in fits]))
        is_unsure = (variances > UNSURE * variances.min(0))[seen]
        own["filtered less smoothed"] = gains.mean()
        own["the same where a fit is unsure"] = gains[is_unsure].mean() if is_unsure.any() else np.nan
        draws = smoothed.sample(200, request.seed)
        own["a coordinate inside its 90% interval, %"] = _covered(draws, truth)
        for lag in (1, 25):
            moves = draws[:, lag:] - draws[:, :-lag]
            own[f"its displacement over {lag} frames inside, %"] = _covered(moves, truth[lag:] - truth[:-lag])
        for name, value in (own | {"frames found, %": 100 * seen.mean()}).items():
            figures.setdefault(name, []).extend([value] if np.isfinite(value) else [])
    rows = [[name, interval(values, scale=1, digits=3)] for name, values in figures.items() if values]
    return [Table(f"Known motion, {request.model}", HEADER, rows)]


def _covered(draws: np.ndarray, truth: np.ndarray) -> float:
    known = np.isfinite(draws[0])
    lower, upper = np.percentile(draws[:, known], [5, 95], axis=0) if known.any() else (np.nan, np.nan)
    return 100 * np.mean((lower <= truth[known]) & (truth[known] <= upper)) if known.any() else np.nan
