"""What recognition keeps of a face."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from probface.alignment.result import Alignment
from probface.errors import ProbfaceError
from probface.io.files import PathLike
from probface.recognition import gabor, look
from probface.recognition.onnx_embedding import OnnxEmbedding
from probface.recognition.quality import COVARIATES, covariates
from probface.tracking.embedder import Embedder, shipped_embedder

POINTS = {
    "default": (*gabor.NINE_POINTS, 17, 19, 21, 22, 24, 26, 31, 35, 29, 8, 57),
    "paper": gabor.NINE_POINTS,
}

# A user's own face descriptor: from an image's pixels and one face in it to a vector.
Embedding = Callable[[np.ndarray, Alignment], ArrayLike]


class Stills(NamedTuple):
    """Features of pictures of one face. They are raw, so a refitted recogniser leaves them valid."""

    points: np.ndarray  # (stills, points, 2), in the window
    jets: np.ndarray  # (stills, points, resolutions, 16)
    embeddings: np.ndarray  # (stills, size) from the user's function; the size is 0 without one
    learned: np.ndarray  # (stills, size) from the shipped network; zeros in a still that lacks it
    look: np.ndarray  # (stills, size); likewise
    quality: np.ndarray  # (stills, covariates); zeros stand for an ordinary picture

    def at(self, index: slice | list[int] | np.ndarray) -> "Stills":
        return Stills(*(part[index] for part in self))


class Sighting(NamedTuple):
    """One face in one frame, before any identity is considered."""

    face: Alignment
    window: gabor.Window
    stills: Stills


def join(parts: Iterable[Stills]) -> Stills:
    return Stills(*map(np.concatenate, zip(*parts, strict=True)))


def as_embedding(embedding: Embedding | PathLike | None) -> Embedding | None:
    """A function as it is, and a file as an ONNX model or as a network that probface trained."""
    if embedding is None or callable(embedding):
        return embedding
    return Embedder(embedding) if Path(embedding).suffix.lower() == ".npz" else OnnxEmbedding(embedding)


def network_of(embedding: Embedding | None) -> str | None:
    """The name of the weights behind an embedding. A plain function has none."""
    return embedding.network if isinstance(embedding, Embedder | OnnxEmbedding) else None


def lacking(count: int, preset: str) -> dict[str, np.ndarray]:
    """The fields of stills that hold only jets."""
    sizes = {
        "learned": shipped_embedder().size if preset == "default" else 0,
        "look": look.SIZE,
        "quality": len(COVARIATES),
    }
    return {field: np.zeros((count, size), np.float32) for field, size in sizes.items()}


def sight(pixels: np.ndarray, face: Alignment, preset: str = "default", embedding: Embedding | None = None) -> Sighting:
    window = gabor.cut_window(pixels, face, POINTS[preset])
    jets = np.asarray(gabor.jet_grids(window.pixels, window.points, 0))[:, 0, 0]
    own = _own_vector(embedding, pixels, face)
    stills = Stills(window.points[None], jets[None], own[None], **lacking(1, preset))
    if preset == "default":
        stills.learned[0] = shipped_embedder()(pixels, face)
        stills.look[0] = look.look(pixels, face)
        stills.quality[0] = covariates(window, face, jets, stills.learned[0])
    return Sighting(face, window, stills)


def _own_vector(embedding: Embedding | None, pixels: np.ndarray, face: Alignment) -> np.ndarray:
    if embedding is None:
        return np.zeros(0, np.float32)
    vector = np.asarray(embedding(pixels, face), np.float32).ravel()
    if not (np.isfinite(vector).all() and vector.any()):
        raise ProbfaceError("the embedding function must return a finite vector that is not zero")
    return vector / np.linalg.norm(vector)
