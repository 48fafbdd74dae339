"""The one way to write a file: what may be replaced, and how, so that nothing is lost or leaked."""

import glob
import os
import re
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import BadZipFile, ZipFile

from probface.errors import ProbfaceError
from probface.io.files import PathLike, naming

# The kinds of file, beside those that an archive names in its metadata ("gallery", "aligner" and so on).
RESULTS, DRAWING = "results", "picture or video"
# In the metadata of every picture and video, which each format keeps as plain text near one end of the file.
MARK = "Drawn by probface"
END_BYTES = 2**16
NETCDF_SIGNATURE = b"\x89HDF"
PARTIAL = ".partial"


def check_output(path: PathLike, kind: str, *, inputs: Iterable[PathLike] = (), overwrite: bool = False) -> None:
    """Refuse a path that cannot be written, or whose file should stay.

    Unless told to overwrite, a file gives way only to one of its own kind, and never if it is an input or
    write-protected. ``replacing`` applies this rule; call it yourself to refuse before long work.
    """
    target = Path(path)
    with naming(path, "cannot be written"):
        folder = target.resolve().parent
        if not folder.is_dir():
            raise ProbfaceError(f"{target}: its folder does not exist")
        if not os.access(folder, os.W_OK):
            raise ProbfaceError(f"{target}: its folder is write-protected")
        if not target.exists():
            return
        if not target.is_file():
            raise ProbfaceError(f"{target}: is a folder or a device; name a file")
        if not overwrite and (reason := _reason_to_keep(target, kind, inputs)):
            raise ProbfaceError(f"{target}: {reason}; choose another name, or pass overwrite=True (--overwrite)")


@contextmanager
def replacing(
    path: PathLike, kind: str, *, inputs: Iterable[PathLike] = (), overwrite: bool = False, private: bool = False
) -> Iterator[Path]:
    """Yield a scratch path, whose file takes the place of ``path`` only once it is complete.

    It keeps the old file's mode and owner. A ``private`` file starts readable by its owner alone.
    """
    check_output(path, kind, inputs=inputs, overwrite=overwrite)
    target = Path(path).resolve()
    # The folder keeps others out while we write, and is in plain sight if we are killed.
    with (
        naming(path, "cannot be written"),
        TemporaryDirectory(PARTIAL, f"{target.name}.", target.parent) as folder,
    ):
        scratch = Path(folder, Path(path).name)
        yield scratch
        with scratch.open("r+b") as file:
            os.fsync(file.fileno())
        if private and not (target.exists() and _kind_of(target) == kind):
            scratch.chmod(0o600)
        elif target.exists():
            _copy_access(target, scratch)
        scratch.replace(target)


@contextmanager
def locked(path: PathLike) -> Iterator[None]:
    """Wait until no other process or thread holds this file. A thread may take it again."""
    from filelock import FileLock

    target = Path(path).resolve()
    with naming(path, "cannot be locked"):
        # The lock's file is empty, and everyone who shares the target must be able to open it.
        lock = FileLock(target.with_name(f".{target.name}.lock"), mode=0o666, is_singleton=True)
        held = lock.acquire()
    with held:
        # Nobody else is writing, so these were left by a killed save.
        for partial in target.parent.glob(f"{glob.escape(target.name)}.????????{PARTIAL}"):
            shutil.rmtree(partial, ignore_errors=True)
        yield


def _reason_to_keep(target: Path, kind: str, inputs: Iterable[PathLike]) -> str | None:
    if any(os.path.exists(source) and target.samefile(source) for source in inputs):
        return "is also an input"
    status = target.stat()
    # The system lets an administrator write anything, so the mode is read as well.
    if not (os.access(target, os.W_OK) and status.st_mode & 0o222):
        return "is write-protected"
    found = _kind_of(target)
    if found == kind or status.st_size == 0:
        return None
    if found in (None, RESULTS):
        return f"exists, and is no {kind} file that probface wrote"
    return f"is a file of kind '{found}', not '{kind}'"


def _kind_of(path: Path) -> str | None:
    """By content, whatever the name. None is anything else, such as a photo or a recording."""
    with suppress(BadZipFile, KeyError), ZipFile(path) as archive, archive.open("metadata.npy") as metadata:
        named = re.search(rb'"kind": "(\w+)"', metadata.read(END_BYTES))
        return named[1].decode() if named else None
    with path.open("rb") as file:
        head = file.read(END_BYTES)
        file.seek(-len(head), os.SEEK_END)
        tail = file.read()
    if MARK.encode() in head + tail:
        return DRAWING
    is_text = b"\0" not in head
    return RESULTS if is_text or head.startswith(NETCDF_SIGNATURE) else None


def _copy_access(old: Path, new: Path) -> None:
    status = old.stat()
    # Some file systems have no owners or modes, and only an administrator may give a file away.
    with suppress(OSError):
        shutil.copystat(old, new)  # the mode and any access list
        os.utime(new)
    if hasattr(os, "chown"):
        with suppress(OSError):
            os.chown(new, -1, status.st_gid)
            os.chown(new, status.st_uid, -1)
    if new.stat().st_gid != status.st_gid:
        new.chmod(stat.S_IMODE(status.st_mode) & ~stat.S_IRWXG)  # those rights were another group's
