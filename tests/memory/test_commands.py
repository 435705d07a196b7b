import json
from pathlib import Path

import pytest

from repo_checkpointer import StateManager
from tests.internals import Schema, Store, check_documents, seal
from tests.support import cli, files_in, git, records

from .support import STATE, STATE_LOG, TOKEN, edit, read, task

SCHEMA = Path("schemas/agent_state.schema.json")


def faults(location=".checkpoints"):
    store = Store(location)
    try:
        return list(check_documents(store))
    finally:
        store.close()


def test_init_makes_a_project_that_can_be_used_at_once(location):
    assert [line.split()[0] for line in cli(location, "init").stdout.splitlines()] == ["made"] * 6
    StateManager(STATE, SCHEMA).update({"next_action": "go"})
    StateManager("task_board.json", "schemas/task_board.schema.json").update(lambda tasks: [*tasks, task()])
    assert faults(location) == []
    assert cli(location, "migrate").stdout == "Nothing to migrate (2 checked).\n"
    assert cli(location, "memory", "list").stdout.split() == ["agent_state.json", "task_board.json"]


def test_init_never_overwrites(project):
    SCHEMA.parent.mkdir()
    mine = [STATE, SCHEMA, Path("state_migrations.py")]
    for path in mine:
        path.write_text("mine")
    assert cli(None, "init").stdout.count("kept") == 3
    assert [path.read_text() for path in mine] == ["mine"] * 3
    before = files_in(project)
    assert cli(None, "init").stdout.count("kept") == 6
    assert files_in(project) == before


def test_init_warns_if_git_would_leave_a_log_behind():
    git(".", "init")
    assert cli(None, "init").stderr == ""
    Path(".gitignore").write_text("*.jsonl\n")
    assert "git ignores task_board.events.jsonl" in cli(None, "init").stderr


def forge_a_patch():
    record = {key: value for key, value in records(STATE_LOG)[0].items() if key != "sum"}
    STATE_LOG.write_bytes(seal(record | {"patch": [{"op": "remove", "path": "/x"}]}, Schema({}), "") + b"\n")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda: edit(next_action=5), "next_action is 5"),
        (lambda: edit(next_action=TOKEN), "holds a GitHub token"),
        (lambda: edit(schema_version=2), "describes 1"),
        (lambda: STATE.write_text("{"), "agent_state.json, line 1"),
        (STATE.unlink, "is missing"),
        (lambda: STATE_LOG.write_text("x\n"), "agent_state.events.jsonl, line 1"),
        (forge_a_patch, "does not give version 1"),
        (lambda: edit(SCHEMA, required=["owner"]), "owner is missing"),
        (
            lambda: SCHEMA.write_text(SCHEMA.read_text().replace('"const": 1', '"const": 2')),
            "/.checkpoints migrate",
        ),
        (lambda: SCHEMA.write_text("{"), "agent_state.schema.json, line 1"),
        (lambda: SCHEMA.write_text('{"type": "thing"}'), "agent_state.schema.json"),
        (lambda: Path("task_board.json").write_text(json.dumps([task(), task()])), "must be unique"),
        (lambda: Path(".checkpoints/documents.json").write_text('{"documents": {"../x": "x"}}'), "leads outside"),
        (lambda: Path(".checkpoints/documents.json").write_text("[]"), "documents.json"),
    ],
)
def test_each_fault_is_one_message_and_checking_writes_nothing(project, monkeypatch, spoil, cause):
    cli(None, "init")
    spoil()
    before = files_in(project)
    monkeypatch.chdir("schemas")
    [fault] = faults(project / ".checkpoints")
    assert cause in fault
    assert files_in(project) == before


def test_a_valid_edit_is_no_fault():
    cli(None, "init")
    edit(next_action="by hand")
    assert faults() == []


def test_a_document_in_a_store_is_checked_with_the_schema_that_wrote_it(location):
    notes = StateManager("notes.json", {"required": ["n"]}, store=location)
    notes.commit({"n": 1})
    notes.close()
    assert faults(location) == []
    (store := Store(location)).storage.write("documents/notes.json", b"{}")
    store.close()
    [fault] = faults(location)
    assert "n is missing" in fault


def test_a_document_of_ones_own_is_covered_once_it_is_added(location):
    cli(location, "init")
    Path("plan.schema.json").write_text('{"required": ["n"]}')
    StateManager("team/plan.json", {}).commit({})
    assert faults(location) == []
    assert cli(location, "memory", "add", "team/plan.json", "--schema", "plan.schema.json").exit_code == 0
    assert "n is missing" in faults(location)[0]
    assert json.loads(cli(location, "memory", "list", "--json").stdout)[-1]["name"] == "team/plan.json"
    for wrong in (["nothing.json", "--schema", "task_board"], ["team/plan.json", "--schema", "nothing.json"]):
        assert cli(location, "memory", "add", *wrong).exit_code == 1
    assert cli(location, "memory", "forget", "team/plan.json").exit_code == 0
    assert (faults(location), read("team/plan.json")) == ([], {})


def test_log_and_show_need_no_store_and_print_text_as_text(project, state):
    state.update({"blockers": ["\x1b[2J"]}, actor="builder", reason="line\nbreak")
    before = files_in(project)
    lines = cli(None, "memory", "log", STATE).stdout.splitlines()
    assert lines[2].endswith("change by builder  line\\nbreak")
    assert lines[3] == '    add /blockers/0 "\\u001b[2J"'
    assert [event["version"] for event in json.loads(cli(None, "memory", "log", STATE, "--json").stdout)] == [1, 2]
    assert json.loads(cli(None, "memory", "show", STATE, "--version", 1).stdout)["blockers"] == []
    assert json.loads(cli(None, "memory", "show", STATE).stdout) == read()
    assert "There is no document" in cli(None, "memory", "show", "other.json").stderr
    assert files_in(project) == before
