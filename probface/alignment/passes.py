"""Fitting faces from starting poses: cut crops, fit them in batches, and cut again where a start was poor."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from probface.alignment.fit import Fit, Memory, fit_crops, fit_in_turn, reassess
from probface.alignment.model import AlignmentModel, Settings
from probface.alignment.result import Alignment, Trace
from probface.inference.geometry import Similarity, crop_frame
from probface.inference.runtime import in_parallel, spread
from probface.io.crops import cut


class Tolerance(NamedTuple):
    """A crop is cut again if the face proves further off than this."""

    log_scale: float
    roll: float  # radians
    position: float  # mesh units


# From a box, speed matters most; after the finder, one more pass adds little to the time.
LOOSE, TIGHT = Tolerance(0.18, 0.32, 0.12), Tolerance(0.07, 0.1, 0.05)


class Fitter(NamedTuple):
    """A model and the way in which it is fitted."""

    name: str
    model: AlignmentModel
    settings: Settings
    calibrated: tuple[AlignmentModel, Settings] | None  # what the calibration was fitted for, if that differs


def fit_poses(
    fitter: Fitter,
    images: Sequence[np.ndarray],
    poses: Similarity,
    memories: Sequence[Memory] | None = None,
    tolerance: Tolerance = TIGHT,
    give_up: ArrayLike = -np.inf,
) -> list[Alignment]:
    """One face in each decoded image. A fit whose log-odds are below ``give_up`` is not cut again."""
    detector = fitter.model.detector
    poses = Similarity(np.array(poses.factor, complex), np.array(poses.shift, complex))
    faces: dict[int, Alignment] = {}
    todo = np.arange(len(images))
    for done in range(1, detector.passes + 1):
        batches = _batches(todo, detector.batch)
        results = in_parallel(partial(_fit_once, fitter, images, poses, memories), batches)
        too_few_passes = done < fitter.settings.least_passes and not memories
        again: list[int] = []
        for batch, (fitted, fit) in zip(batches, results, strict=True):
            faces.update(zip(batch, fitted, strict=True))
            off = _is_off(fit.pose, tolerance) | too_few_passes
            if off.any():
                poses.factor[batch], poses.shift[batch] = poses.at(batch).after(_bounded(fit.pose))
                hopeful = fit.log_odds > np.broadcast_to(give_up, len(images))[batch]
                again.extend(batch[off & hopeful])
        if not again:
            break
        todo = np.array(again, int)
    return [faces[index] for index in range(len(images))]


def begin_fits(
    fitter: Fitter, images: Sequence[np.ndarray], poses: Similarity, memory: Memory, keeps: np.ndarray
) -> tuple[Callable[[], list[Alignment | None]], Memory]:
    """Set JAX to fit one face in successive frames, and return at once.

    The function gives the faces, with None where a crop was too far off. The memory is that after the last frame.
    """
    crops = np.array([_crop(fitter, image, poses.at(index)) for index, image in enumerate(images)])
    memory, pending = fit_in_turn(fitter.model, fitter.settings, crops, memory, keeps)

    @cache
    def faces() -> list[Alignment | None]:
        fit = jax.tree.map(np.asarray, pending)
        fitted = _in_images(fitter, crops, fit, poses)
        return [None if off else face for face, off in zip(fitted, _is_off(fit.pose, TIGHT), strict=True)]

    return faces, memory


def _crop(fitter: Fitter, image: np.ndarray, pose: Similarity) -> np.ndarray:
    size, unit = fitter.model.detector.crop_size, fitter.model.detector.crop_unit
    return cut(image, pose.after(crop_frame(size, unit).inverse()), size)


def _is_off(in_crop: Similarity, tolerance: Tolerance) -> np.ndarray:
    log_factor = np.log(in_crop.factor)
    errors = np.abs([log_factor.real, log_factor.imag, in_crop.shift])
    return np.asarray((tolerance < errors.T).any(1))


def _bounded(in_crop: Similarity) -> Similarity:
    """Without a face the fit may shrink to nothing; the next crop must not follow it there."""
    log_factor = np.log(in_crop.factor)
    log_scale = log_factor.real.clip(-0.5, 0.5)
    return Similarity(np.exp(log_scale + 1j * log_factor.imag), in_crop.shift)


def _batches(indices: np.ndarray, per_device: int) -> list[np.ndarray]:
    """Full batches, then single faces: two compiled shapes serve every count."""
    size = per_device * jax.local_device_count()
    full = len(indices) // size * size
    return [*indices[:full].reshape(-1, size), *indices[full:, None]]


def _fit_once(
    fitter: Fitter,
    images: Sequence[np.ndarray],
    poses: Similarity,
    memories: Sequence[Memory] | None,
    batch: np.ndarray,
) -> tuple[list[Alignment], Fit]:
    """One pass over one batch: its faces, and their fits in the crops."""
    crops = np.array([_crop(fitter, images[index], poses.at(index)) for index in batch])
    memory = None
    if memories:
        own = [memories[index] for index in batch]
        memory = jax.tree.map(lambda *parts: np.array(parts), *own)
    fit = fit_crops(fitter.model, fitter.settings, spread(crops), memory)
    if fitter.calibrated:
        fit = reassess(*fitter.calibrated, crops, fit)
    fit = jax.tree.map(np.asarray, fit)
    return _in_images(fitter, crops, fit, poses.at(batch)), fit


def _in_images(fitter: Fitter, crops: np.ndarray, fit: Fit, frames: Similarity) -> list[Alignment]:
    landmarks = frames(fit.landmarks)
    covariance = frames.covariances(np.asarray(fit.covariance))
    confidence = fit.confidence.tolist()
    poses = frames.after(fit.pose)
    faces = []
    for row, crop in enumerate(crops):
        trace = Trace(fitter.name, fitter.model, fitter.settings, crop, frames.at(row), fit, row)
        faces.append(Alignment(landmarks[row], covariance[row], confidence[row], poses.at(row), trace))
    return faces
