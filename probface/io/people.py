"""Folders of stills and clips of known people."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from probface.errors import ProbfaceError
from probface.io.files import PathLike, list_files, natural_key
from probface.io.images import list_images
from probface.io.video import DEFAULT_FPS

VIDEO_SUFFIXES = {".avi", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm"}


class Recording(NamedTuple):
    """A still, a video file, or a folder of frames."""

    person: str
    session: str  # recordings of one session are too alike to test each other
    path: Path

    @property
    def times(self) -> list[float] | None:
        """Frames that are named by their numbers may skip some."""
        names = [path.stem for path in list_images(self.path)] if self.path.is_dir() else []
        is_numbered = names and all(name.isdecimal() for name in names)
        return [int(name) / DEFAULT_FPS for name in names] if is_numbered else None


def read_people(folder: PathLike, patterns: Sequence[str], photos: str = "") -> list[Recording]:
    """Every recording; the first pattern that matches its path within the folder captures the person.

    Images in ``person/clip/`` or ``person/session/clip/`` are a clip's frames; others, and those whose path
    matches ``photos``, are stills.
    """
    folder = Path(folder)
    paths = {path for path in list_files(folder, "**/*") if path.suffix.lower() in VIDEO_SUFFIXES}
    for image in list_images(folder, "**/*"):
        relative = image.relative_to(folder)
        is_frame = len(relative.parts) > 2 and not re.fullmatch(photos, relative.as_posix())
        paths.add(image.parent if is_frame else image)
    recordings = []
    for path in sorted(paths, key=natural_key):
        relative = path.relative_to(folder)
        matches = (re.fullmatch(pattern, relative.as_posix()) for pattern in patterns)
        if match := next(filter(None, matches), None):
            is_nested = len(relative.parts) > 2 and not re.fullmatch(photos, relative.as_posix())
            session = relative.parent if is_nested else relative
            recordings.append(Recording(match[1], session.as_posix(), path))
    if not recordings:
        raise ProbfaceError(f"{folder}: holds no people; it needs a folder of stills or clips for each person")
    return recordings
