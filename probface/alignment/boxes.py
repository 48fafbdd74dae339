"""The user's images and boxes: checked, and read a group at a time."""

from collections.abc import Iterable, Iterator, Sized
from itertools import islice

import numpy as np
from numpy.typing import ArrayLike

from probface.errors import ProbfaceError
from probface.io.images import ImageLike, read_image

# So many images, or so many bytes of them, are held at a time.
GROUP, GROUP_BYTES = 128, 2**27


def boxed_groups(
    images: Iterable[ImageLike], boxes: Iterable[ArrayLike]
) -> Iterator[tuple[list[np.ndarray], np.ndarray]]:
    """Groups of decoded images, each with its checked boxes."""
    if not isinstance(images, Sized):
        # A generator may hand over the same buffer every time, and a group is read before it is cut.
        images = (np.array(read_image(image)) for image in images)
    unread = iter(images)
    boxes = list(boxes)
    done = 0
    while group := _next_group(unread):
        own = boxes[done : done + len(group)]
        if len(own) < len(group):
            raise ProbfaceError(f"there are more images than the {len(boxes)} boxes; each image needs one box")
        checked = [check_box(box, image) for box, image in zip(own, group, strict=True)]
        yield group, np.array(checked)
        done += len(group)
    if done < len(boxes):
        raise ProbfaceError(f"there are {len(boxes)} boxes for {done} images; each image needs one box")


def check_box(box: ArrayLike, image: np.ndarray) -> np.ndarray:
    try:
        values = np.asarray(box, float).reshape(4)
    except TypeError, ValueError:
        raise ProbfaceError(f"a box is four numbers (x, y, width, height), not {box!r}") from None
    x, y, width, height = values
    rows, columns = image.shape[:2]
    sensible = min(width, height) >= 1 and max(width, height) <= 10 * max(rows, columns)
    if not (np.isfinite(values).all() and sensible):
        raise ProbfaceError(f"the box {values.tolist()} needs a width and height from 1 px to ten times the image's")
    if x >= columns or y >= rows or x + width <= 0 or y + height <= 0:
        raise ProbfaceError(f"the box {values.tolist()} lies outside the {columns} x {rows} image")
    return values


def _next_group(images: Iterator[ImageLike]) -> list[np.ndarray]:
    group, held = [], 0
    for image in islice(images, GROUP):
        group.append(read_image(image))
        held += group[-1].nbytes
        if held > GROUP_BYTES:
            break
    return group
