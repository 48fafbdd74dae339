"""The shape and pose model of one fit, in NumPyro, so that NUTS can check the conjugate answer."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax.scipy.linalg import block_diag
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array
from numpy.typing import ArrayLike
from numpyro import distributions
from numpyro.infer.util import log_density

from probface.alignment.fit import anchor, linearise
from probface.alignment.local import Responses
from probface.alignment.result import COORDS, DIMS, Alignment
from probface.alignment.updates import FLAT_SD, POSE, SHAPE
from probface.errors import ProbfaceError, check_choice
from probface.inference import wishart
from probface.inference.gaussian import Gaussian, apply, condition, invert, planar_log_density, sqrt2
from probface.inference.nuts import prior_draw, run_nuts
from probface.inference.runtime import check_seed

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from xarray import DataTree

# The share of each map's mass that is spread evenly: a landmark may be hidden, or outside its map.
CLUTTER = 0.01


class _Data(NamedTuple):
    mean: Array
    basis: Array
    pose_sd: Array
    shape_prior: Gaussian
    dof: Array | None  # makes the shape's prior Student-t, with that covariance as its scale
    observed: Gaussian
    responses: Responses | None


def _model(data: _Data) -> Array:
    pose = numpyro.sample("pose", distributions.Normal(0, data.pose_sd).to_event())
    root = jnp.linalg.cholesky(data.shape_prior.covariance)
    prior = (
        distributions.MultivariateNormal(data.shape_prior.mean, scale_tril=root)
        if data.dof is None
        else distributions.MultivariateStudentT(data.dof, data.shape_prior.mean, root)
    )
    offsets = data.basis @ jnp.concatenate([pose, numpyro.sample("shape", prior)])
    if data.responses is None:
        numpyro.factor("observed", planar_log_density(data.observed.mean - offsets, data.observed.covariance).sum())
    else:
        cells = data.responses.to_mesh.inverse()(data.mean + offsets) - data.responses.corners
        maps = data.responses.maps / data.responses.maps.mean((1, 2), keepdims=True)
        read = jax.vmap(lambda one, at: map_coordinates(one, list(at[::-1]), order=1), (2, 0))
        numpyro.factor("maps", jnp.log(jax.vmap(read, (0, None))(maps, cells) + CLUTTER).sum())
    return data.mean + offsets


class ShapeModel:
    """One update of a fit, with its prior and observations held fixed.

    The sites are ``pose`` (q) and ``shape`` (b), in the mesh units of the fitted crop.

    Args:
        face: the fit whose observations are used.
        likelihood: ``"gaussian"`` for the local strategy's observations, or ``"maps"`` for the raw responses.
        prior: ``"pca"``; ``"plug-in"`` for the conjugate belief's expected mean and covariance after the
            fitted shape, as BASM uses; or ``"hierarchical"`` for both summed out, which is Student-t.
        shape_scale: multiplies the shape's prior sd.
        pose_sd: the prior sd of the four pose parameters.
    """

    def __init__(
        self,
        face: Alignment,
        likelihood: str = "gaussian",
        prior: str = "pca",
        shape_scale: float = 1.0,
        pose_sd: ArrayLike = FLAT_SD,
    ) -> None:
        check_choice("likelihood", likelihood, ("gaussian", "maps"))
        check_choice("prior", prior, ("pca", "plug-in", "hierarchical"))
        if not (shape_scale > 0 and np.size(pose_sd) in (1, 4) and np.all(np.asarray(pose_sd) > 0)):
            raise ProbfaceError("shape_scale must be positive, and pose_sd one or four positive numbers")
        self.face, self.likelihood, self.prior = face, likelihood, prior
        mesh = face.trace.model.mesh
        observed, basis = linearise(mesh, jax.tree.map(jnp.asarray, face.trace.fit.observed))
        belief, dof = anchor(mesh, face.trace.settings), None
        if prior == "hierarchical":
            dof, mean, covariance = wishart.predictive(belief)
        else:
            seen = wishart.observe(belief, face.trace.fit.shape) if prior == "plug-in" else belief
            mean, covariance = wishart.expected(seen)
        shape_prior = Gaussian(mean, shape_scale**2 * covariance)
        responses = face.responses if likelihood == "maps" else None
        self.data = _Data(mesh.mean, basis, jnp.ones(4) * np.asarray(pose_sd), shape_prior, dof, observed, responses)

    def __repr__(self) -> str:
        return f"ShapeModel(likelihood={self.likelihood!r}, prior={self.prior!r})"

    def numpyro_model(self) -> Array:
        """Sample ``pose`` and ``shape``, and return the landmarks in image pixels."""
        return numpyro.deterministic("landmarks", self.face.trace.frame(_model(self.data)))

    def log_density(self, pose: ArrayLike, shape: ArrayLike) -> Array:
        return log_density(_model, (self.data,), {}, {"pose": jnp.asarray(pose), "shape": jnp.asarray(shape)})[0]

    def conjugate(self) -> Gaussian:
        """The closed-form posterior of ``(pose, shape)`` on the Gaussian observations."""
        if self.prior == "hierarchical":
            raise ProbfaceError("the hierarchical prior has no closed-form posterior; use sample()")
        data = self.data
        precision = block_diag(jnp.diag(data.pose_sd**-2), invert(data.shape_prior.covariance))
        return jax.device_get(
            condition(jnp.r_[jnp.zeros(4), data.shape_prior.mean], precision, data.basis, data.observed)
        )

    def simulate(self, seed: int = 0) -> dict[str, np.ndarray]:
        """Pose and shape from the prior, their landmarks, and Gaussian observations of those."""
        sites = jax.device_get(prior_draw(_model, self.data, jax.random.key(check_seed(seed))))
        points = self._mesh_points(sites)
        noise = apply(
            sqrt2(np.asarray(self.data.observed.covariance)), np.random.default_rng(seed).normal(size=points.shape)
        )
        return {**sites, "landmarks": self.face.trace.frame(points), "observed": self.face.trace.frame(points + noise)}

    def sample(self, draws: int = 1000, seed: int = 0, chains: int = 4) -> DataTree:
        """Draws by NUTS. The chains start at the conjugate answer, so they explore that mode."""
        from probface.reporting.trees import to_tree

        start = ShapeModel(self.face).conjugate().mean
        run = run_nuts(
            _model, self.data, check_seed(seed), chains, 500, draws, {"pose": start[POSE], "shape": start[SHAPE]}
        )
        groups = {
            "posterior": {**run.draws, "landmarks": self.face.trace.frame(self._mesh_points(run.draws))},
            "sample_stats": {"diverging": run.diverging},
        }
        coords = {**COORDS, "pose_parameter": ["scale", "roll", "x", "y"]}
        return to_tree(groups, DIMS, coords, {"likelihood": self.likelihood, "prior": self.prior, "seed": seed})

    def plot_modes(self, modes: int = 5) -> Figure:
        """The first modes, from two sd below the mean to two above."""
        from probface.reporting.landmarks import plot_modes

        mean, directions, variances, _ = jax.device_get(self.face.trace.model.mesh)
        return plot_modes(
            mean, np.moveaxis(directions * np.sqrt(variances), -1, 0)[:modes], variances / variances.sum()
        )

    def _mesh_points(self, sites: dict[str, Any]) -> np.ndarray:
        parameters = np.concatenate([sites["pose"], sites["shape"]], -1)
        return np.asarray(self.data.mean) + np.tensordot(parameters, np.asarray(self.data.basis), (-1, -1))
