"""Finding the faces to enrol in stills and clips, and checking that they are one person's."""

import os
import warnings
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from probface.alignment.aligner import Aligner
from probface.alignment.result import Alignment
from probface.errors import ProbfaceError, ProbfaceWarning
from probface.io.images import ImageLike, list_images, read_image
from probface.io.video import VideoLike, read_frames
from probface.recognition import gabor
from probface.recognition.features import Stills
from probface.recognition.identity.people import log_bayes_factor
from probface.recognition.identity.recogniser import shipped_recogniser
from probface.recognition.quality import still_faults
from probface.tracking.tracker import Tracker

CLIP_STILLS, FOLDER_STILLS = 8, 32
# The log Bayes factor under which pictures show two people. One person's photos can differ a lot, but not their frames.
APART_IN_PHOTOS, APART_IN_A_CLIP = -7.0, 0.0


class Picture(NamedTuple):
    pixels: np.ndarray
    face: Alignment
    label: str


def odd_ones_out(stills: Stills, apart: float) -> np.ndarray:
    """The smaller of two groups of stills that show different people, or none."""
    recogniser = shipped_recogniser()
    if len(stills.jets) < 2:
        return np.zeros(0, int)
    # Two people would lie at the two ends of the direction in which the stills differ most.
    blocks = zip(recogniser.centres, recogniser.directions(stills), strict=True)
    vectors = np.hstack([block for name, block in blocks if name != "look" and block.any(1).all()])
    places = np.linalg.svd(vectors - vectors.mean(0), full_matrices=False).U[:, 0]
    order = np.argsort(places)
    fewer, more = sorted(np.split(order, [np.diff(places[order]).argmax() + 1]), key=len)
    is_other = log_bayes_factor(recogniser, stills.at(fewer), stills.at(more)) < apart
    return np.sort(fewer) if is_other else fewer[:0]


def evenly_spaced[T](items: Iterable[T]) -> list[T]:
    """A few items from all over a sequence of unknown length."""
    kept: list[T] = []
    stride = 1
    for index, item in enumerate(items):
        if index % stride == 0:
            kept.append(item)
        if len(kept) == 2 * CLIP_STILLS:
            kept, stride = kept[::2], 2 * stride
    return kept


def _several(label: str, faces: list[Alignment]) -> ProbfaceError:
    boxes = " or ".join(",".join(f"{value:.0f}" for value in face.box) for face in faces[:5])
    return ProbfaceError(f"{label}: shows {len(faces)} faces; crop it, or choose one with box= (--box) {boxes}")


def still_faces(aligner: Aligner, source: ImageLike, label: str, box: ArrayLike | None) -> Iterator[Picture]:
    if os.path.isdir(label):  # its images may be separate photos, so each stands alone
        paths = list_images(label)
        for index in np.linspace(0, len(paths) - 1, min(len(paths), FOLDER_STILLS)).round().astype(int):
            yield from still_faces(aligner, paths[index], str(paths[index]), box)
        return
    pixels = read_image(source)
    faces = aligner.search(pixels) if box is None else [aligner.fit(pixels, box)]
    if len(faces) > 1:
        raise _several(label, faces)
    if not faces or faces[0].confidence < 0.5:
        raise ProbfaceError(f"{label}: no face was found" + ("" if box is None else " in the box"))
    if faults := _faults(Picture(pixels, faces[0], label)):
        warnings.warn(f"{label}: is a poor still: {', '.join(faults)}", ProbfaceWarning, stacklevel=3)
    yield Picture(pixels, faces[0], label)


def clip_faces(aligner: Aligner, source: VideoLike, label: str, box: ArrayLike | None) -> Iterator[Picture]:
    """Evenly spaced frames of a clip, without the poor ones if any are good."""
    tracker = Tracker(aligner, box)

    def pictures() -> Iterator[Picture]:
        for frame in read_frames(source):
            faces, place = list(tracker.step(frame).values()), f"{label} at {frame.time:.2f} s"
            if len(faces) > 1:
                raise _several(place, faces)
            yield from (Picture(frame.pixels, face, place) for face in faces)

    kept = evenly_spaced(pictures())
    if not kept:
        raise ProbfaceError(f"{label}: no face was found")
    good = [still for still in kept if not _faults(still)]
    if not good:
        warnings.warn(f"{label}: is a poor clip: {', '.join(_faults(kept[0]))}", ProbfaceWarning, stacklevel=3)
    yield from good or kept


def _faults(picture: Picture) -> list[str]:
    return still_faults(gabor.cut_window(picture.pixels, picture.face, gabor.NINE_POINTS), picture.face)
