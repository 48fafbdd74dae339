"""The peers' side of benchmark.py. It runs in their own environment and never imports probface.

Each job takes its inputs, does what can be done ahead, and returns the function to time.
"""

import os
import pickle
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import dlib
import face_recognition_models as weights
import numpy as np

Images = Sequence[np.ndarray]
Job = Callable[[], Any]
hog = dlib.get_frontal_face_detector()
predictor = dlib.shape_predictor(weights.pose_predictor_model_location())
resnet = dlib.face_recognition_model_v1(weights.face_recognition_model_location())


def rectangle(box: Sequence[float]) -> Any:
    x, y, width, height = (round(value) for value in box)
    return dlib.rectangle(x, y, x + width, y + height)


def grey(image: np.ndarray) -> np.ndarray:
    return image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def detect(image: np.ndarray) -> Any:
    """The best face's shape, or None. On grey pixels and without upsampling, HOG is at its fastest."""
    pixels = grey(image)
    return next((predictor(pixels, box) for box in hog(pixels, 0)), None)


def points(shape: Any) -> np.ndarray:
    return np.full((68, 2), np.nan) if shape is None else np.array([(p.x, p.y) for p in shape.parts()], float)


def hog_boxes(images: Images, upsample: int = 0) -> Job:
    return lambda: [[(r.left(), r.top(), r.width(), r.height()) for r in hog(grey(i), upsample)] for i in images]


def haar_boxes(images: Images) -> Job:
    cascade = cv2.CascadeClassifier(cv2.data.haarcascades + "haarcascade_frontalface_alt2.xml")
    return lambda: [np.reshape(cascade.detectMultiScale(grey(i), 1.1, 3, minSize=(40, 40)), (-1, 4)) for i in images]


def dlib_from_boxes(images: Images, boxes: Sequence[Sequence[float]]) -> Job:
    pairs = [(image, rectangle(box)) for image, box in zip(images, boxes, strict=True)]
    return lambda: [points(predictor(*pair)) for pair in pairs]


def dlib_whole(images: Images) -> Job:
    return lambda: [points(detect(image)) for image in images]


def dlib_crowds(images: Images) -> Job:
    """Upsampled once, HOG finds faces from 40 px."""
    return lambda: [len([predictor(pixels, box) for box in hog(pixels, 1)]) for pixels in map(grey, images)]


def mediapipe_crowds(images: Images) -> Job:
    from mediapipe.python.solutions.face_mesh import FaceMesh

    mesh = FaceMesh(static_image_mode=True, max_num_faces=100, refine_landmarks=False)
    return lambda: [len(mesh.process(image).multi_face_landmarks or ()) for image in images]


@dataclass
class Clip:
    path: str

    def __iter__(self) -> Iterator[np.ndarray]:
        capture = cv2.VideoCapture(self.path)
        while (frame := capture.read()[1]) is not None:
            yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)


def mediapipe_file(path: str) -> Job:
    return mediapipe(Clip(path), video=True)


def mediapipe(images: Iterable[np.ndarray], video: bool) -> Job:
    from mediapipe.python.solutions.face_mesh import FaceMesh

    mesh = FaceMesh(static_image_mode=not video, max_num_faces=1, refine_landmarks=False)
    shared = {36: 33, 39: 133, 42: 362, 45: 263, 48: 61, 54: 291, 51: 0, 57: 17}

    def one(image: np.ndarray) -> np.ndarray:
        found = np.full((68, 2), np.nan)
        for face in mesh.process(image).multi_face_landmarks or ():
            own = np.array([(face.landmark[index].x, face.landmark[index].y) for index in shared.values()])
            found[list(shared)] = own * image.shape[1::-1] - 0.5
        return found

    return lambda: [one(image) for image in images]


def mediapipe_measures(images: Images, video: bool) -> Job:
    """The eyes' mean openness, and yaw and pitch in degrees from the mesh's own depths."""
    from mediapipe.python.solutions.face_mesh import FaceMesh

    mesh = FaceMesh(static_image_mode=not video, max_num_faces=1, refine_landmarks=True)
    eyes = np.array([[33, 160, 158, 133, 153, 144], [362, 385, 387, 263, 373, 380]])

    def one(image: np.ndarray) -> list[float]:
        for face in mesh.process(image).multi_face_landmarks or ():
            height, width = image.shape[:2]
            own = np.array([(point.x, point.y, point.z) for point in face.landmark]) * (width, height, width)
            gaps = np.linalg.norm(own[eyes[:, [1, 2, 0]], :2] - own[eyes[:, [5, 4, 3]], :2], axis=-1)
            across, down = own[263] - own[33], own[152] - own[10]
            yaw, pitch = np.arctan2(across[2], across[0]), np.arctan2(-down[2], down[1])
            return [(gaps[:, :2] / gaps[:, 2:]).mean(), *np.degrees([yaw, pitch])]
        return [np.nan] * 3

    return lambda: np.array([one(image) for image in images])


def menpofit_clm(training: Sequence[tuple[np.ndarray, np.ndarray]], images: Images, starts: Images) -> Job:
    from menpo.feature import no_op
    from menpo.image import Image
    from menpo.shape import PointCloud
    from menpofit.clm import CLM, GradientDescentCLMFitter
    from menpofit.clm.expert import ensemble

    def probability_map(scores: np.ndarray) -> np.ndarray:
        scores = scores - scores.min((-2, -1), keepdims=True)
        return scores / np.maximum(scores.sum((-2, -1), keepdims=True), 1e-30)

    # menpofit's own does the same with an index that today's NumPy refuses.
    ensemble.probability_map = probability_map

    def wrap(pixels: np.ndarray, landmarks: np.ndarray) -> Any:
        image = Image(grey(pixels)[None] / 255)
        image.landmarks["face"] = PointCloud(landmarks[:, ::-1])
        return image.crop_to_landmarks_proportion(0.4, return_transform=True)

    model = CLM([wrap(*face)[0] for face in training], group="face", holistic_features=no_op, diagonal=140)
    fitter = GradientDescentCLMFitter(model, n_shape=[8, 20])
    crops = [wrap(*pair) for pair in zip(images, starts, strict=True)]

    def fit(crop: Any, back: Any) -> np.ndarray:
        try:
            shape = fitter.fit_from_shape(crop, crop.landmarks["face"], max_iters=20).final_shape
        except np.linalg.LinAlgError:  # the fit diverged
            return np.full((68, 2), np.nan)
        return back.apply(shape).points[:, ::-1]

    return lambda: [fit(*pair) for pair in crops]


def particles_volatility(returns: np.ndarray, count: int, level: float, keep: float, step: float) -> Job:
    """The library's own stochastic-volatility model and bootstrap filter."""
    import particles
    from particles import state_space_models

    model = state_space_models.Bootstrap(ssm=state_space_models.StochVol(mu=level, rho=keep, sigma=step), data=returns)

    def run() -> list[float]:
        own = particles.SMC(fk=model, N=count, resampling="systematic", ESSrmin=0.5, collect="off")
        own.run()
        return [own.logLt]

    return run


def particles_filter(frames: Sequence[tuple[np.ndarray, ...]], count: int) -> Job:
    """The paper's model, vectorised over particles, on the maps that probface computed."""
    import particles
    from scipy.special import ive, logsumexp

    rng = np.random.default_rng(0)
    # SciPy's Bessel function would take most of the time, so it is tabulated.
    knots = np.linspace(0, 12, 4096)
    normaliser = 71 * knots - 72 * np.log(2 * np.pi) - np.log(ive(71, np.exp(knots))) - np.exp(knots)

    start = np.float32(np.r_[np.zeros(5), [np.log(200)] * 5, np.zeros(18)])
    first_sd = np.float32(np.r_[0.03, 0.03, 1, 1, [0.3] * 6, np.ones(18)])
    keep, step_sd = np.float32(np.arange(28) < 10), np.float32(np.r_[0.004, 0.004, 0.2, 0.2, [0.1] * 6, np.ones(18)])

    class Model(particles.FeynmanKac):
        def __init__(self, identity: int) -> None:
            self.T, self.identity = len(frames), identity

        def M0(self, n: int) -> np.ndarray:
            return start + first_sd * rng.standard_normal((n, 28), np.float32)

        def M(self, t: int, previous: np.ndarray) -> np.ndarray:
            return keep * previous + step_sd * rng.standard_normal(previous.shape, np.float32)

        def logG(self, t: int, previous: np.ndarray, x: np.ndarray) -> np.ndarray:
            maps, sag, centres, template, root = frames[t]
            maps, grid = maps[self.identity].reshape(-1, 10), maps.shape[2]
            bent = template[self.identity].ravel() + x[:, 10:] @ root[self.identity].T * np.exp(-x[:, 4:5] / 2)
            z = (1 + x[:, :1]) * np.exp(1j * x[:, 1:2]) * (bent.view(np.complex64) - 7.63j)
            z += x[:, 2:3] + 1j * (x[:, 3:4] + 7.63)
            place = np.clip(np.stack([z.real, z.imag], -1) - centres + (grid - 1) / 2, 0, grid - 1.001)
            whole = place.astype(np.int32)
            across, down = np.moveaxis(np.float32(place - whole), -1, 0)
            index = (np.arange(9) * grid + whole[..., 1]) * grid + whole[..., 0]
            corners = {
                0: (1 - across) * (1 - down),
                1: across * (1 - down),
                grid: (1 - across) * down,
                grid + 1: across * down,
            }
            terms = sum(weight[..., None] * maps.take(index + step, 0) for step, weight in corners.items())
            dips = [(part * (1 - part))[..., None] * own for part, own in zip((across, down), sag, strict=True)]
            energies = np.einsum("npr,npr,npr->nr", terms[..., 5:], 1 - dips[0], 1 - dips[1])
            fit = np.exp(x[:, 5:10]) * np.minimum(np.einsum("npr->nr", terms[..., :5]) / np.sqrt(energies), 1)
            return logsumexp(np.interp(x[:, 5:10], knots, normaliser) + fit, axis=1) - np.log(5)

    def run() -> list[float]:
        filters = [particles.SMC(fk=Model(identity), N=count, collect="off") for identity in range(len(frames[0][0]))]
        for one in filters:
            one.run()
        return [one.logLt for one in filters]

    return run


def _chips(images: Images) -> list[np.ndarray]:
    shapes = [(image, detect(image)) for image in images]
    return [dlib.get_face_chip(image, shape) for image, shape in shapes if shape]


def resnet_distances(ones: Images, others: Images) -> Job:
    """Between each pair's most central faces; NaN where one is missed."""

    def embed(image: np.ndarray) -> np.ndarray:
        middle = dlib.point(image.shape[1] // 2, image.shape[0] // 2)
        boxes = sorted(hog(grey(image), 0) or hog(grey(image), 1), key=lambda box: dlib.length(box.center() - middle))
        if not boxes:
            return np.full(128, np.nan)
        return np.array(resnet.compute_face_descriptor(image, predictor(image, boxes[0])))

    return lambda: np.array([np.linalg.norm(embed(a) - embed(b)) for a, b in zip(ones, others, strict=True)])


def resnet_names(stills: Images, clips: Sequence[Images]) -> Job:
    """The gallery index nearest to each clip, or -1 without a face."""

    def embed(images: Images) -> np.ndarray:
        return np.reshape([resnet.compute_face_descriptor(chip) for chip in _chips(images)], (-1, 128))

    gallery = np.concatenate([embed([still]) for still in stills])

    def name(vectors: np.ndarray) -> int:
        return int(np.linalg.norm(gallery - vectors.mean(0), axis=1).argmin()) if len(vectors) else -1

    return lambda: [name(embed(clip)) for clip in clips]


def lbph_names(stills: Images, clips: Sequence[Images]) -> Job:
    def crops(images: Images) -> list[np.ndarray]:
        return [cv2.equalizeHist(grey(chip)[20:-10, 25:-25].copy()) for chip in _chips(images)]

    model = cv2.face.LBPHFaceRecognizer_create(radius=2, neighbors=8, grid_x=8, grid_y=8)
    model.train([crops([still])[0] for still in stills], np.arange(len(stills)))

    def distances(crop: np.ndarray) -> list[float]:
        collector = cv2.face.StandardCollector_create()
        model.predict_collect(crop, collector)
        return [distance for _, distance in sorted(collector.getResults())]

    return lambda: [
        int(np.sum(rows, 0).argmin()) if (rows := list(map(distances, crops(clip)))) else -1 for clip in clips
    ]


def serve() -> None:
    """Answer ``(job, inputs)`` by preparing that job, and ``(job, None)`` by timing it."""
    replies, jobs = os.fdopen(os.dup(1), "wb"), {}
    os.dup2(2, 1)  # the libraries print
    while sys.stdin.buffer.peek(1):
        name, inputs = pickle.load(sys.stdin.buffer)
        began = time.perf_counter()
        if inputs is None:
            result = jobs[name]()
        else:
            result, jobs[name] = None, globals()[name](*inputs)
        pickle.dump((time.perf_counter() - began, result), replies)
        replies.flush()


if __name__ == "__main__":
    serve()
