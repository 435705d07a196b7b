import pytest

from repo_checkpointer import StateManager


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def state():
    """An agent_state.json at version 1."""
    manager = StateManager("agent_state.json", "agent_state")
    manager.update({"next_action": "start"})
    return manager


@pytest.fixture(params=["plain file", "files", "sqlite", "postgres"])
def store(request, new_location):
    """Each place where a document can live."""
    return None if request.param == "plain file" else new_location(request.param)


@pytest.fixture
def open_notes(store):
    opened = []

    def open_notes(schema=None, **options):
        opened.append(StateManager("notes.json", schema or {}, store=store, **options))
        return opened[-1]

    yield open_notes
    for manager in opened:
        manager.close()
