"""Any video a user brings, one timed frame after another; and writing one."""

import math
import os
import warnings
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np

from probface.errors import ProbfaceError, ProbfaceWarning
from probface.io.files import PathLike, naming, replacing
from probface.io.images import SUFFIXES, ImageLike, check_size, list_images, read_image

VideoLike = PathLike | Iterable[ImageLike]
DEFAULT_FPS = 25.0


class Frame(NamedTuple):
    time: float
    pixels: np.ndarray


def is_still(source: object) -> bool:
    """Whether this is one image, as opposed to a clip."""
    if isinstance(source, str | os.PathLike):
        return Path(source).suffix.lower() in SUFFIXES - {".gif"} and not Path(source).is_dir()
    if hasattr(source, "__array__"):
        shape = np.shape(source)
        return len(shape) < 3 or (len(shape) == 3 and shape[2] <= 4)
    return not isinstance(source, Iterable)


def read_frames(video: VideoLike, fps: float | None = None, times: Iterable[float] | None = None) -> Iterator[Frame]:
    """Upright frames with their times in seconds: from ``times``, else ``fps``, else the file, else 25 a second."""
    if fps is not None and not 0 < fps < math.inf:
        raise ProbfaceError(f"fps must be positive, not {fps!r}")
    steady = (index / (fps or DEFAULT_FPS) for index in count())
    given = iter(times) if times is not None else steady if fps else None
    name = os.fspath(video) if isinstance(video, str | os.PathLike) else "the video"
    previous = -math.inf
    for stamp, pixels in _decode(video):
        time = next(given, None) if given else next(steady) if stamp is None else stamp
        if time is None:
            raise ProbfaceError(f"{name} has more frames than there are times")
        if not previous < time < math.inf:
            raise ProbfaceError(f"times must be finite and increase, but {time} follows {previous}")
        previous = float(time)
        yield Frame(previous, pixels)
    if previous == -math.inf:
        raise ProbfaceError(f"{name} has no frames")
    if times is not None and given and next(given, None) is not None:
        raise ProbfaceError(f"{name} has fewer frames than there are times")


def _decode(video: VideoLike) -> Iterator[tuple[float | None, np.ndarray]]:
    images: Iterable[ImageLike]
    if not isinstance(video, str | os.PathLike):
        images = [video] if is_still(video) else video  # type: ignore[list-item]
    elif Path(video).is_dir():
        images = list_images(video)
    elif Path(video).suffix and is_still(video):
        images = [video]
    else:
        return _decode_file(video)
    return ((None, read_image(image)) for image in images)


def _decode_file(path: PathLike) -> Iterator[tuple[float, np.ndarray]]:
    import av

    # An absolute path cannot be taken for a URL, and a playlist may point at local files only.
    with naming(path, "cannot be read as a video", av.FFmpegError):
        container = av.open(str(Path(path).resolve()), options={"protocol_whitelist": "file"})
    with container:
        if not container.streams.video:
            raise ProbfaceError(f"{os.fspath(path)}: holds no video stream")
        stream = container.streams.video[0]
        check_size(max(stream.codec_context.width, 1), max(stream.codec_context.height, 1), os.fspath(path))
        interval = 1 / float(stream.guessed_rate or DEFAULT_FPS)
        read, origin, time, broken = 0, None, -interval, False
        try:
            for frame in container.decode(stream):
                if frame.time is not None and (origin is None or frame.time - origin <= time):
                    origin = frame.time - (time + interval)  # the first frame, or a clock that restarts
                time = time + interval if frame.time is None or origin is None else frame.time - origin
                broken |= frame.is_corrupt
                read += 1
                yield time, np.ascontiguousarray(np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90)))
        except av.FFmpegError:
            broken = True
        promised = (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0
        promised = float(stream.duration * stream.time_base) if stream.duration and stream.time_base else promised
        # A variable frame rate can leave the last frame on screen for long, so a full count excuses it.
        if read and (broken or (read != stream.frames and time + 4 * interval < promised)):
            message = f"{os.fspath(path)}: is cut off or damaged; using the {read} frames that could be read"
            warnings.warn(message, ProbfaceWarning, stacklevel=2)


def write_video(path: PathLike, frames: Iterable[Frame]) -> None:
    """Write RGB frames at their own times, in the container that the extension names."""
    import av

    with (
        naming(path, "cannot be written as a video", av.FFmpegError, ValueError),
        replacing(path) as scratch,
        av.open(str(scratch), "w") as container,
    ):
        stream, start = None, 0.0
        for time, pixels in frames:
            if stream is None:
                stream, start = container.add_stream("libx264", options={"preset": "veryfast", "crf": "18"}), time
                codec = stream.codec_context
                codec.height, codec.width = (size + size % 2 for size in pixels.shape[:2])
                codec.time_base = Fraction(1, 10_000)
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts, frame.time_base = round((time - start) * 10_000), Fraction(1, 10_000)
            container.mux(stream.encode(frame))
        if stream is not None:
            container.mux(stream.encode())
