"""Guards against regressions of the landmarks on parts of the public data sets.

The margins are for other CPUs' rounding, which may tip one doubtful face or a few points.
"""

import pytest

from probface.evaluation.protocols import PROTOCOLS
from probface.evaluation.report import Request


def figures(protocol, data, out, **options):
    [table] = PROTOCOLS[protocol](Request(data, out, **options))
    return {name: float(str(value).split()[0]) for name, value in table.rows}


@pytest.mark.parametrize(
    ("model", "error", "found", "inside"),
    [("default", 3.53, 100, 92.3), ("accurate", 3.29, 100, 92.3), ("paper", 5.5, 100, 91.0)],
)
def test_300w(data, tmp_path, model, error, found, inside):
    measured = figures("300w", data, tmp_path, model=model, every=4)
    assert measured["NME, %"] <= error
    assert measured["found, %"] >= found
    assert measured["inside the 90% ellipses, %"] == pytest.approx(inside, abs=0.3)


def test_bioid(data, tmp_path):
    measured = figures("bioid", data, tmp_path, every=10)
    assert measured["NME, %"] <= 3.01
    assert measured["found, %"] == 100


def test_the_finder(data, tmp_path):
    [table] = PROTOCOLS["finder"](Request(data, tmp_path))
    [found] = [row[3] for row in table.rows if row[0].startswith("AFW")]
    assert float(found.split()[0]) >= 97.4
