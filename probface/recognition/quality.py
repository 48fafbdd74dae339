"""How well a face shows who it is."""

import numpy as np

from probface.alignment.result import Alignment
from probface.recognition.gabor import Window

# In the window's pixels: how far the nose's tip is off centre, and the inner landmarks' sd.
TURNED, UNCLEAR = 7.0, 1.5
COVARIATES = ("small", "turned", "unclear", "eyes hidden", "blurred", "faint", "eyes dark")
# Rows and columns of a window; and the log of how much darker than the cheeks bare eyes may be.
EYES, CHEEKS, BOTH_SIDES, SHADED = slice(69, 78), slice(89, 97), np.r_[66:78, 98:110], 0.5


def _turn_and_sd(window: Window, face: Alignment) -> tuple[float, float]:
    tip, left, right = window.to_image.inverse()(face.landmarks[[30, 36, 45]])[:, 0]
    sd = np.sqrt(np.trace(face.covariance[17:], axis1=1, axis2=2).mean() / 2)
    return abs(tip - (left + right) / 2), sd / abs(window.to_image.factor)


def covariates(window: Window, face: Alignment, jets: np.ndarray, learned: np.ndarray) -> np.ndarray:
    """What a picture's noise is predicted from. Each is near 0 in an ordinary picture, and grows in a poor one."""
    turn, sd = _turn_and_sd(window, face)
    pixel = abs(window.to_image.factor)
    eyes_sd = np.sqrt(np.trace(face.covariance[36:48], axis1=1, axis2=2).mean() / 2) / pixel
    finest, *_, coarsest = np.log((jets**2).sum((0, 2)) + 1e-6)
    length = np.sqrt((learned**2).mean())
    eyes, cheeks = (window.pixels[rows, BOTH_SIDES].mean() + 10 for rows in (EYES, CHEEKS))
    geometry = max(0, -np.log(pixel)), turn / TURNED, np.log(sd), np.log(eyes_sd)
    return np.array([*geometry, (coarsest - finest) / 4, -np.log(length), max(0, np.log(cheeks / eyes) - SHADED)])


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
