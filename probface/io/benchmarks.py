"""The public data sets, as their authors lay them out."""

import re
from pathlib import Path
from typing import NamedTuple

from probface.errors import ProbfaceError
from probface.io.datasets import LabelledFace, read_faces
from probface.io.files import list_files, naming, read_text
from probface.io.images import list_images
from probface.io.people import Recording

# The points that BioID shares with the 68-point markup, in each one's numbering.
SHARED_OURS, SHARED_BIOID = [36, 39, 42, 45, 48, 54, 51, 57], [9, 10, 11, 12, 2, 3, 17, 18]
# CFP's people up to this number, and Pointing'04's, may be fitted on; the rest are for reporting.
CFP_FITTED, POINTING_FITTED = 250, 5


class Pair(NamedTuple):
    one: Path
    other: Path
    person: str  # in the first photo
    same: bool


class Posed(NamedTuple):
    path: Path
    person: int
    series: int
    tilt: int  # degrees
    pan: int


def read_300w(folder: Path, part: str) -> list[LabelledFace]:
    """``"train"``, the common ``"test"`` subset or ``"private"``, from a folder of that name or 300-W's own."""
    if (folder / part).is_dir():
        return read_faces(folder / part)
    names = {
        "train": ["afw", "helen/trainset", "lfpw/trainset"],
        "test": ["helen/testset", "lfpw/testset"],
        "private": ["01_Indoor", "02_Outdoor"],
    }[part]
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


def read_lfw_pairs(folder: Path) -> list[Pair]:
    pairs = []
    for line in read_text(folder / "pairs.txt").splitlines()[1:]:
        fields = line.split()
        with naming(folder / "pairs.txt", f"has a line that is no pair: {line[:40]!r}", ValueError):
            one, first, other, second = [*fields[:2], fields[0], fields[2]] if len(fields) == 3 else fields
            a, b = (folder / name / f"{name}_{int(number):04}.jpg" for name, number in ((one, first), (other, second)))
            pairs.append(Pair(a, b, one, one == other))
    return pairs


def read_cfp_pairs(folder: Path, kind: str) -> list[Pair]:
    """The frontal (``"FF"``) or frontal against profile (``"FP"``) pairs among the people kept for reporting."""
    protocol = folder / "Protocol"
    lists = [dict(map(str.split, read_text(protocol / f"Pair_list_{view}.txt").splitlines())) for view in kind]
    pairs = []
    for path in list_files(protocol / "Split" / kind, "*/*.txt"):
        for line in read_text(path).split():
            one, other = (
                (protocol / own[number]).resolve() for own, number in zip(lists, line.split(","), strict=True)
            )
            if min(int(one.parts[-3]), int(other.parts[-3])) > CFP_FITTED:
                pairs.append(Pair(one, other, one.parts[-3], path.stem == "same"))
    return pairs


def read_pointing04(folder: Path) -> list[Posed]:
    """Names hold the person, the series, a number, and then tilt and pan."""
    named = (
        (path, re.fullmatch(r"person(?:ne)?(\d\d)(\d)\d\d([+-]\d+)([+-]\d+)", path.stem))
        for path in list_images(folder, "Person*/*")
    )
    return [Posed(path, *map(int, match.groups())) for path, match in named if match]
