"""Whether the tracker is steady on a still face and keeps up with a talking one."""

from collections.abc import Iterator

import numpy as np

from probface.alignment.aligner import as_aligner
from probface.evaluation.landmarks import distance, mouth_opening
from probface.evaluation.report import Request, Row, Table
from probface.inference.geometry import bounding_box
from probface.io import benchmarks
from probface.io.files import list_files
from probface.io.images import read_image, to_grey
from probface.io.video import read_frames
from probface.tracking.track import track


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
    steps = []
    for frames, points in noisy_stills(request):
        still = track(frames, aligner, box=bounding_box(points))
        steps.append(jitter(still.landmarks, points))
    kept = []
    for clip in list_files(request.folder("grid"), "*.mpg"):
        alone = np.array([aligner.align(frame.pixels)[0].landmarks for frame in read_frames(clip)])
        tracked = track(clip, aligner).landmarks
        kept.append(_mouth_range(tracked) / _mouth_range(alone))
    rows: list[Row] = [
        ["jitter, % of eye distance", f"{np.mean(steps):.3f}"],
        ["range of mouth opening kept, %", 100 * np.mean(kept)],
    ]
    return [Table(f"Steadiness, {request.model}", ["figure", "value"], rows)]
