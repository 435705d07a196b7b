import click
import nbformat
import pytest
from nbclient import NotebookClient

from tests.support import ROOT

EXPECTED = {
    "interrupt_and_resume.ipynb": ["Refund 120 EUR?", '→ "receipt-A-17"'],
    "inspect_and_mend.ipynb": ["KeyError('UK')", "the schema wants", '~ address.country  "UK" → "GB"'],
    "memory_and_replay.ipynb": [
        "Booked: aisle seat.",
        "monday: no difference",
        "friday: no difference",
        "Effects of the replays: []",
        "node model: request.messages[0].content",
        "node model: next",
    ],
}


@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem)
def test_the_notebook_runs_from_top_to_bottom(path, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, startup_timeout=200, resources={"metadata": {"path": str(tmp_path)}}).execute()
    printed = "".join(output.get("text", "") for cell in notebook.cells for output in cell.get("outputs", ()))
    printed = click.unstyle(printed)
    assert [text for text in EXPECTED[path.name] if text not in printed] == []
