"""A trained alignment model, and its file."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import numpy as np

from probface.alignment.calibration import Calibration
from probface.alignment.mosse import Mosse
from probface.alignment.network import Network
from probface.alignment.shape import PointDistribution
from probface.inference.geometry import Similarity
from probface.io import archive
from probface.io.files import PathLike


class Settings(NamedTuple):
    """How a model is fitted. They are compiled into the fit."""

    method: str = "basm"
    local: str = "gr"
    iterations: int = 1
    noise_scale: float = 1.0  # multiplies the observations' covariance
    mean_count: float = 1.0  # how many samples the PCA prior is worth, for the mean
    scatter_count: float = 10.0  # and for the covariance
    least_passes: int = 1  # with two, every still is fitted again on a crop cut round the first fit


class AlignmentModel(NamedTuple):
    mesh: PointDistribution
    detector: Mosse | Network
    calibration: Calibration
    start: Similarity  # where this markup's mesh sits in a face box


def save_model(path: PathLike, model: AlignmentModel, settings: Settings, recipe: Mapping[str, object]) -> None:
    detector = model.detector
    if isinstance(detector, Network):
        arrays = archive.nest("network", detector.weights)
        layout: dict[str, object] = {"crop_size": detector.crop_size, "crop_unit": detector.crop_unit}
        if detector.mirror is not None:
            arrays["mirror"] = np.asarray(detector.mirror)
    else:
        arrays = archive.nest("mosse", {name: getattr(detector, name) for name in ("filters", "slopes", "offsets")})
        layout = {"channels": detector.channels}
    for name in ("mesh", "calibration", "start"):
        arrays |= archive.nest(name, getattr(model, name)._asdict())
    archive.save(path, "aligner", arrays, {"detector": layout, "settings": settings._asdict(), "recipe": recipe})


def load_model(model: PathLike) -> tuple[AlignmentModel, Settings]:
    with archive.load(archive.locate(model), "aligner") as (arrays, metadata):
        layout = metadata["detector"]
        detector: Mosse | Network
        if "channels" in layout:
            detector = Mosse(**archive.unnest("mosse", arrays), channels=tuple(layout["channels"]))
        else:
            size = layout["crop_size"]
            unit = size * 2 / 3 if metadata["format_version"] == 1 else layout["crop_unit"]
            detector = Network(archive.unnest("network", arrays), size, unit, arrays.get("mirror"))
        mesh = PointDistribution(**archive.unnest("mesh", arrays))
        calibration = Calibration(**archive.unnest("calibration", arrays))
        stored = archive.unnest("start", arrays)
        start = Similarity(complex(stored["factor"]), complex(stored["shift"]))
        mesh, detector, calibration = jax.device_put((mesh, detector, calibration))
        return AlignmentModel(mesh, detector, calibration, start), Settings(**metadata["settings"])
