"""The jitted fit: response maps, a local strategy and a global update, until the shape settles."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from probface.alignment import local
from probface.alignment.model import AlignmentModel, Settings
from probface.alignment.shape import PointDistribution
from probface.alignment.updates import METHODS, SHAPE, Estimate, first_estimate
from probface.inference import gaussian, wishart
from probface.inference.gaussian import Gaussian, isotropic
from probface.inference.geometry import Similarity, fit_similarity, linear_part
from probface.inference.runtime import compiled
from probface.inference.wishart import NormalInverseWishart

# The fit has settled once the landmarks move less than this, in mesh units.
TOLERANCE = 2.5e-3


class Memory(NamedTuple):
    """What one frame's fit hands to the next."""

    shape: Float[Array, " modes"]
    belief: NormalInverseWishart
    keep: Float[Array, ""]  # the share of the belief that outlasts the time between them


class Fit(NamedTuple):
    """One face's fit, in the mesh coordinates of its crop."""

    landmarks: Float[Array, "landmarks 2"]
    covariance: Float[Array, "landmarks 2 2"]
    seen_covariance: Float[Array, "landmarks 2 2"]  # without the shared error
    parameter_covariance: Float[Array, "parameters parameters"]
    pose: Similarity
    shape: Float[Array, " modes"]
    observed: Gaussian
    symptoms: Float[Array, " 3"]
    log_odds: Float[Array, ""]
    confidence: Float[Array, ""]
    path: Float[Array, "steps landmarks 2"]
    iterations: Array
    memory: Memory | None


class _Loop(NamedTuple):
    estimate: Estimate
    observed: Gaussian
    peaks: Array
    path: Array
    iterations: Array


def anchor(mesh: PointDistribution, settings: Settings) -> NormalInverseWishart:
    """The belief about shapes before any are seen: it expects the PCA prior."""
    return wishart.anchored(jnp.zeros_like(mesh.variances), mesh.variances, settings.mean_count, settings.scatter_count)


def linearise(mesh: PointDistribution, observed: Gaussian) -> tuple[Gaussian, Array]:
    """The observation of ``Psi q + Phi b``, with the residual summed out, and that basis."""
    turn = linear_part(fit_similarity(mesh.mean, observed.mean).factor)
    noise = observed.covariance + isotropic(mesh.residual_variance)
    return Gaussian(observed.mean - mesh.mean, noise), mesh.basis(turn)


class Conditional(NamedTuple):
    """Given the observation and ``(q, b)``, each seen landmark is ``N(origin + basis (q, b), covariance)``."""

    origin: Float[Array, "landmarks 2"]
    basis: Float[Array, "landmarks 2 parameters"]
    covariance: Float[Array, "landmarks 2 2"]


def _conditional(mesh: PointDistribution, observed: Gaussian) -> Conditional:
    """The subspace's answer, moved by the residual that the observation supports."""
    offset, basis = linearise(mesh, observed)
    gain = mesh.residual_variance[:, None, None] * gaussian.inverse2(offset.covariance)
    rest = jnp.eye(2) - gain
    origin = mesh.mean + gaussian.apply(gain, offset.mean)
    return Conditional(origin, gaussian.product(rest, basis), mesh.residual_variance[:, None, None] * rest)


conditional = compiled()(_conditional)


def landmark_posterior(mesh: PointDistribution, observed: Gaussian, parameters: Gaussian) -> Gaussian:
    """Each seen landmark's posterior."""
    origin, basis, covariance = _conditional(mesh, observed)
    within = ((basis @ parameters.covariance)[:, :, None] * basis[:, None]).sum(-1)
    return Gaussian(origin + basis @ parameters.mean, within + covariance)


def _symptoms(observed: Gaussian, peaks: Array, landmarks: Array, turn: Array) -> Float[Array, " 3"]:
    """Without a face the maps are wide and low, and no plausible shape agrees with them."""
    width = gaussian.determinant2(observed.covariance) / gaussian.determinant2(turn) ** 2
    height = peaks + 1e-6
    disagreement = 1 + gaussian.mahalanobis(observed.mean - landmarks, observed.covariance)
    return jnp.log(jnp.stack([width, height, disagreement])).mean(1)


def _fit_one(
    model: AlignmentModel, settings: Settings, prepared: PyTree, memory: Memory | None, start: Array | None
) -> Fit:
    # A loop must keep its types, and in JAX's 64-bit mode a step widens whatever starts in single precision.
    mesh, memory = jax.tree.map(lambda part: part.astype(float), (model.mesh, memory))
    method = METHODS[settings.method]
    shape, belief = jnp.zeros_like(mesh.variances), anchor(mesh, settings)
    if memory is not None:
        shape, belief = memory.shape, wishart.forget(memory.belief, belief, memory.keep)

    def iterate(loop: _Loop) -> _Loop:
        current = loop.path[loop.iterations]
        responses = model.detector.respond(prepared, fit_similarity(mesh.mean, current), current)
        mean, covariance = local.observe_landmarks(responses, settings.local, current, loop.iterations)
        observed = Gaussian(mean, settings.noise_scale * covariance)
        estimate = method.update(loop.estimate, *linearise(mesh, observed), mesh)
        landmarks = landmark_posterior(mesh, observed, estimate.parameters).mean
        path = loop.path.at[loop.iterations + 1].set(landmarks)
        peaks = responses.maps.max((1, 2)).mean(0).astype(float)
        return _Loop(estimate, observed, peaks, path, loop.iterations + 1)

    def moving(loop: _Loop) -> Array:
        annealing = local.STEPS_PER_LEVEL * len(local.BANDWIDTHS) if settings.local == "kde-h" else 1
        step = jnp.linalg.norm(loop.path[loop.iterations] - loop.path[loop.iterations - 1], axis=-1).mean()
        unsettled = (loop.iterations < annealing) | (step > TOLERANCE)
        return (loop.iterations < settings.iterations) & unsettled

    start = mesh.mean + mesh.modes @ shape if start is None else start
    unseen = Gaussian(start, isotropic(mesh.residual_variance))
    path = jnp.stack([start] * (settings.iterations + 1))
    estimate = first_estimate(method, mesh, shape, belief)
    loop = _Loop(estimate, unseen, peaks=start[:, 0], path=path, iterations=jnp.int32(0))
    loop = iterate(loop) if settings.iterations == 1 else jax.lax.while_loop(moving, iterate, loop)

    observed, parameters = loop.observed, loop.estimate.parameters
    landmarks, seen = landmark_posterior(mesh, observed, parameters)
    pose = fit_similarity(mesh.mean, landmarks)
    turn = linear_part(pose.factor)
    symptoms = _symptoms(observed, loop.peaks, landmarks, turn)
    log_odds = symptoms @ model.calibration.confidence[:-1] + model.calibration.confidence[-1]
    shape = parameters.mean[SHAPE]
    if memory is not None:
        memory = memory._replace(shape=shape, belief=wishart.observe(belief, shape))
    covariances = model.calibration.covariance(seen, observed.covariance, turn[None]), seen, parameters.covariance
    verdict = symptoms, log_odds, jax.nn.sigmoid(log_odds)
    return Fit(landmarks, *covariances, pose, shape, observed, *verdict, loop.path, loop.iterations, memory)


@compiled("settings")
def fit_crops(model: AlignmentModel, settings: Settings, crops: Array, memory: Memory | None) -> Fit:
    """Fit a batch of crops, each cut so that its face is near the mean mesh."""
    fit_each = jax.vmap(partial(_fit_one, model, settings))
    return fit_each(model.detector.prepare(crops), memory, None)


@compiled("settings")
def fit_in_turn(
    model: AlignmentModel, settings: Settings, crops: Array, memory: Memory, keeps: Array
) -> tuple[Memory, Fit]:
    """Fit crops of one face's successive frames, each with the memory of the one before."""

    def step(memory: Memory, frame: tuple[PyTree, Array]) -> tuple[Memory, Fit]:
        fit = _fit_one(model, settings, frame[0], memory._replace(keep=frame[1]), None)
        assert fit.memory is not None
        return fit.memory, fit

    memory = jax.tree.map(lambda part: part.astype(float), memory)
    return jax.lax.scan(step, memory, (model.detector.prepare(crops), keeps))


@compiled("settings")
def reassess(model: AlignmentModel, settings: Settings, crops: Array, fit: Fit) -> Fit:
    """Give another method's fit its covariance and confidence from one step of the calibrated method."""

    def assess(prepared: PyTree, fit: Fit) -> Fit:
        memory = Memory(fit.shape, anchor(model.mesh, settings), jnp.zeros(()))
        own = _fit_one(model, settings._replace(iterations=1), prepared, memory, fit.landmarks)
        gap = fit.landmarks - own.landmarks
        covariance = own.covariance + gap[:, :, None] * gap[:, None]
        kept = {name: getattr(fit, name) for name in ("landmarks", "pose", "shape", "path", "iterations", "memory")}
        return own._replace(covariance=covariance, **kept)

    return jax.vmap(assess)(model.detector.prepare(crops), fit)


@compiled()
def response_maps(model: AlignmentModel, crop: Array, landmarks: Array) -> local.Responses:
    pose: Similarity = fit_similarity(model.mesh.mean, landmarks)
    prepared = jax.tree.map(lambda part: part[0], model.detector.prepare(crop[None]))
    return model.detector.respond(prepared, pose, landmarks)
