"""Samples that need no download, and a first run on them.

Example:
    >>> pf.demo.portrait().shape, len(pf.demo.clip())
    ((600, 512, 3), 50)
"""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import ArrayLike

from probface.alignment.aligner import align
from probface.inference.state_space import StateSpaceModel
from probface.io.images import read_image
from probface.io.outputs import DRAWING, check_output
from probface.recognition.gallery import Gallery
from probface.recognition.recognize import recognize
from probface.tracking.clips import track

PICTURES = ("landmarks.png", "roll.png", "identity.png")


def portrait() -> np.ndarray:
    """Grace Hopper, in a public-domain photo that ships with Matplotlib."""
    from matplotlib import get_data_path

    return read_image(Path(get_data_path()) / "sample_data" / "grace_hopper.jpg")


def lookalike(pixels: np.ndarray, seed: int) -> np.ndarray:
    """An invented person: the photo mirrored and smoothly warped."""
    height, width = pixels.shape[:2]
    coarse = np.random.default_rng(seed).normal(0, 0.014 * width, (13, 11, 2)).astype(np.float32)
    source = np.indices((height, width), np.float32)[::-1] + cv2.resize(
        coarse, (width, height), interpolation=cv2.INTER_CUBIC
    ).transpose(2, 0, 1)
    return cv2.remap(cv2.flip(pixels, 1), source[0], source[1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


def synthetic_clip(pixels: np.ndarray, frames: int = 20, seed: int = 0) -> Iterator[np.ndarray]:
    """A still that sways, under sensor noise."""
    rng, (height, width) = np.random.default_rng(seed), pixels.shape[:2]
    for index in range(frames):
        matrix = cv2.getRotationMatrix2D(
            (width / 2, height / 2), 6 * np.sin(index / 5), 0.95 + 0.04 * np.cos(index / 7)
        )
        moved = cv2.warpAffine(pixels, matrix, (width, height), borderMode=cv2.BORDER_REFLECT)
        yield (moved + 4 * rng.standard_normal(moved.shape, np.float32)).clip(0, 255).astype(np.uint8)


def clip(frames: int = 50) -> list[np.ndarray]:
    """The portrait, swaying at 25 frames a second."""
    return list(synthetic_clip(portrait(), frames))


def random_walk(step: ArrayLike = 0.1) -> StateSpaceModel:
    """A ``level`` that drifts by this sd at each frame, and is seen with an sd of 0.5."""
    from numpyro.distributions import Normal

    return StateSpaceModel(
        initial=lambda frame: {"level": Normal(0.0, 1.0)},
        transition=lambda state, frame: {"level": Normal(state["level"], step)},
        log_likelihood=lambda state, frame: Normal(state["level"], 0.5).log_prob(frame),
    )


def cast(preset: str = "default") -> tuple[Gallery, dict[str, np.ndarray]]:
    """A gallery of Grace Hopper and two lookalikes, and their stills."""
    stills = {
        "Grace Hopper": portrait(),
        "Lookalike A": lookalike(portrait(), 1),
        "Lookalike B": lookalike(portrait(), 2),
    }
    gallery = Gallery(preset)
    for name, still in stills.items():
        gallery.enroll(name, still)
    return gallery, stills


def run_demo(folder: Path, overwrite: bool = False) -> Iterator[str]:
    """Align, track, enrol and recognise; yield what there is to say about it."""
    from probface.reporting.axes import save_plot

    folder.mkdir(parents=True, exist_ok=True)
    for name in PICTURES:
        check_output(folder / name, DRAWING, overwrite=overwrite)
    gallery, stills = cast()
    photo = stills["Grace Hopper"]
    [face] = align(photo)
    yield f"Aligned a public-domain photo of Grace Hopper:\n  {face}"
    ax, (x, y, width, height) = face.plot(image=photo), face.box
    ax.set(
        xlim=(x - 0.3 * width, x + 1.3 * width),
        ylim=(y + 1.2 * height, y - 0.4 * height),
        title="90% credible ellipses",
    )
    save_plot(ax, folder / "landmarks.png", overwrite=overwrite)

    swaying = track(clip())
    roll = swaying.measurements().xs("roll", level="measurement")
    yield "Tracked a clip synthesised from it. Her head's roll, in degrees, with its 90% interval:"
    for row in roll.iloc[::12].itertuples():
        yield f"  {row.time:.2f} s  {row.mean:5.1f}  ({row.lower:.1f} to {row.upper:.1f})"
    save_plot(swaying.plot_measurement("roll"), folder / "roll.png", overwrite=overwrite)

    yield f"Enrolled her and two invented lookalikes, which are warps of the same photo:\n  {gallery}"
    result = recognize([*synthetic_clip(photo, 30), *synthetic_clip(stills["Lookalike A"], 15)], gallery)
    yield "Recognised a clip synthesised from those stills (so this shows the workflow, not the accuracy):"
    for segment in result.segments:
        yield f"  {segment.start:.2f}-{segment.end:.2f} s  {segment.identity or '(unknown)'}"
    yield "The posterior for the person seen for longest:"
    for name, probability in {**result.probabilities, "(unknown)": result.unknown}.items():
        yield f"  {name:<14}{probability:.6f}"
    save_plot(result.plot(), folder / "identity.png", overwrite=overwrite)
    yield f"Pictures, in {folder}: {', '.join(PICTURES)}"
