"""From labelled faces and a recipe to an aligner or a face finder."""

import hashlib
import json
import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from probface.alignment import mosse, network
from probface.alignment.aligner import Aligner
from probface.alignment.calibration import uncalibrated
from probface.alignment.model import AlignmentModel, Settings
from probface.alignment.shape import PointDistribution, fit_point_distribution, mirror_order
from probface.detection import finder
from probface.errors import ProbfaceError, check_choice
from probface.inference.geometry import Similarity, bounding_box, box_pose
from probface.inference.layers import Weights
from probface.io import datasets
from probface.io.datasets import LabelledFace
from probface.io.files import PathLike
from probface.io.images import list_images, read_image, to_grey
from probface.training import augment, examples
from probface.training.augment import Portrait
from probface.training.calibrate import calibrate
from probface.training.filters import train_mosse
from probface.training.optimise import Schedule, optimise
from probface.training.recipes import Recipe

log = logging.getLogger(__name__)
LEAST_FACES = 5


def train_aligner(
    faces: Sequence[LabelledFace], recipe: Recipe, checkpoint: Path | None = None
) -> tuple[AlignmentModel, Settings]:
    training, held_out = _split(faces, recipe)
    settings, options = Settings(**recipe["fit"]), recipe["detector"]
    mesh, order = _mesh(training, recipe["modes"])
    mean = np.asarray(mesh.mean, float)
    portraits = _portraits(training, order, options["face_size"])
    model = AlignmentModel(mesh, network.Network({}, 0, 0), uncalibrated(len(mean)), _start(portraits, mean))
    Aligner((model, settings))  # refuse a bad method before the long part

    if recipe["kind"] == "mosse":
        for name in options["channels"] or [""]:
            check_choice("a channel", name, mosse.CHANNELS)
        channels = tuple(options["channels"])
        filters = train_mosse(portraits, mean, channels, options["target_sd"], options["ridge"], recipe["seed"])
        model = model._replace(detector=filters)
    else:
        size = options["crop_size"]
        # A markup that is far from square needs more room for its longer side.
        unit = size * options["face_share"] * min(1.0, 1.05 / float(np.ptp(mean, axis=0).max()))
        if size % 32 or options["face_share"] >= 1 or len(options["channels"]) != 5:
            raise ProbfaceError("a network needs five channels, a face_share below 1 and a crop_size divisible by 32")
        if recipe["mirror"] and order is None:
            raise ProbfaceError("the markup is not symmetric, so the recipe needs mirror = false")
        weights = optimise(
            network.network_loss,
            network.initial_network(len(mean), options["channels"], recipe["seed"]),
            partial(examples.landmark_example, portraits, mean, size, unit, options["distortion"]),
            Schedule(**recipe["schedule"], seed=recipe["seed"]),
            checkpoint,
            _fingerprint(training, recipe),
        )
        model = model._replace(detector=network.Network(weights, size, unit, order if recipe["mirror"] else None))
    calibration = calibrate(Aligner((model, settings)), _portraits(held_out, order, 200), recipe["seed"])
    return model._replace(calibration=calibration), settings


def train_finder(
    faces: Sequence[LabelledFace], backgrounds: Sequence[PathLike], recipe: Recipe, checkpoint: Path | None = None
) -> Weights:
    """``backgrounds`` are folders of face-free pictures, or of scenes whose ``faces.csv`` boxes their faces."""
    training, _ = _split(faces, recipe)
    group = partial(datasets.group_of, pattern=recipe["split"]["group"])
    unseen = {group(face.image) for face in faces} - {group(face.image) for face in training}
    pictures: dict[Path, np.ndarray] = {}
    for folder in backgrounds:
        labelled = (Path(folder) / "faces.csv").exists()
        pictures |= datasets.read_scenes(folder) if labelled else dict.fromkeys(list_images(folder), np.zeros((0, 4)))
    scenery = [
        examples.Background(to_grey(read_image(path)), boxes)
        for path, boxes in pictures.items()
        if group(path) not in unseen
    ]
    if not scenery:
        raise ProbfaceError("a face finder needs background pictures; name their folder with --backgrounds")
    mesh, order = _mesh(training, 1)
    portraits = _portraits(training, order, recipe["detector"]["face_size"])
    return optimise(
        finder.finder_loss,
        finder.initial_finder(recipe["detector"]["channels"], recipe["seed"]),
        partial(examples.finder_example, portraits, np.asarray(mesh.mean, float), scenery),
        Schedule(**recipe["schedule"], seed=recipe["seed"]),
        checkpoint,
        _fingerprint(training, recipe),
    )


def _split(faces: Sequence[LabelledFace], recipe: Recipe) -> tuple[list[LabelledFace], list[LabelledFace]]:
    labelled = [face for face in faces if np.isfinite(face.points[:, 0]).sum() >= 3]
    training, held_out = datasets.split(labelled, least=LEAST_FACES, **recipe["split"])
    if min(len(training), len(held_out)) < LEAST_FACES:
        raise ProbfaceError(
            f"training needs {LEAST_FACES} faces to learn from and {LEAST_FACES} of other photos or people to "
            f"calibrate on, each with three points or more; there are {len(training)} and {len(held_out)}"
        )
    log.info("%d faces to train on, %d held out", len(training), len(held_out))
    return training, held_out


def _mesh(faces: Sequence[LabelledFace], modes: int) -> tuple[PointDistribution, np.ndarray | None]:
    """The shape model, with mirrored faces where the markup is symmetric, and the mirror's order."""
    shapes = np.array([face.points for face in faces if np.isfinite(face.points).all()])
    if len(shapes) < LEAST_FACES:
        raise ProbfaceError(f"the shape model needs {LEAST_FACES} faces with no missing point; there are {len(shapes)}")
    order = mirror_order(np.asarray(fit_point_distribution(shapes, 1).mean, float))
    if order is not None:
        shapes = np.concatenate([shapes, shapes[:, order] * (-1, 1)])
    return fit_point_distribution(shapes, modes), order


def _portraits(faces: Sequence[LabelledFace], order: np.ndarray | None, face_size: float) -> list[Portrait]:
    portraits = augment.load_portraits(faces, face_size)
    return portraits if order is None else portraits + [augment.mirrored(one, order) for one in portraits]


def _start(portraits: Sequence[Portrait], mean: np.ndarray) -> Similarity:
    """Where this markup's mesh sits in the finder's box: the median over some training faces."""
    weights, offsets = finder.load_finder(), []
    for pixels, points in portraits[:: 1 + len(portraits) // 200]:
        poses, _ = finder.find_candidates(weights, pixels, 0)
        if len(poses.shift):
            nearest = np.abs(poses.shift - box_pose(bounding_box(points)).shift).argmin()
            offsets.append(poses.at(nearest).inverse().after(augment.pose_of(mean, points)))
    factor, shift = np.transpose(offsets or [Similarity(1, 0)])
    return Similarity(complex(np.median(abs(factor))), complex(np.median(shift.real), np.median(shift.imag)))


def _fingerprint(faces: Sequence[LabelledFace], recipe: Recipe) -> str:
    chosen = json.dumps([recipe[key] for key in ("seed", "detector", "schedule")], sort_keys=True)
    return hashlib.sha256(chosen.encode() + np.array([face.points for face in faces]).tobytes()).hexdigest()
