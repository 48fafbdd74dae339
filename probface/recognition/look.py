"""The look of a picture: the colours of the backdrop and of the light on the face.

It says next to nothing about who a face is, but much about whether two pictures come from one studio. There,
strangers look more alike than one person's photos do on the web.
"""

import cv2
import numpy as np
from jaxtyping import Float

from probface.alignment.result import Alignment
from probface.inference.geometry import crop_frame
from probface.io.crops import cut

# The side of a thumbnail, and the face's size in it.
SIDE, FACE = 24, 10
# Rows and columns: the backdrop to the left, to the right and in the upper corners; then the cheeks.
BACKDROP = [np.s_[6:14, 1:4], np.s_[6:14, 20:23], np.s_[0:4, 0:4], np.s_[0:4, 20:24]]
CHEEKS = [np.s_[10:13, 8:11], np.s_[10:13, 13:16]]
SIZE = 4 * len(BACKDROP) + 3 * len(CHEEKS)


def look(pixels: np.ndarray, face: Alignment) -> Float[np.ndarray, " size"]:
    return colours(cut(pixels, face.pose.after(crop_frame(SIDE, FACE).inverse()), SIDE, colour=True))


def colours(thumbnail: np.ndarray) -> Float[np.ndarray, " size"]:
    """Mean colours, and how patterned the backdrop is, each in units of about what one studio varies by."""
    lab = cv2.cvtColor(thumbnail, cv2.COLOR_RGB2Lab).astype(np.float32) - (0, 128, 128)
    backdrop = [(*lab[part].mean((0, 1)) / (40, 6, 6), np.log(lab[part][..., 0].std() + 2)) for part in BACKDROP]
    cheeks = [lab[part].mean((0, 1)) / (50, 6, 8) for part in CHEEKS]
    return np.concatenate([*backdrop, *cheeks], dtype=np.float32)


def as_waves(looks: Float[np.ndarray, "stills size"], frequencies: np.ndarray) -> Float[np.ndarray, "stills 2*waves"]:
    """Random Fourier features (Rahimi and Recht 2007): their cosine falls as a Gaussian with two looks' distance."""
    phases = looks @ frequencies
    return np.hstack([np.cos(phases), np.sin(phases)]) * looks.any(1, keepdims=True)
