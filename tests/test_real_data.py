"""Guards against regressions on parts of the public data sets. The manual has the full figures."""

import pytest

from probface.evaluation.protocols import PROTOCOLS
from probface.evaluation.report import Request


def figures(protocol, data, out, **options):
    table = PROTOCOLS[protocol](Request(data, out, **options))[0]
    return {row[0]: float(str(row[1]).split()[0].rstrip("%")) for row in table.rows}


@pytest.mark.parametrize(("model", "error", "found"), [("default", 3.6, 99), ("accurate", 3.3, 99), ("paper", 5.8, 95)])
def test_300w(data, tmp_path, model, error, found):
    measured = figures("300w", data, tmp_path, model=model, every=4)
    assert measured["NME, %"] < error and measured["found, %"] >= found
    assert 86 < measured["inside the 90% ellipses, %"] < 95


def test_bioid(data, tmp_path):
    measured = figures("bioid", data, tmp_path, every=10)
    assert measured["NME, %"] < 3.07 and measured["found, %"] > 98


def test_the_finder(data, tmp_path):
    assert figures("finder", data, tmp_path)["found, %"] >= 95


@pytest.mark.filterwarnings("ignore::probface.ProbfaceWarning")
def test_grid(data, tmp_path):
    measured = figures("grid", data, tmp_path)
    assert measured["talkers named"] == measured["pairs side by side with both named"] == 10
    assert measured["frames until a change of person is found, at most"] <= 10
