"""Blinks, from draws of the eyes' openness through a clip."""

import numpy as np
from jaxtyping import Float

# The eyes count as shut below this share of how open they are in the seconds around.
SHUT, AROUND = 0.65, 3.0
# A blink lasts while its eyes may be shut with this probability, and for at most so many seconds.
POSSIBLE, LONGEST = 0.1, 1.0
COLUMNS = {"frame": int, "time": float, "start": float, "end": float, "probability": float}


def find_blinks(
    time: Float[np.ndarray, " frames"], openness: Float[np.ndarray, "draws frames"]
) -> list[tuple[int, float, float, float, float]]:
    """Rows of ``COLUMNS``, where ``frame`` is the most shut. Frames without a face must be left out."""
    from scipy import ndimage

    if len(time) < 3:
        return []
    window = int(np.clip(AROUND / max(np.median(np.diff(time)), 1e-3), 3, 2 * len(time)))
    mean = openness.mean(0)
    # Each draw is held against its own level, so the error that persists cancels.
    own_level = ndimage.uniform_filter1d(openness - mean, window, axis=1)
    usual = ndimage.percentile_filter(mean, 70, window) + own_level
    shut = openness < SHUT * usual
    runs, _ = ndimage.label(shut.mean(0) > POSSIBLE)
    blinks = []
    for (run,) in ndimage.find_objects(runs):
        frame, start, end = run.start + int(mean[run].argmin()), time[run.start], time[run.stop - 1]
        if end - start <= LONGEST:
            blinks.append((frame, time[frame], start, end, float(shut[:, run].any(1).mean())))
    return blinks
