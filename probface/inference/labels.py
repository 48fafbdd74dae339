"""Names for the axes of a model's arrays."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

# A pose places a shape in an image: its centre, its size, and its clockwise turn on the screen.
POSE_UNITS = {"x": "px", "y": "px", "size": "px", "roll": "rad"}


class Labels(NamedTuple):
    dims: Mapping[str, Sequence[str]] = {}  # by array
    coords: Mapping[str, Sequence[object]] = {}  # by dimension

    def along(self, dim: str, names: Iterable[str]) -> "Labels":
        """The labels of these arrays, each with one more axis in front."""
        return self._replace(dims={name: [dim, *self.dims.get(name, [])] for name in names})

    def plus(self, dims: Mapping[str, Sequence[str]], **coords: Sequence[object]) -> "Labels":
        return Labels({**self.dims, **dims}, {**self.coords, **coords})


POSED = Labels({"pose": ["pose_parameter"]}, {"pose_parameter": list(POSE_UNITS), "axis": ["x", "y"]})
