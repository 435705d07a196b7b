"""A document can be deleted with its history."""

import json
from contextlib import closing

import pytest

from repo_checkpointer import ConflictError, MissingError, StateManager
from tests.internals import open_storage
from tests.maintenance.users import ANN, BOB, traces
from tests.support import cli, files_in

SCHEMA = {"type": "object"}


def test_nothing_is_left_of_a_stored_document_and_its_neighbour_stays(location):
    names = {ANN: f"users/{ANN}/profile.json", BOB: f"users/{BOB}.json"}
    managers = {user: StateManager(name, SCHEMA, store=location, edit_grace=0) for user, name in names.items()}
    for user, manager in managers.items():
        manager.update({"name": user}, reason=f"{user} joined")
        manager.update({"name": "anonymous"})
    with closing(open_storage(location)) as storage:
        storage.write(f"documents/{names[ANN]}", f"{{{ANN}".encode())
    assert "Nothing" not in cli(location, "memory", "repair", names[ANN], "--discard-edit").output

    assert len(managers[ANN].erase()) >= 4
    assert traces(location) == [] and managers[ANN].erase() == []
    assert managers[BOB].load(version=1) == {"name": BOB}
    assert cli(location, "verify").exit_code == 0
    managers[ANN].commit({"name": "new"})
    assert len(managers[ANN].history()) == 1
    for manager in managers.values():
        manager.close()


def test_a_manager_elsewhere_does_not_write_back_what_it_had_loaded(tmp_path):
    first, second = (StateManager(tmp_path / "notes.json", SCHEMA) for _ in range(2))
    first.update({"name": ANN})
    loaded = second.load()
    first.erase()
    with pytest.raises(ConflictError, match="was erased"):
        second.commit(loaded | {"age": 30})
    with pytest.raises(MissingError):
        second.load()
    second.commit({"age": 30})
    assert traces(str(tmp_path)) == []


@pytest.mark.parametrize("comes_back", [False, True])
def test_a_document_that_was_only_removed_by_hand_can_still_be_committed(tmp_path, comes_back):
    manager = StateManager(tmp_path / "notes.json", SCHEMA)
    manager.commit({"round": 1})
    files = {path: path.read_bytes() for path in tmp_path.glob("notes.*")}
    for path in files:
        path.unlink()
    if comes_back:
        with pytest.raises(MissingError):
            manager.load()
        for path, data in files.items():
            path.write_bytes(data)
    manager.commit({"round": 2})
    assert manager.load() == {"round": 2}


def test_the_command_erases_a_damaged_file_and_takes_it_off_the_list(tmp_path, folder, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli(folder, "init")
    (tmp_path / "schema.json").write_text(json.dumps(SCHEMA))
    (tmp_path / ".local").mkdir()
    (tmp_path / ".local" / "own.txt").write_text("The user's own")
    StateManager(f"{ANN}.json", SCHEMA).update({"name": ANN})
    cli(folder, "memory", "add", f"{ANN}.json", "--schema", "schema.json")
    (tmp_path / f"{ANN}.events.jsonl").write_text(f"{ANN} damaged this\n")
    cli(folder, "memory", "repair", f"{ANN}.json")
    (tmp_path / f"{ANN}.json").write_text(f"{{{ANN}")

    before = files_in(tmp_path)
    assert cli(folder, "memory", "erase", f"{ANN}.json", "--dry-run").output.count("would erase") == 3
    assert "has no event log" in cli(folder, "memory", "erase", "schema.json").output
    assert files_in(tmp_path) == before
    assert cli(folder, "memory", "erase", f"{ANN}.json").exit_code == 0
    assert traces(str(tmp_path)) == [] and (tmp_path / ".local" / "own.txt").exists()
    assert cli(folder, "verify").exit_code == 0
