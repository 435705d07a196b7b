"""Files in a store that belong to no kind, and those that Finder and Explorer leave."""

import json
import os
import shutil
import sys
from contextlib import closing

import pytest

from repo_checkpointer import RepoSaver, StateManager
from tests.internals import FileStorage, open_storage
from tests.support import approval_graph, cli, config, files_in, log_path

from .support import LARGE, TOKEN, change_line, faults, findings, kinds, pay, say

FOLDERS = ["", "facts/", "a/b/c/", "threads/", "threads/t/", "threads/t/artifacts/", "threads/t/old/", "threads/.old/"]
FOLDERS += ["keys/", "keys/artifacts/", "schemas/", "documents/", "documents/team/"]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fill(location):
    """Each sort of file that the package writes."""
    say(location, LARGE, TOKEN)
    pay(location, 1, thread="Pays / 1", key=lambda amount: amount)
    with RepoSaver(location, state_schema={"type": "object"}) as saver:
        approval_graph(saver).invoke({"amount": 1}, config("asks"))
        saver.ledger.once(lambda order: LARGE, key=lambda order: order, name="fetch")("a")
    StateManager("team/board.json", {"type": "object"}, store=location).update({"cards": 1})
    StateManager("plan.json", "agent_state").update({"next_action": "go"})
    assert cli(location, "memory", "add", "plan.json", "--schema", "agent_state").exit_code == 0


def write(location, *names):
    with closing(open_storage(location)) as storage:
        for name in names:
            storage.write(name, b"garbage\n")


def named(location, found):
    """The file that each finding starts with."""
    start = len(open_storage(location).location) + 1
    return sorted(finding.message[start:].partition(" is no ")[0] for finding in found)


def test_every_file_that_the_package_writes_is_known(location):
    fill(location)
    write(location, "MOVE-NOT-FINISHED.txt")
    assert findings(location) == []


def test_an_unknown_log_is_a_fault_and_any_other_file_a_note_at_any_depth(location, tmp_path):
    fill(location)
    others = sorted(f"{folder}.notes.swp" for folder in FOLDERS)
    logs = sorted(f"{folder}x.jsonl" for folder in FOLDERS)
    write(location, *others, ".local/mine.txt")
    assert named(location, findings(location)) == others
    assert cli(location, "verify", "--quiet").output == ""
    assert cli(location, "verify").output.endswith("No faults, 13 notes.\n")
    assert cli(location, "move", tmp_path / "target").exit_code == 0
    assert named(tmp_path / "target", findings(tmp_path / "target")) == others

    write(location, *logs)

    assert named(location, faults(location)) == logs
    assert cli(location, "verify").exit_code == 1
    repaired = cli(location, "repair", "--accept-loss", "--json")
    assert (repaired.exit_code, json.loads(repaired.stdout)["steps"]) == (1, [])
    assert named(location, findings(location)) == sorted(logs + others)


def test_a_file_among_the_threads_folders_is_only_a_note(location):
    say(location, "one")
    write(location, "threads/notes.txt", "threads/todo")
    assert kinds(location) == [("unknown", "note")]


def test_the_artifacts_of_a_conflicted_copy_are_no_orphans(folder):
    say(folder, "one")
    before = files_in(folder / "threads/t")
    say(folder, LARGE)
    log_path(folder).rename(folder / "threads/t/state.events (conflicted copy).jsonl")
    for name, data in before.items():
        (folder / "threads/t" / name).write_bytes(data)
    [finding] = findings(folder)
    assert (finding.kind, finding.is_fault, "conflicted copy, it may" in finding.message) == ("unknown", True, True)


def test_one_thread_is_verified_with_its_own_unknown_files_only(folder):
    say(folder, "one")
    say(folder, "one", thread="u")
    write(folder, "threads/u/x.jsonl", "facts/x.jsonl")
    assert [cli(folder, "verify", name).exit_code for name in "tu"] == [0, 1]


def test_what_is_not_the_stores_business_is_passed_over(folder):
    say(folder, "one")
    write(folder, ".git/x.jsonl", "lost+found/x.jsonl", "threads/t/.git/x.jsonl", ".gitkeep", "threads/.gitkeep")
    assert findings(folder) == []


def test_a_document_that_was_added_from_the_stores_folder_is_known(folder):
    say(folder, "one")
    StateManager(folder / "plan.json", "agent_state").update({"next_action": "go"})
    (folder / "plan.events.jsonl").unlink()
    assert named(folder, findings(folder)) == ["plan.json"]
    assert cli(folder, "memory", "add", folder / "plan.json", "--schema", "agent_state").exit_code == 0
    assert findings(folder) == []


@pytest.mark.parametrize("name", ["a", "facts/a", "threads/a", "threads/t/a", "keys/a", "schemas/a", "documents/a"])
def test_a_link_is_reported_once_and_hides_nothing(folder, tmp_path, name):
    say(folder, "one")
    change_line(log_path(folder), 3, lambda line: line[1:])
    beside = f"{name[:-1]}x.jsonl"
    write(folder, beside)
    (folder / name).symlink_to(tmp_path)

    messages = [fault.message for fault in faults(folder)]

    assert len(messages) == 3
    for part in (f"{name} is a link", "line 3: its checksum", f"{beside} is no log"):
        assert any(part in message for message in messages)


def test_thousands_of_foreign_files_give_a_short_report_that_still_shows_a_lone_one(folder):
    say(folder, "one")
    for number in range(2000):
        (folder / f"modules/{number % 100}").mkdir(parents=True, exist_ok=True)
        (folder / f"modules/{number % 100}/{number}.js").touch()
    write(folder, "threads/t/state.json~")
    lines = cli(folder, "verify").output.splitlines()
    assert (len(lines), "state.json~" in lines[0], "1,981 more unknown files" in lines[-2]) == (22, True, True)


def test_no_folder_of_a_thread_is_walked_twice(folder, monkeypatch):
    say(folder, "one")
    listed = []
    children = FileStorage.children
    monkeypatch.setattr(FileStorage, "children", lambda self, name: listed.append(name) or children(self, name))
    assert findings(folder) == []
    assert listed.count("threads/t") == 1


@pytest.mark.skipif(sys.platform != "linux", reason="Others refuse the name.")
def test_a_name_that_is_not_text_can_be_printed(folder):
    say(folder, "one")
    (folder / os.fsdecode(b"\xff\x1b.txt")).touch()
    assert "\\udcff\\x1b.txt is no file" in cli(folder, "verify").output
    assert json.loads(cli(folder, "verify", "--json").stdout)["ok"]


def test_what_finder_and_explorer_leave_is_ignored_in_every_folder(folder, tmp_path):
    fill(folder)
    shutil.copytree(folder, tmp_path / "clean")
    for path, _, names in list(os.walk(folder)):
        for name in (".DS_Store", "Thumbs.db", "desktop.ini", *(f"._{name}" for name in names)):
            (folder / path / name).write_bytes(b"\0\5\26\7")
    before = files_in(folder, local=False)

    assert cli(folder, "verify").output == "No faults.\n"
    assert cli(folder, "repair").output == "Nothing to repair.\n"
    assert cli(folder, "move", tmp_path / "target").exit_code == 0

    assert files_in(folder, local=False) == before
    assert files_in(tmp_path / "target").keys() <= files_in(tmp_path / "clean").keys()


def test_a_document_that_a_program_keeps_in_the_stores_folder_is_known(folder):
    say(folder, "hello")
    StateManager(folder / "notes.json", {"type": "object"}).update({"cards": 1})
    assert findings(folder) == []
    (folder / "notes.events.jsonl").write_text("garbage\n")
    assert named(folder, findings(folder)) == ["notes.events.jsonl", "notes.json"]


def test_a_store_inside_a_store_is_passed_over(folder):
    say(folder, "hello")
    say(folder / "tenant", TOKEN)
    assert findings(folder) == []


@pytest.mark.parametrize("place", ["keys", ".local/keys"])
def test_a_conflicted_copy_of_a_key_is_a_fault_and_stops_a_move(folder, tmp_path, place):
    fill(folder)
    name = f"{place}/{'a' * 32} (conflicted copy).jsonl"
    write(folder, name)
    assert named(folder, faults(folder)) == [name]
    moved = cli(folder, "move", f"sqlite:///{tmp_path}/new.db")
    assert moved.exit_code == 1 and name in moved.output


@pytest.mark.skipif(os.name != "posix", reason="Others refuse the name.")
@pytest.mark.parametrize("name", ["keys/at 10:30.txt", "keys/a\\b.txt", "keys/two\nlines.txt"])
def test_a_file_with_an_odd_name_is_a_note_on_one_line(folder, name):
    fill(folder)
    (folder / name).touch()
    [finding] = findings(folder)
    assert (finding.kind, finding.is_fault, finding.message.count("\n")) == ("unknown", False, 0)


def test_desktop_files_that_came_into_a_database_are_ignored_too(location):
    fill(location)
    write(location, "Thumbs.db", "threads/desktop.ini", "threads/t/Thumbs.db", "$RECYCLE.BIN/x")
    assert findings(location) == []
