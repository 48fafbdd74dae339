"""The face finder: a scan of every octave of the image at once, then a closer look at each proposal."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import count, product
from typing import NamedTuple

import cv2
import jax
import numpy as np

from probface.detection import networks
from probface.detection.networks import BASE_RATE, CENTRE, SMALLEST, STRIDE, TILE, TILE_FACE, decode_place
from probface.inference.arrays import Numbers
from probface.inference.geometry import Similarity, bounding_box, box_pose, crop_frame
from probface.inference.layers import Weights
from probface.inference.runtime import compiled, in_parallel
from probface.io import archive
from probface.io.crops import cut
from probface.io.files import PathLike
from probface.io.images import to_grey

# In pixels, from brow to chin. A small image is searched more finely, since that costs nothing.
SMALLEST_FACE = 35.0
# One window shape serves every image, so no image size compiles anything. It holds all octaves of VGA.
WINDOW = (192, 384)
OVERLAP = 48
# Round each small octave. The scanner rates a face lower beside a larger copy of it.
GAP = 16
# Cells whose log sizes differ by more are separate proposals, so that a head does not swallow its face.
MERGED_SIZES = 0.45
# Past this, one place holds two faces.
SAME_SIZES = 1.1
TILES = 4  # in one call of the verifier
# The scanner's log-odds from which a place is worth a closer look.
WORTH_A_LOOK = -1.0
# A proposal that was this far off, as a share of its size, is looked at again unless it is plainly no face.
FAR_OFF, HOPELESS = 0.35, -4.0
# A second scan, of the picture turned, needs so much more.
PLAIN = 1.5
# The log-odds against a face that is not upright.
TURNED = 1.0


class Finder(NamedTuple):
    scanner: Weights
    verifier: Weights  # empty in a finder of format 2
    judge: Weights  # likewise


class Candidates(NamedTuple):
    """Possible faces, most likely first. A pose places the 68-point mean mesh in the image."""

    poses: Similarity
    log_odds: np.ndarray

    def at(self, index: Numbers) -> "Candidates":
        return Candidates(self.poses.at(index), self.log_odds[index])

    def put(self, index: Numbers, others: "Candidates") -> None:
        self.poses.factor[index], self.poses.shift[index] = others.poses
        self.log_odds[index] = others.log_odds


def load_finder(model: PathLike = "finder") -> Finder:
    with archive.load(archive.locate(model), "finder") as (arrays, _):
        scanner = archive.unnest("scanner", arrays) or dict(arrays)
        return jax.device_put(Finder(scanner, archive.unnest("verifier", arrays), archive.unnest("judge", arrays)))


def save_finder(path: PathLike, finder: Finder, recipe: object) -> None:
    arrays: archive.Arrays = {}
    for name, weights in finder._asdict().items():
        arrays |= archive.nest(name, weights)
    archive.save(path, "finder", arrays, {"recipe": recipe})


_scan = compiled()(networks.scan)
_verify = compiled()(networks.verify)


def propose(scanner: Weights, image: np.ndarray, least_log_odds: float, smallest: float = SMALLEST_FACE) -> Candidates:
    """Every place that the scanner rates above the threshold, one candidate for each."""
    mosaic, octaves = _octaves(to_grey(image), SMALLEST / smallest)
    found = in_parallel(partial(_hits, scanner, mosaic, least_log_odds), _corners(mosaic))
    odds, factor, shift = (np.concatenate(part) for part in zip(*found, strict=True))
    left, top, width, height = octaves[..., None]
    across, down = (shift.real + 0.5 - left) / width, (shift.imag + 0.5 - top) / height
    inside = (across > 0) & (across < 1) & (down > 0) & (down < 1)
    octave, hit = np.nonzero(inside)
    rows, columns = image.shape[:2]
    place = across[octave, hit] * columns - 0.5 + 1j * (down[octave, hit] * rows - 0.5)
    zoom = np.sqrt(rows * columns / (width * height))
    # A finder of format 2 has no verifier to choose among sizes.
    log_ratio = MERGED_SIZES if scanner["head"].shape[-1] == networks.OUTPUTS else SAME_SIZES
    # Of two octaves that answer, the one in which the face is larger places it better.
    log_weights = odds + 3 * np.log(abs(factor) / networks.TYPICAL)
    return _merge(Similarity((factor * zoom)[octave, hit], place), odds[hit], log_weights[hit], log_ratio)


def propose_turned(scanner: Weights, image: np.ndarray, smallest: float) -> Candidates:
    """The plain faces at each other quarter turn. The scanner knows any roll, but is far surer of an upright face."""
    bottom, right = np.array(image.shape[:2]) - 1
    parts = []
    for turns, corner in enumerate((right, right + 1j * bottom, 1j * bottom), 1):
        poses, log_odds = propose(scanner, np.ascontiguousarray(np.rot90(image, turns)), PLAIN, smallest)
        parts.append((*Similarity(1j**turns, corner).after(poses), log_odds))
    factor, shift, log_odds = map(np.concatenate, zip(*parts, strict=True))
    return Candidates(Similarity(factor, shift), log_odds).at(np.argsort(-log_odds))


def look_closer(finder: Finder, image: np.ndarray, proposals: Candidates) -> Candidates:
    """The proposals in their order, each rated and placed anew from an upright tile."""
    if not len(proposals.log_odds):
        return proposals
    if not finder.verifier:
        return _scan_again(finder.scanner, image, proposals)
    verified = _verified(finder.verifier, image, proposals.poses)
    change = proposals.poses.inverse().after(verified.poses)
    again = (np.maximum(abs(change.factor - 1), abs(change.shift)) > FAR_OFF) & (verified.log_odds > HOPELESS)
    if again.any():
        verified.put(again, _verified(finder.verifier, image, verified.poses.at(again)))
    return verified._replace(log_odds=verified.log_odds - TURNED * (abs(np.angle(verified.poses.factor)) > 1))


def nearest_candidate(finder: Finder, image: np.ndarray, points: np.ndarray) -> Similarity | None:
    """The pose of the likeliest candidate on a labelled face, if there is any."""
    candidates = look_closer(finder, image, propose(finder.scanner, image, WORTH_A_LOOK))
    on_face = same_face(candidates.poses, box_pose(bounding_box(points))) & (candidates.log_odds > -1)
    poses, log_odds = candidates.at(on_face)
    return poses.at(log_odds.argmax()) if len(log_odds) else None


def same_face(poses: Similarity, one: Similarity, log_ratio: float = SAME_SIZES) -> np.ndarray:
    """Which of the poses overlap the one so much that they cannot be another face."""
    sizes, size = np.abs(poses.factor), abs(one.factor)
    near = np.abs(poses.shift - one.shift) < 0.45 * np.maximum(sizes, size)
    alike = np.abs(np.log(sizes / size)) < log_ratio
    return near & alike


def _hits(
    scanner: Weights, mosaic: np.ndarray, least_log_odds: float, corner: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The log-odds, factor and shift of one window's likely cells, placed in the mosaic."""
    top, left = corner
    part = mosaic[top : top + WINDOW[0], left : left + WINDOW[1]]
    window = np.full((1, *WINDOW), networks.BLANK, np.uint8)
    window[0, : part.shape[0], : part.shape[1]] = part
    outputs = np.asarray(_scan(scanner, window))[0]
    row, column = np.nonzero(outputs[..., 0] > least_log_odds + BASE_RATE)
    hits = outputs[row, column]
    factor, offset = decode_place(hits[:, 1:])
    centres = STRIDE * (column + 1j * row) + complex(left + CENTRE, top + CENTRE)
    return hits[:, 0].astype(float) - BASE_RATE, factor, centres + offset


def _tiles(image: np.ndarray, poses: Similarity) -> np.ndarray:
    """Batches of upright tiles, the last one filled up with blanks."""
    to_mesh = crop_frame(TILE, TILE_FACE).inverse()
    tiles = np.zeros((math.ceil(len(poses.shift) / TILES), TILES, TILE, TILE), np.uint8)
    for index in range(len(poses.shift)):
        tiles[divmod(index, TILES)] = cut(image, poses.at(index).after(to_mesh), TILE)
    return tiles


def _verified(verifier: Weights, image: np.ndarray, poses: Similarity) -> Candidates:
    outputs = np.concatenate([_verify(verifier, batch) for batch in _tiles(image, poses)])[: len(poses.shift)]
    placed = poses.after(Similarity(1 / TILE_FACE, 0)).after(decode_place(outputs[:, 1:]))
    return Candidates(placed, outputs[:, 0].astype(float))


def _scan_again(scanner: Weights, image: np.ndarray, proposals: Candidates) -> Candidates:
    """With no verifier the scanner rates the tiles: a face gains from being upright, a chance pattern does not."""
    outputs = np.concatenate([_scan(scanner, batch) for batch in _tiles(image, proposals.poses)])
    second = outputs[: len(proposals.log_odds), 1:-1, 1:-1, 0].max((1, 2)) - BASE_RATE
    return proposals._replace(log_odds=(proposals.log_odds + 2 * second) / 2)


def _merge(poses: Similarity, log_odds: np.ndarray, log_weights: np.ndarray, log_ratio: float) -> Candidates:
    """Average each cluster of cells round its best one."""
    leaders: list[int] = []
    cluster = np.full(len(log_odds), -1)
    for best in np.argsort(-log_odds).tolist():
        if cluster[best] < 0:
            cluster[(cluster < 0) & same_face(poses, poses.at(best), log_ratio)] = len(leaders)
            leaders.append(best)
    weights = np.exp(log_weights - log_odds[leaders][cluster])
    sums = np.zeros((len(leaders), 3), complex)
    terms = np.transpose([poses.factor, poses.shift, np.ones(len(weights))])
    np.add.at(sums, cluster, weights[:, None] * terms)
    factor, shift, total = sums.T
    return Candidates(Similarity(factor / total, shift / total), log_odds[leaders])


def _octaves(grey: np.ndarray, least_scale: float) -> tuple[np.ndarray, np.ndarray]:
    """All octaves in one picture, and their lefts, tops, widths and heights."""
    height, width = grey.shape
    fitting = min(1, WINDOW[0] / height, WINDOW[1] / 1.5 / width)
    scale = max(least_scale, fitting)
    size = (max(1, int(width * scale)), max(1, int(height * scale)))
    while scale < 0.25 and min(grey.shape) > 1:
        grey, scale = cv2.pyrDown(grey), 2 * scale
    smooth = cv2.GaussianBlur(grey, (3, 3), 0.4 / scale)
    levels = [cv2.resize(smooth, size, interpolation=cv2.INTER_LINEAR)]
    while min(levels[-1].shape) >= 1.7 * SMALLEST:
        rows, columns = levels[-1].shape
        levels.append(cv2.resize(levels[-1], (columns // 2, rows // 2), interpolation=cv2.INTER_AREA))
    places = np.array([(*corner, *level.shape[::-1]) for corner, level in zip(_layout(*size), levels, strict=False)])
    mosaic = np.full((places[:, :2] + places[:, 2:]).max(0)[::-1], networks.BLANK, np.uint8)
    for (x, y, columns, rows), level in zip(places, levels, strict=True):
        mosaic[y : y + rows, x : x + columns] = level
    return mosaic, places.T


def _layout(width: int, height: int) -> Iterator[tuple[int, int]]:
    """The left and top of each octave: the second beside the first, and the small ones below it."""
    top = height // 2 + GAP
    yield from ((0, 0), (width, 0), (width + GAP, top))
    for octave in count(3):
        yield width + width // 4 + 2 * GAP, top
        top += height // 2**octave + GAP


def _corners(mosaic: np.ndarray) -> list[tuple[int, int]]:
    """The top and left of each window."""
    height, width = mosaic.shape
    tops = range(0, max(1, height - OVERLAP), WINDOW[0] - OVERLAP)
    lefts = range(0, max(1, width - OVERLAP), WINDOW[1] - OVERLAP)
    return list(product(tops, lefts))
