"""Sorting the faces in some photos into people, with no gallery."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import cast

import numpy as np

from probface.alignment.aligner import Aligner, as_aligner
from probface.errors import ProbfaceError
from probface.inference.runtime import check_count, in_groups
from probface.inference.seeds import Seed, as_number, generator, random_key
from probface.inference.sharing import bucket
from probface.io.files import PathLike
from probface.io.images import ImageLike, list_images, read_image
from probface.io.progress import progress
from probface.io.video import is_still
from probface.recognition.features import Embedding, Stills, as_embedding, join, sight
from probface.recognition.identity.partitions import Faces, neighbours, sample_partitions
from probface.recognition.identity.recogniser import Recogniser, as_recogniser, name_of
from probface.recognition.photos import check_features, left_to_right

MAX_FACES, WARMUP, AT_ONCE = 10_000, 20, 8


@dataclass(frozen=True, eq=False, repr=False)
class Clustering:
    """A row for each face, in the photos' order and within a photo from left to right.

    Attributes:
        labels: the person, numbered as they first appear.
        together: ``(faces, faces)``, the probability that two faces are one person's.
        photos, boxes: the number of each face's photo, and its ``(x, y, width, height)`` there.
    """

    labels: np.ndarray
    together: np.ndarray
    photos: np.ndarray
    boxes: np.ndarray
    settings: dict[str, object]

    def __repr__(self) -> str:
        return f"Clustering({len(self.labels)} faces of {len(set(self.labels))} people)"


def cluster(
    photos: PathLike | Iterable[ImageLike],
    *,
    draws: int = 60,
    seed: Seed = 0,
    model: PathLike | Recogniser = "recogniser",
    embedding: Embedding | PathLike | None = None,
    aligner: Aligner | PathLike = "default",
) -> Clustering:
    """Which faces in these photos, or in this folder, are one person's.

    Args:
        draws: partitions drawn from the posterior; ``together`` is their mean.
        model, embedding: a trained recogniser, and the further features that it was trained with.

    Example:
        >>> pf.cluster(pf.demo.clip(3)).labels.tolist()
        [0, 0, 0]
    """
    check_count("draws", draws, 1, 10_000)
    recogniser, embedding, seed = as_recogniser(model), as_embedding(embedding), as_number(seed)
    aligner = as_aligner(aligner)

    def describe(pixels: np.ndarray) -> list[tuple[Stills, np.ndarray]]:
        return [
            (sight(pixels, face, embedding=embedding).stills, face.box)
            for face in left_to_right(aligner.search(pixels))
        ]

    stills, numbers, boxes = [], [], []
    # A generator may hand over the same buffer every time, and the user's function may not be safe for threads.
    pictures = (np.array(read_image(photo)) for photo in _each(photos))
    for number, faces in enumerate(
        progress(in_groups(describe, pictures, 1 if embedding else AT_ONCE), "finding faces")
    ):
        for own, box in faces:
            stills.append(own)
            check_features(recogniser, embedding, stills[-1])
            numbers.append(number)
            boxes.append(box)
        if len(stills) > MAX_FACES:
            raise ProbfaceError(
                f"the first {number + 1:,} photos show {len(stills):,} faces; the limit is {MAX_FACES:,}"
            )
    together = together_probability(recogniser, join(stills), draws, seed) if len(stills) > 1 else np.eye(len(stills))
    settings = {"draws": draws, "seed": seed, "recogniser": name_of(model)}
    return Clustering(best_labels(together), together, np.array(numbers, int), np.reshape(boxes, (-1, 4)), settings)


def _each(photos: PathLike | Iterable[ImageLike]) -> Iterable[ImageLike]:
    if isinstance(photos, str | os.PathLike):
        return list_images(photos) if os.path.isdir(photos) else [photos]
    return [cast(ImageLike, photos)] if is_still(photos) else photos


def together_probability(recogniser: Recogniser, stills: Stills, draws: int, seed: int) -> np.ndarray:
    vectors, poor = recogniser.features(stills)
    count = len(poor)
    padding = ((0, max(32, bucket(count)) - count), (0, 0))
    products = np.zeros((count + padding[0][1],) * 2 + (len(vectors),), np.float32)
    for index, block in enumerate(vectors):
        products[:count, :count, index] = block @ block.T
    nearest = neighbours(products[:count, :count, 0], generator(seed, vectors))
    weights = 1 / (recogniser.variances.shares[..., 2].min(0) + poor)
    faces = Faces(products, *(np.pad(part, padding) for part in (poor, weights, nearest)))  # type: ignore[arg-type]
    partitions = sample_partitions(random_key(seed, vectors), recogniser.variances, faces, count, WARMUP + draws)
    together = np.zeros((count, count), np.float32)
    for labels in np.asarray(partitions)[WARMUP:, :count]:
        together += labels[:, None] == labels
    return together / draws


def best_labels(together: np.ndarray) -> np.ndarray:
    """Join groups for as long as their faces are, on average, more likely together than apart."""
    from scipy.cluster.hierarchy import fcluster, linkage
    from scipy.spatial.distance import squareform

    if len(together) < 2:
        return np.zeros(len(together), int)
    groups = fcluster(linkage(squareform(1 - together, checks=False), "average"), 0.5, "distance")
    _, first, index = np.unique(groups, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[index]
