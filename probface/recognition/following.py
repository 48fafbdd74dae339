"""What the two presets share when they follow one face: a pure step from one belief to the next."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Float, PRNGKeyArray, PyTree

from probface.errors import ProbfaceError, check_choice
from probface.inference.sharing import SHARING
from probface.inference.state_space import Frame, StateSpaceModel
from probface.recognition.features import Sighting


class Options(NamedTuple):
    method: str = "smc"
    particles: int | None = None
    resampling: str = "fixed"
    tempered: bool = False
    guided: bool = False
    runs: int = 1
    seed: int = 0

    def check(self) -> None:
        check_choice("method", self.method, ("smc", "mcmc"))
        check_choice("resampling", self.resampling, SHARING)
        if self.method == "mcmc" and (self.tempered or self.guided or self.resampling != "fixed"):
            raise ProbfaceError("tempered, guided and resampling are options of method='smc'")


class Seen(NamedTuple):
    time: float
    sighting: Sighting


class Following(NamedTuple):
    """All that is known of who one face is, after a frame that shows it."""

    seen: Seen
    probabilities: Float[np.ndarray, "runs people+1"]  # the stranger is last
    figures: Float[np.ndarray, "runs 4 people"]  # the fields of ``Figures``
    changed: bool  # whether the person has probably just changed
    filters: PyTree  # the preset's own


# From a key for each run, the belief so far (None at a face's first frame) and a frame.
Step = Callable[[list[PRNGKeyArray], Following | None, Seen], Following]


class Preset(Protocol):
    def particles(self, options: Options) -> int: ...

    def follower(self, model: StateSpaceModel, options: Options, prior: np.ndarray) -> Step: ...

    def frame(self, identity: int, before: Seen | None, now: Seen) -> Frame:
        """One frame of data for the state-space model, given who it shows."""

    def draw(self, belief: Following, run: int, who: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """A state for each of these identities, with ``pose``, ``points`` and the number of its ``particle``."""

    def simulate(
        self, model: StateSpaceModel, identity: int, frames: int, fps: float, seed: int
    ) -> dict[str, PyTree]: ...
