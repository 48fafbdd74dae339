"""Aligning faces in images: from a box, or from the face finder."""

from collections.abc import Iterable, Sequence, Sized
from functools import cache, partial
from itertools import islice

import jax
import numpy as np
from numpy.typing import ArrayLike

from probface.alignment.fit import Fit, Memory, fit_crops, reassess
from probface.alignment.local import STRATEGIES
from probface.alignment.model import AlignmentModel, Settings, load_model
from probface.alignment.mosse import Mosse
from probface.alignment.result import Alignment, Trace
from probface.alignment.updates import METHODS
from probface.detection.finder import find_candidates, load_finder, look_again, same_face
from probface.errors import ProbfaceError, check_choice
from probface.inference.geometry import Similarity, box_pose, crop_frame
from probface.inference.runtime import check_process, in_parallel, spread
from probface.io.crops import cut
from probface.io.files import PathLike
from probface.io.images import ImageLike, read_image, to_grey

# A crop is cut again if the face proves further off than this in log scale, roll (radians) or position.
# From a box, speed matters most; after the finder, one more pass adds little to the time.
LOOSE, TIGHT = (0.18, 0.32, 0.15), (0.07, 0.1, 0.05)
# Where the landmarks lie in a user's box: between a box round them and a detector's, which takes in the forehead.
IN_BOX = Similarity(0.97 + 0j, 0.06j)
# The finder proposes freely and the aligner confirms: a face needs their log-odds to sum above CONFIRMED.
# A proposal whose first fit leaves that sum below HOPELESS is not cut again.
LEAST_FINDER_LOG_ODDS, CONFIRMED, HOPELESS = -1.75, 4.0, -3.0
# The finder's second look costs far less than a fit, so a doubtful proposal must pass it first.
WORTH_A_FIT = -1.0
# Where the finder is this sure and a local search is not, it tries again from nearby poses.
SURE = 1.5
RESTARTS = Similarity(np.array([1, 1, 1, 1, 0.83, 1.2]) + 0j, 0.12 * np.array([1, -1, 1j, -1j, 0, 0]))
# So many images, or so many bytes of them, are held at a time.
GROUP, GROUP_BYTES = 128, 2**27


class Aligner:
    """Fits a shape model to faces.

    Args:
        model: ``"default"``, ``"accurate"``, ``"paper"`` or the path of a trained model.
        method: the global update; see ``probface.alignment.updates.METHODS``.
        local: the local strategy: ``"wpr"``, ``"gr"``, ``"kde"``, ``"kde-h"`` or ``"gmm3"``.
        detectors: which of a MOSSE model's detectors to fuse, such as ``["intensity"]``.
        finder: the path of a trained face finder, in place of the shipped one.
    """

    def __init__(
        self,
        model: PathLike | tuple[AlignmentModel, Settings] = "default",
        *,
        method: str | None = None,
        local: str | None = None,
        detectors: Sequence[str] | None = None,
        finder: PathLike = "finder",
    ) -> None:
        check_process()
        self.model, settings = model if isinstance(model, tuple) else load_model(model)
        self.name = "unsaved" if isinstance(model, tuple) else str(model)
        calibrated = self.model, settings
        method = settings.method if method is None else method
        check_choice("method", method, METHODS)
        local = local or METHODS[method].local or settings.local
        check_choice("local", local, STRATEGIES)
        # Mean-shift climbs from the current estimate, so it cannot finish in one step.
        iterations = settings.iterations if (method, local) == settings[:2] else 20
        self.settings = settings._replace(method=method, local=local, iterations=iterations)
        if detectors is not None:
            if not isinstance(self.model.detector, Mosse):
                raise ProbfaceError("detectors= needs a model with MOSSE detectors, such as 'paper'")
            self.model = self.model._replace(detector=self.model.detector.select(tuple(detectors)))
        self._calibrated = None if self.settings == settings and detectors is None else calibrated
        self._finder = load_finder(finder)

    def __repr__(self) -> str:
        return f"Aligner({self.name!r}, method={self.settings.method!r}, local={self.settings.local!r})"

    def align(self, image: ImageLike) -> list[Alignment]:
        """Every face in the image, most confident first."""
        return self.search(read_image(image))

    def fit(self, image: ImageLike, box: ArrayLike) -> Alignment:
        """Fit the face in ``box = (x, y, width, height)``. Without one there, ``confidence`` is low."""
        return self.fit_batch([image], [box])[0]

    def fit_batch(self, images: Iterable[ImageLike], boxes: Iterable[ArrayLike]) -> list[Alignment]:
        """Fit one box in each image."""
        # A generator may hand over the same buffer every time, and a group is read before it is cut.
        held = iter(images) if isinstance(images, Sized) else (np.array(read_image(image)) for image in images)
        boxes = list(boxes)
        faces: list[Alignment] = []
        while group := _next_group(held):
            own = boxes[len(faces) : len(faces) + len(group)]
            if len(own) < len(group):
                raise ProbfaceError(f"there are more images than the {len(boxes)} boxes; each image needs one box")
            checked = np.array([check_box(box, image) for box, image in zip(own, group, strict=True)])
            faces += self.fit_poses(group, box_pose(checked).after(IN_BOX.after(self.model.start)), tolerance=LOOSE)
        if len(faces) < len(boxes):
            raise ProbfaceError(f"there are {len(boxes)} boxes for {len(faces)} images; each image needs one box")
        return faces

    def search(self, pixels: np.ndarray, known: Sequence[Alignment] = ()) -> list[Alignment]:
        """The faces that the finder proposes and the fit confirms, other than those known."""
        pixels = to_grey(pixels)
        boxes, log_odds = find_candidates(self._finder, pixels, LEAST_FINDER_LOG_ODDS)
        poses = boxes.after(self.model.start)
        faces = list(known)
        # Sure proposals first: most doubtful ones are parts of those faces, and then need no fit.
        for sure in (True, False):
            new = (log_odds > SURE) == sure
            for face in faces:
                inside = np.abs(poses.shift - face.pose.shift) < 0.7 * abs(face.pose.factor)
                new &= ~(same_face(poses, face.pose) | (inside & (not sure)))
            if not sure:
                new[new] = log_odds[new] + 2 * look_again(self._finder, pixels, boxes.at(new)) > WORTH_A_FIT
            for face in self._confirm(pixels, poses.at(new), log_odds[new]) if new.any() else ():
                if not any(same_face(other.pose, face.pose) for other in faces):
                    faces.append(face)
        return sorted(faces[len(known) :], key=lambda face: -face.log_odds)

    def _confirm(self, pixels: np.ndarray, poses: Similarity, log_odds: np.ndarray) -> list[Alignment]:
        fits = self.fit_poses([pixels] * len(log_odds), poses, give_up=HOPELESS - log_odds)
        for index in np.flatnonzero(log_odds > SURE) if self.model.detector.restarts else ():
            if fits[index].log_odds < 2 * SURE:
                others = self.fit_poses([pixels] * len(RESTARTS.shift), poses.at(index).after(RESTARTS))
                fits[index] = max(fits[index], *others, key=lambda face: face.log_odds)
        confirmed = [
            face for face, odds in zip(fits, log_odds, strict=True) if face.log_odds > max(0, CONFIRMED - odds)
        ]
        return sorted(confirmed, key=lambda face: -face.log_odds)

    def fit_poses(
        self,
        images: Sequence[np.ndarray],
        poses: Similarity,
        memories: Sequence[Memory] | None = None,
        tolerance: tuple[float, float, float] = TIGHT,
        give_up: ArrayLike = -np.inf,
    ) -> list[Alignment]:
        """Fit decoded images from starting poses of the mesh, cutting again where a start was poor.

        A fit whose log-odds are below ``give_up`` is left as it is.
        """
        poses = Similarity(np.array(poses.factor, complex), np.array(poses.shift, complex))
        faces: dict[int, Alignment] = {}
        todo = np.arange(len(images))
        for done in range(1, self.model.detector.passes + 1):
            batches, again = self._batches(todo), []
            passes = in_parallel(partial(self._fit_once, images, poses, memories), batches)
            for batch, (fitted, fit) in zip(batches, passes, strict=True):
                faces.update(zip(batch, fitted, strict=True))
                error = np.log(fit.pose.factor)
                off = (tolerance < np.abs([error.real, error.imag, fit.pose.shift]).T).any(1)
                off |= done < self.settings.least_passes and not memories
                if off.any():
                    # Without a face the fit may shrink to nothing; the next crop must not follow it there.
                    step = Similarity(np.exp(error.real.clip(-0.5, 0.5) + 1j * error.imag), fit.pose.shift)
                    poses.factor[batch], poses.shift[batch] = poses.at(batch).after(step)
                    again += list(batch[off & (fit.log_odds > np.broadcast_to(give_up, len(images))[batch])])
            if not again:
                break
            todo = np.array(again, int)
        return [faces[index] for index in range(len(images))]

    def _batches(self, indices: np.ndarray) -> list[np.ndarray]:
        """Full batches, then single faces: two compiled shapes serve every count."""
        size = self.model.detector.batch * jax.local_device_count()
        full = len(indices) // size * size
        return [*indices[:full].reshape(-1, size), *indices[full:, None]]

    def _fit_once(
        self, images: Sequence[np.ndarray], poses: Similarity, memories: Sequence[Memory] | None, batch: np.ndarray
    ) -> tuple[list[Alignment], Fit]:
        """One pass over one batch: its faces, and their fits in the crops."""
        size = self.model.detector.crop_size
        to_mesh = crop_frame(size, self.model.detector.crop_unit).inverse()
        crops = np.array([cut(images[index], poses.at(index).after(to_mesh), size) for index in batch])
        memory = memories and jax.tree.map(lambda *parts: np.array(parts), *(memories[index] for index in batch))
        fit = fit_crops(self.model, self.settings, spread(crops), memory)
        fit = jax.tree.map(np.asarray, reassess(*self._calibrated, crops, fit) if self._calibrated else fit)
        return self._results(crops, fit, poses.at(batch)), fit

    def _results(self, crops: np.ndarray, fit: Fit, frames: Similarity) -> list[Alignment]:
        landmarks, covariance = frames(fit.landmarks), frames.covariances(fit.covariance)
        confidence, poses = fit.confidence.tolist(), frames.after(fit.pose)
        return [
            Alignment(
                landmarks[row],
                covariance[row],
                confidence[row],
                poses.at(row),
                Trace(self.name, self.model, self.settings, crops[row], frames.at(row), fit, row),
            )
            for row in range(len(crops))
        ]


def check_box(box: ArrayLike, image: np.ndarray) -> np.ndarray:
    try:
        x, y, width, height = values = np.asarray(box, float).reshape(4)
    except (TypeError, ValueError):
        raise ProbfaceError(f"a box is four numbers (x, y, width, height), not {box!r}") from None
    rows, columns = image.shape[:2]
    if not (np.isfinite(values).all() and min(width, height) >= 1 and max(width, height) <= 10 * max(rows, columns)):
        raise ProbfaceError(f"the box {values.tolist()} needs a width and height from 1 px to ten times the image's")
    if x >= columns or y >= rows or x + width <= 0 or y + height <= 0:
        raise ProbfaceError(f"the box {values.tolist()} lies outside the {columns} x {rows} image")
    return values


def _next_group(images: Iterable[ImageLike]) -> list[np.ndarray]:
    group, held = [], 0
    for image in islice(images, GROUP):
        group.append(read_image(image))
        held += group[-1].nbytes
        if held > GROUP_BYTES:
            break
    return group


@cache
def _shipped(name: str) -> Aligner:
    return Aligner(name)


def as_aligner(aligner: Aligner | PathLike) -> Aligner:
    if isinstance(aligner, Aligner):
        return aligner
    return _shipped(aligner) if aligner in ("default", "accurate", "paper") else Aligner(aligner)


def align(image: ImageLike, model: Aligner | PathLike = "default") -> list[Alignment]:
    """Every face in the image, most confident first; an empty list if there is none."""
    return as_aligner(model).align(image)
