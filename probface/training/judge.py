"""Training the finder's judge on what its scanner and verifier let through."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from probface.detection import judge
from probface.detection.finder import WORTH_A_LOOK, Finder, look_closer, propose, same_face
from probface.inference.geometry import Similarity, box_pose, crop_frame
from probface.inference.layers import Weights
from probface.io.crops import cut
from probface.io.images import read_image, to_grey, to_rgb
from probface.io.progress import progress
from probface.training import augment
from probface.training.optimise import Schedule, optimise

# A tile is kept with a margin, so that it can be shifted and turned.
KEPT = 88
# The verifier's log-odds below which a candidate teaches nothing, and the size in pixels from which a face is clear.
LEAST_ODDS, CLEAR = -3.5, 30
# A face's size over its box's, and how far a candidate may be from that: in its size's logarithm, and in sizes.
IN_BOX, SIZE_OFF, PLACE_OFF = 0.85, 0.45, 0.3


class Case(NamedTuple):
    tile: np.ndarray
    is_face: bool
    log_odds: float  # the verifier's
    size: float


def find_cases(finder: Finder, pictures: Iterable[tuple[Path, np.ndarray]]) -> list[Case]:
    """The likeliest candidate on each boxed face, and every candidate that is on none."""
    cases = []
    for path, boxes in progress(pictures, "finding cases for the judge"):
        pixels = read_image(path)
        faces = box_pose(boxes[(boxes[:, 2:] > 0).all(1)])
        # Few places in a picture without people look like faces, so more of them are taken.
        least = WORTH_A_LOOK - 0.5 * (not len(boxes))
        candidates = look_closer(finder, to_grey(pixels), propose(finder.scanner, pixels, least, CLEAR))
        untaken = np.ones(len(faces.shift), bool)
        for index in np.argsort(-candidates.log_odds)[: (candidates.log_odds > LEAST_ODDS).sum()]:
            pose, log_odds = candidates.poses.at(index), candidates.log_odds[index]
            in_box = faces.inverse().after(pose)
            fitting = (abs(in_box.shift) < PLACE_OFF) & (abs(np.log(abs(in_box.factor) / IN_BOX)) < SIZE_OFF)
            is_face = bool((fitting & untaken).any())
            untaken &= ~fitting
            if is_face or not same_face(faces, pose).any():
                cases.append(Case(judge.cut_tile(pixels, pose, KEPT), is_face, log_odds, abs(pose.factor)))
    return cases


def chances(cases: list[Case]) -> np.ndarray:
    """Cumulative. Faces and others come equally often, and of each kind mostly those that the verifier gets wrong."""
    is_face, log_odds, size = np.array([case[1:] for case in cases], float).T
    faces = is_face * (0.15 + 1 / (1 + np.exp(log_odds / 2 - 2))) * np.minimum(size / CLEAR, 1) ** 2
    others = (1 - is_face) * np.exp(0.7 * np.minimum(log_odds, 2))
    total = np.cumsum(faces / faces.sum() + others / others.sum())
    return total / total[-1]


def judge_example(
    cases: list[Case], chances: np.ndarray, rng: np.random.Generator, _: float
) -> tuple[np.ndarray, np.ndarray]:
    case = cases[np.searchsorted(chances[:-1], rng.random())]
    nudge = Similarity(np.exp(complex(*rng.normal(0, (0.08, 0.12)))), complex(*rng.normal(0, 0.05, 2)))
    to_kept = crop_frame(KEPT, judge.TILE_FACE).after(nudge).after(crop_frame(judge.TILE, judge.TILE_FACE).inverse())
    tile = cut(case.tile, to_kept, judge.TILE, colour=True)
    if rng.random() < 0.5:
        tile = tile[:, ::-1]
    tint = np.exp(rng.normal(0, 0.08, 3) - 0.05)
    levels = 255 * (tile / np.float32(255)) ** np.float32(np.exp(rng.normal(0, 0.2))) * tint.astype(np.float32)
    tile = np.rint(levels).clip(0, 255).astype(np.uint8)
    # Many users' pictures are grey, so colour may help but must not be needed.
    if rng.random() < 0.25:
        tile = to_rgb(to_grey(tile))
    if rng.random() < 0.04:
        tile = augment.random_darkness(tile, rng)
    return tile, np.array(case.is_face)


def _changed(start: Weights, changes: Weights) -> Weights:
    """A change is in units of its filter's size, which varies a hundredfold once a normalisation is folded in."""
    sizes = {name: np.sqrt((own**2).mean((0, 1, 2))) if own.ndim == 4 else 0.05 for name, own in start.items()}
    return start | {name: start[name] + sizes[name] * change for name, change in changes.items()}


def _loss(start: Weights, changes: Weights, tiles: jax.Array, is_face: jax.Array) -> jax.Array:
    log_odds = judge.late_log_odds(_changed(start, changes), judge.early_features(start, tiles))
    # Some faces have no box, and some boxes hold no visible face.
    return -jnp.log(0.003 + 0.994 * jax.nn.sigmoid(jnp.where(is_face, log_odds, -log_odds))).mean()


def train_judge(start: Weights, cases: list[Case], schedule: Schedule, checkpoint: Path | None, mark: str) -> Weights:
    """Without both faces and others there is nothing to tell apart, and the judge stays as it is."""
    start = jax.device_get(start)
    if len({case.is_face for case in cases}) < 2:
        return start
    changes = {name: np.zeros_like(own) for name, own in start.items() if name.startswith((*judge.LATE, "head"))}
    draw = partial(judge_example, cases, chances(cases))
    return _changed(start, optimise(partial(_loss, start), changes, draw, schedule, checkpoint, mark))
