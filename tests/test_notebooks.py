"""The notebooks run from top to bottom, and are stored with their figures."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from tests.lengths import long_except

FOLDER = Path(__file__).parents[1] / "analysis" / "notebooks"


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def figures(notebook):
    return sum("image/png" in output.get("data", {}) for output in outputs(notebook))


@pytest.mark.parametrize(
    "name", long_except([path.stem for path in sorted(FOLDER.glob("*.ipynb"))], "prior_sensitivity")
)
def test_notebook(name, tmp_path):
    notebook = nbformat.read(FOLDER / f"{name}.ipynb", as_version=4)
    stored = figures(notebook)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    assert figures(notebook) == stored > 0
    assert [output.text for output in outputs(notebook) if output.get("name") == "stderr"] == []
