"""A training run's batches. Each step has a seed of its own, so they are the same whoever draws them."""

import multiprocessing
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor

import cv2
import numpy as np

Batch = list[np.ndarray]
_draw: Callable[[int], Batch]  # in a worker


def batches(draw: Callable[[int], Batch], steps: Iterable[int], workers: int) -> Iterator[Batch]:
    """Each step's batch, in order. An accelerator learns faster than one core can draw, so it needs workers."""
    if not workers:
        yield from map(draw, steps)
        return
    # A fork shares the pictures instead of copying them. It does not copy threads, so OpenCV must have none.
    threads = cv2.getNumThreads()
    cv2.setNumThreads(0)
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _adopt, (draw,)) as pool:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*fork")  # the workers never call JAX
            pool.submit(int).result()
        cv2.setNumThreads(threads)
        coming: deque[Future[Batch]] = deque()
        for step in steps:
            coming.append(pool.submit(_draw_adopted, step))
            if len(coming) > 2 * workers:
                yield coming.popleft().result()
        yield from (batch.result() for batch in coming)


def _adopt(draw: Callable[[int], Batch]) -> None:
    global _draw
    _draw = draw


def _draw_adopted(step: int) -> Batch:
    return _draw(step)
