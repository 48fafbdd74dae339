"""The people to recognise, and their file."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from probface.alignment.aligner import Aligner, as_aligner
from probface.alignment.result import Alignment
from probface.errors import ProbfaceError, ProbfaceWarning, check_choice
from probface.io import archive
from probface.io.files import PathLike
from probface.io.images import ImageLike, list_images, read_image
from probface.io.names import check_name, find_name, lookalikes
from probface.io.outputs import check_output, locked
from probface.io.video import VideoLike, is_still, read_frames
from probface.recognition import gabor
from probface.recognition.quality import still_faults
from probface.tracking.tracker import Tracker

POINTS = {
    "default": (*gabor.NINE_POINTS, 17, 19, 21, 22, 24, 26, 31, 35, 29, 8, 57),
    "paper": gabor.NINE_POINTS,
}
MAX_PEOPLE, CLIP_STILLS, FOLDER_STILLS = 10_000, 8, 32

# A user's own face descriptor: from an image's pixels and one face in it to a vector.
Embedding = Callable[[np.ndarray, Alignment], ArrayLike]


class Stills(NamedTuple):
    """What is kept of a person's stills. Templates are derived from it, so retraining leaves it valid."""

    points: np.ndarray  # (stills, points, 2), in the window
    jets: np.ndarray  # (stills, points, resolutions, 16)
    embeddings: np.ndarray  # (stills, size); the size is 0 without an embedding function


def embed(embedding: Embedding | None, pixels: np.ndarray, face: Alignment) -> np.ndarray:
    if embedding is None:
        return np.zeros(0, np.float32)
    vector = np.asarray(embedding(pixels, face), np.float32).ravel()
    if not (np.isfinite(vector).all() and vector.any()):
        raise ProbfaceError("the embedding function must return a finite vector that is not zero")
    return vector / np.linalg.norm(vector)


def describe(window: gabor.Window, embedding: np.ndarray) -> Stills:
    jets = np.asarray(gabor.jet_grids(window.pixels, window.points, 0))[:, 0, 0]
    return Stills(window.points[None], jets[None], embedding[None])


def join(parts: Iterable[Stills]) -> Stills:
    return Stills(*map(np.concatenate, zip(*parts, strict=True)))


class Gallery:
    """Enrolled people. It holds no images, but it is biometric data all the same.

    Args:
        preset: ``"default"``, or ``"paper"`` for the paper's nine-point model.
        embedding: a function ``(pixels, face) -> vector`` to use as a further observation.
        aligner: finds the points; it needs the 68-point markup.
    """

    def __init__(
        self, preset: str = "default", embedding: Embedding | None = None, aligner: Aligner | PathLike = "default"
    ) -> None:
        check_choice("preset", preset, POINTS)
        if embedding and preset == "paper":
            raise ProbfaceError("an embedding needs the default preset")
        self.preset, self.embedding, self.aligner = preset, embedding, aligner
        self.people: dict[str, Stills] = {}
        self._digests: dict[Path, bytes] = {}  # of each file, when this gallery last read or wrote it

    def __repr__(self) -> str:
        shown = ", ".join(map(repr, self.names[:6])) + (", ..." if len(self) > 6 else "")
        return f"Gallery({self.preset!r}, {len(self)} people: {shown or 'none'})"

    def __len__(self) -> int:
        return len(self.people)

    def __iter__(self) -> Iterator[str]:
        return iter(self.people)

    @property
    def names(self) -> list[str]:
        return list(self.people)

    def enroll(self, name: str, images: ImageLike | VideoLike, box: ArrayLike | None = None) -> None:
        """Add stills, or a few frames spread over a clip, to a person. On an error nothing is added.

        ``box = (x, y, width, height)`` chooses the face where there are several.
        """
        name = self._entry_for(name)
        aligner = as_aligner(self.aligner)
        sources = [images] if isinstance(images, str | os.PathLike) or is_still(images) else images
        stills = []
        for number, source in enumerate(sources, 1):  # type: ignore[arg-type]
            label = os.fspath(source) if isinstance(source, str | os.PathLike) else f"image {number} of {name}"
            read = _still_face if is_still(source) or os.path.isdir(label) else _clip_faces
            for pixels, face in read(aligner, source, label, box):  # type: ignore[arg-type]
                window = gabor.cut_window(pixels, face, POINTS[self.preset])
                stills.append(describe(window, embed(self.embedding, pixels, face)))
        if not stills:
            raise ProbfaceError(f"no image was given for {name!r}")
        self.add(name, join(stills))

    def add(self, name: str, stills: Stills) -> None:
        """Add features that were extracted before, such as another gallery's ``people[name]``."""
        self._store(self._entry_for(name), stills)

    def _entry_for(self, name: str) -> str:
        """The spelling under which this person is kept, or will be."""
        if known := find_name(name, self.people):
            return known
        if len(self) >= MAX_PEOPLE:
            raise ProbfaceError(f"a gallery holds at most {MAX_PEOPLE:,} people")
        return check_name(name)

    def _store(self, name: str, stills: Stills) -> None:
        first = next(iter(self.people.values()), stills)
        same_embedding = stills.embeddings.shape[1] == first.embeddings.shape[1]
        if not same_embedding or stills.points.shape[1] != len(POINTS[self.preset]):
            raise ProbfaceError(f"{name!r} needs the preset and the embedding function that the gallery was built with")
        self.people[name] = join([self.people[name], stills]) if name in self.people else stills

    def remove(self, name: str) -> None:
        known = find_name(name, self.people)
        if known is None:
            raise ProbfaceError(f"{name!r} is not in the gallery")
        del self.people[known]

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the gallery atomically; a new file is readable by its owner alone.

        Unless told to overwrite, it refuses to undo what others have saved since this gallery read the file.
        """
        check_output(path, "gallery", overwrite=overwrite)
        arrays = join(self.people.values())._asdict() if self.people else {}
        arrays["counts"] = np.array([len(stills.points) for stills in self.people.values()], int)
        metadata = {"preset": self.preset, "features": gabor.FEATURES, "names": self.names}
        file = Path(path).resolve()
        with locked(path):
            seen = self._digests.get(file)
            if seen and not overwrite and file.exists() and archive.digest(file) != seen:
                raise ProbfaceError(
                    f"{path}: has changed since this gallery read it; use Gallery.edit, or pass overwrite=True"
                )
            archive.save(path, "gallery", arrays, metadata, overwrite)
            self._digests[file] = archive.digest(file)

    @classmethod
    def load(
        cls, path: PathLike, embedding: Embedding | None = None, aligner: Aligner | PathLike = "default"
    ) -> Gallery:
        digest = archive.digest(path)  # first, so that a change while we read counts as a later one
        with archive.load(path, "gallery") as (arrays, metadata):
            gabor.check_features(path, metadata["features"])
            gallery = cls(metadata["preset"], embedding, aligner)
            ends = np.cumsum(arrays["counts"])
            for name, start, end in zip(metadata["names"], ends - arrays["counts"], ends, strict=True):
                # Copies, so that removing a person frees every trace of them.
                gallery._store(name, Stills(*(arrays[field][start:end].copy() for field in Stills._fields)))
        gallery._digests[Path(path).resolve()] = digest
        # An older file may hold such pairs. Only the user knows whether they are one person.
        for one, other in lookalikes(gallery.people):
            merge = f"gallery.add({one!a}, gallery.people.pop({other!a}))"
            warnings.warn(f"{path}: two names look alike; if they are one person, {merge}", ProbfaceWarning, 2)
        return gallery

    @classmethod
    @contextmanager
    def edit(
        cls,
        path: PathLike,
        embedding: Embedding | None = None,
        aligner: Aligner | PathLike = "default",
        *,
        preset: str | None = None,
        overwrite: bool = False,
    ) -> Iterator[Gallery]:
        """Load or create a gallery, and save it unless the block raises. Other writers wait meanwhile."""
        check_output(path, "gallery", overwrite=overwrite)
        with locked(path):
            exists = os.path.exists(path)
            gallery = cls.load(path, embedding, aligner) if exists else cls(preset or "default", embedding, aligner)
            if preset not in (None, gallery.preset):
                raise ProbfaceError(f"{path}: has the preset '{gallery.preset}', not '{preset}'")
            yield gallery
            gallery.save(path, overwrite=overwrite)


def _several(label: str, faces: list[Alignment]) -> ProbfaceError:
    boxes = " or ".join(",".join(f"{value:.0f}" for value in face.box) for face in faces[:5])
    return ProbfaceError(f"{label}: shows {len(faces)} faces; crop it, or choose one with box= (--box) {boxes}")


def _still_face(
    aligner: Aligner, source: ImageLike, label: str, box: ArrayLike | None
) -> Iterator[tuple[np.ndarray, Alignment]]:
    if os.path.isdir(label):  # its images may be separate photos, so each stands alone
        paths = list_images(label)
        for index in np.linspace(0, len(paths) - 1, min(len(paths), FOLDER_STILLS)).round().astype(int):
            yield from _still_face(aligner, paths[index], str(paths[index]), box)
        return
    pixels = read_image(source)
    faces = aligner.search(pixels) if box is None else [aligner.fit(pixels, box)]
    if len(faces) > 1:
        raise _several(label, faces)
    if not faces or faces[0].confidence < 0.5:
        raise ProbfaceError(f"{label}: no face was found" + ("" if box is None else " in the box"))
    if faults := _faults(pixels, faces[0]):
        warnings.warn(f"{label}: is a poor still: {', '.join(faults)}", ProbfaceWarning, stacklevel=3)
    yield pixels, faces[0]


def _clip_faces(
    aligner: Aligner, source: VideoLike, label: str, box: ArrayLike | None
) -> Iterator[tuple[np.ndarray, Alignment]]:
    """Evenly spaced frames of a clip of unknown length, without the poor ones if any are good."""
    tracker, kept, stride, seen = Tracker(aligner, box), [], 1, 0
    for frame in read_frames(source):
        faces = list(tracker.step(frame).values())
        if len(faces) > 1:
            raise _several(f"{label} at {frame.time:.2f} s", faces)
        if faces and seen % stride == 0:
            kept.append((frame.pixels, faces[0]))
            if len(kept) == 2 * CLIP_STILLS:
                kept, stride = kept[::2], 2 * stride
        seen += len(faces)
    if not kept:
        raise ProbfaceError(f"{label}: no face was found")
    good = [still for still in kept if not _faults(*still)]
    if not good:
        warnings.warn(f"{label}: is a poor clip: {', '.join(_faults(*kept[0]))}", ProbfaceWarning, stacklevel=3)
    yield from good or kept


def _faults(pixels: np.ndarray, face: Alignment) -> list[str]:
    return still_faults(gabor.cut_window(pixels, face, gabor.NINE_POINTS), face)
