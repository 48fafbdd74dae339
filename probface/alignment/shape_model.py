"""The shape and pose model of one fit, so that NUTS and tempered SMC can check the conjugate answer."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax.scipy.linalg import block_diag
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, Float
from numpy.typing import ArrayLike
from numpyro.distributions import Gamma, MultivariateNormal, MultivariateStudentT, Normal

from probface.alignment.fit import anchor, linearise
from probface.alignment.local import Responses
from probface.alignment.result import LABELS, Alignment
from probface.alignment.updates import FLAT_SD, POSE, SHAPE
from probface.errors import ProbfaceError, check_choice
from probface.inference import wishart
from probface.inference.arrays import Numbers
from probface.inference.distributions import Simulator
from probface.inference.gaussian import Gaussian, apply, condition, inverse2, invert, planar_log_density, sqrt2
from probface.inference.geometry import linear_part
from probface.inference.labels import Labels
from probface.inference.seeds import Seed, generator
from probface.inference.state_space import Law, State, StateSpaceModel, frame_at
from probface.sampling import mcmc, smc

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from xarray import DataTree

# The share of each map's mass that is spread evenly: a landmark may be hidden, or outside its map.
CLUTTER = 0.01
GROUPS = ("prior", "posterior")


class Photo(NamedTuple):
    """The model's one frame, in the image's pixels: ``landmarks = origin + basis (pose, shape)``."""

    origin: Float[Numbers, "landmarks 2"]
    basis: Float[Numbers, "landmarks 2 parameters"]
    pose_prior: Gaussian
    shape_prior: Gaussian
    dof: Numbers | None  # makes the shape's prior Student-t, with that covariance as its scale
    observed: Float[Numbers, "landmarks 2"]
    noise: Float[Numbers, "landmarks 2 2"]
    responses: Responses | None  # with ``to_mesh`` leading to the image

    @property
    def labels(self) -> Labels:
        return LABELS


def landmarks_of(state: dict[str, Numbers], photo: Photo) -> Numbers:
    xp = state["pose"].__array_namespace__()
    parameters = xp.concatenate([state["pose"] - photo.pose_prior.mean, state["shape"]], -1)
    return photo.origin + xp.tensordot(parameters, photo.basis, (-1, -1))


def _prior(photo: Photo) -> Law:
    if photo.dof is None:
        return {"pose": MultivariateNormal(*photo.pose_prior), "shape": MultivariateNormal(*photo.shape_prior)}
    mean, scale = photo.shape_prior
    shape = MultivariateStudentT(photo.dof, mean, jnp.linalg.cholesky(scale))
    return {"pose": MultivariateNormal(*photo.pose_prior), "shape": shape}


def _log_likelihood(state: State, photo: Photo) -> Array:
    points = landmarks_of(state, photo)
    if photo.responses is None:
        return planar_log_density(photo.observed - points, photo.noise).sum()
    cells = photo.responses.to_mesh.inverse()(points) - photo.responses.corners
    maps = photo.responses.maps / photo.responses.maps.mean((1, 2), keepdims=True)
    read = jax.vmap(lambda one, at: map_coordinates(one, list(at[::-1]), order=1), (2, 0))
    return jnp.log(jax.vmap(read, (0, None))(maps, cells) + CLUTTER).sum()


def _observe(state: State, photo: Photo) -> Law:
    points = landmarks_of(state, photo)
    return {"observed": Simulator(lambda key: points + apply(sqrt2(photo.noise), jax.random.normal(key, points.shape)))}


# A photo is a clip of one frame, so the transition is never taken.
GAUSSIAN = StateSpaceModel(_prior, lambda state, photo: _prior(photo), _log_likelihood, observe=_observe)
MAPS = GAUSSIAN._replace(observe=None)


class ShapeModel:
    """The model behind a fit, with its prior and observations held fixed. Its landmarks are ``face.sample()``'s.

    The sites are ``pose`` (x, y, size and roll in the image) and ``shape`` (b, in mesh units).

    Args:
        face: the fit whose observations are used.
        likelihood: ``"gaussian"`` for the local strategy's observations, or ``"maps"`` for the raw responses.
        prior: ``"pca"``; ``"plug-in"`` for the conjugate belief's expected mean and covariance after the
            fitted shape, as BASM uses; or ``"hierarchical"`` for both summed out, which is Student-t.
        shape_scale: multiplies the shape's prior sd.
        pose_sd: the prior sd of the scale, roll, x and y round the crop's, as shares of the face's size.

    Attributes:
        state_space, data: the same model for ``smc`` and ``mcmc``, and its one frame.

    Example:
        >>> shape = pf.ShapeModel(pf.align(pf.demo.portrait())[0])
        >>> shape.conjugate().mean.shape  # four for the pose, then the modes
        (44,)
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
        belief, dof = anchor(face.trace.model.mesh, face.trace.settings), None
        if prior == "hierarchical":
            dof, mean, covariance = wishart.predictive(belief)
        else:
            seen = wishart.observe(belief, jnp.asarray(face.trace.fit.shape)) if prior == "plug-in" else belief
            mean, covariance = wishart.expected(seen)
        photo = _photo(face, np.ones(4) * np.asarray(pose_sd), Gaussian(mean, shape_scale**2 * covariance))
        responses = face.responses if likelihood == "maps" else None
        if responses is not None:
            responses = responses._replace(to_mesh=face.trace.frame.after(responses.to_mesh))
        self.photo = jax.tree.map(np.asarray, photo._replace(dof=dof, responses=responses))
        self.data = frame_at(self.photo, None)
        self.state_space = MAPS if likelihood == "maps" else GAUSSIAN

    def __repr__(self) -> str:
        return f"ShapeModel(likelihood={self.likelihood!r}, prior={self.prior!r})"

    def numpyro_model(self) -> Array:
        """Sample ``pose`` and ``shape``, then the errors that they leave, and return the landmarks in image pixels."""
        photo = jax.tree.map(jnp.asarray, self.photo)
        state = {name: numpyro.sample(name, own) for name, own in self.state_space.initial(photo).items()}
        numpyro.factor("observed", self.state_space.log_likelihood(state, photo))
        errors = numpyro.sample("errors", Normal().expand([2, *photo.origin.shape]).to_event())
        precision = numpyro.sample("error_precision", Gamma(self.face.dof / 2, self.face.dof / 2 - 1))
        return numpyro.deterministic("landmarks", self._landmarks(state, errors, precision, photo.observed))

    def _landmarks(self, state: dict[str, Numbers], errors: Numbers, precision: Numbers, observed: Numbers) -> Numbers:
        """From pose and shape, standard normal ``errors`` for the residual and the shared error, and its precision."""
        subspace = landmarks_of(state, self.photo)
        residual = np.asarray(self.face.trace.model.mesh.residual_variance)[:, None, None]
        variance = residual * abs(self.face.trace.frame.factor) ** 2
        gain = variance * inverse2(self.photo.noise)
        seen = subspace + apply(gain, observed - subspace)
        seen += apply(sqrt2(variance * (np.eye(2) - gain)), errors[..., 0, :, :])
        shared = errors[..., 1, :, :].reshape(*precision.shape, -1) @ self.face.shared_root.T
        return seen + (shared / precision[..., None] ** 0.5).reshape(seen.shape)

    def _draw_landmarks(self, state: dict[str, Numbers], observed: Numbers, rng: np.random.Generator) -> Numbers:
        """Given pose and shape the errors have a closed form, so no sampler has to carry them."""
        batch = state["pose"].shape[:-1]
        errors = rng.standard_normal((*batch, 2, *self.photo.origin.shape))
        precision = np.asarray(rng.chisquare(self.face.dof, batch) / (self.face.dof - 2))
        return self._landmarks(state, errors, precision, observed)

    def log_density(self, pose: ArrayLike, shape: ArrayLike) -> Array:
        path = {"pose": jnp.asarray(pose)[None], "shape": jnp.asarray(shape)[None]}
        return self.state_space.log_density(path, jax.tree.map(jnp.asarray, self.data))

    def conjugate(self) -> Gaussian:
        """The closed-form posterior of ``(pose, shape)`` on the Gaussian observations."""
        if self.prior == "hierarchical":
            raise ProbfaceError("the hierarchical prior has no closed-form posterior; use sample()")
        photo = jax.tree.map(jnp.asarray, self.photo)
        precision = block_diag(invert(photo.pose_prior.covariance), invert(photo.shape_prior.covariance))
        start = jnp.r_[jnp.zeros(4), photo.shape_prior.mean]
        mean, covariance = condition(
            start, precision, photo.basis, Gaussian(photo.observed - photo.origin, photo.noise)
        )
        return jax.device_get(Gaussian(mean.at[POSE].add(photo.pose_prior.mean), covariance))

    def simulate(self, seed: Seed = 0) -> dict[str, Numbers]:
        """Pose and shape from the prior, their ``landmarks``, ``observed`` points, and ``data`` that holds those."""
        path, data = GAUSSIAN.simulate(self.data._replace(responses=None), seed)
        state = frame_at(path, 0)
        landmarks = self._draw_landmarks(state, data.observed[0], generator(seed, state))
        return {**state, "landmarks": landmarks, "observed": data.observed[0], "data": data}

    def sample(self, draws: int = 1000, seed: Seed = 0, chains: int = 4, method: str = "nuts") -> DataTree:
        """Draws by ``"nuts"``, or by ``"smc"``: tempering ``draws`` particles, in one run for each chain.

        NUTS starts at the conjugate answer, so it explores that mode.
        """
        check_choice("method", method, ("nuts", "smc"))
        if method == "smc":
            run = smc(
                self.state_space, self.data, particles=draws, runs=chains, seed=seed, method="tempered", draws=draws
            )
            tree = run.to_arviz()
        else:
            best = ShapeModel(self.face).conjugate().mean[None]
            start = {"pose": best[:, POSE], "shape": best[:, SHAPE]}
            tree = mcmc(self.state_space, self.data, draws=draws, chains=chains, seed=seed, start=start).to_arviz()
        tree = tree.isel(frame=0, drop=True)
        prior, posterior = ({name: np.asarray(tree[group][name]) for name in ("pose", "shape")} for group in GROUPS)
        rng = generator(seed, posterior)
        # Before any observation, the residual has its prior: that of observations which the model itself gives.
        noise = apply(
            sqrt2(self.photo.noise), rng.standard_normal((*prior["pose"].shape[:2], *self.photo.origin.shape))
        )
        observations = landmarks_of(prior, self.photo) + noise, self.photo.observed
        for group, sites, observed in zip(GROUPS, (prior, posterior), observations, strict=True):
            landmarks = ("chain", "draw", "landmark", "axis"), self._draw_landmarks(sites, observed, rng)
            tree[group] = tree[group].to_dataset().assign(landmarks=landmarks).assign_coords(axis=["x", "y"])
        if self.likelihood == "gaussian":
            # One term a landmark, so that leave-one-out has points to leave out.
            errors = self.photo.observed - landmarks_of(posterior, self.photo)
            pointwise = ("chain", "draw", "landmark"), np.asarray(planar_log_density(errors, self.photo.noise))
            tree["log_likelihood"] = tree["log_likelihood"].to_dataset().assign(observed=pointwise)
        tree.attrs |= {"likelihood": self.likelihood, "prior": self.prior}
        return tree

    def plot_modes(self, modes: int = 5) -> Figure:
        """The first modes, from two sd below the mean to two above."""
        from probface.reporting.landmarks import plot_modes

        mean, directions, variances, _ = jax.device_get(self.face.trace.model.mesh)
        displacements = np.moveaxis(directions * np.sqrt(variances), -1, 0)
        return plot_modes(mean, displacements[:modes], variances / variances.sum())


def _photo(face: Alignment, pose_sd: np.ndarray, shape_prior: Gaussian) -> Photo:
    """The update's linear model, carried from the crop to the image. Size and roll are linear about the fit's."""
    mesh, to_image = face.trace.model.mesh, face.trace.frame
    seen = jax.tree.map(jnp.asarray, face.trace.fit.observed)
    offsets, basis = jax.device_get(linearise(mesh, seen))
    basis = linear_part(np.asarray(to_image.factor)) @ basis

    relative, size = to_image.factor / face.pose.factor, abs(face.pose.factor)
    to_pose = np.zeros((4, 4))
    to_pose[:2, 2:] = linear_part(np.asarray(to_image.factor))
    to_pose[2:, :2] = np.array([[size], [1]]) * linear_part(np.asarray(relative))
    centre = [
        to_image.shift.real,
        to_image.shift.imag,
        size * relative.real,
        np.angle(face.pose.factor) + relative.imag,
    ]
    pose_prior = Gaussian(jnp.array(centre), jnp.asarray(to_pose * pose_sd**2 @ to_pose.T))
    basis[..., POSE] = basis[..., POSE] @ np.linalg.inv(to_pose)

    origin, observed = to_image(np.asarray(mesh.mean)), to_image(np.asarray(seen.mean))
    return Photo(origin, basis, pose_prior, shape_prior, None, observed, to_image.covariances(offsets.covariance), None)
