"""Questions about photos: are these one person, and who is in this one?"""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from probface.alignment.aligner import Aligner, as_aligner
from probface.alignment.result import Alignment
from probface.errors import ProbfaceError, ProbfaceWarning
from probface.inference.seeds import Seed, as_number
from probface.io.files import PathLike
from probface.io.images import ImageLike, read_image
from probface.io.video import VideoLike, is_still, read_frames
from probface.recognition.answers import Identification, identification
from probface.recognition.enrolment import evenly_spaced
from probface.recognition.features import Embedding, Stills, as_embedding, join, network_of, sight
from probface.recognition.following import Options, Seen
from probface.recognition.gallery import Gallery
from probface.recognition.identity.people import log_bayes_factor
from probface.recognition.identity.recogniser import Recogniser, as_recogniser, check_networks, name_of
from probface.recognition.lanes import advance, follower
from probface.recognition.model import Prior, RecognitionModel, as_model
from probface.tracking.embedder import shipped_embedder
from probface.tracking.tracker import Tracker, follow_one


@dataclass(frozen=True)
class Verification:
    """Whether two photos or clips show one person. Without a face in both, the answer is the prior."""

    probability: float
    log_bayes_factor: float
    found: bool
    settings: dict[str, object]


def main_face(faces: Sequence[Alignment], pixels: np.ndarray) -> Alignment | None:
    """The face that a photo is of: large, and near its middle."""
    middle = complex(*pixels.shape[1::-1]) / 2
    return max(faces, key=lambda face: abs(face.pose.factor) - abs(face.pose.shift - middle) / 2, default=None)


def left_to_right(faces: Sequence[Alignment]) -> list[Alignment]:
    return sorted(faces, key=lambda face: face.pose.shift.real)


def describe_main_face(source: ImageLike | VideoLike, aligner: Aligner, embedding: Embedding | None) -> Stills | None:
    """The features of a photo's main face, or of a few frames of the face that a clip follows."""
    if is_still(source):
        pixels = read_image(source)  # type: ignore[arg-type]
        face = main_face(aligner.search(pixels), pixels)
        return sight(pixels, face, embedding=embedding).stills if face else None
    steps = follow_one(read_frames(source), Tracker(aligner))  # type: ignore[arg-type]
    kept = evenly_spaced((frame.pixels.copy(), face) for frame, face, _ in steps if face)
    return join(sight(*one, embedding=embedding).stills for one in kept) if kept else None


def check_features(recogniser: Recogniser, embedding: Embedding | None, stills: Stills) -> None:
    networks = {"learned": shipped_embedder().network, "embeddings": network_of(embedding)}
    check_networks(recogniser, networks, stills.embeddings.shape[1])


def verify(
    a: ImageLike | VideoLike,
    b: ImageLike | VideoLike,
    *,
    prior: float = 0.5,
    model: PathLike | Recogniser = "recogniser",
    embedding: Embedding | PathLike | None = None,
    aligner: Aligner | PathLike = "default",
) -> Verification:
    """The probability that two photos or clips show one person. Of several faces, the main one counts.

    Args:
        prior: that probability before looking.
        model, embedding: a trained recogniser, and the further features that it was trained with.

    Example:
        >>> pf.verify(pf.demo.portrait(), pf.demo.clip(5)).probability > 0.99
        True
    """
    if not 0 < prior < 1:
        raise ProbfaceError(f"prior is a probability between 0 and 1, not {prior!r}")
    recogniser, embedding = as_recogniser(model), as_embedding(embedding)
    aligner = as_aligner(aligner)
    sides = []
    for source, place in ((a, "the first"), (b, "the second")):
        if stills := describe_main_face(source, aligner, embedding):
            check_features(recogniser, embedding, stills)
            sides.append(stills)
        else:
            label = os.fspath(source) if isinstance(source, str | os.PathLike) else f"{place} input"
            warnings.warn(f"{label}: no face was found, so the answer is the prior", ProbfaceWarning, stacklevel=2)
    evidence = log_bayes_factor(recogniser, *sides) if len(sides) == 2 else 0.0
    settings = {"prior": prior, "recogniser": name_of(model)}
    return Verification(float(expit(logit(prior) + evidence)), evidence, len(sides) == 2, settings)


def identify(
    image: ImageLike,
    gallery: Gallery | PathLike,
    *,
    prior: Prior | None = None,
    model: RecognitionModel | PathLike | None = None,
    seed: Seed = 0,
) -> list[Identification]:
    """Who each face in a photo is, from left to right. Faces are judged apart, so two may get one name.

    Example:
        >>> gallery, stills = pf.demo.cast()
        >>> [face.identity for face in pf.identify(stills["Lookalike A"], gallery)]
        ['Lookalike A']
    """
    model, options = as_model(gallery, model), Options(seed=as_number(seed))
    step = follower(model, options, model.prior(prior))
    pixels = read_image(image)
    faces = left_to_right(as_aligner(model.gallery.aligner).search(pixels))
    lanes = [advance(step, options, None, 0, Seen(0.0, model.gallery.sight(pixels, face))) for face in faces]
    return [
        identification(model.names, lane.belief.probabilities[0], face.box, number)
        for number, (lane, face) in enumerate(zip(lanes, faces, strict=True))
    ]
