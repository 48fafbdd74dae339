"""The posterior of one face's landmarks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from probface.alignment.fit import Fit, conditional, response_maps
from probface.alignment.local import Responses
from probface.alignment.measurements import SUMMARY, Functions, check_probability, head_offsets, measure, summarise
from probface.alignment.model import AlignmentModel, Settings
from probface.alignment.shape import PointDistribution
from probface.errors import ProbfaceError
from probface.inference import student
from probface.inference.gaussian import mahalanobis, product, sqrt2
from probface.inference.geometry import Similarity, bounding_box, crop_frame, fit_similarity, linear_part
from probface.inference.labels import POSED
from probface.inference.runtime import MAX_DRAWS, check_count, check_total
from probface.inference.seeds import Seed, as_number, generator
from probface.io.images import ImageLike, read_image

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pandas import DataFrame
    from xarray import DataTree

LABELS = POSED.plus({"landmarks": ["landmark", "axis"], "shape": ["mode"], "observed": ["landmark", "axis"]})


class Trace(NamedTuple):
    """What lies behind an alignment."""

    name: str
    model: AlignmentModel
    settings: Settings
    crop: np.ndarray
    frame: Similarity  # from the crop's mesh coordinates to the image
    fits: Fit  # the whole batch's; slicing every field for every face would cost more than the update
    row: int

    @property
    def fit(self) -> Fit:
        return jax.tree.map(lambda part: part[self.row], self.fits)

    @property
    def to_image(self) -> Similarity:
        """From the crop's pixels."""
        return self.frame.after(crop_frame(len(self.crop), self.model.detector.crop_unit).inverse())


@dataclass(frozen=True, eq=False, repr=False)
class Alignment:
    """Where a face's landmarks are: a multivariate Student-t posterior, in image pixels.

    Example:
        >>> [face] = pf.align(pf.demo.portrait())
        >>> face.sample(500)[:, pf.LEFT_EYE].shape
        (500, 6, 2)
        >>> list(face.measurements().loc["yaw"].index)
        ['mean', 'sd', 'lower', 'upper']
    """

    landmarks: np.ndarray
    covariance: np.ndarray
    confidence: float
    pose: Similarity
    trace: Trace

    def __repr__(self) -> str:
        box = ", ".join(f"{value:.0f}" for value in self.box)
        sd = np.sqrt(np.median(np.trace(self.covariance, axis1=1, axis2=2)) / 2)
        return (
            f"Alignment({len(self.landmarks)} landmarks, box=({box}), sd={sd:.2f} px, confidence={self.confidence:.3f})"
        )

    @property
    def box(self) -> np.ndarray:
        """``(x, y, width, height)`` round the landmarks."""
        return bounding_box(self.landmarks)

    @property
    def log_odds(self) -> float:
        """The confidence on a scale that does not saturate."""
        return float(self.trace.fits.log_odds[self.trace.row])

    @property
    def dof(self) -> float:
        """The Student-t's degrees of freedom."""
        return float(self.trace.model.calibration.dof)

    @property
    def settings(self) -> dict[str, object]:
        return {"model": self.trace.name, **self.trace.settings._asdict()}

    @property
    def joint_covariance(self) -> np.ndarray:
        """The covariance of ``landmarks.ravel()``: x0, y0, x1, y1 and so on."""
        root = np.hstack([self.seen_root, self.shared_root])
        return root @ root.T

    @property
    def seen_root(self) -> np.ndarray:
        """A square root of the joint covariance that the conjugate update leaves."""
        fit, to_image = self.trace.fit, self.trace.frame
        root = seen_root(self.trace.model.mesh, fit).reshape(*self.landmarks.shape, -1)
        scale = float(self.trace.model.calibration.seen_share) ** 0.5 * linear_part(np.asarray(to_image.factor))
        return product(scale, root).reshape(self.landmarks.size, -1)

    @property
    def shared_root(self) -> np.ndarray:
        """The same for the error that the landmarks share."""
        calibration = self.trace.model.calibration
        seen = self.trace.frame.covariances(self.trace.fit.seen_covariance)
        shared = self.covariance - float(calibration.seen_share) * seen
        return calibration.joint_root(shared, np.angle(self.pose.factor))

    @property
    def iterations(self) -> np.ndarray:
        """The landmarks at the start and after each iteration on the last crop."""
        fit = self.trace.fit
        return self.trace.frame(fit.path[: fit.iterations + 1])

    @property
    def responses(self) -> Responses:
        """The response maps round the fitted landmarks."""
        return jax.device_get(response_maps(self.trace.model, self.trace.crop, self.trace.fit.landmarks))

    def sample(self, draws: int = 1000, seed: Seed = 0) -> np.ndarray:
        """Joint draws of all landmarks, ``(draws, landmarks, 2)``. Under one seed, other faces' are independent."""
        rng = generator(seed, (self.landmarks, self.covariance))
        draws = check_count("draws", draws, 1, MAX_DRAWS)
        errors = student.sample(np.hstack([self.seen_root, self.shared_root]), self.dof, draws, rng)
        return self.landmarks + errors.reshape(draws, -1, 2)

    def measurements(
        self, functions: Functions | None = None, *, probability: float = 0.9, draws: int = 1000, seed: Seed = 0
    ) -> DataFrame:
        """A row for each measurement, with its ``mean``, ``sd`` and interval from ``lower`` to ``upper``.

        ``functions`` are your own, by name, each from the ``(landmarks, 2)`` points to a number.
        """
        from pandas import DataFrame, Index

        names, summary = self.measure(functions, probability, draws, seed)
        return DataFrame(summary, Index(names, name="measurement"), list(SUMMARY))

    def measure(
        self, functions: Functions | None = None, probability: float = 0.9, draws: int = 1000, seed: Seed = 0
    ) -> tuple[list[str], np.ndarray]:
        """That table's names and numbers."""
        rng = generator(seed, self.landmarks)
        values = measure(self.sample(draws, rng), functions, head_offsets(draws, rng))
        return list(values), summarise(values, probability)

    def contains(self, points: ArrayLike, probability: float = 0.9) -> np.ndarray:
        """Which points lie inside their landmark's credible ellipse."""
        points = np.asarray(points, float)
        if points.shape[-2:] != self.landmarks.shape:
            raise ProbfaceError(f"points need the shape {self.landmarks.shape}, not {points.shape}")
        return mahalanobis(points - self.landmarks, self.covariance) <= self._radius_squared(probability)

    def ellipses(self, probability: float = 0.9) -> np.ndarray:
        """For each landmark, the 2 x 2 matrix that takes the unit circle to its credible ellipse."""
        return sqrt2(self.covariance * self._radius_squared(probability))

    def _radius_squared(self, probability: float) -> float:
        return student.radius_squared(check_probability(probability), self.dof)

    def to_arviz(self, draws: int = 1000, seed: Seed = 0, chains: int = 4) -> DataTree:
        """Independent draws of the landmarks, and of the shape and pose that they imply."""
        from probface.reporting.trees import to_tree

        seed = as_number(seed)
        check_draws(chains, draws, 1, self.landmarks.size)
        landmarks = self.sample(chains * draws, seed).reshape(chains, draws, -1, 2)
        attrs = {**self.settings, "seed": seed, "confidence": self.confidence}
        return to_tree({"posterior": decompose(self.trace.model, landmarks)}, LABELS, attrs)

    def plot(self, ax: Axes | None = None, image: ImageLike | None = None, probability: float = 0.9) -> Axes:
        """Landmarks and credible ellipses, over ``image`` or, on empty axes, over the fitted crop."""
        from probface.reporting import landmarks as plots

        return plots.plot_ellipses(self._backdrop(ax, image), self.landmarks, self.ellipses(probability))

    def plot_iterations(self, ax: Axes | None = None, image: ImageLike | None = None) -> Axes:
        """Each landmark's path from the start to the fit."""
        from probface.reporting import landmarks as plots

        return plots.plot_paths(self._backdrop(ax, image), self.iterations)

    def plot_responses(self) -> Figure:
        """Every landmark's response map, with the fitted position."""
        from probface.reporting import landmarks as plots

        responses = self.responses
        fitted = responses.to_mesh.inverse()(self.trace.fit.landmarks) - responses.corners
        return plots.plot_maps(np.asarray(responses.maps).mean(0), fitted)

    def _backdrop(self, ax: Axes | None, image: ImageLike | None) -> Axes:
        from probface.reporting import landmarks as plots

        if image is not None:
            return plots.show_image(ax, read_image(image))
        if ax is not None and ax.images:
            return ax
        return plots.show_image(ax, self.trace.crop, self.trace.to_image.matrix)


def seen_root(mesh: PointDistribution, fit: Fit) -> np.ndarray:
    """A square root of the seen landmarks' joint covariance, in the crop's mesh coordinates."""
    _, basis, own = (np.asarray(part, float) for part in conditional(mesh, fit.observed))
    variances, directions = np.linalg.eigh(np.asarray(fit.parameter_covariance, float))
    within = basis.reshape(-1, len(variances)) @ (directions * np.sqrt(np.maximum(variances, 0)))
    apart = sqrt2(own)[:, :, None] * np.eye(len(own))[:, None, :, None]
    return np.hstack([within, apart.reshape(len(within), -1)])


def check_draws(chains: int, draws: int, frames: int, size: int) -> None:
    check_count("chains", chains, 1, MAX_DRAWS)
    check_count("draws", draws, 1, MAX_DRAWS // chains)
    check_total(f"{chains:,} chains of {draws:,} draws over {frames:,} frames", chains * draws * frames * size)


def decompose(model: AlignmentModel, landmarks: np.ndarray) -> dict[str, np.ndarray]:
    """Landmarks with their pose, and their shape in standard deviations of each mode."""
    mean, modes, variances, _ = (np.asarray(part, float) for part in model.mesh)
    with np.errstate(invalid="ignore"):  # a track has no landmarks where it found no face
        pose = fit_similarity(mean, landmarks)
        shape = np.tensordot(pose.inverse()(landmarks) - mean, modes) / np.sqrt(variances)
    return {"landmarks": landmarks, "shape": shape, "pose": pose.parameters}
