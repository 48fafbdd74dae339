"""Who one face is, and who is in one frame."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from probface.io.names import show_name


class Identification(NamedTuple):
    """``identity`` is the most probable name, or None for an unknown person."""

    identity: str | None
    probabilities: dict[str, float]
    unknown: float
    box: np.ndarray  # (x, y, width, height)
    track: int  # which of the faces on screen

    def __repr__(self) -> str:
        box = ", ".join(f"{value:.0f}" for value in self.box)
        return f"Identification({describe(self.identity, self.probabilities, self.unknown)}, box=({box}))"

    @property
    def probability(self) -> float:
        """Of ``identity``."""
        return self.unknown if self.identity is None else self.probabilities[self.identity]

    def __str__(self) -> str:
        box = ",".join(f"{value:.0f}" for value in self.box)
        return f"face {self.track} at {box}  {self.probability:.4f}  {show_name(self.identity)}"


class Belief(NamedTuple):
    """Everyone in one frame. ``identity``, ``probabilities`` and ``unknown`` are those of the first face."""

    frame: int
    time: float
    faces: list[Identification]

    @property
    def found(self) -> bool:
        return bool(self.faces)

    @property
    def identity(self) -> str | None:
        return self.faces[0].identity if self.faces else None

    @property
    def probabilities(self) -> dict[str, float]:
        return self.faces[0].probabilities if self.faces else {}

    @property
    def unknown(self) -> float:
        return self.faces[0].unknown if self.faces else 1.0


def identification(names: list[str], probabilities: np.ndarray, box: np.ndarray, track: int) -> Identification:
    """From the probability of each name and, last, of nobody enrolled."""
    *named, unknown = probabilities.tolist()
    return Identification(
        [*names, None][probabilities.argmax()], dict(zip(names, named, strict=True)), unknown, box, track
    )


def describe(identity: str | None, probabilities: dict[str, float], unknown: float) -> str:
    best = ", ".join(f"{name!r}: {probability:.3f}" for name, probability in Counter(probabilities).most_common(3))
    return f"identity={identity!r}, {{{best}}}, unknown={unknown:.3f}"
