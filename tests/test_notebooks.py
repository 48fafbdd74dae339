from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient


def plots(notebook):
    return sum("image/png" in output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", []))


@pytest.mark.parametrize("path", sorted(Path(__file__).parents[1].glob("analysis/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_is_stored_with_its_plots(path):
    stored = plots(nbformat.read(path, 4))
    assert plots(NotebookClient(nbformat.read(path, 4), timeout=1500).execute()) == stored > 0
