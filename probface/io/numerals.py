"""Coordinates as text, with a decimal point or a decimal comma."""

import math
import re
from collections.abc import Iterable
from decimal import Decimal

MISSING = {"", "na", "nan", "-nan", "n/a", "#n/a", "null"}
# One thousand three hundred in one country, and 1.3 in the next.
AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
FRACTION = re.compile(r"([.,])\d*(?:e[+-]?\d+)?$", re.IGNORECASE)
GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([., '\u2019\xa0\u202f])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d*)?")
PLAIN = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d{1,3})?", re.IGNORECASE)


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The marks that a file's numbers show to be its decimal ones."""
    fractions = (FRACTION.search(cell) for cell in cells if not AMBIGUOUS.fullmatch(cell))
    return {fraction[1] for fraction in fractions if fraction}


def read_number(cell: str, marks: set[str]) -> Decimal:
    """A finite number, or NaN for a missing one, given its file's ``decimal_marks``. Raises ValueError."""
    if cell.lower() in MISSING:
        return Decimal("nan")
    text = cell.replace("\N{MINUS SIGN}", "-")
    if AMBIGUOUS.fullmatch(text):
        mark = text[-4]
        if len(marks) == 2 or (mark == "," and not marks):
            whole, fraction = text.split(mark)
            raise ValueError(f"{cell!r} is ambiguous; write {whole}{fraction} or {whole}.{fraction}0")
        if marks and mark not in marks:
            text = text.replace(mark, "")
    elif grouped := GROUPED.fullmatch(text):
        text = text.replace(grouped[1], "")
    text = text.replace(",", ".")
    if not PLAIN.fullmatch(text) or math.isinf(float(text)):
        raise ValueError(f"{cell[:40]!r} is no finite number")
    return Decimal(text)
