"""Writing results as CSV, JSON or netCDF."""

import csv
import json
import math
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, TextIO

import numpy as np

from probface.io.files import PathLike
from probface.io.outputs import RESULTS, replacing

if TYPE_CHECKING:
    from xarray import DataTree

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
Record = Mapping[str, object]


@contextmanager
def _opened(path: PathLike | None, overwrite: bool) -> Iterator[TextIO]:
    if path is None:
        yield sys.stdout
    else:
        with (
            replacing(path, RESULTS, overwrite=overwrite) as scratch,
            scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
        ):
            yield file


def write_csv(
    path: PathLike | None, header: Sequence[str], rows: Iterable[Iterable[object]], overwrite: bool = False
) -> None:
    """To a file, or to standard output. A missing number is an empty cell."""
    with _opened(path, overwrite) as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(_cell, header))
        writer.writerows(map(_cell, row) for row in rows)


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.9g}" if value == value else ""
    # A spreadsheet would run such text as a formula; the apostrophe keeps it text.
    if isinstance(value, str) and value.lstrip(" ").startswith(FORMULA_STARTS):
        return f"'{value}"
    return value


def write_json(path: PathLike | None, content: Record | Iterable[Record], overwrite: bool = False) -> None:
    """One object, or a list written as its items arrive. A number that is not finite is null."""
    with _opened(path, overwrite) as file:
        if isinstance(content, Mapping):
            file.write(json.dumps(_plain(content), ensure_ascii=False) + "\n")
            return
        file.write("[")
        for index, item in enumerate(content):
            file.write((",\n" if index else "\n") + json.dumps(_plain(item), ensure_ascii=False))
        file.write("\n]\n")


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        has_gaps = value.dtype.kind == "f" and not np.isfinite(np.asarray(value)).all()
        return _plain(value.tolist()) if has_gaps else value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_netcdf(path: PathLike, tree: "DataTree", overwrite: bool = False) -> None:
    with replacing(path, RESULTS, overwrite=overwrite) as scratch:
        # Built in memory, because HDF5 crashes the process when the disk fills under it.
        scratch.write_bytes(tree.to_netcdf(engine="h5netcdf"))
