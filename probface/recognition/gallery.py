"""The people to recognise, and their file."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from probface.alignment.aligner import Aligner, as_aligner
from probface.alignment.result import Alignment
from probface.errors import ProbfaceError, ProbfaceWarning, check_choice
from probface.io import archive
from probface.io.files import PathLike
from probface.io.images import ImageLike
from probface.io.names import check_name, find_name, lookalikes
from probface.io.outputs import check_output, locked
from probface.io.video import VideoLike, is_still
from probface.recognition import enrolment, gabor
from probface.recognition.features import (
    POINTS,
    Embedding,
    Sighting,
    Stills,
    as_embedding,
    join,
    lacking,
    network_of,
    sight,
)
from probface.recognition.identity.people import People, summarise
from probface.recognition.identity.recogniser import Recogniser, check_networks
from probface.tracking.embedder import shipped_embedder

MAX_PEOPLE = 10_000


class Gallery:
    """Enrolled people. It holds no images, but it is biometric data all the same.

    Args:
        preset: ``"default"``, or ``"paper"`` for the paper's nine-point model.
        embedding: further features: a function ``(pixels, face) -> vector``, an ONNX model or a trained network.
        aligner: finds the points; it needs the 68-point markup.

    Example:
        >>> gallery = pf.Gallery()
        >>> gallery.enroll("Grace Hopper", pf.demo.portrait())
        >>> gallery.save("cast.npz")
        >>> pf.Gallery.load("cast.npz").names
        ['Grace Hopper']
    """

    def __init__(
        self,
        preset: str = "default",
        embedding: Embedding | PathLike | None = None,
        aligner: Aligner | PathLike = "default",
    ) -> None:
        check_choice("preset", preset, POINTS)
        if embedding and preset == "paper":
            raise ProbfaceError("an embedding needs the default preset")
        self.preset, self.embedding, self.aligner = preset, as_embedding(embedding), aligner
        self.network = network_of(self.embedding)  # behind ``embeddings``, also when the file is opened without it
        self.people: dict[str, Stills] = {}
        self._digests: dict[Path, bytes] = {}  # of each file, when this gallery last read or wrote it
        self._summary: tuple[list[object], People] | None = None  # with what it was made from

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

    def enroll(
        self, name: str, images: ImageLike | VideoLike, box: ArrayLike | None = None, *, check: bool = True
    ) -> None:
        """Add stills, or a few frames spread over a clip, to a person. On an error nothing is added.

        Args:
            box: ``(x, y, width, height)`` chooses the face where there are several.
            check: refuse pictures that, with those already under this name, clearly show two people.
        """
        name = self._entry_for(name)
        aligner = as_aligner(self.aligner)
        sources = [images] if isinstance(images, str | os.PathLike) or is_still(images) else images
        stills: list[Stills] = []
        labels: list[str] = []
        for number, source in enumerate(sources, 1):  # type: ignore[arg-type]
            label = os.fspath(source) if isinstance(source, str | os.PathLike) else f"image {number} of {name}"
            is_clip = not (is_still(source) or os.path.isdir(label))
            read = enrolment.clip_faces if is_clip else enrolment.still_faces
            first = len(stills)
            for picture in read(aligner, source, label, box):  # type: ignore[arg-type]
                stills.append(self.sight(picture.pixels, picture.face).stills)
                labels.append(picture.label)
            if check and is_clip:
                self._check_one_person(name, join(stills[first:]), labels[first:], enrolment.APART_IN_A_CLIP)
        if not stills:
            raise ProbfaceError(f"no image was given for {name!r}")
        self.add(name, join(stills), check=check, labels=labels)

    def sight(self, pixels: np.ndarray, face: Alignment) -> Sighting:
        """A face's features, as this gallery keeps them."""
        sighting = sight(pixels, face, self.preset, self.embedding)
        if self.people and sighting.stills.embeddings.shape[1] != self._embedding_size:
            named = f": '{self.network}'" if self.network else ""
            raise ProbfaceError(f"the gallery needs the embedding function that it was built with (embedding=){named}")
        return sighting

    def summary(self, recogniser: Recogniser) -> People:
        """Everyone's stills, summed up for the identity model. It is kept until either changes."""
        sources: list[object] = [recogniser, *self.people.values()]
        if self._summary is None or list(map(id, sources)) != list(map(id, self._summary[0])):
            check_networks(recogniser, self._networks, self._embedding_size)
            self._summary = sources, summarise(recogniser, list(self.people.values()))
        return self._summary[1]

    @property
    def _embedding_size(self) -> int:
        return next(iter(self.people.values())).embeddings.shape[1]

    @property
    def _networks(self) -> dict[str, str | None]:
        return {"learned": shipped_embedder().network if self.preset == "default" else None, "embeddings": self.network}

    def _check_one_person(self, name: str, stills: Stills, labels: list[str], apart: float) -> None:
        if self.preset == "default" and len(odd := enrolment.odd_ones_out(stills, apart)):
            other = next(label for index, label in enumerate(labels) if index not in odd)
            raise ProbfaceError(
                f"{name!r} would be two people: {labels[odd[0]]} shows someone else than {other}; "
                "leave one of them out, or pass check=False (--no-check) if they are one person"
            )

    def add(self, name: str, stills: Stills, *, check: bool = False, labels: list[str] | None = None) -> None:
        """Add features that were extracted before, such as another gallery's ``people[name]``."""
        name = self._entry_for(name)
        if check:
            earlier = [self.people[name]] if name in self.people else []
            known = ["a still enrolled before"] * sum(len(own.jets) for own in earlier)
            new = labels or ["a new still"] * len(stills.jets)
            self._check_one_person(name, join([stills, *earlier]), new + known, enrolment.APART_IN_PHOTOS)
        self._store(name, stills)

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
        self._summary = None

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the gallery atomically; a new file is readable by its owner alone.

        Unless told to overwrite, it refuses to undo what others have saved since this gallery read the file.
        """
        check_output(path, "gallery", overwrite=overwrite)
        arrays = join(self.people.values())._asdict() if self.people else {}
        arrays["counts"] = np.array([len(stills.points) for stills in self.people.values()], int)
        metadata = {"preset": self.preset, "features": gabor.FEATURES, "names": self.names, "networks": self._networks}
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
        cls, path: PathLike, embedding: Embedding | PathLike | None = None, aligner: Aligner | PathLike = "default"
    ) -> Gallery:
        digest = archive.digest(path)  # first, so that a change while we read counts as a later one
        with archive.load(path, "gallery") as (arrays, metadata):
            gabor.check_features(path, metadata["features"])
            gallery = cls(metadata["preset"], embedding, aligner)
            if metadata["format_version"] < 3:
                arrays |= lacking(int(arrays["counts"].sum()), gallery.preset)
            else:
                gallery._adopt_networks(path, metadata["networks"])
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

    def _adopt_networks(self, path: PathLike, stored: dict[str, str | None]) -> None:
        for block, ours in self._networks.items():
            if ours and stored[block] not in (None, ours):
                raise ProbfaceError(f"{path}: was built with the network '{stored[block]}', not '{ours}'")
        self.network = stored["embeddings"] or self.network

    @classmethod
    @contextmanager
    def edit(
        cls,
        path: PathLike,
        embedding: Embedding | PathLike | None = None,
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
