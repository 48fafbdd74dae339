"""Listing folders, reading text, and naming the file in an error."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from probface.errors import ProbfaceError

PathLike = str | os.PathLike[str]


def natural_key(path: PathLike) -> list[str | int]:
    """Sort key that puts ``2`` before ``10``."""
    parts = re.split(r"(\d+)", os.fspath(path).casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def list_files(folder: PathLike, pattern: str = "*") -> list[Path]:
    """The folder's files in natural order, without hidden ones."""
    folder = Path(folder)
    if not folder.is_dir():
        raise ProbfaceError(f"{folder}: no such folder")
    files = [path for path in folder.glob(pattern) if path.is_file() and not _is_hidden(path.relative_to(folder))]
    return sorted(files, key=natural_key)


def _is_hidden(path: Path) -> bool:
    return any(part.startswith((".", "__MACOSX")) for part in path.parts)


@contextmanager
def naming(path: PathLike, problem: str, *errors: type[Exception]) -> Iterator[None]:
    """Turn a library's failure on a file into an error that names the file and the cause."""
    expected: tuple[type[Exception], ...] = (OSError, *errors)
    try:
        yield
    except ProbfaceError:
        raise
    except expected as error:
        cause = getattr(error, "strerror", None) or error
        raise ProbfaceError(f"{os.fspath(path)}: {problem} ({cause})") from error


def read_text(path: PathLike) -> str:
    with naming(path, "cannot be read as UTF-8 text", UnicodeError):
        return Path(path).read_text(encoding="utf-8-sig")
