from langgraph.types import Command

from repo_checkpointer import RepoSaver
from tests.support import approval_graph, config, read_snapshot, snapshot_path


def test_a_run_goes_on_while_a_program_has_its_snapshot_open(folder):
    with RepoSaver(folder) as saver:
        graph = approval_graph(saver)
        graph.invoke({"amount": 5}, config())
        with open(snapshot_path(folder)):
            assert graph.invoke(Command(resume="yes"), config())["paid"] == [5]
    assert read_snapshot(folder)["status"] == "done"
