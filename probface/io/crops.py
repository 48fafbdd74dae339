"""Cutting a square at any place, size and angle from an image."""

import math

import cv2
import numpy as np

from probface.inference.geometry import Similarity
from probface.io.images import to_grey, to_rgb


def cut(image: np.ndarray, to_image: Similarity, size: int, colour: bool = False) -> np.ndarray:
    """The square, in grey or RGB, whose pixels ``to_image`` places in the image. Only that region is touched."""
    factor, shift = complex(to_image.factor), complex(to_image.shift)
    # Halving first keeps the warp from aliasing.
    halvings = max(0, math.floor(math.log2(abs(factor) / 0.85)))
    step = 2**halvings
    centre = factor * (size - 1) / 2 * (1 + 1j) + shift
    reach = (abs(factor.real) + abs(factor.imag)) * size / 2 + 3 * step
    height, width = image.shape[:2]
    left = int(min(max(centre.real - reach, 0), width - 1)) // step * step
    top = int(min(max(centre.imag - reach, 0), height - 1)) // step * step
    bottom, right = max(top + 1, int(centre.imag + reach)), max(left + 1, int(centre.real + reach))
    region = image[top:bottom, left:right]
    region = to_rgb(region) if colour else to_grey(region)
    for _ in range(halvings):
        region = cv2.pyrDown(region)
    matrix = Similarity(factor / step, (shift - complex(left, top)) / step).matrix
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(region, matrix, (size, size), flags=flags, borderMode=cv2.BORDER_REPLICATE)
