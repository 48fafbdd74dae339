"""Whether a track stays with its person when heads cross."""

import numpy as np

from probface.alignment.aligner import Aligner, as_aligner
from probface.evaluation.report import Request, Row, Table
from probface.evaluation.sequence import HEAD, crossing
from probface.inference.geometry import box_pose, crop_frame
from probface.io.crops import cut
from probface.io.files import list_files
from probface.io.images import list_images, read_image
from probface.io.video import read_frames
from probface.tracking.clips import track, track_all
from probface.tracking.track import Track

CROSSINGS = 50


def crossings(request: Request) -> list[Table]:
    """One head passes behind another, 50 times: London's stills, and GRID's talkers."""
    aligner, rng = as_aligner(request.model), np.random.default_rng(request.seed)
    stills = [[read_image(path)] for path in list_images(request.folder("london") / "neutral")]
    talkers = [[frame.pixels for frame in read_frames(path)] for path in list_files(request.folder("grid"), "*.mpg")]
    changed, kept = [], []
    for trial in range(0, CROSSINGS, request.every):
        people = talkers if trial % 2 else stills
        heads = [_head(aligner, people[index]) for index in rng.choice(len(people), 2, replace=False)]
        frames, places = crossing(heads[0], heads[1], drop=int(rng.integers(0, 40)))
        box = aligner.align(heads[0][0])[0].box
        whose = [_whose(one, places) for one in [track(frames, aligner, box=box), *track_all(frames, aligner)]]
        changed.append(any(len(set(own)) > 1 for own in whose))
        kept.append(len(whose) == 3 and all(len(own) > 20 for own in whose))
    rows: list[Row] = [
        ["crossings", len(changed)],
        ["in which a track changed person", sum(changed)],
        ["in which each person kept one track", sum(kept)],
    ]
    return [Table(f"Crossings, {request.model}", ["figure", "value"], rows)]


def _head(aligner: Aligner, frames: list[np.ndarray]) -> list[np.ndarray]:
    """The frames, cut to a square round the first one's face."""
    upright = box_pose(aligner.align(frames[0])[0].box).after(crop_frame(HEAD, 0.55 * HEAD).inverse())
    return [cut(pixels, upright, HEAD, colour=True) for pixels in frames]


def _whose(one: Track, places: np.ndarray) -> list[int]:
    """Which head the track is on, in each frame where the two are clearly apart."""
    middles = places[one.frame] + HEAD / 2
    clear = one.found & (np.ptp(middles, axis=1) > 0.4 * HEAD)
    return np.abs(one.landmarks[clear, :, 0].mean(1)[:, None] - middles[clear]).argmin(1).tolist()
