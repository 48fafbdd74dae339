"""Landmark files. In memory points are ``(n, 2)`` x, y, 0-based, with NaN for a missing point."""

import csv
import re
from decimal import Decimal
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from probface.errors import ProbfaceError
from probface.io.files import PathLike, naming, read_text, replacing

MISSING = {"", "na", "nan", "n/a", "null"}


def read_pts(path: PathLike, origin: int = 1) -> np.ndarray:
    """Read a ``.pts`` file whose first pixel is numbered ``origin``; header and braces are optional."""
    declared, rows = None, []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        line = line.partition("#")[0].strip().strip("{}").strip()
        if header := re.fullmatch(r"n_points\s*:\s*(\d+)", line, re.IGNORECASE):
            declared = int(header[1])
        elif line and not line.lower().startswith("version"):
            with naming(path, f"line {number} is not an x and a y: {line[:40]!r}", ValueError, ArithmeticError):
                x, y = line.split()
                # Decimal arithmetic keeps the change of origin exact.
                rows.append([float(Decimal(x) - origin), float(Decimal(y) - origin)])
    points = _checked(rows, declared, path)
    points[(points + origin == -1).all(axis=1)] = np.nan
    return points


def write_pts(path: PathLike, points: np.ndarray) -> None:
    rows = "".join(f"{Decimal(repr(x)) + 1} {Decimal(repr(y)) + 1}\n" for x, y in points.tolist())
    with replacing(path) as scratch:
        scratch.write_text(f"version: 1\nn_points: {len(points)}\n{{\n{rows}}}\n")


def read_asf(path: PathLike, width: int, height: int) -> np.ndarray:
    """Read an AAM shape file, whose coordinates are fractions of the image's size."""
    lines = [line.split() for line in read_text(path).splitlines() if line.strip()[:1] not in ("", "#")]
    with naming(path, "is no .asf file", ValueError, IndexError):
        declared = int(lines[0][0])
        rows = [[float(line[2]), float(line[3])] for line in lines[1 : declared + 1]]
    return _checked(rows, declared, path) * (width, height)


def read_dlib_xml(path: PathLike) -> list[tuple[str, np.ndarray]]:
    """Each face of a dlib ``imglab`` file, as its image's name and its points."""
    faces = []
    with naming(path, "is no dlib XML file", ElementTree.ParseError, KeyError, ValueError):
        for image in ElementTree.parse(path).iter("image"):
            for box in image.iter("box"):
                parts = {int(p.attrib["name"]): (float(p.attrib["x"]), float(p.attrib["y"])) for p in box.iter("part")}
                if parts and box.get("ignore") != "1":
                    faces.append((image.attrib["file"], parts))
    names = sorted({name for _, parts in faces for name in parts})
    gap = (np.nan, np.nan)
    return [(image, np.array([parts.get(name, gap) for name in names])) for image, parts in faces]


def read_csv_points(path: PathLike) -> list[tuple[str, np.ndarray]]:
    """Each row of a table with the columns ``image, x0, y0, x1, y1, ...``; other columns are ignored."""
    rows = read_table(path)
    numbers = sorted({int(name[1:]) for name in rows[0] if re.fullmatch(r"[xy](0|[1-9]\d*)", name)}) if rows else []
    columns = [f"{axis}{number}" for number in numbers for axis in "xy"]
    return [(image, values.reshape(-1, 2)) for image, values in _numbers(path, rows, columns or ["x0", "y0"])]


def read_csv_boxes(path: PathLike) -> list[tuple[str, np.ndarray]]:
    """Each row of a table with the columns ``image, x, y, width, height``."""
    return _numbers(path, read_table(path), ["x", "y", "width", "height"])


def read_table(path: PathLike) -> list[dict[str, str]]:
    """Rows under the header that names an ``image`` column, separated by commas, semicolons or tabs."""
    lines = read_text(path).splitlines(keepends=True)
    for start, line in enumerate(lines):
        for separator in ",;\t":
            header = [name.strip().lower() for name in next(csv.reader([line], delimiter=separator))]
            if "image" in header and len(header) > 1:
                body = csv.reader(lines[start + 1 :], delimiter=separator, skipinitialspace=True)
                rows = [[cell.strip() for cell in row] for row in body if "".join(row).strip()]
                if any(len(row) < len(header) or any(row[len(header) :]) for row in rows):
                    raise ProbfaceError(f"{path}: a row has more or fewer cells than the header's {len(header)}")
                return [dict(zip(header, row, strict=False)) for row in rows]
    raise ProbfaceError(f"{path}: has no header with an 'image' column")


def _numbers(path: PathLike, rows: list[dict[str, str]], columns: list[str]) -> list[tuple[str, np.ndarray]]:
    if absent := [name for name in columns if rows and name not in rows[0]]:
        raise ProbfaceError(f"{path}: has no column '{absent[0]}'")
    table = []
    for row in rows:
        with naming(path, f"the row of {row['image']!r} holds something that is no number", ValueError):
            # No coordinate has a thousands separator, so a comma inside a cell is a decimal comma.
            values = [np.nan if row[c].lower() in MISSING else float(row[c].replace(",", ".")) for c in columns]
        table.append((row["image"], np.array(values)))
    return table


def _checked(rows: list[list[float]], declared: int | None, path: PathLike) -> np.ndarray:
    if not rows or declared not in (None, len(rows)):
        raise ProbfaceError(f"{Path(path)}: holds {len(rows)} points, but should hold {declared or 'some'}")
    if np.isinf(rows).any():
        raise ProbfaceError(f"{Path(path)}: holds an infinite coordinate")
    return np.array(rows)
