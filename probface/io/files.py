"""Listing folders, reading text, and writing files so that an interruption loses nothing."""

import os
import re
import secrets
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
    return sorted(
        (
            path
            for path in folder.glob(pattern)
            if path.is_file() and not any(part.startswith((".", "__MACOSX")) for part in path.relative_to(folder).parts)
        ),
        key=natural_key,
    )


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


@contextmanager
def replacing(path: PathLike, private: bool = False) -> Iterator[Path]:
    """Yield a scratch file that takes the place of ``path`` only once it is complete."""
    target = Path(path).resolve()
    scratch = target.with_name(f".{secrets.token_hex(6)}{target.suffix}")
    with naming(path, "cannot be written"):
        scratch.touch(0o600 if private else 0o666, exist_ok=False)
        try:
            yield scratch
            with scratch.open("r+b") as file:
                os.fsync(file.fileno())
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
