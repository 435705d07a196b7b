import json

import pytest

from repo_checkpointer import Migrations, SchemaError, StateManager, VersionError
from tests.support import files_in, records

from .support import rename, steps

OLD = {"schema_version": 1, "blockers": ["x"]}
NEW = {"schema_version": 2, "risks": ["x"]}
SCHEMA = {"properties": {"schema_version": {"const": 2}, "risks": {"type": "array"}}, "additionalProperties": False}


@pytest.fixture
def path(tmp_path):
    (tmp_path / "notes.json").write_text(json.dumps(OLD))
    return tmp_path / "notes.json"


def test_an_old_document_is_upgraded_as_it_is_read_and_rewritten_by_the_next_write(path):
    before, manager = files_in(path.parent), StateManager(path, SCHEMA, migrations=steps(rename()))
    assert manager.load() == NEW
    assert files_in(path.parent) == before
    manager.commit(manager.load())
    assert json.loads(path.read_text()) == NEW
    assert [(event.kind, event.schema_version) for event in manager.history()] == [("found", 1), ("change", 2)]
    assert manager.load(version=1) == NEW


def test_a_newer_document_is_neither_read_nor_overwritten(path):
    path.write_text(json.dumps(NEW))
    manager = StateManager(path, "agent_state")
    for act in (manager.load, lambda: manager.update(lambda state: pytest.fail("It ran."))):
        with pytest.raises(VersionError, match="version 2 of the state is newer than this program's, 1"):
            act()
    assert json.loads(path.read_text()) == NEW


def test_a_gap_is_refused(path):
    migrations = Migrations()
    migrations.up(3)(rename())
    for manager in (StateManager(path, {}, migrations=migrations), StateManager(path, SCHEMA)):
        with pytest.raises(VersionError, match=r"Add @migrations.up\(2\)"):
            manager.load()


def test_a_schema_that_starts_at_a_later_version_needs_no_steps(path):
    path.write_text(json.dumps(NEW))
    assert StateManager(path, SCHEMA).update({"risks": []}) == {"schema_version": 2, "risks": []}


def test_what_the_steps_make_must_fit_the_schema(path):
    with pytest.raises(SchemaError, match="after the steps from version 1 to 2") as caught:
        StateManager(path, SCHEMA, migrations=steps(lambda state: state)).load()
    assert caught.value.path == ("blockers",)


def test_a_write_cannot_change_the_version(path):
    with pytest.raises(SchemaError, match="Only a migration changes it"):
        StateManager(path, {}).update({"schema_version": 2})


def test_the_built_in_schema_follows_the_steps_version(tmp_path):
    StateManager(tmp_path / "a.json", "agent_state").update({"next_action": "go"})
    shout = steps(lambda state: state | {"next_action": state["next_action"].upper()})
    state = StateManager(tmp_path / "a.json", "agent_state", migrations=shout).load()
    assert (state["schema_version"], state["next_action"]) == (2, "GO")


def test_an_array_keeps_its_version_in_the_log_through_edits_and_checkouts(path):
    path.write_text("[1]")
    manager = StateManager(path, {}, migrations=steps(lambda items: [10 * n for n in items]), edit_grace=0)
    assert manager.update(lambda items: [*items, 20]) == [10, 20] == manager.load()
    assert records(path.with_name("notes.events.jsonl"))[-1]["schema_version"] == 2
    with pytest.raises(VersionError, match="newer"):
        StateManager(path, {}).load()
    path.write_text("[10, 30]")
    assert manager.load() == [10, 30]
    path.write_text("[1]")  # As `git checkout OLD -- notes.json` would.
    assert manager.load() == [10]


def test_a_step_that_leaves_an_array_alone_still_moves_its_version(path):
    path.write_text("[]")
    manager = StateManager(path, {}, migrations=steps(lambda items: [10 * n for n in items]), edit_grace=0)
    manager.update(lambda items: items)
    path.write_text("[5]")
    assert manager.load() == [5]
