import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from langgraph.types import Command

from repo_checkpointer import RepoSaver, StateManager
from tests.backends.children import CONTEXT
from tests.internals import Disk, Store, check_documents
from tests.support import ROOT, cli, config, files_in, read_snapshot

from .support import RENAME_FILE, rename, steps
from .test_graphs import siblings


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def old_project(location, thread_ids=("a", "b")):
    cli(location, "init")
    StateManager("agent_state.json", "agent_state").update({"blockers": ["x"]})
    with RepoSaver(location) as saver:
        for thread_id in thread_ids:
            siblings("blockers", "reducer", saver, []).invoke({"blockers": [thread_id]}, config(thread_id))
    Path("state_migrations.py").write_text(RENAME_FILE)


def edit_schema():
    path = Path("schemas/agent_state.schema.json")
    path.write_text(path.read_text().replace("blockers", "risks").replace('"const": 1', '"const": 2'))


def migrated(location, *options):
    result = cli(location, "migrate", "--json", *options)
    assert result.exit_code == 0, result.output
    return [(item["name"], item["version"]) for item in json.loads(result.stdout)["migrated"]]


def test_migrate_goes_up_once_and_down_again(location):
    old_project(location)
    edit_schema()
    stored = StateManager("notes.json", {"required": ["blockers"]}, store=location)
    stored.commit({"blockers": ["y"]})
    everything = ["agent_state.json", "documents/notes.json", "a", "b"]
    assert migrated(location) == [(name, 2) for name in everything]
    assert json.loads(Path("agent_state.json").read_text())["risks"] == ["x"]
    assert json.loads(cli(location, "memory", "show", "notes").stdout) == {"risks": ["y"]}
    assert cli(location, "migrate").stdout == "Nothing to migrate (4 checked).\n"
    assert migrated(location, "--to", 1) == [(name, 1) for name in everything]
    assert StateManager("agent_state.json", "agent_state").load()["blockers"] == ["x"]
    assert [event.kind for event in stored.history()] == ["change", "migration", "migration"]
    stored.close()
    with RepoSaver(location) as saver:
        assert saver.get_tuple(config("a")).checkpoint["channel_values"]["blockers"] == ["a"]


def test_a_dry_run_says_what_would_change_and_writes_nothing(folder, tmp_path):
    old_project(folder)
    edit_schema()
    before = files_in(tmp_path)
    assert cli(folder, "migrate", "--dry-run").stdout.splitlines() == [
        "Would migrate document agent_state.json to version 2.",
        "Would migrate thread a to version 2.",
        "Would migrate thread b to version 2.",
    ]
    assert files_in(tmp_path) == before


def test_one_failure_stops_all_until_the_others_are_chosen(folder, tmp_path):
    old_project(folder)
    before, result = files_in(tmp_path), cli(folder, "migrate")
    assert result.exit_code == 1
    assert "Mend the steps, or the schema" in result.stderr
    assert "1 of 3 cannot be migrated" in result.stderr
    assert files_in(tmp_path) == before
    assert migrated(folder, "--thread", "b") == [("b", 2)]


def test_a_document_can_be_migrated_without_a_store():
    StateManager("notes.json", {}).commit({"blockers": []})
    Path("steps.py").write_text(RENAME_FILE)
    assert migrated(None, "--file", "steps.py", "--document", "notes.json") == [("notes.json", 2)]
    assert StateManager("notes.json", {}, migrations=steps(rename())).history()[-1].schema_version == 2
    assert not Path(".checkpoints").exists()


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (None, [], "state_migrations.py. Name a file with --file"),
        ("x = (", [], "SyntaxError"),
        ("\n\nimport no_such_module", [], "state_migrations.py, line 3: ModuleNotFoundError"),
        ("", [], "has no `migrations = Migrations()`"),
        (RENAME_FILE, ["--to", "3"], "No step leads up to version 3"),
        (RENAME_FILE, ["--document", "task_board"], "has no `task_board = Migrations()`"),
        (RENAME_FILE.replace("migrations", "mine").replace("agent_state", "other"), [], "no `migrations = "),
        (RENAME_FILE, ["--thread", "nobody"], "There is no thread"),
    ],
    ids=range(8),
)
def test_a_wrong_file_or_option_is_explained(folder, source, options, message):
    old_project(folder, ["a"])
    Path("state_migrations.py").unlink() if source is None else Path("state_migrations.py").write_text(source)
    result = cli(folder, "migrate", *options)
    assert result.exit_code == 1
    assert message in result.stderr


def test_only_migrate_runs_the_file_and_only_that_file(folder):
    cli(folder, "init")
    trap = "open('ran', 'a').write({!r})\n"
    Path("state_migrations.py").write_text(Path("state_migrations.py").read_text() + trap.format("meant"))
    for other in (Path("migrations.py"), folder / "state_migrations.py"):
        other.write_text(trap.format("other"))
    assert list(check_documents(Store(folder))) == []
    for words in (["init"], ["memory", "list"], ["memory", "repair", "task_board"]):
        assert cli(folder, *words).exit_code == 0
    assert not Path("ran").exists()
    assert migrated(folder) == []
    assert Path("ran").read_text() == "meant"


def migrate_until_killed(project, count):
    """SIGKILL just before the `count`th sync or rename."""
    os.chdir(project)
    left = iter(range(count - 1, -1, -1))

    def deadly(real):
        return lambda *args: real(*args) if next(left) else os.kill(os.getpid(), signal.SIGKILL)

    Disk.sync, Disk.rename = deadly(Disk.sync), deadly(Disk.rename)
    sys.exit(cli(None, "migrate").exit_code)


def test_a_kill_at_any_point_loses_nothing_and_a_second_run_finishes(tmp_path, monkeypatch):
    twice = (
        "\ntask_board = Migrations()\ntask_board.up(2)(lambda tasks: [t | {'goal': t['goal'] + '!'} for t in tasks])\n"
    )
    task = {"id": "T-001", "goal": "go", "owner": "human", "acceptance": [], "status": "todo"}
    shout = steps(lambda tasks: [t | {"goal": t["goal"] + "!"} for t in tasks])
    for count in range(1, 100):
        (project := tmp_path / str(count)).mkdir()
        monkeypatch.chdir(project)
        old_project(folder := project / ".checkpoints", ["t"])
        edit_schema()
        Path("state_migrations.py").write_text(RENAME_FILE + twice)
        StateManager("task_board.json", "task_board").update(lambda _: [task])
        (child := CONTEXT.Process(target=migrate_until_killed, args=(project, count))).start()
        child.join()
        state = StateManager("agent_state.json", "schemas/agent_state.schema.json", migrations=steps(rename()))
        board = StateManager("task_board.json", "task_board", migrations=shout)
        with RepoSaver(folder, migrations=steps(rename())) as saver:
            graph = siblings("risks", "reducer", saver, ran := [])
            for _ in range(2):
                assert (state.load()["risks"], board.load()[0]["goal"]) == (["x"], "go!")
                assert graph.get_state(config()).values["risks"] == ["t", "sibling"]
                assert cli(None, "migrate").exit_code == 0
            assert (read_snapshot(folder)["state_version"], list(check_documents(Store(folder)))) == (2, [])
            assert (graph.invoke(Command(resume="yes"), config())["risks"], ran) == (["t", "sibling"], [])
        if child.exitcode == 0:
            break
        assert child.exitcode == -signal.SIGKILL
    assert 8 < count < 99


def test_the_worked_example_renames_blockers_and_resumes(tmp_path):
    command = [sys.executable, ROOT / "examples" / "rename_blockers.py", tmp_path]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "Resumed: yes, despite no staging database" in output
    assert "The old program now refuses" in output
    assert json.loads(Path("agent_state.json").read_text())["risks"] == ["no staging database"]
    assert read_snapshot(tmp_path / ".checkpoints", "release")["values"]["risks"] == ["no staging database"]
