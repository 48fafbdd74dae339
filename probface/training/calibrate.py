"""Fitting a model's shared error and its confidence on faces that it was not trained on."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from probface.alignment.aligner import Aligner
from probface.alignment.calibration import TYPICAL_VARIANCE, Calibration, uncalibrated
from probface.alignment.result import Alignment, seen_root
from probface.detection import finder
from probface.inference import student
from probface.inference.gaussian import apply, inverse2, product, sqrt2
from probface.inference.geometry import Similarity, linear_part
from probface.inference.scoring import fit_logistic
from probface.io.progress import progress
from probface.training import degrade
from probface.training.augment import Portrait, pose_of, random_texture

# A fit whose mean error exceeds this, in mesh units, has missed the face.
MISSED = 0.1
# Covered and blurred copies teach how errors grow, but clean faces set the level.
DEGRADED_WEIGHT = 0.25
# A face that lacks points comes from another set. Those are few, and alone show how errors grow on unfamiliar faces.
BORROWED_WEIGHT = 3.0


def calibrate(aligner: Aligner, portraits: Sequence[Portrait], seed: int) -> Calibration:
    rng = np.random.default_rng(seed)
    mean = np.asarray(aligner.model.mesh.mean, float)
    finder_weights = finder.load_finder()
    faces: list[Alignment] = []
    no_faces: list[Alignment] = []
    for pixels, points in progress(portraits, "calibrating"):
        pose = pose_of(mean, points)
        faces += _fit_face(aligner, pixels, points, pose, rng)
        no_faces += _fit_textures(aligner, pixels, abs(pose.factor), rng)
        no_faces += _fit_mistakes(aligner, finder_weights, pixels, pose)

    # Everything below is in the upright mesh.
    truths = np.repeat([portrait.points for portrait in portraits], 3, axis=0)
    errors = np.array([_upright_error(face, truth) for face, truth in zip(faces, truths, strict=True)])
    fits = [face.trace.fit for face in faces]
    seen = np.array([fit.pose.inverse().covariances(fit.seen_covariance) for fit in fits])
    observed = np.array([fit.pose.inverse().covariances(fit.observed.covariance) for fit in fits])
    labelled = ~np.isnan(errors[..., 0])
    weights = np.tile([1, DEGRADED_WEIGHT, DEGRADED_WEIGHT], len(portraits))[:, None] * labelled
    weights[~labelled.all(1)] *= BORROWED_WEIGHT
    hit = np.nanmean(np.linalg.norm(errors, axis=-1), axis=1) < MISSED
    errors = np.nan_to_num(errors)
    calibration = fit_marginals(errors, seen, observed, weights)

    shared = np.asarray(calibration.shared(jnp.asarray(seen), jnp.asarray(observed), jnp.eye(2)[None]))
    whitening = inverse2(sqrt2(shared))
    explained = np.zeros((mean.size, mean.size))
    some = range(0, len(fits), 3 * (1 + len(fits) // 300))
    for index in some:
        upright = product(whitening[index], linear_part(1 / np.asarray(fits[index].pose.factor)))
        root = product(upright, seen_root(aligner.model.mesh, fits[index]).reshape(*mean.shape, -1))
        explained += np.tensordot(root, root, (2, 2)).reshape(explained.shape) / len(some)
    root = correlation_root(apply(whitening, errors), weights, explained)
    symptoms = np.array([face.trace.fit.symptoms for face in faces + no_faces], float)
    is_face = np.append(hit, np.zeros(len(no_faces), bool))
    confidence = fit_logistic(symptoms, is_face, ridge=0.3)
    return calibration._replace(correlation_root=jnp.float32(root), confidence=jnp.float32(confidence))


def _fit_face(
    aligner: Aligner, pixels: np.ndarray, points: np.ndarray, pose: Similarity, rng: np.random.Generator
) -> list[Alignment]:
    """The face clean, covered and blurred, each from a start that is slightly off."""
    covered, _ = degrade.cover(pixels, points, rng)
    blurred = degrade.blur(pixels, points, rng.uniform(0.01, 0.04))
    log_factors = rng.normal(0, 0.05, (3, 2)) @ (1, 1j)
    shifts = rng.normal(0, 0.04, (3, 2)) @ (1, 1j)
    nudges = Similarity(np.exp(log_factors), shifts)
    return aligner.fit_poses([pixels, covered, blurred], pose.after(nudges))


def _fit_textures(aligner: Aligner, pixels: np.ndarray, size: float, rng: np.random.Generator) -> list[Alignment]:
    """A piece of the picture, and plain noise."""
    texture = random_texture(pixels, 2 * int(size) + 2, rng)
    noise = rng.normal(rng.uniform(0, 255), rng.choice([0, 3, 40]), texture.shape)
    flat = noise.clip(0, 255).astype(np.uint8)
    middle = len(texture) / 2 * (1 + 1j)
    return aligner.fit_poses([texture, flat], Similarity(np.full(2, size), np.full(2, middle)))


def _fit_mistakes(
    aligner: Aligner, finder_weights: finder.Finder, pixels: np.ndarray, pose: Similarity
) -> list[Alignment]:
    """The hardest negatives are the finder's own mistakes, and a picture turned over has only those."""
    turned = np.ascontiguousarray(pixels[::-1])
    turned_face = pose.shift.conjugate() + 1j * len(pixels)
    proposals = finder.propose(finder_weights.scanner, turned, -3).poses
    elsewhere = abs(proposals.shift - turned_face) > 0.5 * abs(pose.factor)
    mistakes = proposals.at(np.flatnonzero(elsewhere)[:2])
    return aligner.fit_poses([turned] * len(mistakes.shift), mistakes.after(aligner.model.start))


def _upright_error(face: Alignment, truth: np.ndarray) -> np.ndarray:
    to_mesh = face.pose.inverse()
    return to_mesh(truth) - to_mesh(face.landmarks)


def fit_marginals(errors: np.ndarray, seen: np.ndarray, observed: np.ndarray, weights: np.ndarray) -> Calibration:
    """Maximise the Student-t likelihood. Each landmark's own terms are shrunk towards the shared ones."""
    from scipy.optimize import minimize

    landmarks = errors.shape[1]

    def unpack(vector: Array) -> tuple[Calibration, Array]:
        shared, own = vector[:7], vector[7:].reshape(5, landmarks)
        across, down = jnp.exp(shared[3] + own[1:3])
        root = jnp.stack([across, jnp.zeros(landmarks), own[3] * down, down], -1).reshape(-1, 2, 2)
        calibration = uncalibrated(landmarks)._replace(
            powers=shared[:2],
            weights=jnp.exp(shared[2] + own[0]),
            floors=TYPICAL_VARIANCE * product(root, root.mT),
            dof=2.5 + jnp.exp(shared[4]),
            observed_power=shared[5],
            observed_weights=jnp.exp(shared[6] + own[4]),
            seen_share=jnp.ones((), jnp.float32),
        )
        return calibration, own

    @jax.jit
    @jax.value_and_grad
    def loss(vector: Array, errors: Array, seen: Array, observed: Array, weights: Array) -> Array:
        calibration, own = unpack(vector)
        covariance = calibration.covariance(seen, observed, jnp.eye(2)[None])
        fit = student.log_density(errors, covariance, calibration.dof)
        return (2 * (own**2).sum() - (weights * fit).sum()) / len(errors)

    def objective(vector: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = loss(vector, errors, seen, observed, weights)
        return float(value), np.asarray(gradient, float)

    start = np.concatenate([[0.3, 0, -1, -1, 1, 0.4, -1], np.zeros(5 * landmarks)])
    bounds = [(0, 3), (-1, 5), (-8, 8), (-8, 4), (-3, 5), (0, 3), (-8, 8)] + [(-4, 4)] * 5 * landmarks
    best = minimize(objective, start, jac=True, bounds=bounds, options={"maxiter": 300})
    calibration, _ = unpack(jnp.float32(best.x))
    return calibration


def correlation_root(standardised: np.ndarray, weights: np.ndarray, explained: np.ndarray) -> np.ndarray:
    """A root of the errors' correlation, less the covariance that the update has ``explained``.

    Its 2 x 2 diagonal blocks are exactly the identity.
    """
    # Dividing by each face's own size keeps a few bad fits from deciding the correlation.
    flat = (standardised * np.sqrt(weights)[..., None]).reshape(len(weights), -1)
    flat /= np.sqrt((standardised**2).mean((1, 2)) + 1e-9)[:, None]
    counted = np.repeat(np.sqrt(weights), 2, axis=1)
    scatter = (flat.T @ flat + np.eye(flat.shape[1])) / (counted.T @ counted + 1)
    scatter *= (np.trace(explained) + len(scatter)) / np.trace(scatter)
    variances, directions = np.linalg.eigh(scatter - explained)
    rows = (directions * np.sqrt(np.maximum(variances, 1e-3))).reshape(weights.shape[1], 2, -1)
    whitening = inverse2(sqrt2(rows @ rows.mT))
    return product(whitening, rows).reshape(flat.shape[1], -1)
