"""CSV files with a row of numbers for an image, as spreadsheets save them."""

import csv
from typing import NamedTuple

import numpy as np

from probface.errors import ProbfaceError
from probface.io.files import PathLike, naming, read_text
from probface.io.numerals import decimal_marks, read_number

SEPARATORS = ",;\t"


class Row(NamedTuple):
    line: int
    image: str
    values: np.ndarray  # NaN where a cell is empty


class Table(NamedTuple):
    path: PathLike
    separator: str
    header: list[str]
    cells: dict[int, list[str]]  # by line

    def rows(self, columns: list[str]) -> list[Row]:
        """Each row's image, and its numbers in these columns."""
        image, *places = map(self._place, ["image", *columns])
        numbers = [cells[place] for cells in self.cells.values() for place in places]
        marks = decimal_marks(numbers)
        if not marks and self.separator == ";":
            marks = _marks_between_semicolons(numbers)
        rows = []
        for line, cells in self.cells.items():
            with naming(self.path, f"line {line} cannot be read", ValueError):
                values = [float(read_number(cells[place], marks)) for place in places]
            rows.append(Row(line, cells[image], np.array(values)))
        return rows

    def _place(self, column: str) -> int:
        if column not in self.header:
            raise ProbfaceError(f"{self.path}: has no column '{column}'")
        if self.header.count(column) > 1:
            raise ProbfaceError(f"{self.path}: has more than one column '{column}'")
        return self.header.index(column)


def read_table(path: PathLike) -> Table:
    """The rows under the header that names an ``image`` column, separated by commas, semicolons or tabs."""
    lines = [f"{line}\n" for line in read_text(path).split("\n")]
    header_line, separator, header = _find_header(path, lines)
    reader = csv.reader(lines[header_line:], delimiter=separator, skipinitialspace=True, strict=True)
    cells = {}
    line = header_line + 1
    try:
        for raw in reader:
            row = [cell.strip() for cell in raw]
            if any(row):
                if len(row) < len(header) or any(row[len(header) :]):
                    raise ProbfaceError(f"{path}: line {line} has {len(row)} cells, and the header {len(header)}")
                cells[line] = row
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        raise ProbfaceError(f"{path}: line {line} has a quote that is unclosed or misplaced ({error})") from error
    return Table(path, separator, header, cells)


def _marks_between_semicolons(cells: list[str]) -> set[str]:
    """Where no number settles it. Spreadsheets take semicolons where the comma is decimal."""
    has_point = ["." in cell for cell in cells if cell[-1:].isdigit()]
    if all(has_point):
        return {"."}
    return {".", ","} if any(has_point) else {","}


def _find_header(path: PathLike, lines: list[str]) -> tuple[int, str, list[str]]:
    for number, line in enumerate(lines, 1):
        for separator in SEPARATORS:
            with naming(path, f"line {number} cannot be read", csv.Error):
                [names] = csv.reader([line], delimiter=separator, skipinitialspace=True)
            header = [name.strip().lower() for name in names]
            if "image" in header and len(header) > 1:
                return number, separator, header
    raise ProbfaceError(f"{path}: has no header with an 'image' column")
