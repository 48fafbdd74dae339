"""Landmark files. In memory points are ``(n, 2)`` x, y, 0-based, with NaN for a missing point."""

import re
from decimal import Decimal
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from probface.errors import ProbfaceError
from probface.io.files import PathLike, naming, natural_key, read_text
from probface.io.numerals import decimal_marks, read_number
from probface.io.outputs import RESULTS, replacing
from probface.io.tables import read_table

# One that starts no reference. Before a zero byte it is UTF-16, which imglab does not write.
BARE_AMPERSAND = re.compile(rb"&(?!\0|(?:amp|lt|gt|quot|apos|#\d+|#x[0-9a-fA-F]+);)")
DECLARED_ENCODING = re.compile(rb"<\?xml[^>]*encoding")


def read_pts(path: PathLike, origin: int = 1) -> np.ndarray:
    """Read a ``.pts`` file whose first pixel is numbered ``origin``; header and braces are optional."""
    declared, cells = None, {}
    for number, line in enumerate(read_text(path).splitlines(), 1):
        content = line.partition("#")[0].strip().strip("{}").strip()
        if header := re.fullmatch(r"n_points\s*:\s*(\d+)", content, re.IGNORECASE):
            declared = int(header[1])
        elif content and not content.lower().startswith("version"):
            cells[number] = content.split()
    # Decimal arithmetic keeps the change of origin exact.
    points = (_read_points(path, cells, declared) - origin).astype(float)
    points[(points + origin == -1).all(axis=1)] = np.nan
    return points


def write_pts(path: PathLike, points: np.ndarray, overwrite: bool = False) -> None:
    rows = "".join(f"{Decimal(repr(x)) + 1} {Decimal(repr(y)) + 1}\n" for x, y in points.tolist())
    with replacing(path, RESULTS, overwrite=overwrite) as scratch:
        scratch.write_text(f"version: 1\nn_points: {len(points)}\n{{\n{rows}}}\n")


def read_asf(path: PathLike, width: int, height: int) -> np.ndarray:
    """Read an AAM shape file, whose coordinates are fractions of the image's size."""
    numbered = enumerate(read_text(path).splitlines(), 1)
    lines = [(number, line.split()) for number, line in numbered if line.strip()[:1] not in ("", "#")]
    count = lines[0][1][0] if lines else ""
    if not count.isdecimal():
        raise ProbfaceError(f"{path}: is no .asf file; it must start with its number of points")
    declared = int(count)
    cells = {number: fields[2:4] for number, fields in lines[1 : declared + 1]}
    return _read_points(path, cells, declared).astype(float) * (width, height)


def read_dlib_xml(path: PathLike) -> list[tuple[str, np.ndarray]]:
    """Each face of a dlib ``imglab`` file, as its image's name and its points."""
    faces = []
    with naming(path, "is no dlib XML file", ElementTree.ParseError, LookupError, ValueError):
        # imglab writes names as raw bytes, with nothing escaped, and its encoding is Latin-1.
        content = BARE_AMPERSAND.sub(b"&amp;", Path(path).read_bytes())
        parser = ElementTree.XMLParser(encoding=None if DECLARED_ENCODING.match(content) else "ISO-8859-1")
        for image in ElementTree.fromstring(content, parser).iter("image"):
            for box in image.iter("box"):
                if box.get("ignore") != "1" and (parts := _read_parts(box)):
                    faces.append((_attribute(image, "file"), parts))
    names = sorted({name for _, parts in faces for name in parts})
    names.sort(key=natural_key)
    gap = (np.nan, np.nan)
    return [(image, np.array([parts.get(name, gap) for name in names])) for image, parts in faces]


def read_csv_points(path: PathLike) -> list[tuple[str, np.ndarray]]:
    """Each row of a table with the columns ``image, x0, y0, x1, y1, ...``; other columns are ignored."""
    table = read_table(path)
    numbers = {int(name[1:]) for name in table.header if re.fullmatch(r"[xy](0|[1-9]\d*)", name)}
    columns = [f"{axis}{number}" for number in sorted(numbers or {0}) for axis in "xy"]
    return [(row.image, row.values.reshape(-1, 2)) for row in table.rows(columns)]


def read_csv_boxes(path: PathLike) -> list[tuple[str, np.ndarray]]:
    """Each row of a table with the columns ``image, x, y, width, height``."""
    rows = read_table(path).rows(["x", "y", "width", "height"])
    for row in rows:
        if np.isnan(row.values).any() or row.values[2:].min() <= 0:
            raise ProbfaceError(f"{path}: line {row.line} needs an x, a y, and a positive width and height")
    return [(row.image, row.values) for row in rows]


def _read_points(path: PathLike, cells: dict[int, list[str]], declared: int | None) -> np.ndarray:
    """Exact decimals, from the two cells of each numbered line."""
    marks = decimal_marks(cell for pair in cells.values() for cell in pair)
    points = []
    for number, pair in cells.items():
        with naming(path, f"line {number} is not an x and a y", ValueError):
            if len(pair) != 2:
                raise ValueError(f"it reads {' '.join(pair)[:40]!r}")
            points.append([read_number(cell, marks) for cell in pair])
    if not points or declared not in (None, len(points)):
        raise ProbfaceError(f"{Path(path)}: holds {len(points)} points, but should hold {declared or 'some'}")
    return np.array(points)


def _read_parts(box: ElementTree.Element) -> dict[str, list[float]]:
    parts = {}
    for part in box.iter("part"):
        name = _attribute(part, "name")
        if name.isdecimal():
            name = str(int(name))  # "07" is "7"
        if name in parts:
            raise ValueError(f"a box has two parts named {name!r}")
        parts[name] = [float(read_number(_attribute(part, axis), marks=set())) for axis in "xy"]
    return parts


def _attribute(element: ElementTree.Element, name: str) -> str:
    if name not in element.attrib:
        raise ValueError(f"an element <{element.tag}> has no '{name}'")
    return element.attrib[name].strip()
