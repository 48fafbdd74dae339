"""Frames from a camera."""

import time
from collections.abc import Iterator

import cv2
import numpy as np

from probface.errors import ProbfaceError


def read_camera(number: int) -> tuple[Iterator[np.ndarray], Iterator[float]]:
    """RGB frames until the camera stops, and the seconds at which each one arrived."""
    camera = cv2.VideoCapture(number)
    if not camera.isOpened():
        raise ProbfaceError(f"camera {number} cannot be opened")
    arrivals: list[float] = []
    began = time.perf_counter()

    def frames() -> Iterator[np.ndarray]:
        try:
            while (frame := camera.read())[0]:
                arrivals.append(time.perf_counter() - began)
                yield cv2.cvtColor(frame[1], cv2.COLOR_BGR2RGB)
        finally:
            camera.release()

    def times() -> Iterator[float]:
        while arrivals:
            yield arrivals.pop()

    return frames(), times()
