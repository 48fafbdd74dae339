"""Results as CSV, JSON and netCDF."""

import os
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

from probface.io import results


def test_text_stays_text_in_csv(tmp_path):
    results.write_csv(tmp_path / "a.csv", ["name", "x"], [["=cmd()", -1.5], ["../x", np.nan], ["a,b", 2]])
    assert (tmp_path / "a.csv").read_text() == 'name,x\n\'=cmd(),-1.5\n../x,\n"a,b",2\n'


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on a file's size")
def test_a_full_disk_is_an_error_that_loses_nothing(tmp_path):
    results.write_netcdf(tmp_path / "a.nc", xr.DataTree(xr.Dataset({"x": 1})))
    code = """
import resource, numpy as np, xarray as xr
from probface.io.results import write_netcdf
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
write_netcdf("a.nc", xr.DataTree(xr.Dataset({"x": ("n", np.arange(100_000))})))
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1
    assert done.stderr.endswith("ProbfaceError: a.nc: cannot be written (File too large)\n")
    assert os.listdir(tmp_path) == ["a.nc"]
    assert xr.load_datatree(tmp_path / "a.nc").x == 1
