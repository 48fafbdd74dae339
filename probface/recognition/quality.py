"""How well a face shows who it is."""

import numpy as np

from probface.alignment.result import Alignment
from probface.recognition.gabor import Window

# In the window's pixels: how far the nose's tip is off centre, and the inner landmarks' sd.
TURNED, UNCLEAR = 7.0, 1.5
LEAST_CLARITY = 0.05


def _turn_and_sd(window: Window, face: Alignment) -> tuple[float, float]:
    tip, left, right = window.to_image.inverse()(face.landmarks[[30, 36, 45]])[:, 0]
    sd = np.sqrt(np.trace(face.covariance[17:], axis1=1, axis2=2).mean() / 2)
    return abs(tip - (left + right) / 2), sd / abs(window.to_image.factor)


def clarity(window: Window, face: Alignment) -> float:
    """1 for a clear, near-frontal face, falling towards 0 where a poor match would prove nothing."""
    turn, sd = _turn_and_sd(window, face)
    return float(np.clip(3 - 2 * max(turn / TURNED, sd / UNCLEAR), LEAST_CLARITY, 1))


def still_faults(window: Window, face: Alignment) -> list[str]:
    """What makes a still a poor template."""
    turn, sd = _turn_and_sd(window, face)
    heights = window.to_image.inverse()(face.landmarks)[:, 1]
    checks = {
        "under 24 px between the eyes": abs(window.to_image.factor) < 0.75,
        "the eyes are closed or lowered": (heights[[40, 41, 46, 47]] - heights[[38, 37, 44, 43]]).mean() < 2.6,
        "the head is turned": turn > TURNED,
        "the face is blurred or covered": sd > UNCLEAR,
    }
    return [fault for fault, present in checks.items() if present]
