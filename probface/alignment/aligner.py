"""Aligning faces in images: from a box, or from the face finder."""

from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from probface.alignment.boxes import boxed_groups
from probface.alignment.fit import Memory
from probface.alignment.local import STRATEGIES
from probface.alignment.model import AlignmentModel, Settings, load_model
from probface.alignment.mosse import Mosse
from probface.alignment.passes import LOOSE, Fitter, fit_poses
from probface.alignment.result import Alignment
from probface.alignment.search import search
from probface.alignment.updates import METHODS
from probface.detection.finder import SMALLEST_FACE, load_finder
from probface.errors import ProbfaceError, check_choice
from probface.inference.geometry import Similarity, box_pose
from probface.inference.runtime import check_process
from probface.io.files import PathLike
from probface.io.images import ImageLike, read_image

# Where the landmarks lie in a user's box: between a box round them and a detector's, which takes in the forehead.
IN_BOX = Similarity(0.97 + 0j, 0.06j)


class Aligner:
    """Fits a shape model to faces.

    Args:
        model: ``"default"``, ``"accurate"``, ``"paper"`` or the path of a trained model.
        method: the global update; see ``probface.alignment.updates.METHODS``.
        local: the local strategy: ``"wpr"``, ``"gr"``, ``"kde"``, ``"kde-h"`` or ``"gmm3"``.
        detectors: which of a MOSSE model's detectors to fuse, such as ``["intensity"]``.
        finder: the path of a trained face finder, in place of the shipped one.
        smallest_face: the smallest face to look for, in pixels from brow to chin. Halving it quadruples the search.

    Example:
        >>> aligner = pf.Aligner(smallest_face=80)
        >>> aligner.fit(pf.demo.portrait(), box=(170, 150, 180, 180)).confidence > 0.9
        True
    """

    def __init__(
        self,
        model: PathLike | tuple[AlignmentModel, Settings] = "default",
        *,
        method: str | None = None,
        local: str | None = None,
        detectors: Sequence[str] | None = None,
        finder: PathLike = "finder",
        smallest_face: float = SMALLEST_FACE,
    ) -> None:
        check_process()
        if not 10 <= smallest_face <= 10_000:
            raise ProbfaceError(f"smallest_face is a number of pixels from 10 to 10,000, not {smallest_face!r}")
        self.smallest_face = float(smallest_face)
        self.model, settings = model if isinstance(model, tuple) else load_model(model)
        self.name = "unsaved" if isinstance(model, tuple) else str(model)
        calibrated = self.model, settings
        self.settings = _choose(settings, method, local)
        if detectors is not None:
            if not isinstance(self.model.detector, Mosse):
                raise ProbfaceError("detectors= needs a model with MOSSE detectors, such as 'paper'")
            self.model = self.model._replace(detector=self.model.detector.select(tuple(detectors)))
        self._calibrated = None if self.settings == settings and detectors is None else calibrated
        self._finder = load_finder(finder)

    def __repr__(self) -> str:
        return f"Aligner({self.name!r}, method={self.settings.method!r}, local={self.settings.local!r})"

    def align(self, image: ImageLike) -> list[Alignment]:
        """Every face in the image, most confident first."""
        return self.search(read_image(image))

    def fit(self, image: ImageLike, box: ArrayLike) -> Alignment:
        """Fit the face in ``box = (x, y, width, height)``. Without one there, ``confidence`` is low."""
        return self.fit_batch([image], [box])[0]

    def fit_batch(self, images: Iterable[ImageLike], boxes: Iterable[ArrayLike]) -> list[Alignment]:
        """Fit one box in each image."""
        in_box = IN_BOX.after(self.model.start)
        faces: list[Alignment] = []
        for group, checked in boxed_groups(images, boxes):
            poses = box_pose(checked).after(in_box)
            faces += fit_poses(self.fitter, group, poses, tolerance=LOOSE)
        return faces

    def search(self, pixels: np.ndarray, known: Sequence[Alignment] = ()) -> list[Alignment]:
        """The faces that the finder proposes and the fit confirms, other than those known."""
        return search(self.fitter, self._finder, pixels, known, self.smallest_face)

    def fit_poses(
        self, images: Sequence[np.ndarray], poses: Similarity, memories: Sequence[Memory] | None = None
    ) -> list[Alignment]:
        """Fit decoded images from starting poses of the mesh, cutting again where a start was poor."""
        return fit_poses(self.fitter, images, poses, memories)

    @property
    def fitter(self) -> Fitter:
        return Fitter(self.name, self.model, self.settings, self._calibrated)


def _choose(trained: Settings, method: str | None, local: str | None) -> Settings:
    """A model's settings with the user's choices in place of its own."""
    method = trained.method if method is None else method
    check_choice("method", method, METHODS)
    local = local or METHODS[method].local or trained.local
    check_choice("local", local, STRATEGIES)
    if (method, local) == (trained.method, trained.local):
        return trained
    # Mean-shift climbs from the current estimate, so it cannot finish in one step.
    return trained._replace(method=method, local=local, iterations=20)


@cache
def _shipped(name: str) -> Aligner:
    return Aligner(name)


def as_aligner(aligner: Aligner | PathLike) -> Aligner:
    if isinstance(aligner, Aligner):
        return aligner
    return _shipped(aligner) if aligner in ("default", "accurate", "paper") else Aligner(aligner)


def align(image: ImageLike, model: Aligner | PathLike = "default") -> list[Alignment]:
    """Every face in the image, most confident first; an empty list if there is none.

    Example:
        >>> [face] = pf.align(pf.demo.portrait())
        >>> face.landmarks.shape
        (68, 2)
    """
    return as_aligner(model).align(image)
