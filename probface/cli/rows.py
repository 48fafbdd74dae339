"""How a face's landmarks and measurements are laid out in tables and records."""

from typing import NamedTuple

import numpy as np

from probface.alignment.measurements import NAMES, SUMMARY


class Layout(NamedTuple):
    landmarks: int
    wants_measurements: bool

    @property
    def measures(self) -> bool:
        return self.wants_measurements and self.landmarks == 68

    @property
    def columns(self) -> list[str]:
        points = [f"{axis}{index}" for index in range(self.landmarks) for axis in "xy"]
        spreads = [f"{part}{index}" for index in range(self.landmarks) for part in ("var_x", "cov_xy", "var_y")]
        measured = [f"{name}_{part}".removesuffix("_mean") for name in NAMES for part in SUMMARY]
        return points + spreads + (measured if self.measures else [])

    def cells(self, landmarks: np.ndarray, covariance: np.ndarray, summary: np.ndarray | None) -> list[float]:
        upper_triangles = covariance[:, [0, 0, 1], [0, 1, 1]]
        parts = [landmarks, upper_triangles] + ([] if summary is None else [summary])
        return np.concatenate(parts, axis=None).tolist()

    def record(self, summary: np.ndarray | None) -> dict[str, object]:
        if summary is None:
            return {}
        rows = (dict(zip(SUMMARY, row, strict=True)) for row in summary)
        return {"measurements": dict(zip(NAMES, rows, strict=True))}
