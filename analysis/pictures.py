"""Draw the manual's pictures: most are taken from the notebooks' stored plots.

python analysis/pictures.py
"""

import base64
from pathlib import Path

import nbformat
import numpy as np

import probface as pf
from probface.reporting.axes import new_figure, save_plot

HERE = Path(__file__).parent
IMAGES = HERE.parent / "docs" / "images"
# The number of a notebook, and of a plot in it.
STORED = {"measurements": (2, 0), "identities": (3, 1), "samplers": (4, 0), "responses": (6, 1)}


def stored_plot(notebook: int, plot: int) -> bytes:
    [path] = HERE.glob(f"{notebook}-*.ipynb")
    outputs = (output.get("data", {}) for cell in nbformat.read(path, 4).cells for output in cell.get("outputs", []))
    return base64.b64decode([data["image/png"] for data in outputs if "image/png" in data][plot])


def draw_landmarks() -> None:
    photo = pf.demo.portrait()
    [face] = pf.align(photo)
    covered = np.array(photo)
    covered[255:320, 200:330] = 90
    figure = new_figure(6.4, 3.3)
    for ax, pixels in zip(figure.subplots(1, 2), (photo, covered), strict=True):
        pf.Aligner().fit(pixels, face.box).plot(ax, pixels).set(xlim=(145, 385), ylim=(360, 120), xticks=[], yticks=[])
    save_plot(figure, IMAGES / "landmarks.jpg", overwrite=True)


if __name__ == "__main__":
    draw_landmarks()
    for name, place in STORED.items():
        (IMAGES / f"{name}.png").write_bytes(stored_plot(*place))
