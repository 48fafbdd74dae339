"""Doing one job on many files: here, or on a Dask cluster. A bad file gives its error in place of a result."""

import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from probface.errors import ProbfaceError
from probface.inference.runtime import in_groups
from probface.io.files import naming
from probface.io.journal import Journal, Table, open_journal
from probface.io.progress import progress

if TYPE_CHECKING:
    from distributed import Client

log = logging.getLogger(__name__)
Work = Callable[[Path], Table]
Outcome = Table | ProbfaceError
# Files that the scheduler holds at a time, and the seconds in which it must answer.
IN_FLIGHT, CONNECTING = 2000, 10


def run_here(work: Work, paths: Sequence[Path], at_once: int) -> Iterator[Outcome]:
    return progress(in_groups(partial(_attempt, work), paths, at_once), "files", len(paths))


def run_on_cluster(
    work: Work, paths: Sequence[Path], address: str, out: Path | None, settings: str
) -> Iterator[Outcome]:
    """Workers read the files themselves, at the same absolute paths. Dask hands a lost worker's files to the others."""
    paths = [path.absolute() for path in paths]
    failures: dict[Path, ProbfaceError] = {}
    with open_journal(out, settings) as journal:
        stamps = {}
        for path in paths:
            try:
                with naming(path, "cannot be read"):
                    stamps[path] = journal.stamp(path)
            except ProbfaceError as error:
                failures[path] = error
        todo = {path: stamp for path, stamp in stamps.items() if not journal.has(path, stamp)}
        if len(todo) < len(stamps):
            log.info("skipping %d of %d files, which are finished", len(stamps) - len(todo), len(stamps))
        if todo:
            with _connect(address) as client:
                failures |= _finish(client, work, todo, journal)
        yield from (failures.get(path) or journal.get(path) for path in paths)


def _connect(address: str) -> "Client":
    try:
        from distributed import Client
    except ImportError:
        raise ProbfaceError("a scheduler needs Dask: pip install 'probface[dask]'") from None
    with naming(address, "is no Dask scheduler that answers", ValueError):
        client = Client(address, timeout=CONNECTING, set_as_default=False)
    client.forward_logging("py.warnings")
    if not client.nthreads():
        log.info("waiting for a worker")
    return client


def _finish(client: "Client", work: Work, stamps: dict[Path, str], journal: Journal) -> dict[Path, ProbfaceError]:
    """Enter each result as it arrives, and return the files that failed."""
    from distributed import KilledWorker, as_completed

    unsent, running, failures = iter(stamps), {}, {}
    arrivals = as_completed(loop=client.loop)

    def send(count: int) -> None:
        for path in islice(unsent, count):
            future = client.submit(_attempt_on_worker, work, path, pure=False)
            running[future] = path
            arrivals.add(future)

    send(IN_FLIGHT)
    for future in progress(arrivals, "files", len(stamps)):
        path = running.pop(future)
        try:
            outcome = future.result()
        except KilledWorker:
            outcome = ProbfaceError(f"{path}: every worker that took it died, perhaps for lack of memory")
        except CancelledError:
            raise ProbfaceError("the scheduler was lost; run the command again to do the files that are left") from None
        if isinstance(outcome, ProbfaceError):
            failures[path] = outcome
        else:
            journal.put(path, stamps[path], outcome)
        send(1)
    return failures


def _attempt(work: Work, path: Path) -> Outcome:
    try:
        return work(path)
    except ProbfaceError as error:
        return error


def _attempt_on_worker(work: Work, path: Path) -> Outcome:
    # As log records, warnings reach the user's terminal.
    logging.captureWarnings(True)
    return _attempt(work, path)
