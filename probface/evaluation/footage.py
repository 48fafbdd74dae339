"""Recognition on GRID's full-rate clips: alone, joined end to end, side by side and slowed down."""

from pathlib import Path

import numpy as np

from probface.evaluation.identities import top_enrolled
from probface.evaluation.report import Request, Table
from probface.io.files import list_files
from probface.io.video import read_frames
from probface.recognition.gallery import Gallery
from probface.recognition.recognize import recognize
from probface.recognition.result import Recognition


def enrol_grid(folder: Path, preset: str) -> tuple[Gallery, dict[str, list[np.ndarray]]]:
    """Each talker from frame 0, and each one's frames 30 to 59."""
    gallery, clips = Gallery(preset), {}
    for path in list_files(folder, "*.mpg"):
        frames = [frame.pixels for frame in read_frames(path)]
        gallery.enroll(path.stem, frames[0])
        clips[path.stem] = frames[30:60]
    return gallery, clips


def grid(request: Request) -> list[Table]:
    """A smoke test: backgrounds differ between talkers, and enrolment shares a session with the probe."""
    gallery, clips = enrol_grid(request.folder("grid"), request.model)
    names, seed = gallery.names, request.seed
    alone = {name: recognize(frames, gallery, seed=seed) for name, frames in clips.items()}
    rows = [["talkers named", f"{sum(result.identity == name for name, result in alone.items())} of {len(names)}"]]
    if request.model == "default":
        joined = recognize([frame for frames in clips.values() for frame in frames], gallery, seed=seed)
        right = (
            joined.history.probabilities.values.reshape(len(names), -1, len(names))[
                range(len(names)), :, range(len(names))
            ]
            > 0.5
        )
        rows.append(
            [
                "frames until a change of person is found, at most",
                str(max(np.append(own, True).argmax() for own in right)),
            ]
        )
        both = 0
        for left, other in zip(names, np.roll(names, 1), strict=True):
            result = recognize(map(np.hstack, zip(clips[left], clips[other], strict=True)), gallery, seed=seed)
            both += {track.identity for track in result.tracks} == {left, other}
        rows.append(["pairs side by side with both named", f"{both} of {len(names)}"])
        rng = np.random.default_rng(seed)
        for label, noise in (("exactly", 0), ("with fresh noise", 1)):
            moves = []
            for name, frames in clips.items():
                copies = (_noisy(frame, noise, rng) for frame in frames for _ in range(5))
                slow = recognize(copies, gallery, seed=seed, fps=125)
                moves.append(abs(_log_odds(slow) / _log_odds(alone[name]) - 1))
            rows.append([f"change in log-odds when each frame comes five times, {label}, at most", f"{max(moves):.1%}"])
    return [Table(f"GRID, {request.model}", ["figure", "value"], rows)]


def _log_odds(result: Recognition) -> float:
    best = top_enrolled(result)
    rest = result.unknown + sum(p for name, p in result.probabilities.items() if name != best)
    return float(np.log(max(result.probabilities.values()) / rest))


def _noisy(pixels: np.ndarray, levels: int, rng: np.random.Generator) -> np.ndarray:
    return (pixels + rng.integers(-levels, levels + 1, pixels.shape, np.int16)).clip(0, 255).astype(np.uint8)
