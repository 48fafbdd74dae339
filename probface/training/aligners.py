"""From labelled faces and a recipe to an aligner."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from probface.alignment import mosse, network
from probface.alignment.aligner import Aligner
from probface.alignment.calibration import uncalibrated
from probface.alignment.model import AlignmentModel, Settings, load_model
from probface.alignment.regions import INNER_LIPS
from probface.alignment.shape import PointDistribution
from probface.detection import finder
from probface.errors import ProbfaceError, check_choice
from probface.inference.geometry import Similarity
from probface.inference.layers import Weights
from probface.io.datasets import LabelledFace
from probface.io.files import PathLike
from probface.training import augment, examples
from probface.training.augment import Portrait
from probface.training.calibrate import calibrate
from probface.training.filters import train_mosse
from probface.training.labelled import fingerprint, fit_mesh, portraits_of, rarity, split_faces
from probface.training.optimise import Schedule, optimise
from probface.training.recipes import Recipe

# In crop pixels. The optimiser takes steps of one size in every weight, and the offsets must settle early.
CONVENTION_UNIT = 12.0
# A mouth's opening has heavy tails, so the Gaussian prior narrows a wide one unless the inner lips may stray further.
LIPS_RESIDUAL = 5.0


def train_aligner(
    faces: Sequence[LabelledFace], recipe: Recipe, checkpoint: Path | None = None, start: PathLike | None = None
) -> tuple[AlignmentModel, Settings]:
    training, held_out = split_faces(faces, recipe)
    settings = Settings(**recipe["fit"])
    mesh, order = fit_mesh(training, recipe["modes"])
    mean = np.asarray(mesh.mean, float)
    portraits = portraits_of(training, order, recipe["detector"]["face_size"])
    model = AlignmentModel(mesh, network.Network({}, 0, 0), uncalibrated(len(mean)), _start(portraits, mean))
    Aligner((model, settings))  # refuse a bad method before the long part

    if recipe["kind"] == "mosse":
        model = model._replace(detector=_train_filters(portraits, mean, recipe))
    else:
        detector = _train_network(training, portraits, mesh, order, recipe, checkpoint, start)
        model = model._replace(mesh=_with_loose_lips(mesh), detector=detector)
    unseen = portraits_of(held_out, order, face_size=200)
    calibration = calibrate(Aligner((model, settings)), unseen, recipe["seed"])
    return model._replace(calibration=calibration), settings


def _with_loose_lips(mesh: PointDistribution) -> PointDistribution:
    if len(mesh.mean) != 68:
        return mesh
    return mesh._replace(residual_variance=mesh.residual_variance.at[np.array(INNER_LIPS)].multiply(LIPS_RESIDUAL))


def _train_filters(portraits: Sequence[Portrait], mean: np.ndarray, recipe: Recipe) -> mosse.Mosse:
    options = recipe["detector"]
    channels = tuple(options["channels"])
    for name in channels or [""]:
        check_choice("a channel", name, mosse.CHANNELS)
    return train_mosse(portraits, mean, channels, options["target_sd"], options["ridge"], recipe["seed"])


def _train_network(
    faces: Sequence[LabelledFace],
    portraits: Sequence[Portrait],
    mesh: PointDistribution,
    order: np.ndarray | None,
    recipe: Recipe,
    checkpoint: Path | None,
    start: PathLike | None,
) -> network.Network:
    options = recipe["detector"]
    size, mean = options["crop_size"], np.asarray(mesh.mean, float)
    if size % 32 or options["face_share"] >= 1 or len(options["channels"]) != 5:
        raise ProbfaceError("a network needs five channels, a face_share below 1 and a crop_size divisible by 32")
    if recipe["mirror"] and order is None:
        raise ProbfaceError("the markup is not symmetric, so the recipe needs mirror = false")
    # A markup that is far from square needs more room for its longer side.
    longer_side = float(np.ptp(mean, axis=0).max())
    unit = size * options["face_share"] * min(1.0, 1.05 / longer_side)
    weights = network.initial_network(len(mean), options["channels"], recipe["seed"], options["depth"])
    if start:
        weights |= _trained_weights(start, weights)
    counts = rarity(portraits, mesh)
    weights = optimise(
        _loss,
        weights | {"convention": np.zeros_like(mean, np.float32)},
        partial(
            examples.landmark_example,
            portraits,
            np.cumsum(counts) / counts.sum(),
            mean,
            size,
            unit,
            options["distortion"],
            options["eased"],
        ),
        Schedule(**recipe["schedule"], seed=recipe["seed"]),
        checkpoint,
        fingerprint(faces, recipe),
    )
    del weights["convention"]
    return network.Network(weights, size, unit, order if recipe["mirror"] else None)


def _loss(weights: Weights, crops: jax.Array, points: jax.Array) -> jax.Array:
    """A face that lacks points was labelled in another markup, which places even the shared ones differently.

    Learning that offset keeps it out of the network: WFLW's jaw starts 7% of the eye distance above 300-W's.
    """
    is_borrowed = jnp.isnan(points).any((1, 2), keepdims=True)
    return network.network_loss(weights, crops, points + is_borrowed * CONVENTION_UNIT * weights["convention"])


def _trained_weights(start: PathLike, like: Weights) -> Weights:
    detector = load_model(start)[0].detector
    if not isinstance(detector, network.Network):
        raise ProbfaceError(f"{start}: has no network to start from")
    if any(name not in like or weight.shape != like[name].shape for name, weight in detector.weights.items()):
        raise ProbfaceError(f"{start}: its network has other channels than the recipe's, or another number of points")
    return detector.weights


def _start(portraits: Sequence[Portrait], mean: np.ndarray) -> Similarity:
    """Where this markup's mesh sits in the finder's box: the median over some training faces."""
    weights = finder.load_finder()
    offsets = []
    for pixels, points in portraits[:: 1 + len(portraits) // 200]:
        box = finder.nearest_candidate(weights, pixels, points)
        if box is not None:
            offsets.append(box.inverse().after(augment.pose_of(mean, points)))
    factors, shifts = np.transpose(offsets or [Similarity(1, 0)])
    size = np.median(abs(factors))
    shift = complex(np.median(shifts.real), np.median(shifts.imag))
    return Similarity(complex(size), shift)
