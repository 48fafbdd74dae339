"""From labelled faces, backgrounds and a recipe to a face finder."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from probface.alignment.aligner import Aligner
from probface.detection import networks
from probface.detection.finder import Finder, load_finder, propose, same_face
from probface.errors import ProbfaceError
from probface.inference.geometry import Similarity, bounding_box, box_pose
from probface.inference.layers import Weights
from probface.io import datasets
from probface.io.datasets import LabelledFace
from probface.io.files import PathLike
from probface.io.images import list_images, read_image, to_grey
from probface.io.outputs import check_output
from probface.io.progress import progress
from probface.training import augment
from probface.training.judge import find_cases, train_judge
from probface.training.labelled import fingerprint, fit_mesh, split_faces
from probface.training.optimise import Schedule, optimise
from probface.training.recipes import Recipe
from probface.training.scenes import Places, Scene, scanner_example, verifier_example, weighted_places

# Sizes in pixels: the least face that is drawn as an example, and the size from which all are drawn alike.
LEAST_DRAWN, CLEAR = 16, 50
# The verifier learns from at most so many of the scanner's mistakes in a picture, above these log-odds.
MISTAKES, LEAST_MISTAKE = 60, -3.0


def train_finder(
    faces: Sequence[LabelledFace],
    backgrounds: Sequence[PathLike],
    recipe: Recipe,
    checkpoint: Path,
    start: PathLike | None = None,
) -> Finder:
    """``backgrounds`` are folders of face-free pictures, or of scenes whose ``faces.csv`` boxes their faces.

    The judge goes on from that of the finder ``start``, or of the shipped one.
    """
    first_judge = load_finder(start or "finder").judge
    if not first_judge:
        raise ProbfaceError(f"{start}: has no judge to start from")
    checkpoints = {name: checkpoint.with_suffix(f".{name}.npz") for name in ("verifier", "judge")}
    for path in checkpoints.values():
        check_output(path, "checkpoint")
    training, _ = split_faces(faces, recipe)
    group = partial(datasets.group_of, pattern=recipe["split"]["group"])
    unseen = {group(face.image) for face in faces} - {group(face.image) for face in training}
    pictures = {
        path: boxes for path, boxes in _list_backgrounds(backgrounds, recipe).items() if group(path) not in unseen
    }
    if not pictures:
        raise ProbfaceError("a face finder needs background pictures; name their folder with --backgrounds")
    scenery = _read_scenery(pictures)
    scenes = scenery + _read_portraits(training, recipe["detector"]["face_size"])
    sizes = [abs(scene.faces.factor) for scene in scenes]
    weights = [(size >= LEAST_DRAWN) * np.minimum(size / CLEAR, 1) ** 2 + 1e-9 for size in sizes]
    drawn = weighted_places([scene.faces for scene in scenes], weights)

    seed, mark = recipe["seed"], fingerprint(training, recipe)
    schedule = Schedule(**recipe["schedule"], seed=seed)
    scanner = optimise(
        networks.scanner_loss,
        networks.initial_scanner(recipe["detector"]["channels"], seed),
        partial(scanner_example, scenes, drawn, scenery),
        schedule,
        checkpoint,
        mark,
    )
    verifier = optimise(
        networks.verifier_loss,
        networks.initial_verifier(recipe["detector"]["verifier_channels"], seed),
        partial(verifier_example, scenes, drawn, _mistakes(scanner, scenery)),
        schedule._replace(batch=2 * schedule.batch),
        checkpoints["verifier"],
        mark,
    )
    finder = Finder(scanner, verifier, first_judge)
    cases = find_cases(finder, pictures.items())
    # Beside a labelled face there may be others, so these pictures give no counter-examples.
    boxed = [(image, bounding_box(points)[None]) for image, points in training]
    cases += [case for case in find_cases(finder, boxed) if case.is_face]
    judge = train_judge(first_judge, cases, Schedule(**recipe["judge"], seed=seed), checkpoints["judge"], mark)
    for path in checkpoints.values():
        path.unlink(missing_ok=True)
    return finder._replace(judge=judge)


def _list_backgrounds(folders: Sequence[PathLike], recipe: Recipe) -> dict[Path, np.ndarray]:
    """Each picture with the boxes of its faces, without the scenes that the recipe holds out."""
    held_out = recipe["detector"]["held_out_scenes"]
    pictures: dict[Path, np.ndarray] = {}
    for folder in folders:
        if (Path(folder) / "faces.csv").exists():
            scenes = datasets.read_scenes(folder)
            pictures |= {path: scenes[path] for path in scenes if datasets.lottery(path.stem) >= held_out}
        else:
            pictures |= dict.fromkeys(list_images(folder), np.zeros((0, 4)))
    return pictures


def _read_scenery(pictures: dict[Path, np.ndarray]) -> list[Scene]:
    """A box has no roll and each set draws it differently, so the shipped aligner places the faces that it can."""
    aligner = Aligner()
    scenes, fitted, offsets = [], [], [Similarity(1 + 0j, 0j)]
    for path, boxes in progress(pictures.items(), "reading scenes"):
        pixels = to_grey(read_image(path))
        poses = box_pose(boxes[(boxes[:, 2:] > 0).all(1)])
        large = np.flatnonzero(abs(poses.factor) > 1.5 * LEAST_DRAWN)
        sure = np.zeros(len(poses.shift), bool)
        starts = poses.at(large).after(Similarity(0.85 + 0j, 0.08j))
        for index, face in zip(large, aligner.fit_poses([pixels] * len(large), starts), strict=True):
            offset = poses.at(index).inverse().after(face.pose)
            if face.confidence > 0.9 and abs(offset.shift) < 0.3 and 0.55 < abs(offset.factor) < 1.2:
                poses.factor[index], poses.shift[index], sure[index] = *face.pose, True
                offsets.append(offset)
        scenes.append(Scene(pixels, poses, complete=True))
        fitted.append(sure)
    factors, shifts = np.transpose(offsets)
    in_box = Similarity(np.median(abs(factors)), 1j * np.median(shifts.imag))
    for scene, sure in zip(scenes, fitted, strict=True):
        scene.faces.factor[~sure], scene.faces.shift[~sure] = scene.faces.at(~sure).after(in_box)
    return scenes


def _read_portraits(faces: Sequence[LabelledFace], face_size: float) -> list[Scene]:
    mean = np.asarray(fit_mesh(faces, modes=1)[0].mean, float)
    return [
        Scene(to_grey(pixels), Similarity(*np.array([augment.pose_of(mean, points)]).T), complete=False)
        for pixels, points in augment.load_portraits(faces, face_size)
    ]


def _mistakes(scanner: Weights, scenery: Sequence[Scene]) -> Places:
    """The scanner's proposals that are no face, the more confident ones drawn more often."""
    poses, weights = [], []
    for pixels, faces, _ in progress(scenery, "finding the scanner's mistakes"):
        proposals = propose(scanner, pixels, LEAST_MISTAKE, smallest=24)
        factor, shift = proposals.poses
        wrong = ~same_face(Similarity(factor[:, None], shift[:, None]), faces).any(1)
        mistakes = proposals.at(np.flatnonzero(wrong)[:MISTAKES])
        # One arbitrary place in each picture, so that there is something to learn from a faultless scanner.
        middle = complex(*pixels.shape[::-1]) / 2
        spare = not len(faces.shift)
        factor = np.append(mistakes.poses.factor, min(pixels.shape) / 4 + 0j)
        poses.append(Similarity(factor, np.append(mistakes.poses.shift, middle)))
        weights.append(np.append(np.exp(np.minimum(mistakes.log_odds, 0) * 0.7), 0.05 * spare + 1e-9))
    return weighted_places(poses, weights)
