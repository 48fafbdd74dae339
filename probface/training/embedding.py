"""Training the face embedding."""

import hashlib
import json
import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Int

from probface.alignment.aligner import as_aligner
from probface.errors import ProbfaceError
from probface.inference.geometry import Similarity, crop_frame, unit
from probface.inference.layers import Weights
from probface.io.datasets import lottery
from probface.io.files import PathLike
from probface.io.images import list_images, read_image, to_grey, to_rgb
from probface.io.progress import progress
from probface.recognition.photos import main_face
from probface.tracking.embedder import (
    CROP,
    FIVE_POINTS,
    Embedder,
    cut_crop,
    embed_crops,
    feature_maps,
    initial_embedder,
    project,
)
from probface.training.augment import smooth_field
from probface.training.optimise import Schedule, optimise
from probface.training.recipes import Recipe

log = logging.getLogger(__name__)
# Training pictures are larger than crops, so that a crop can move; this is where its corner lies in them.
PICTURE, CORNER = 64, (4, 8)
MIDDLE = complex(*CORNER) + (CROP - 1) / 2 * (1 + 1j)
SCALE, MARGIN, DROPOUT = 32.0, 0.3, 0.15
# The sd of a made-up turn and nod, in radians. Web photos show few nods.
TURN_SD = (0.2, 0.3)


def train_embedder(
    folders: Sequence[PathLike], recipe: Recipe, checkpoint: Path | None, start: PathLike | None = None
) -> Weights:
    """Each folder has a folder of pictures for each person."""
    pictures, people = _read_pictures(folders, recipe)
    count = len(set(people))
    if count < 2:
        raise ProbfaceError(f"an embedding needs two or more people with {recipe['least_pictures']} pictures each")
    log.info("%d pictures of %d people to train on", len(people), count)
    weights = initial_embedder(**recipe["network"], seed=recipe["seed"])
    centres = np.random.default_rng(recipe["seed"]).normal(0, 0.05, (recipe["network"]["size"], count))
    weights["people"] = centres.astype(np.float32)
    fingerprint = hashlib.sha256(json.dumps(recipe, sort_keys=True).encode() + pictures[:, ::16, ::16].tobytes())
    if start:
        trained = Embedder(start)
        weights = _taken_over(weights, trained.weights, pictures, people)
        fingerprint.update(trained.network.encode())
    schedule = Schedule(**recipe["schedule"], seed=recipe["seed"])
    example = partial(embedding_example, pictures, people)
    return standardised(
        optimise(embedding_loss, weights, example, schedule, checkpoint, fingerprint.hexdigest()), pictures
    )


def _taken_over(fresh: Weights, trained: Weights, pictures: np.ndarray, people: np.ndarray) -> Weights:
    """A trained network, with each person's centre where it puts their pictures."""
    if jax.tree.map(np.shape, trained) != {name: array.shape for name, array in fresh.items() if name != "people"}:
        raise ProbfaceError("the embedding to start from has other layers than the recipe's [network]")
    centres = np.zeros_like(fresh["people"]).T
    np.add.at(centres, people, unit(_vectors(trained, pictures)))
    return trained | {"people": unit(centres).T * np.linalg.norm(fresh["people"], axis=0)}


def _vectors(network: Weights, pictures: np.ndarray) -> np.ndarray:
    left, top = CORNER
    crops = pictures[:, top : top + CROP, left : left + CROP]
    return np.concatenate([embed_crops(network, crops[first : first + 32]) for first in range(0, len(crops), 32)])


def _read_pictures(folders: Sequence[PathLike], recipe: Recipe) -> tuple[np.ndarray, np.ndarray]:
    pictures, names = [], []
    for number, folder in enumerate(folders):
        for path in progress(list_images(folder, "*/**/*"), "reading faces"):
            name = path.relative_to(folder).parts[0]
            if lottery(name) > recipe["validation"] and (picture := _picture(path, recipe["aligned"])) is not None:
                pictures.append(picture)
                names.append(f"{number}/{name}")
    _, people, counts = np.unique(names, return_inverse=True, return_counts=True)
    kept = counts[people] >= recipe["least_pictures"]
    return np.array(pictures)[kept], np.unique(people[kept], return_inverse=True)[1]


def _picture(path: Path, aligned: bool) -> np.ndarray | None:
    pixels = read_image(path)
    if not aligned:
        face = main_face(as_aligner("default").search(pixels), pixels)
        return None if face is None else cut_crop(pixels, face, FIVE_POINTS + CORNER, PICTURE)
    if pixels.shape[:2] != (PICTURE, PICTURE):
        raise ProbfaceError(f"{path}: is no aligned crop of {PICTURE} x {PICTURE} px; for photos, set aligned = false")
    return to_rgb(pixels)


def embedding_loss(weights: Weights, crops: Array, people: Int[Array, " batch"], seeds: Int[Array, " batch"]) -> Array:
    """Cosine softmax with an additive margin (Wang et al. 2018), on vectors standardised over the batch."""
    maps = feature_maps(weights, crops)
    kept = jax.random.bernoulli(jax.random.key(seeds[0]), 1 - DROPOUT, (len(maps), 1, 1, maps.shape[-1]))
    vectors = jax.nn.standardize(project(weights, maps * kept), axis=0)
    directions = vectors / jnp.linalg.norm(vectors, axis=1, keepdims=True)
    centres = weights["people"] / jnp.linalg.norm(weights["people"], axis=0)
    logits = SCALE * (directions @ centres - MARGIN * jax.nn.one_hot(people, centres.shape[1]))
    return optax.softmax_cross_entropy_with_integer_labels(logits, people).mean()


def standardised(weights: Weights, pictures: np.ndarray) -> Weights:
    """The network alone, with the loss's standardisation over the batch folded into its last layer."""
    network = {name: np.asarray(array) for name, array in weights.items() if name != "people"}
    vectors = _vectors(network, pictures[np.linspace(0, len(pictures) - 1, 2048).astype(int)])
    mean, sd = vectors.mean(0), vectors.std(0) + 1e-6
    return network | {"project": network["project"] / sd, "project_bias": (network["project_bias"] - mean) / sd}


def embedding_example(
    pictures: np.ndarray, people: np.ndarray, rng: np.random.Generator, done: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A crop as another camera might have taken it, its person, and a seed for the dropout."""
    index = rng.integers(len(pictures))
    crop = _random_crop(pictures[index], rng)
    if rng.random() < 0.2:
        _cut_off(crop, rng)
    chance = rng.random()
    if chance < 0.05:
        _wear_sunglasses(crop, rng)
    elif chance < 0.2:
        _cover(crop, rng)
    crop = _random_light(crop, rng)
    return _random_lens(crop, rng), people[index], np.asarray(rng.integers(2**31, dtype=np.int32))


def _random_crop(picture: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    factor = np.exp(complex(rng.normal(0, 0.035), rng.normal(0, 0.04)))
    to_picture = Similarity(factor, MIDDLE + complex(*rng.normal(0, 0.9, 2))).after(crop_frame(CROP, 1).inverse())
    grid = np.indices((CROP, CROP), np.float32)[::-1].transpose(1, 2, 0)
    if rng.random() < 0.35:
        grid = _turned(grid, rng.normal(0, TURN_SD).clip(-0.6, 0.6))
    sources = cv2.transform(grid, to_picture.matrix)
    crop = cv2.remap(picture, sources, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[call-overload]
    return cv2.flip(crop, 1) if rng.random() < 0.5 else crop


def _turned(grid: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """Where a crop's pixels lay before the head turned, taking it to be a dome with a nose."""
    nose, centre = FIVE_POINTS[2], FIVE_POINTS.mean(0)
    dome = 3 - (((grid - nose) / (7.5, 13)) ** 2).sum(-1)
    depth = dome + 5 * np.exp(-(((grid - nose) / (6, 8)) ** 2).sum(-1))
    # A crop is cut to its five points, which undoes the foreshortening that both axes share.
    squash = np.cos(angles) / np.cos(angles).mean()
    return (centre + (grid - centre - depth[..., None] * np.sin(angles)) / squash).astype(np.float32)


def _cut_off(crop: np.ndarray, rng: np.random.Generator) -> None:
    """Beyond a tightly cropped photo, a crop repeats the photo's last pixels."""
    top, left, right = rng.integers(0, (17, 7, 7)) * (1, *rng.integers(2, size=2))
    crop[:top] = crop[top]
    crop[:, :left] = crop[:, left : left + 1]
    crop[:, CROP - right :] = crop[:, CROP - right - 1, None]


def _wear_sunglasses(crop: np.ndarray, rng: np.random.Generator) -> None:
    colour = (rng.uniform(0, 50) + rng.uniform(0, 20, 3)).tolist()
    lens = (rng.uniform(14, 22), rng.uniform(10, 17))
    eyes = FIVE_POINTS[:2] + np.array([0, rng.uniform(-1, 2)])
    for eye in eyes:
        cv2.ellipse(crop, (tuple(eye), lens, 0), colour, -1, cv2.LINE_AA)
    cv2.line(crop, eyes[0].astype(int).tolist(), eyes[1].astype(int).tolist(), colour, int(rng.integers(1, 3)))


def _cover(crop: np.ndarray, rng: np.random.Generator) -> None:
    outline = (tuple(rng.uniform(0, CROP, 2)), tuple(rng.uniform(8, 34, 2)), rng.uniform(0, 180))
    colour = (rng.uniform(0, 200) + rng.uniform(0, 55, 3)).tolist()
    cv2.fillConvexPoly(crop, cv2.boxPoints(outline).astype(np.int32), colour)


def _random_light(crop: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Saturation, white balance, gamma, and light that is uneven or comes from one side."""
    saturation = 0 if rng.random() < 0.12 else rng.uniform(0.6, 1.3)
    x = cv2.addWeighted(crop, saturation, to_rgb(to_grey(crop)), 1 - saturation, 0) * np.float32(1 / 255)
    log_light = smooth_field(rng, CROP, 3) * rng.uniform(0, 0.2) + rng.normal(-0.05, 0.12)
    if rng.random() < 0.25:
        across = (np.arange(CROP) - rng.normal(CROP / 2, 5)) / rng.uniform(3, 20)
        log_light -= rng.uniform(0, 0.6) * (1 + np.tanh(rng.choice([-1, 1]) * across))
    balance = rng.normal(0, 0.06 if saturation else 0, 3)
    light = np.exp(log_light)[..., None] * np.exp(balance).astype(np.float32)
    return np.minimum(x ** np.float32(np.exp(rng.normal(0, 0.2))) * light, 1) * 255


def _random_lens(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if rng.random() < 0.35:
        x = cv2.GaussianBlur(x, (0, 0), 0.4 + 1.6 * rng.random() ** 2)
    if rng.random() < 0.15:
        x = x + rng.standard_normal(x.shape, np.float32) * np.float32(rng.uniform(0, 8))
    return np.rint(x).clip(0, 255).astype(np.uint8)
