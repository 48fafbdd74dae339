"""What the default preset learns from other people, and its file. All of it is aggregates."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import expit

from probface.errors import ProbfaceError
from probface.inference.geometry import unit
from probface.io import archive
from probface.io.files import PathLike
from probface.recognition import gabor
from probface.recognition.features import Stills
from probface.recognition.identity.likelihood import Variances
from probface.recognition.look import as_waves

Vectors = tuple[Float[np.ndarray, "... size"], ...]  # one for each block


class Whitening(NamedTuple):
    """From raw jets to vectors in which people differ more than pictures of one person do."""

    centre: Float[np.ndarray, "points 80"]
    whitening: Float[np.ndarray, "points 80 80"]
    nuisance: Float[np.ndarray, "directions points*80"]  # what many faces share, such as pose and light

    def whiten(self, jets: Float[np.ndarray, "stills points resolutions 16"]) -> Float[np.ndarray, "stills points*80"]:
        by_point = (directions(jets) - self.centre).swapaxes(0, 1) @ self.whitening
        return unit(by_point).swapaxes(0, 1).reshape(len(jets), -1)

    def __call__(
        self, jets: Float[np.ndarray, "stills points resolutions 16"]
    ) -> Float[np.ndarray, "stills points*80"]:
        white = self.whiten(jets)
        rest = white - white @ self.nuisance.T @ self.nuisance
        return unit(rest.reshape(len(jets), len(self.centre), -1)).reshape(len(jets), -1)


class Flaws(NamedTuple):
    """Kinds of poor picture, such as profiles, each of which a network pushes along a few directions of its own.

    Along those such a picture's noise is taken to be endless. A clear picture keeps them, since they tell people apart.
    """

    signs: Float[np.ndarray, "kinds covariates+1"]  # a flaw's log-odds are linear in the quality covariates
    directions: Float[np.ndarray, "kinds directions size"]

    def remove(self, vectors: Float[np.ndarray, "stills size"], quality: np.ndarray) -> np.ndarray:
        chances = expit(quality @ self.signs[:, :-1].T + self.signs[:, -1])
        for chance, directions in zip(chances.T, self.directions, strict=True):
            vectors = vectors - chance[:, None] * (vectors @ directions.T) @ directions
        return vectors


class Recogniser(NamedTuple):
    """Its blocks are some of these fields of ``Stills``: ``learned``, ``jets``, ``embeddings`` and ``look``."""

    whitening: Whitening
    centres: dict[str, np.ndarray]  # by block
    maps: dict[str, np.ndarray]  # square matrices that follow the centring, for the blocks that have one
    flaws: dict[str, Flaws]  # likewise
    frequencies: np.ndarray  # of the look's waves
    variances: Variances
    networks: dict[str, str | None]  # the weights that a block was fitted for

    def raw(self, block: str, stills: Stills) -> np.ndarray:
        if block == "look":
            return as_waves(stills.look, self.frequencies)
        return self.whitening(stills.jets) if block == "jets" else getattr(stills, block)

    def direction(self, block: str, stills: Stills) -> np.ndarray:
        """Unit vectors; zeros where a still lacks the block."""
        raw = self.raw(block, stills)
        vectors = unit(raw) - self.centres[block]
        if block in self.maps:
            vectors = vectors @ self.maps[block]
        if block in self.flaws:
            vectors = self.flaws[block].remove(vectors, stills.quality)
        return unit(vectors) * raw.any(1, keepdims=True)

    def directions(self, stills: Stills) -> Vectors:
        return tuple(self.direction(block, stills) for block in self.centres)

    def features(self, stills: Stills) -> tuple[Vectors, Float[np.ndarray, "stills blocks"]]:
        """Vectors as long as the model expects of pictures so poor, and the variance that this adds."""
        poor = self.variances.poor(stills.quality).astype(np.float32)
        lengths = np.sqrt(1 + poor).T[..., None]
        return tuple(own * length for own, length in zip(self.directions(stills), lengths, strict=True)), poor

    @property
    def embedding_size(self) -> int:
        return len(self.centres.get("embeddings", ()))


def directions(jets: np.ndarray) -> np.ndarray:
    """Jets as flat vectors in which every resolution counts alike."""
    return unit(jets).reshape(*jets.shape[:-2], -1)


def save_recogniser(path: PathLike, recogniser: Recogniser, recipe: Mapping[str, object]) -> None:
    arrays = recogniser.whitening._asdict() | archive.nest("variances", recogniser.variances._asdict())
    arrays |= archive.nest("centres", recogniser.centres) | archive.nest("maps", recogniser.maps)
    for block, flaws in recogniser.flaws.items():
        arrays |= archive.nest(f"flaws/{block}", flaws._asdict())
    arrays["frequencies"] = recogniser.frequencies
    metadata = {"features": gabor.FEATURES, "blocks": list(recogniser.centres), "networks": recogniser.networks}
    archive.save(path, "recogniser", arrays, {**metadata, "recipe": recipe})


def load_recogniser(model: PathLike) -> Recogniser:
    with archive.load(archive.locate(model), "recogniser") as (arrays, metadata):
        gabor.check_features(model, metadata["features"])
        whitening = Whitening(*(arrays[field] for field in Whitening._fields))
        if metadata["format_version"] < 3:
            return _from_calibration(whitening, arrays["calibration"], int(arrays["embedding_size"]))
        centres = {block: arrays[f"centres/{block}"] for block in metadata["blocks"]}
        variances = Variances(**archive.unnest("variances", arrays))
        maps = archive.unnest("maps", arrays)
        flaws = {block: Flaws(**archive.unnest(f"flaws/{block}", arrays)) for block in maps}
        return Recogniser(whitening, centres, maps, flaws, arrays["frequencies"], variances, metadata["networks"])


@cache
def shipped_recogniser() -> Recogniser:
    return load_recogniser("recogniser")


def as_recogniser(recogniser: Recogniser | PathLike) -> Recogniser:
    if isinstance(recogniser, Recogniser):
        return recogniser
    return shipped_recogniser() if recogniser == "recogniser" else load_recogniser(recogniser)


def name_of(recogniser: Recogniser | PathLike) -> str:
    """What a result's settings call it."""
    return "unsaved" if isinstance(recogniser, Recogniser) else str(recogniser)


def check_networks(recogniser: Recogniser, networks: Mapping[str, str | None], embedding_size: int) -> None:
    if embedding_size != recogniser.embedding_size:
        raise ProbfaceError(
            f"the embeddings have {embedding_size} numbers, but the recogniser was fitted for "
            f"{recogniser.embedding_size}; train one with the same embedding function"
        )
    for block, fitted in recogniser.networks.items():
        if fitted and networks.get(block) not in (None, fitted):
            raise ProbfaceError(f"the recogniser was fitted for the network '{fitted}', not '{networks[block]}'")


# Formats 1 and 2 hold log-odds that are linear in a score of the jets, which was about this at these cosines.
COSINES, SCORES = np.array([0, 0.58, 1]), np.array([28, 163, 361])


def _from_calibration(whitening: Whitening, calibration: np.ndarray, embedding_size: int) -> Recogniser:
    """The variances, of one kind of setting, that give a pair of stills the log-odds of an older calibration.

    With a share ``r`` for the person, a block's log-odds are ``dof r / (1 - r^2)`` times its cosine less a threshold.
    """
    from scipy.optimize import brentq

    on_score, on_embedding, offset = calibration
    sizes = {"jets": whitening.centre.size} | ({"embeddings": embedding_size} if embedding_size else {})
    on_score, on_embedding = max(on_score, 1e-6), max(on_embedding, 1e-6)
    threshold = np.interp(0, on_score * SCORES + on_embedding * COSINES + offset, COSINES).clip(0.01, 0.98)
    score_slope = (np.diff(SCORES) / np.diff(COSINES))[int(threshold > COSINES[1])]
    slopes = np.array([on_score * score_slope, on_embedding][: len(sizes)])
    share = brentq(lambda r: r + (1 - r**2) * np.log1p(-(r**2)) / (2 * r) - threshold, 1e-3, 1 - 1e-6)
    # It had no model of quality. The shipped one for jets serves, set so that a clear picture keeps its odds.
    shipped = shipped_recogniser()
    quality = np.append(shipped.variances.quality[list(shipped.centres).index("jets"), :-1], np.float32(-5))
    variances = Variances(
        dof=slopes * (1 - share**2) / share,
        shares=np.tile([0, share, 1 - share], (1, len(sizes), 1)),
        common=np.zeros((1, len(sizes))),
        log_kinds=np.zeros(1),
        quality=np.tile(quality, (len(sizes), 1)),
        moving=np.full(len(sizes), 0.2),
    )
    centres = {block: np.zeros(size, np.float32) for block, size in sizes.items()}
    return Recogniser(
        whitening, centres, {}, {}, np.zeros(0), Variances(*(part.astype(np.float32) for part in variances)), {}
    )
