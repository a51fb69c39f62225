"""The example notebook, run in a Jupyter kernel."""

import ast

import nbformat
import pandas as pd
import pytest
from nbclient import NotebookClient

from cases import ROOT


@pytest.mark.slow
def test_the_notebook_draws_the_means_that_the_report_gives(tmp_path, monkeypatch):
    for variable in ("IPYTHONDIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(variable, str(tmp_path / "jupyter"))
    (tmp_path / "results").symlink_to(ROOT / "results")
    (examples := tmp_path / "examples").mkdir()
    notebook = nbformat.read(ROOT / "examples" / "paper_figure.ipynb", as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell("print(means.iloc[:, -1].to_dict())"))
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": examples}}).execute()
    reported = pd.read_csv(ROOT / "results" / "core" / "degradation.csv")
    reported = reported.query("group == 'tables' and sweep == 'hole_on_path'").set_index("agent")
    drawn = ast.literal_eval(notebook.cells[-1].outputs[0].text)
    expected = reported.loc[["bcp", "pevi", "cql", "bcq"], "at_worst"].to_dict()
    assert drawn == pytest.approx(expected, abs=0.01)
    assert (examples / "paper_figure.pdf").read_bytes().startswith(b"%PDF")
