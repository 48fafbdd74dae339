"""How the tables of ``align`` and ``track`` are written."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import typer

from probface.alignment.measurements import NAMES, SUMMARY
from probface.cli.jobs import Job
from probface.cli.options import complain
from probface.errors import ProbfaceError
from probface.io import results
from probface.io.corpus import Outcome

Row = dict[str, np.ndarray | np.generic | str]


def write_rows(
    job: Job,
    paths: Sequence[Path],
    outcomes: Iterable[Outcome],
    fields: Sequence[str],
    out: Path | None,
    overwrite: bool,
) -> None:
    """Report each bad file and write the rest. ``fields`` come first; ``image`` and ``clip`` are the file's name."""
    failures = []

    def rows() -> Iterator[Row]:
        for path, table in zip(paths, outcomes, strict=True):
            if isinstance(table, ProbfaceError):
                complain(table)
                failures.append(path)
                continue
            if not np.isfinite(table["landmarks"]).any():
                typer.echo(f"{path}: no face was found", err=True)
            for values in zip(*table.values(), strict=True):
                yield {"image": str(path), "clip": str(path), **dict(zip(table, values, strict=True))}
        if len(failures) == len(paths):
            raise typer.Exit(1)  # before an earlier output is replaced by an empty one

    if out and out.suffix.lower() == ".json":
        results.write_json(out, (_record(row, fields) for row in rows()), overwrite)
    else:
        results.write_csv(out, [*fields, *_columns(job)], (_cells(row, fields) for row in rows()), overwrite)
    if failures:
        raise typer.Exit(1)


def _columns(job: Job) -> list[str]:
    points = [f"{axis}{index}" for index in range(job.landmarks) for axis in "xy"]
    spreads = [f"{part}{index}" for index in range(job.landmarks) for part in ("var_x", "cov_xy", "var_y")]
    measured = [f"{name}_{part}".removesuffix("_mean") for name in NAMES for part in SUMMARY]
    return points + spreads + (measured if job.measures else [])


def _cells(row: Row, fields: Sequence[str]) -> list[object]:
    leading = [int(row[field]) if field == "found" else row[field] for field in fields]
    upper_triangles = np.asarray(row["covariance"])[:, [0, 0, 1], [0, 1, 1]]
    numbers = np.concatenate([row["landmarks"], upper_triangles, row.get("measurements", ())], axis=None)
    return leading + numbers.tolist()


def _record(row: Row, fields: Sequence[str]) -> dict[str, object]:
    keys = (*fields, "box", "dof", "landmarks", "covariance")
    record: dict[str, object] = {key: row[key] for key in keys if key in row}
    if "measurements" in row:
        summaries = (dict(zip(SUMMARY, own, strict=True)) for own in np.asarray(row["measurements"]))
        record["measurements"] = dict(zip(NAMES, summaries, strict=True))
    return record
