"""probface beside its peers: the same inputs and cores, in turns, with accuracy beside each time.

micromamba create -p .venv-peers -c conda-forge python=3.11 dlib "numpy<2" pip
.venv-peers/bin/pip install -r analysis/peers.txt && pip install cuthbert  # its Numba holds NumPy below 2.6
python3.11 -m venv .venv-wheel && .venv-wheel/bin/pip install dlib-bin face-recognition-models opencv-python-headless
python analysis/benchmark.py DATA .venv-peers/bin/python,.venv-wheel/bin/python [PART...]

The parts are alignment, paper, filters, recognition, start-up, accuracy and verification. Of dlib's two builds the
faster counts: conda-forge's has BLAS, and the wheel's predictor can be quicker. For one core, use `taskset -c 0`.
"""

import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle, islice
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import jax
import numpy as np
import volatility
from scale import crowd, machine

import probface as pf
from probface.evaluation import finding, footage, identities, landmarks, steadiness
from probface.evaluation.report import Request, Table
from probface.inference import sharing
from probface.inference.geometry import bounding_box
from probface.inference.seeds import random_key
from probface.io import benchmarks
from probface.io.images import list_images, read_image, to_grey, to_rgb
from probface.io.video import Frame, read_frames, write_video
from probface.training.samples import Sample

ROUNDS = 5
# Libraries' idle threads spin for a moment after their turn, and would slow the other side.
SETTLE = 0.2
Timed = Callable[[], tuple[float, Any]]


class Environment:
    def __init__(self, python: str) -> None:
        command = [python, "-W", "ignore", str(Path(__file__).with_name("peers.py"))]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def ask(self, *message: Any) -> tuple[float, Any]:
        pickle.dump(message, self.process.stdin, protocol=4)  # NumPy 1 cannot read the arrays of a later one
        self.process.stdin.flush()
        return pickle.load(self.process.stdout)


class Peers:
    """The first environment has every peer; the others have another build of dlib."""

    def __init__(self, pythons: str) -> None:
        self.environments = list(map(Environment, pythons.split(",")))

    def __call__(self, job: str, *inputs: Any) -> Timed:
        able = self.environments if job.startswith("dlib") else self.environments[:1]
        for environment in able:
            environment.ask(job, inputs)
        return lambda: min((environment.ask(job, None) for environment in able), key=itemgetter(0))


def timed(work: Callable[[], Any]) -> Timed:
    """Results are NumPy arrays, so JAX has finished by the time that they are returned."""

    def run() -> tuple[float, Any]:
        began = time.perf_counter()
        result = work()
        return time.perf_counter() - began, result

    return run


def race(
    job: str, peer: str, ours: Callable[[], Any], theirs: Timed, items: int, score: Callable[[Any], str]
) -> list[Any]:
    """The median of several rounds in turn, after one that compiles and warms both."""
    (first, our_result), (_, their_result) = timed(ours)(), theirs()

    def turn(side: Timed) -> float:
        time.sleep(SETTLE)
        return side()[0]

    own, other = np.median([(turn(timed(ours)), turn(theirs)) for _ in range(ROUNDS)], axis=0)
    row = [job, peer, f"{1000 * own / items:.3g}", f"{1000 * other / items:.3g}", other / own, max(first - own, 0.0)]
    print(*row, file=sys.stderr)
    return [*row, score(our_result), score(their_result)]


def first_face(faces: list[pf.Alignment]) -> np.ndarray:
    return faces[0].landmarks if faces else np.full((68, 2), np.nan)


class Photos(NamedTuple):
    """BioID's, enlarged, with the boxes of dlib's own detector."""

    images: list[np.ndarray]
    boxes: list[tuple[int, ...]]
    truths: np.ndarray

    def nme(self, fits: Any) -> str:
        errors = landmarks.point_errors(np.array(fits)[:, benchmarks.SHARED_OURS], self.truths, (0, 3)).mean(1)
        return f"NME {errors[errors < landmarks.FOUND].mean():.2f}, found {(errors < landmarks.FOUND).mean():.0%}"


def bioid(request: Request, peers: Peers, every: int, height: int = 477, width: int = 640) -> Photos:
    faces = benchmarks.read_bioid(request.folder("bioid"))[::every]
    zoom = height / 286
    enlarged = [cv2.resize(to_rgb(read_image(face.image)), None, fx=zoom, fy=zoom) for face in faces]
    images = [np.pad(image, ((0, 0), (0, width - image.shape[1]), (0, 0))) for image in enlarged]
    found = peers("hog_boxes", images)()[1]
    kept = [index for index, boxes in enumerate(found) if boxes]
    truths = (np.array([faces[index].points for index in kept]) + 0.5) * zoom - 0.5
    return Photos([images[index] for index in kept], [found[index][0] for index in kept], truths)


def box_rows(request: Request, peers: Peers) -> Iterator[list[Any]]:
    aligner, vga = pf.Aligner(), bioid(request, peers, 12)
    crops = [to_grey(read_image(path)) for path in list_images(request.folder("300w") / "test", "**/*")[::4]]
    boxed = [(crop, boxes[0]) for crop, boxes in zip(crops, peers("hog_boxes", crops)()[1], strict=True) if boxes]
    kinds = {"VGA": (list(map(to_grey, vga.images)), vga.boxes, vga.nme), "crops": (*zip(*boxed, strict=True), nothing)}
    for kind, (images, boxes, score) in kinds.items():
        for how, fit in {"a batch": aligner.fit_batch, "one a call": partial(map, aligner.fit)}.items():
            dlib = peers("dlib_from_boxes", images, boxes)
            ours = partial(lambda fit, *inputs: [face.landmarks for face in fit(*inputs)], fit, images, boxes)
            yield race(f"from boxes in {kind}, {how}", "dlib predictor", ours, dlib, len(images), score)


def image_rows(request: Request, peers: Peers) -> Iterator[list[Any]]:
    def first_faces(images: list[np.ndarray]) -> list[np.ndarray]:
        return [first_face(pf.align(image)) for image in images]

    for kind, photos in {"VGA": bioid(request, peers, 24), "1080p": bioid(request, peers, 150, 1080, 1920)}.items():
        ours, count = partial(first_faces, photos.images), len(photos.images)
        for name, job in {"dlib HOG + predictor": ["dlib_whole"], "MediaPipe": ["mediapipe", False]}.items():
            yield race(f"whole {kind} image", name, ours, peers(job[0], photos.images, *job[1:]), count, photos.nme)

    crowds = [read_image(path) for path in list(finding.reserved_crowds(request))[::20]]
    for name, job in {"dlib HOG + predictor": "dlib_crowds", "MediaPipe": "mediapipe_crowds"}.items():
        yield race(
            "a crowd",
            name,
            lambda: [len(pf.align(image)) for image in crowds],
            peers(job, crowds),
            len(crowds),
            lambda counts: f"{sum(counts)} faces",
        )


def tracking_rows(request: Request, peers: Peers) -> Iterator[list[Any]]:
    frames = [frame.pixels for frame in read_frames(request.folder("grid") / "swiz3n.mpg")]
    with tempfile.TemporaryDirectory() as folder:
        for kind, size, count in (("360 x 288", (360, 288), 300), ("1080p", (1920, 1080), 100)):
            clip = f"{folder}/{count}.mp4"
            pictures = (cv2.resize(frame, size) for frame in islice(cycle(frames + frames[-2:0:-1]), count))
            write_video(clip, (Frame(index / 25, pixels) for index, pixels in enumerate(pictures)))
            yield race(
                f"tracking a {kind} file, a frame",
                "MediaPipe, video mode",
                lambda clip=clip: pf.track(clip).landmarks,
                peers("mediapipe_file", clip),
                count,
                lambda fits: f"found {np.isfinite(np.array(fits)[:, 36, 0]).mean():.0%}",
            )


def paper_rows(request: Request, peers: Peers) -> Iterator[list[Any]]:
    paper, photos = pf.Aligner("paper"), bioid(request, peers, 95)
    starts = [face.iterations[0] for face in paper.fit_batch(photos.images, photos.boxes)]
    training = [
        (read_image(image), points) for image, points in benchmarks.read_300w(request.folder("300w"), "train")[::10]
    ]
    yield race(
        "`paper` alignment",
        "menpofit CLM",
        lambda: [face.landmarks for face in paper.fit_batch(photos.images, photos.boxes)],
        peers("menpofit_clm", training, photos.images, starts),
        len(starts),
        photos.nme,
    )


def nothing(_: Any) -> str:
    return ""


def filter_rows(request: Request, peers: Peers) -> Iterator[list[Any]]:
    """The paper's filter, and a user's stochastic-volatility model on 500 steps."""
    gallery, clips = footage.enrol_grid(request.folder("grid"), "paper")
    model = pf.RecognitionModel(gallery)
    clip, everyone = model.watch(clips[gallery.names[0]], 10), np.arange(10)
    frames = [model.preset.frames(everyone, *pair) for pair in zip([None, *clip], clip, strict=False)]
    keys = list(jax.random.split(random_key(0, ()), len(frames)))

    def ours(method: str, particles: int) -> np.ndarray:
        plan, bank = sharing.plan(model.state_space, 10, particles, method, "fixed"), None
        for key, frame in zip(keys, frames, strict=True):
            bank, _ = sharing.advance(plan, key, bank, frame, np.zeros(10))
        return bank.log_evidence

    def first(logs: Any) -> str:
        return f"log-evidence {logs[0]:.1f}"

    plain = [
        (*map(np.array, (frame.maps[..., :10], frame.sag[0], frame.centres[0])), *model.preset.templates[1:])
        for frame in frames
    ]
    bootstrap = partial(ours, "bootstrap", 3600)
    yield race(
        "the paper's filter, a frame", "`particles`", bootstrap, peers("particles_filter", plain, 3600), 10, first
    )
    yield race("the same, guided", "our bootstrap filter", partial(ours, "guided", 1800), timed(bootstrap), 10, first)

    _, returns = volatility.MODEL.simulate(500)
    for count in (1000, 100_000):

        def run(count: int = count) -> np.ndarray:
            return pf.smc(volatility.MODEL, returns, particles=count, runs=1).log_evidence

        theirs = peers("particles_volatility", returns, count, volatility.LEVEL, volatility.KEEP, volatility.STEP)
        rivals = {"`particles`": theirs, "cuthbert": timed(volatility.in_cuthbert(returns, count))}
        for name, rival in rivals.items():
            yield race(f"volatility, {count:,} particles, a step", name, run, rival, len(returns), first)


def recognition_rows(request: Request, peers: Peers) -> Iterator[list[Any]]:
    _, clips = footage.enrol_grid(request.folder("grid"), "paper")
    stills = [next(read_frames(request.folder("grid") / f"{name}.mpg")).pixels for name in clips]
    stills += [read_image(path) for path in list_images(request.folder("london") / "neutral")[:10]]
    gallery, probes = pf.Gallery(), list(clips.values())[:2]
    for index, still in enumerate(stills):
        gallery.enroll(str(index), still)
    yield race(
        "recognition, a frame, 20 identities",
        "dlib HOG + predictor + ResNet",
        lambda: [int(pf.recognize(clip, gallery).identity or -1) for clip in probes],
        peers("resnet_names", stills, probes),
        60,
        lambda names: f"{sum(name == index for index, name in enumerate(names))} of 2 named",
    )

    many = crowd(gallery, 10_000)
    yield race(
        "the same, 10,000 identities",
        "ours with 20",
        lambda: [int(pf.recognize(clip, many).identity or -1) for clip in probes],
        timed(lambda: [int(pf.recognize(clip, gallery).identity or -1) for clip in probes]),
        60,
        lambda names: f"{sum(name == index for index, name in enumerate(names))} of 2 named",
    )


def start_up_rows(request: Request, peers: Peers) -> Iterator[list[Any]]:
    with tempfile.TemporaryDirectory() as folder:
        cv2.imwrite(f"{folder}/photo.jpg", read_image(list_images(request.folder("london") / "neutral")[0])[..., ::-1])

        def command(*arguments: str) -> Callable[[], Any]:
            return lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True)

        align = command("-m", "probface", "align", f"{folder}/photo.jpg")
        yield race(
            "`probface align photo.jpg`",
            "`import jax, cv2`",
            align,
            timed(command("-c", "import jax, cv2")),
            1,
            nothing,
        )


def speed(parts: list[Callable[[Request, Peers], Iterator[list[Any]]]], request: Request, peers: Peers) -> Table:
    header = ["job", "peer", "probface, ms", "peer, ms", "times faster", "first call's extra, s", "probface", "peer"]
    return Table(f"Speed, {machine()}", header, [row for part in parts for row in part(request, peers)])


def accuracy(request: Request, peers: Peers) -> Table:
    """The peers' figures on the protocols of ``probface evaluate``."""
    rows = []
    for name in ("vidtimit", "london"):
        samples, probes = identities.split_sessions(Sample(one, [], []) for one in identities.recordings(request, name))
        enrolment = {person: [sample.recording for sample in own] for person, own in samples.items()}
        probes = [sample.recording for sample in probes]
        stills = [next(read_frames(own[0].path)).pixels for own in enrolment.values()]
        clips = [[frame.pixels for frame in read_frames(probe.path)] for probe in probes]
        truth = np.array([list(enrolment).index(probe.person) for probe in probes])
        for job in ("resnet_names", "lbph_names"):
            rows.append([f"{name}, wrong: {job}", f"{(peers(job, stills, clips)()[1] != truth).sum()} of {len(truth)}"])

    steps = [landmarks_jitter(peers, frames, points) for frames, points in steadiness.noisy_stills(request)]
    for name, own in zip(("detecting in each frame", "from a fixed box"), np.transpose(steps), strict=True):
        rows.append([f"jitter: dlib, {name}", f"{np.nanmean(own):.3f}"])

    scenes = finding.reserved_scenes(request)
    photos, empty = (
        [read_image(path) for path in scenes],
        [read_image(path) for path in list_images(request.folder("no-people") / "test")],
    )
    finders = {
        "Haar": lambda images: peers("haar_boxes", images)(),
        "probface": lambda images: timed(lambda: [[face.box for face in pf.align(image)] for image in images])(),
    }
    pf.align(np.hstack([photos[0]] * 9))  # compiles
    for name, find in finders.items():
        seconds, boxes = find(photos)
        recall = np.concatenate(list(map(finding.matched, scenes.values(), boxes, strict=True))).mean()
        false = sum(map(len, find(empty)[1]))
        rows.append(
            [
                f"finder: {name}",
                f"{recall:.1%} found, {false} false in {len(empty)}, {1000 * seconds / len(photos):.1f} ms",
            ]
        )
    return Table("Peers' accuracy", ["figure", "value"], rows)


def verification(request: Request, peers: Peers) -> Table:
    """dlib's ResNet at its usual threshold, on every fifth pair. A missed face counts as half right."""
    pairs = benchmarks.read_lfw_pairs(request.folder("lfw"))[::5]
    ones, others = (
        [to_rgb(read_image(path)) for path in side] for side in zip(*(pair[:2] for pair in pairs), strict=True)
    )
    _, distances = peers("resnet_distances", ones, others)()
    right = np.where(np.isnan(distances), 0.5, (distances < 0.6) == [pair.same for pair in pairs])
    return Table("LFW", ["peer", "pairs", "right, %"], [["dlib's ResNet", len(pairs), 100 * right.mean()]])


def landmarks_jitter(peers: Peers, frames: list[np.ndarray], points: np.ndarray) -> list[float]:
    jobs = (("dlib_whole", frames), ("dlib_from_boxes", frames, [bounding_box(points)] * len(frames)))
    return [steadiness.jitter(np.array(peers(*job)()[1]), points) for job in jobs]


if __name__ == "__main__":
    data, python, *parts = sys.argv[1:]
    others = Peers(python)
    tables = {
        "alignment": partial(speed, [box_rows, image_rows, tracking_rows]),
        "paper": partial(speed, [paper_rows]),
        "start-up": partial(speed, [start_up_rows]),
        "filters": partial(speed, [filter_rows]),
        "recognition": partial(speed, [recognition_rows]),
        "accuracy": accuracy,
        "verification": verification,
    }
    for part in parts or tables:
        print(tables[part](Request(Path(data), Path()), others), flush=True)
