"""Recognition on GRID's full-rate clips: alone, joined end to end, side by side and slowed down."""

from collections.abc import Callable
from functools import partial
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
    run = partial(recognize, gallery=gallery, seed=request.seed)
    alone = {name: run(frames) for name, frames in clips.items()}
    named = sum(result.identity == name for name, result in alone.items())
    rows = [["talkers named", f"{named} of {len(clips)}"]]
    if request.model == "default":
        rows.append(["frames until a change of person is found, at most", str(_longest_delay(run, clips))])
        rows.append(["pairs side by side with both named", f"{_pairs_named(run, clips)} of {len(clips)}"])
        rng = np.random.default_rng(request.seed)
        for label, noise in (("exactly", 0), ("with fresh noise", 1)):
            slowed = {
                name: (_noisy(frame, noise, rng) for frame in np.repeat(own, 5, 0)) for name, own in clips.items()
            }
            moves = [abs(_log_odds(run(own, fps=125)) / _log_odds(alone[name]) - 1) for name, own in slowed.items()]
            rows.append([f"change in log-odds when each frame comes five times, {label}, at most", f"{max(moves):.1%}"])
    return [Table(f"GRID, {request.model}", ["figure", "value"], rows)]


def _longest_delay(run: Callable[..., Recognition], clips: dict[str, list[np.ndarray]]) -> int:
    """With all the clips joined end to end."""
    probabilities = run([frame for frames in clips.values() for frame in frames]).history.probabilities.values
    named = [own[:, person] > 0.5 for person, own in enumerate(np.split(probabilities, len(clips)))]
    return int(max(np.append(own, True).argmax() for own in named))


def _pairs_named(run: Callable[..., Recognition], clips: dict[str, list[np.ndarray]]) -> int:
    both = 0
    for left, right in zip(clips, np.roll(list(clips), 1), strict=True):
        result = run(map(np.hstack, zip(clips[left], clips[right], strict=True)))
        both += {track.identity for track in result.tracks} == {left, right}
    return both


def _log_odds(result: Recognition) -> float:
    best = top_enrolled(result)
    rest = result.unknown + sum(p for name, p in result.probabilities.items() if name != best)
    return float(np.log(max(result.probabilities.values()) / rest))


def _noisy(pixels: np.ndarray, levels: int, rng: np.random.Generator) -> np.ndarray:
    return (pixels + rng.integers(-levels, levels + 1, pixels.shape, np.int16)).clip(0, 255).astype(np.uint8)
