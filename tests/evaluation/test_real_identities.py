"""Guards against regressions on parts of the public data sets. The manual has the full figures."""

import pytest

from probface.evaluation.protocols import PROTOCOLS
from probface.evaluation.report import Request


def figures(protocol, data, out, **options):
    table = PROTOCOLS[protocol](Request(data, out, **options))[0]
    return {row[0]: float(str(row[1]).split()[0].rstrip("%")) for row in table.rows}


@pytest.mark.filterwarnings("ignore::probface.ProbfaceWarning")
def test_grid(data, tmp_path):
    measured = figures("grid", data, tmp_path)
    assert measured["talkers named"] == measured["pairs side by side with both named"] == 10
    assert measured["frames until a change of person is found, at most"] == 0
