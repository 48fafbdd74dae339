"""Any video a user brings, one timed frame after another; and writing one."""

import math
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from fractions import Fraction
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np

from probface.errors import ProbfaceError
from probface.inference.runtime import ahead
from probface.io.files import PathLike, naming
from probface.io.images import SUFFIXES, ImageLike, is_animated, list_images, read_image, read_pages
from probface.io.outputs import DRAWING, MARK, replacing

VideoLike = PathLike | Iterable[ImageLike]
DEFAULT_FPS = 25.0
TICKS_A_SECOND = 10_000


class Frame(NamedTuple):
    time: float
    pixels: np.ndarray


def is_still(source: object) -> bool:
    """Whether this is one image, as opposed to a clip."""
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        return not path.is_dir() and (not path.suffix or (_is_picture(path) and not is_animated(path)))
    if hasattr(source, "__array__"):
        shape = np.shape(source)
        return len(shape) < 3 or (len(shape) == 3 and shape[2] <= 4)
    return not isinstance(source, Iterable)


def files_of(source: VideoLike) -> Iterator[PathLike]:
    """The files that this input is read from: itself, or a folder's images."""
    if isinstance(source, str | os.PathLike):
        yield from list_images(source) if os.path.isdir(source) else [source]
    elif isinstance(source, Collection):
        yield from (frame for frame in source if isinstance(frame, str | os.PathLike))


def read_frames(video: VideoLike, fps: float | None = None, times: Iterable[float] | None = None) -> Iterator[Frame]:
    """Upright frames with their times in seconds: from ``times``, else ``fps``, else the file, else 25 a second.

    Example:
        >>> [(frame.time, frame.pixels.ndim) for frame in pf.read_frames(pf.demo.clip(2))]
        [(0.0, 3), (0.04, 3)]
    """
    if fps is not None and not 0 < fps < math.inf:
        raise ProbfaceError(f"fps must be positive, not {fps!r}")
    steady = (index / (fps or DEFAULT_FPS) for index in count())
    given = steady if times is None else iter(times)
    from_file = times is None and fps is None
    name = os.fspath(video) if isinstance(video, str | os.PathLike) else "the video"
    previous = -math.inf
    for stamp, pixels in _decode(video):
        time = stamp if from_file and stamp is not None else next(given, None)
        if time is None:
            raise ProbfaceError(f"{name} has more frames than there are times")
        if not previous < time < math.inf:
            raise ProbfaceError(f"times must be finite and increase, but {time} follows {previous}")
        previous = float(time)
        yield Frame(previous, pixels)
    if previous == -math.inf:
        raise ProbfaceError(f"{name} has no frames")
    if times is not None and next(given, None) is not None:
        raise ProbfaceError(f"{name} has fewer frames than there are times")


def _is_picture(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES - {"", ".gif"}


def _decode(video: VideoLike) -> Iterator[tuple[float | None, np.ndarray]]:
    if not isinstance(video, str | os.PathLike):
        return _decode_images([video] if is_still(video) else video)  # type: ignore[list-item]
    if Path(video).is_dir():
        return ahead(_decode_images(list_images(video)))
    if _is_picture(Path(video)):
        return _decode_pages(video)
    from probface.io.decoder import decode_file

    return ahead(decode_file(video, DEFAULT_FPS))


def _decode_images(images: Iterable[ImageLike]) -> Iterator[tuple[None, np.ndarray]]:
    return ((None, read_image(image)) for image in images)


def _decode_pages(path: PathLike) -> Iterator[tuple[float, np.ndarray]]:
    time = 0.0
    for pixels, seconds in read_pages(path):
        yield time, pixels
        time += seconds or 1 / DEFAULT_FPS


def redraw(
    video: VideoLike,
    times: np.ndarray,
    draw: Callable[[int, np.ndarray], np.ndarray],
    path: PathLike,
    overwrite: bool = False,
) -> None:
    """Write a video again, with ``draw(index, pixels)`` in place of each frame."""
    frames = read_frames(video, times=times)
    drawn = (Frame(time, draw(index, pixels)) for index, (time, pixels) in enumerate(frames))
    fps = 1 / np.diff(times).mean() if len(times) > 1 else DEFAULT_FPS
    write_video(path, drawn, fps, inputs=files_of(video), overwrite=overwrite)


def write_video(
    path: PathLike,
    frames: Iterable[Frame],
    fps: float = DEFAULT_FPS,
    *,
    inputs: Iterable[PathLike] = (),
    overwrite: bool = False,
) -> None:
    """Write RGB frames at their own times, in the container that the extension names.

    ``fps`` is the rate that the header states.
    """
    import av

    rate = Fraction(fps).limit_denominator(1001)  # so that NTSC's 30000/1001 is exact
    tick = Fraction(1, TICKS_A_SECOND)
    with (
        naming(path, "cannot be written as a video", av.FFmpegError, ValueError),
        replacing(path, DRAWING, inputs=inputs, overwrite=overwrite) as scratch,
        av.open(str(scratch), "w") as container,
    ):
        container.metadata["comment"] = MARK
        stream = container.add_stream("libx264", rate, options={"preset": "veryfast", "crf": "18"})
        codec = stream.codec_context
        codec.time_base = tick
        start = None
        for time, pixels in frames:
            if start is None:
                start = time
                codec.height, codec.width = (size + size % 2 for size in pixels.shape[:2])
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts = round((time - start) * TICKS_A_SECOND)
            frame.time_base = tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
