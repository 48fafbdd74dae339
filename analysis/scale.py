"""How time and memory grow with the input, through the API and the command line. It needs no data set.

python analysis/scale.py [api] [commands] [hour] [cluster] [compare]
"""

import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np

import probface as pf
from probface.evaluation import demo
from probface.evaluation.report import Table
from probface.inference.runtime import cores
from probface.io.video import Frame, write_video
from probface.reporting.axes import save_plot


def measure(name: str, work: Callable[[], Any], items: int = 1) -> list[Any]:
    began = time.perf_counter()
    work()
    seconds = time.perf_counter() - began
    return [name, seconds, 1000 * seconds / items, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024]


def machine() -> str:
    fields = dict(re.findall(r"^(.*?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    return f"{fields['model name']} (family {fields['cpu family']}, model {fields['model']}), cores: {cores()}"


def repeat(images: list[np.ndarray], count: int) -> Iterator[np.ndarray]:
    return islice(cycle(images), count)


def crowd(gallery: pf.Gallery, size: int) -> pf.Gallery:
    """The gallery, filled up with random features."""
    larger, rng, stills = pf.Gallery(), np.random.default_rng(0), gallery.people[gallery.names[0]].at([0])
    for name in gallery:
        larger.add(name, gallery.people[name])
    while len(larger) < size:
        jets, learned = (rng.standard_normal(part.shape, np.float32) for part in (stills.jets, stills.learned))
        larger.people[f"random {len(larger)}"] = stills._replace(jets=jets, learned=learned)
    return larger


def api_rows() -> Iterator[list[Any]]:
    gallery, stills = demo.cast()
    photo = stills["Grace Hopper"]
    [face], frames = pf.align(photo), list(demo.synthetic_clip(photo, 31))
    large, wide = (
        cv2.resize(photo, (4500, 5333)),
        [cv2.resize(np.pad(f, ((0, 0), (277, 277), (0, 0))), (1920, 1080)) for f in frames],
    )
    result, aligner = pf.recognize(frames, gallery), pf.Aligner()
    aligner.fit_batch([photo] * 16, [face.box] * 16), face.to_arviz(), save_plot(face.plot(), "a.png")

    pf.verify(photo, photo), pf.identify(photo, gallery), face.measurements(), pf.track(frames).measurements()
    yield measure("align, 0.3 megapixels", lambda: pf.align(photo))
    yield measure("align, 24 megapixels", lambda: pf.align(large))
    for count in (100, 5000):
        yield measure(
            f"fit_batch, {count:,} images", lambda n=count: aligner.fit_batch(repeat(frames, n), [face.box] * n), count
        )
    yield measure("track, 250 frames of 1080p", lambda: pf.track(repeat(wide, 250)), 250)
    yield measure("track, 1,500 frames", lambda: pf.track(repeat(frames, 1500)), 1500)
    yield measure("measurements of 300 frames", pf.track(repeat(frames, 300)).measurements, 300)
    yield measure("measurements of one face", face.measurements)
    for size in (20, 1000):
        people = crowd(gallery, size)
        yield measure(
            f"recognize, 300 frames, {size:,} identities", lambda g=people: pf.recognize(repeat(frames, 300), g), 300
        )
    yield measure("enroll, 31 stills", lambda: pf.Gallery().enroll("a", frames), 31)
    yield measure("verify, two photos", lambda: pf.verify(photo, frames[1]))
    yield measure("identify, one face", lambda: pf.identify(photo, gallery))
    yield measure("Alignment.to_arviz", face.to_arviz)
    yield measure("Recognition.to_arviz", result.to_arviz)
    yield measure("Alignment.plot, saved", lambda: save_plot(face.plot(), "a.png"))


def command_rows() -> Iterator[list[Any]]:
    gallery, stills = demo.cast()
    photo, frames = stills["Grace Hopper"], demo.clip(31)
    large = cv2.resize(photo, (4500, 5333))
    cv2.imwrite("photo.jpg", photo[..., ::-1]), cv2.imwrite("large.jpg", large[..., ::-1]), gallery.save("cast.npz")
    write_video("clip.mp4", (Frame(index / 25, pixels) for index, pixels in enumerate(repeat(frames, 250))))
    for line in (
        "--help",
        "align large.jpg",
        "enroll cast.npz ada photo.jpg",
        "track clip.mp4",
        "track clip.mp4 --plot seen.mp4",
        "recognize clip.mp4 cast.npz",
        "verify photo.jpg photo.jpg",
        "identify photo.jpg cast.npz",
    ):

        def run(line: str = line) -> None:
            subprocess.run([sys.executable, "-m", "probface", *line.split()], check=True, capture_output=True)

        run()  # fills the compilation cache
        yield [*measure(f"`probface {line}`", run)[:2], "", ""]


def hour_rows() -> Iterator[list[Any]]:
    """Each picture comes 20 times, which spares most of the fitting and none of the smoothing."""
    frames = [frame[::2, ::2].copy() for frame in demo.clip(31) for _ in range(20)]
    pf.track(frames[:40])
    for count in (9000, 90_000):
        yield measure(f"track, {count:,} frames", lambda n=count: pf.track(repeat(frames, n)), count)


def cluster_rows() -> Iterator[list[Any]]:
    people = [demo.lookalike(demo.portrait()[::2, ::2], seed) for seed in range(1000)]
    for count in (100, 10_000):
        yield measure(f"cluster, {count:,} photos", lambda n=count: pf.cluster(repeat(people, n)), count)


def compare_rows() -> Iterator[list[Any]]:
    gallery, _ = demo.cast()
    for label in ("compare, 10 frames, compiling", "the same again"):
        yield measure(label, lambda: pf.compare(demo.clip(10), gallery, frames=10))


if __name__ == "__main__":
    parts = {
        "api": api_rows,
        "commands": command_rows,
        "hour": hour_rows,
        "cluster": cluster_rows,
        "compare": compare_rows,
    }
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        rows = [row for name in sys.argv[1:] or parts for row in parts[name]()]
        print(Table(f"Scale, {machine()}", ["job", "seconds", "ms an item", "peak memory so far, MB"], rows))
