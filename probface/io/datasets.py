"""Folders of labelled faces, folders of people, and their splits."""

import hashlib
import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from probface.errors import ProbfaceError
from probface.io import annotations
from probface.io.files import PathLike, list_files
from probface.io.images import list_images, read_image


class LabelledFace(NamedTuple):
    image: Path
    points: np.ndarray


def read_faces(source: PathLike, origin: int = 1) -> list[LabelledFace]:
    """The faces of a dlib XML or CSV file, or of a folder with ``.pts`` or ``.asf`` files at any depth."""
    source = Path(source)
    if source.is_dir():
        faces = _read_folder(source, origin)
    elif source.suffix.lower() in (".xml", ".csv"):
        read = annotations.read_dlib_xml if source.suffix.lower() == ".xml" else annotations.read_csv_points
        faces = [LabelledFace(_find(source, name), points) for name, points in read(source)]
    else:
        raise ProbfaceError(f"{source}: is no folder, .xml file or .csv file")
    if not faces:
        raise ProbfaceError(f"{source}: holds no labelled face (.pts or .asf files, or one .xml or .csv file)")
    for face in faces:
        if len(face.points) != len(faces[0].points):
            raise ProbfaceError(
                f"{face.image}: has {len(face.points)} points, but {faces[0].image} has {len(faces[0].points)}"
            )
        face.points[np.isnan(face.points).any(axis=1)] = np.nan
    return faces


def _read_folder(folder: Path, origin: int) -> list[LabelledFace]:
    files = list_files(folder, "**/*")
    by_stem: dict[str, list[Path]] = {}
    for image in list_images(folder, "**/*"):
        by_stem.setdefault(_folded(image.stem), []).append(image)
    faces = []
    for label in files:
        if label.suffix.lower() not in (".pts", ".asf"):
            continue
        # Some sets keep images and points in folders of their own.
        named = by_stem.get(_folded(label.stem), [])
        images = [image for image in named if image.parent == label.parent] or named
        if len(images) != 1:
            raise ProbfaceError(f"{label}: needs one image of the same name, and {len(images)} were found")
        if label.suffix.lower() == ".pts":
            points = annotations.read_pts(label, origin)
        else:
            height, width = read_image(images[0]).shape[:2]
            points = annotations.read_asf(label, width, height)
        faces.append(LabelledFace(images[0], points))
    tables = [path for path in files if path.suffix.lower() in (".xml", ".csv")]
    return read_faces(tables[0]) if not faces and len(tables) == 1 else faces


def _find(table: Path, name: str) -> Path:
    """The image that a table names, whatever its letter case and the direction of its slashes."""
    spellings = [name]
    # imglab copies the bytes of a file's name, and calls them Latin-1 whatever they are.
    with suppress(UnicodeError):
        spellings.append(os.fsdecode(name.encode("latin-1")))
    paths = [table.parent / spelling.replace("\\", "/") for spelling in spellings]
    for path in paths:
        if os.path.isfile(path):
            return path
    for path in paths:
        siblings = path.parent.iterdir() if os.path.isdir(path.parent) else ()
        matches = [other for other in siblings if _folded(other.name) == _folded(path.name)]
        if len(matches) == 1:
            return matches[0]
    raise ProbfaceError(f"{table}: names the image {name!r}, which is not there")


def _folded(name: str) -> str:
    """Without the differences that file systems disagree on: letter case, and the spelling of accents."""
    return unicodedata.normalize("NFC", name).casefold()


def as_68_points(points: np.ndarray) -> np.ndarray:
    """WFLW's 98 points in 300-W's markup. The brows are left out, since the two sets draw them differently."""
    # An eyelid has three points here and two there: at its thirds.
    lids = [(1, 2), (3, 2), (5, 6), (7, 6)]
    eyes = []
    for eye in (points[60:68], points[68:76]):
        a, b, c, d = ((2 * eye[near] + eye[middle]) / 3 for near, middle in lids)
        eyes += [eye[0], a, b, eye[4], c, d]
    return np.concatenate([points[:33:2], np.full((10, 2), np.nan), points[51:60], eyes, points[76:96]])


def read_scenes(folder: PathLike) -> dict[Path, np.ndarray]:
    """Whole photos with the boxes that ``faces.csv`` gives for them."""
    table = Path(folder) / "faces.csv"
    scenes: dict[Path, list[np.ndarray]] = {}
    for name, box in annotations.read_csv_boxes(table):
        scenes.setdefault(_find(table, name), []).append(box)
    return {path: np.array(boxes) for path, boxes in scenes.items()}


def group_of(image: Path, pattern: str) -> str:
    """The photo or person that an image belongs to: what the pattern captures in its name, or the name."""
    match = re.fullmatch(pattern, image.stem)
    group = match[match.lastindex or 0] if match else image.stem
    return group.casefold()


def lottery(group: str) -> float:
    """A number in [0, 1) fixed by the name alone, so that adding data moves nobody between splits."""
    return int.from_bytes(hashlib.sha256(group.encode()).digest()[:4]) / 2**32


def split(
    faces: Sequence[LabelledFace], group: str, validation: float, reserve: Mapping[str, float], least: int = 0
) -> tuple[list[LabelledFace], list[LabelledFace]]:
    """Training faces, and at least ``least`` validation faces of other groups.

    ``reserve`` gives the share of a named folder that enters neither.
    """
    tickets = [lottery(group_of(face.image, group)) for face in faces]
    cutoff = max([validation, *sorted(tickets)[:least]])
    training, held_out = [], []
    for face, ticket in zip(faces, tickets, strict=True):
        if ticket <= cutoff:
            held_out.append(face)
        elif ticket < 1 - reserve.get(face.image.parent.name, 0):
            training.append(face)
    return training, held_out
