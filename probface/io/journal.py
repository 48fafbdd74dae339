"""The results of a batch so far, kept beside its output so that another run can skip the files that are done."""

import io
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from probface.io.files import naming
from probface.io.video import files_of

Table = dict[str, np.ndarray]  # columns, with a row for each face or frame
SUFFIX = ".finished"


class Journal(NamedTuple):
    database: sqlite3.Connection
    settings: str

    def stamp(self, path: Path) -> str:
        """What a result depends on: the settings, and the state of each file that the input is read from."""
        states = [os.stat(file) for file in files_of(path)]
        return repr((self.settings, [(state.st_size, state.st_mtime_ns) for state in states]))

    def has(self, path: Path, stamp: str) -> bool:
        query = "SELECT 1 FROM finished WHERE path = ? AND stamp = ?"
        return bool(self.database.execute(query, (os.fsencode(path), stamp)).fetchone())

    def put(self, path: Path, stamp: str, table: Table) -> None:
        packed = io.BytesIO()
        np.savez(packed, allow_pickle=False, **table)
        self.database.execute("REPLACE INTO finished VALUES (?, ?, ?)", (os.fsencode(path), stamp, packed.getvalue()))

    def get(self, path: Path) -> Table:
        [packed] = self.database.execute("SELECT result FROM finished WHERE path = ?", (os.fsencode(path),)).fetchone()
        return dict(np.load(io.BytesIO(packed)))


@contextmanager
def open_journal(out: Path | None, settings: str) -> Iterator[Journal]:
    """Without an output file it is temporary. Each result is committed as it arrives."""
    path = out and out.absolute().with_name(out.name + SUFFIX)
    with naming(path or "the journal", "cannot keep the finished files", sqlite3.Error):
        if path:
            path.touch(0o600)
        with closing(sqlite3.connect(path or "", isolation_level=None)) as database:
            database.execute("CREATE TABLE IF NOT EXISTS finished (path BLOB PRIMARY KEY, stamp TEXT, result BLOB)")
            yield Journal(database, settings)
