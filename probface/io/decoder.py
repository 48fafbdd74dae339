"""A video file's frames as a player shows them, through FFmpeg."""

import os
import warnings
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.video import VideoFrame, VideoStream

from probface.errors import ProbfaceError, ProbfaceWarning
from probface.io.files import PathLike, naming
from probface.io.images import check_size

# These record only when a frame is decoded. FFmpeg's guess at when it is shown is out of order with B-frames.
DECODING_TIMES_ONLY = {"asf", "avi"}
# Colour matrices, numbered as in ITU-T H.273, that FFmpeg's scaler refuses.
UNSPECIFIED, RESERVED, YCGCO, BT2020, BT2020_CONSTANT_LUMINANCE = 2, 3, 8, 9, 10
NEAREST_MATRIX = {RESERVED: UNSPECIFIED, BT2020_CONSTANT_LUMINANCE: BT2020}
RGB_FROM_YCGCO = np.array([[1, -1, 1], [1, 1, 0], [1, -1, -1]], np.float32)
FULL_RANGE = 2


def decode_file(path: PathLike, default_fps: float) -> Iterator[tuple[float, np.ndarray]]:
    """Each frame that can be read, as its time from the first and its RGB pixels."""
    name = os.fspath(path)
    # An absolute path cannot be taken for a URL, and a playlist may point at local files only.
    with (
        naming(path, "cannot be read as a video", av.FFmpegError),
        av.open(str(Path(path).resolve()), options={"protocol_whitelist": "file"}) as container,
    ):
        stream = _video_stream(container, name)
        interval = 1 / float(stream.guessed_rate or default_fps)
        pixel_width = float(stream.sample_aspect_ratio or 1)
        by_decoding = container.format.name in DECODING_TIMES_ONLY
        clock = stream.time_base
        read, origin, time = 0, None, -interval
        damaged = mirrored = False
        for frame in _frames(container, stream):
            damaged |= frame is None or frame.is_corrupt
            if frame is None:
                continue
            ticks = frame.dts if by_decoding else frame.pts
            if ticks is None or not clock:
                time += interval
            else:
                stamp = ticks * clock.numerator / clock.denominator
                if origin is None or stamp - origin <= time:
                    origin = stamp - (time + interval)  # the first frame, or a clock that restarts
                time = stamp - origin
            if not read:
                mirrored = _is_mirrored(frame)
            read += 1
            width = round(frame.width * pixel_width)
            check_size(width, frame.height, name)
            yield time, _turned(_rgb(frame, width), mirrored, frame.rotation)

        if damaged and not read:
            raise ProbfaceError(f"{name}: is damaged; no frame could be decoded")
        # A variable frame rate can leave the last frame on screen for long, so a full count excuses it.
        ends_early = read != stream.frames and time + 4 * interval < _stated_seconds(container, stream)
        if read and (damaged or ends_early):
            message = f"{name}: is cut off or damaged; using the {read} frames that could be read"
            warnings.warn(message, ProbfaceWarning, stacklevel=2)


def _video_stream(container: InputContainer, name: str) -> VideoStream:
    if not container.streams.video:
        raise ProbfaceError(f"{name}: holds no video stream")
    stream = container.streams.video[0]
    codec = stream.codec_context
    if codec is None:
        raise ProbfaceError(f"{name}: has a video codec that FFmpeg cannot decode; convert it to H.264")
    check_size(max(codec.width, 1), max(codec.height, 1), name)
    return stream


def _frames(container: InputContainer, stream: VideoStream) -> Iterator[VideoFrame | None]:
    """None stands for a part that could not be read."""
    try:
        for packet in container.demux(stream):
            try:
                yield from stream.decode(packet)
            except av.FFmpegError:
                yield None
    except av.FFmpegError:
        yield None


def _stated_seconds(container: InputContainer, stream: VideoStream) -> float:
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    # The file's own length may be that of its sound.
    return (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0


def _is_mirrored(frame: VideoFrame) -> bool:
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return False
    linear_part = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)[:2, :2]
    return bool(np.linalg.det(linear_part) < 0)


def _turned(pixels: np.ndarray, mirrored: bool, degrees: int) -> np.ndarray:
    # FFmpeg's angle says where the x axis goes, so what is left of a mirror is a flip of y.
    if mirrored:
        pixels = pixels[::-1]
    if degrees:
        pixels = np.rot90(pixels, round(degrees / 90))
    return np.ascontiguousarray(pixels)


def _rgb(frame: VideoFrame, width: int) -> np.ndarray:
    if frame.colorspace in NEAREST_MATRIX:
        frame.colorspace = NEAREST_MATRIX[frame.colorspace]
    if frame.colorspace != YCGCO:
        return frame.to_ndarray(format="rgb24", width=width)
    frame.colorspace = UNSPECIFIED
    planes = frame.to_ndarray(format="yuv444p", width=width)
    centred = np.moveaxis(planes, 0, -1) - np.array([0, 128, 128], np.float32)
    rgb = centred @ RGB_FROM_YCGCO.T
    if frame.color_range != FULL_RANGE:
        rgb = (rgb - 16) * (255 / 219)
    return np.rint(rgb).clip(0, 255).astype(np.uint8)
