"""Models, galleries and checkpoints on disk: ``.npz`` arrays with JSON metadata, never pickle."""

import hashlib
import json
import math
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO
from zipfile import BadZipFile, ZipFile, ZipInfo

import numpy as np
from numpy.lib import format as npy
from numpy.typing import ArrayLike

from probface.errors import ProbfaceError
from probface.io.files import PathLike, naming
from probface.io.outputs import replacing

FORMAT_VERSION = 3
SHIPPED = ("accurate", "default", "embedding", "finder", "head", "paper", "recogniser")
MAX_UNPACKED = 2**29
DAMAGE = (ValueError, KeyError, IndexError, TypeError, EOFError, NotImplementedError, BadZipFile, zlib.error)

Arrays = dict[str, np.ndarray]
Metadata = dict[str, Any]  # parsed JSON


def locate(model: PathLike, suffix: str = ".npz") -> Path:
    """The file of a shipped model or recipe, given its bare name; any other path as it is."""
    if model in SHIPPED:
        # Installed, the folder is inside the package; in a checkout it is beside it.
        package = Path(__file__).parents[1]
        installed = (package / "models" / "__init__.py").exists()
        return (package if installed else package.parent) / "models" / f"{model}{suffix}"
    if not Path(model).exists():
        raise ProbfaceError(f"{os.fspath(model)}: no such file, nor one of {', '.join(SHIPPED)}")
    return Path(model)


def save(
    path: PathLike, kind: str, arrays: Mapping[str, ArrayLike], metadata: Mapping[str, object], overwrite: bool = False
) -> None:
    header = json.dumps({"kind": kind, "format_version": FORMAT_VERSION, **metadata})
    encoded = np.frombuffer(header.encode(), np.uint8)
    with replacing(path, kind, overwrite=overwrite, private=kind == "gallery") as scratch, scratch.open("wb") as file:
        np.savez(file, allow_pickle=False, metadata=encoded, **arrays)


@contextmanager
def load(path: PathLike, kind: str) -> Iterator[tuple[Arrays, Metadata]]:
    """Yield the arrays and the metadata. A part that the caller finds missing is reported as damage."""
    with naming(path, f"is damaged or is no probface {kind} file", *DAMAGE):
        with naming(path, "cannot be read"):
            file = open(path, "rb")  # noqa: SIM115
        with file:
            arrays = _unpack(path, file)
        metadata = json.loads(arrays.pop("metadata").tobytes())
        if metadata["kind"] != kind:
            raise ProbfaceError(f"{path}: is a file of kind '{metadata['kind']}', not '{kind}'")
        if metadata["format_version"] > FORMAT_VERSION:
            raise ProbfaceError(f"{path}: has the newer format {metadata['format_version']}; upgrade probface")
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise ValueError("it holds values that are not finite")
        yield arrays, metadata


def digest(path: PathLike) -> bytes:
    """Changes whenever the file's content does."""
    with naming(path, "cannot be read"), open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _unpack(path: PathLike, file: BinaryIO) -> Arrays:
    with ZipFile(file) as archive:
        members = archive.infolist()
        size = sum(member.file_size for member in members)
        # probface does not compress, so whatever it saved opens, however large.
        if size > max(MAX_UNPACKED, os.path.getsize(path)):
            raise ProbfaceError(
                f"{path}: unpacks to {size / 2**20:,.0f} MiB; "
                f"a compressed file may unpack to {MAX_UNPACKED // 2**20} MiB at most"
            )
        return {member.filename.removesuffix(".npy"): _read_array(archive, member) for member in members}


def _read_array(archive: ZipFile, member: ZipInfo) -> np.ndarray:
    with archive.open(member) as stored:
        # NumPy allocates what the header claims before it reads anything.
        is_short = npy.read_magic(stored) == (1, 0)
        shape, _, dtype = npy.read_array_header_1_0(stored) if is_short else npy.read_array_header_2_0(stored)
        if math.prod(shape) * dtype.itemsize > member.file_size:
            raise ValueError(f"{member.filename} is too short for its shape {shape}")
        stored.seek(0)
        return npy.read_array(stored)


def nest(prefix: str, arrays: Mapping[str, ArrayLike]) -> Arrays:
    return {f"{prefix}/{name}": np.asarray(array) for name, array in arrays.items()}


def unnest(prefix: str, arrays: Arrays) -> dict[str, Any]:
    start = f"{prefix}/"
    return {name.removeprefix(start): array for name, array in arrays.items() if name.startswith(start)}
