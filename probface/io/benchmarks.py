"""The public data sets, as their authors lay them out."""

import re
from pathlib import Path

from probface.errors import ProbfaceError
from probface.io.datasets import LabelledFace, read_faces
from probface.io.images import list_images
from probface.io.people import Recording

# The points that BioID shares with the 68-point markup, in each one's numbering.
SHARED_OURS, SHARED_BIOID = [36, 39, 42, 45, 48, 54, 51, 57], [9, 10, 11, 12, 2, 3, 17, 18]


def read_300w(folder: Path, part: str) -> list[LabelledFace]:
    """``"train"`` or the common ``"test"`` subset, from a folder of that name or from 300-W's own layout."""
    if (folder / part).is_dir():
        return read_faces(folder / part)
    names = ["helen/testset", "lfpw/testset"] if part == "test" else ["afw", "helen/trainset", "lfpw/trainset"]
    return [face for name in names for face in read_faces(folder / name)]


def read_bioid(folder: Path) -> list[LabelledFace]:
    return [LabelledFace(image, points[SHARED_BIOID]) for image, points in read_faces(folder, origin=0)]


def read_vidtimit(folder: Path) -> list[Recording]:
    """In alphabetical order a person's first six sentences are session 1, and the rest sessions 2 and 3."""
    sentences: dict[str, list[Path]] = {}
    for clip in sorted({path.parent for path in list_images(folder, "**/*")}, key=lambda path: path.name):
        if re.fullmatch(r"s[aix]\d+", clip.name):
            sentences.setdefault(clip.relative_to(folder).parts[0], []).append(clip)
    if not sentences or any(len(clips) != 10 for clips in sentences.values()):
        raise ProbfaceError(f"{folder}: needs a folder for each VidTIMIT person, with all ten sentences")
    return [
        Recording(person, f"{person}/session{max(1, rank // 2 - 1)}", clip)
        for person, clips in sorted(sentences.items())
        for rank, clip in enumerate(clips)
    ]
