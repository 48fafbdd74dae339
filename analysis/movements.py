"""Blinks and head pose beside MediaPipe's. Its blinks are model-labelled, not the truth.

python analysis/movements.py DATA PEERS_PYTHON
"""

import sys
from pathlib import Path

import numpy as np
from benchmark import Peers

import probface as pf
from probface.evaluation.head_pose import asked, moderate
from probface.evaluation.report import Table
from probface.io import benchmarks
from probface.io.images import read_image
from probface.io.video import read_frames
from probface.tracking.blinks import find_blinks

# Two blinks are one if their most shut frames are this near.
FRAMES_APART = 3


def blinks(folder: Path, peers: Peers) -> Table:
    rows = []
    for clip in sorted(folder.rglob("*.mpg")):
        time, frames = zip(*read_frames(clip), strict=True)
        openness = peers("mediapipe_measures", frames, True)()[1][:, 0]
        theirs = np.array([frame for frame, *_ in find_blinks(np.array(time), openness[None])])
        ours = pf.track(clip).blinks().query("probability > 0.5").frame.to_numpy()
        alike = abs(theirs[:, None] - ours) <= FRAMES_APART
        rows.append([clip.stem, len(theirs), alike.any(1).sum(), (~alike.any(0)).sum()])
    rows.append(["all", *np.sum([row[1:] for row in rows], 0)])
    return Table("Blinks", ["clip", "MediaPipe's", "of those, found", "others"], rows)


def head_pose(folder: Path, peers: Peers) -> Table:
    """MediaPipe as it is, and with a gain and an offset from the people on whom ours were fitted."""
    photos = moderate(benchmarks.read_pointing04(folder))
    angles = peers("mediapipe_measures", [read_image(photo.path) for photo in photos], False)()[1][:, 1:]
    truths, found = np.array([asked(photo) for photo in photos]), np.isfinite(angles[:, 0])
    fitted = np.array([photo.person <= benchmarks.POINTING_FITTED for photo in photos])
    reported, rows = found & ~fitted, []
    for name, own, truth in zip(("yaw", "pitch"), angles.T, truths.T, strict=True):
        scaled = np.polyval(np.polyfit(own[found & fitted], truth[found & fitted], 1), own)
        rows.append([name, reported.sum(), *(abs(one - truth)[reported].mean() for one in (own, scaled))])
    return Table("MediaPipe's head pose", ["angle", "found", "error, degrees", "rescaled"], rows)


if __name__ == "__main__":
    data, others = Path(sys.argv[1]), Peers(sys.argv[2])
    print(blinks(data / "grid", others))
    print(head_pose(data / "pointing04", others))
