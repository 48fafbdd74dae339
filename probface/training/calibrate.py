"""Fitting a model's calibration and confidence on faces that it was not trained on."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from probface.alignment.aligner import Aligner
from probface.alignment.calibration import TYPICAL_VARIANCE, Calibration, uncalibrated
from probface.alignment.result import Alignment
from probface.detection import finder
from probface.inference import student
from probface.inference.gaussian import apply, inverse2, product, sqrt2
from probface.inference.geometry import Similarity
from probface.inference.scoring import fit_logistic
from probface.io.progress import progress
from probface.training import degrade
from probface.training.augment import Portrait, pose_of, random_texture

# A fit whose mean error exceeds this, in mesh units, has missed the face.
MISSED = 0.1
# Covered and blurred copies teach how errors grow, but clean faces set the level.
DEGRADED_WEIGHT = 0.25


def calibrate(aligner: Aligner, portraits: Sequence[Portrait], seed: int) -> Calibration:
    rng = np.random.default_rng(seed)
    mean = np.asarray(aligner.model.mesh.mean, float)
    finder_weights = finder.load_finder()
    faces: list[Alignment] = []
    no_faces: list[Alignment] = []
    for pixels, points in progress(portraits, "calibrating"):
        pose = pose_of(mean, points)
        images = [pixels, degrade.cover(pixels, points, rng)[0], degrade.blur(pixels, points, rng.uniform(0.01, 0.04))]
        nudge = Similarity(np.exp(rng.normal(0, 0.05, (3, 2)) @ (1, 1j)), rng.normal(0, 0.04, (3, 2)) @ (1, 1j))
        faces += aligner.fit_poses(images, pose.after(nudge))
        texture = random_texture(pixels, 2 * int(abs(pose.factor)) + 2, rng)
        flat = rng.normal(rng.uniform(0, 255), rng.choice([0, 3, 40]), texture.shape).clip(0, 255).astype(np.uint8)
        middle = Similarity(np.full(2, abs(pose.factor)), np.full(2, len(texture) / 2 * (1 + 1j)))
        no_faces += aligner.fit_poses([texture, flat], middle)
        # The hardest negatives are the finder's own mistakes, and a picture turned over has only those.
        turned = np.ascontiguousarray(pixels[::-1])
        mistakes = finder.find_candidates(finder_weights, turned, -3).poses
        mistakes = mistakes.at(
            np.flatnonzero(abs(mistakes.shift - (pose.shift.conjugate() + 1j * len(pixels))) > 0.5 * abs(pose.factor))[
                :2
            ]
        )
        no_faces += aligner.fit_poses([turned] * len(mistakes.shift), mistakes.after(aligner.model.start))

    # Everything below is in the upright mesh.
    truths = np.repeat([portrait.points for portrait in portraits], 3, axis=0)
    errors = np.array([f.pose.inverse()(t) - f.pose.inverse()(f.landmarks) for f, t in zip(faces, truths, strict=True)])
    raw = np.array([fit.pose.inverse().covariances(fit.raw_covariance) for fit in (face.trace.fit for face in faces)])
    weights = np.tile([1, DEGRADED_WEIGHT, DEGRADED_WEIGHT], len(portraits))[:, None] * ~np.isnan(errors[..., 0])
    hit = np.nanmean(np.linalg.norm(errors, axis=-1), axis=1) < MISSED
    calibration = fit_marginals(np.nan_to_num(errors), raw, weights)

    covariance = np.asarray(calibration.covariance(jnp.asarray(raw), jnp.eye(2)[None]))
    root = correlation_root(apply(inverse2(sqrt2(covariance)), np.nan_to_num(errors)), weights)
    symptoms = np.array([face.trace.fit.symptoms for face in faces + no_faces], float)
    confidence = fit_logistic(symptoms, np.append(hit, np.zeros(len(no_faces), bool)), ridge=0.3)
    return calibration._replace(correlation_root=jnp.float32(root), confidence=jnp.float32(confidence))


def fit_marginals(errors: np.ndarray, raw: np.ndarray, weights: np.ndarray) -> Calibration:
    """Maximise the Student-t likelihood. Each landmark's own terms are shrunk towards the shared ones."""
    from scipy.optimize import minimize

    landmarks = errors.shape[1]

    def unpack(vector: Array) -> tuple[Calibration, Array]:
        shared, own = vector[:5], vector[5:].reshape(4, landmarks)
        across, down = jnp.exp(shared[3] + own[1:3])
        root = jnp.stack([across, jnp.zeros(landmarks), own[3] * down, down], -1).reshape(-1, 2, 2)
        calibration = uncalibrated(landmarks)._replace(
            powers=shared[:2],
            weights=jnp.exp(shared[2] + own[0]),
            floors=TYPICAL_VARIANCE * product(root, root.mT),
            dof=2.5 + jnp.exp(shared[4]),
        )
        return calibration, own

    @jax.jit
    @jax.value_and_grad
    def loss(vector: Array, errors: Array, raw: Array, weights: Array) -> Array:
        calibration, own = unpack(vector)
        fit = student.log_density(errors, calibration.covariance(raw, jnp.eye(2)[None]), calibration.dof)
        return (2 * (own**2).sum() - (weights * fit).sum()) / len(errors)

    def objective(vector: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = loss(vector, errors, raw, weights)
        return float(value), np.asarray(gradient, float)

    start = np.concatenate([[0.7, 0, 0, -1, 1], np.zeros(4 * landmarks)])
    bounds = [(0, 3), (-1, 5), (-8, 8), (-8, 4), (-3, 5)] + [(-4, 4)] * 4 * landmarks
    return unpack(jnp.float32(minimize(objective, start, jac=True, bounds=bounds, options={"maxiter": 300}).x))[0]


def correlation_root(standardised: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A root of the errors' correlation whose 2 x 2 diagonal blocks are exactly the identity."""
    # Dividing by each face's own size keeps a few bad fits from deciding the correlation.
    flat = (standardised * np.sqrt(weights)[..., None]).reshape(len(weights), -1)
    flat /= np.sqrt((standardised**2).mean((1, 2)) + 1e-9)[:, None]
    rows = np.linalg.cholesky(flat.T @ flat + np.eye(flat.shape[1])).reshape(weights.shape[1], 2, -1)
    return product(inverse2(sqrt2(rows @ rows.mT)), rows).reshape(flat.shape[1], -1)
