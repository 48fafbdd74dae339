"""Models, galleries and checkpoints on disk: ``.npz`` arrays with JSON metadata, never pickle."""

import json
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from probface.errors import ProbfaceError
from probface.io.files import PathLike, naming, replacing

FORMAT_VERSION = 2
Arrays = dict[str, np.ndarray]


def locate(model: PathLike, suffix: str = ".npz") -> Path:
    """The file of a shipped model or recipe, given its bare name; any other path as it is."""
    # Installed, the folder is inside the package; in a checkout it is beside it.
    package = Path(__file__).parents[1]
    folder = (package if (package / "models" / "__init__.py").exists() else package.parent) / "models"
    shipped = {path.stem: path for path in folder.glob(f"*{suffix}")}
    if isinstance(model, str) and model in shipped:
        return shipped[model]
    if not Path(model).exists():
        raise ProbfaceError(f"{os.fspath(model)}: no such file, nor one of {', '.join(sorted(shipped))}")
    return Path(model)


def save(
    path: PathLike, kind: str, arrays: Mapping[str, Any], metadata: Mapping[str, Any], private: bool = False
) -> None:
    header = json.dumps({"kind": kind, "format_version": FORMAT_VERSION, **metadata})
    with replacing(path, private) as scratch, scratch.open("wb") as file:
        np.savez(file, allow_pickle=False, metadata=np.frombuffer(header.encode(), np.uint8), **arrays)


@contextmanager
def load(path: PathLike, kind: str) -> Iterator[tuple[Arrays, dict[str, Any]]]:
    """Yield the arrays and the metadata. A part that the caller finds missing is reported as damage."""
    damage = (ValueError, KeyError, IndexError, TypeError, EOFError, NotImplementedError, BadZipFile, zlib.error)
    with naming(path, f"is damaged or is no probface {kind} file", *damage):
        with naming(path, "cannot be read"):
            file = open(path, "rb")  # noqa: SIM115
        with file, np.lib.npyio.NpzFile(file) as stored:
            arrays = dict(stored)
        metadata = json.loads(arrays.pop("metadata").tobytes())
        if metadata["kind"] != kind:
            raise ProbfaceError(f"{path}: is a file of kind '{metadata['kind']}', not '{kind}'")
        if metadata["format_version"] > FORMAT_VERSION:
            raise ProbfaceError(f"{path}: has the newer format {metadata['format_version']}; upgrade probface")
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise ValueError("it holds values that are not finite")
        yield arrays, metadata


def nest(prefix: str, arrays: Mapping[str, Any]) -> Arrays:
    return {f"{prefix}/{name}": np.asarray(array) for name, array in arrays.items()}


def unnest(prefix: str, arrays: Arrays) -> dict[str, Any]:
    start = f"{prefix}/"
    return {name.removeprefix(start): array for name, array in arrays.items() if name.startswith(start)}
