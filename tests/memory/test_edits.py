"""People, git and crashes all change a document behind the manager's back."""

import errno
import json
import os
import shutil
import signal
import time
from pathlib import Path

import pytest

from repo_checkpointer import (
    ConflictError,
    CorruptionError,
    MissingError,
    SchemaError,
    StateManager,
    StorageError,
    VersionError,
)
from tests.backends.children import CONTEXT
from tests.internals import Disk, Schema, seal
from tests.migrations.support import steps
from tests.support import cli, files_in, git, records

from .support import STATE, STATE_LOG, TOKEN, edit, kinds, read, replay, replay_file


def age(seconds):
    os.utime(STATE, (time.time() - seconds,) * 2)


def patient():
    """Its wait outlasts any slow machine."""
    return StateManager(STATE, "agent_state", edit_grace=3600)


def repair(*options, name=STATE):
    result = cli(None, "memory", "repair", name, *options)
    assert result.exit_code == 0, result.output
    return result.stdout


def commit_all(repo="."):
    git(repo, "add", "-A")
    git(repo, "commit", "-m", "work")


def test_an_edit_is_read_at_once_and_logged_by_the_next_write(project, state):
    edit(blockers=["by hand"])
    age(6)
    before = files_in(project)
    assert state.load()["blockers"] == state.load(version=2)["blockers"] == ["by hand"]
    assert (kinds(state), files_in(project)) == (["change", "edit"], before)
    assert state.update({"next_action": "go on"})["blockers"] == ["by hand"]
    assert [record["kind"] for record in records(STATE_LOG)] == ["change", "edit", "change"]
    assert replay_file() == read()


def test_a_write_soon_after_an_edit_is_refused_by_every_process(state):
    edit(blockers=["by hand"])
    edited = STATE.read_bytes()
    with pytest.raises(ConflictError, match="edited by a person"):
        patient().update({"next_action": "x"})
    with pytest.raises(ConflictError, match="edited by a person"):
        (other := patient()).commit(other.load())
    assert (STATE.read_bytes(), replay_file()) == (edited, read())
    StateManager(STATE, "agent_state", edit_grace=0).update({"next_action": "x"})


@pytest.mark.parametrize(("seconds_ago", "refused"), [(4.9, True), (5.1, False), (-1, True), (-86400, False)])
def test_the_wait_is_five_seconds(state, monkeypatch, seconds_ago, refused):
    edit(blockers=["by hand"])
    monkeypatch.setattr(time, "time", lambda: STATE.stat().st_mtime + seconds_ago)
    try:
        state.update({"next_action": "x"})
    except ConflictError:
        assert refused
    else:
        assert not refused


def test_a_commit_does_not_overwrite_an_old_edit_that_it_has_not_seen(state):
    loaded = state.load()
    edit(blockers=["by hand"])
    age(60)
    with pytest.raises(ConflictError, match="since it was loaded"):
        state.commit(loaded)


def test_an_edit_of_a_file_that_has_no_log_yet_is_noticed(state):
    STATE_LOG.unlink()
    (manager := patient()).load()
    edit(blockers=["by hand"])
    with pytest.raises(ConflictError, match="edited by a person"):
        manager.update({"next_action": "x"})


def test_taking_the_last_change_back_is_an_edit(state):
    first = STATE.read_bytes()
    state.update({"next_action": "second"})
    STATE.write_bytes(first)
    assert (state.load()["next_action"], kinds(state)[-1]) == ("start", "edit")


def test_an_edit_during_a_write_wins(state):
    def slow(loaded):
        edit(blockers=["by hand"])
        return loaded | {"next_action": "lost"}

    with pytest.raises(ConflictError, match="edited during this write"):
        state.update(slow)
    assert read()["next_action"] == "start"
    assert kinds(state) == ["change", "change", "undo", "edit"]
    assert state.history()[-1].patch == [{"op": "add", "path": "/blockers/0", "value": "by hand"}]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_saving_in_another_layout_is_no_edit(state, encoding):
    STATE.write_bytes(json.dumps(read(), indent="\t", sort_keys=True).replace("\n", "\r\n").encode(encoding))
    STATE_LOG.write_bytes(b"\xef\xbb\xbf" + STATE_LOG.read_bytes().replace(b"\n", b"\r\n\r\n"))
    patient().update({"next_action": "x"})
    assert kinds(state) == ["change", "change"]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda: STATE.write_text('{"a": 1,}'), "line 1, column 8: trailing comma"),
        (lambda: STATE.write_text(""), "the file is empty"),
        (lambda: edit(next_action=5), "next_action is 5"),
        (lambda: edit(next_action=f"use {TOKEN}"), "next_action holds a GitHub token"),
    ],
)
def test_an_invalid_edit_is_neither_logged_nor_overwritten_until_it_is_discarded(project, state, spoil, cause):
    good = state.load()
    spoil()
    before = files_in(project)
    for act in (state.load, lambda: state.commit(good), lambda: state.update(lambda _: good)):
        with pytest.raises(SchemaError, match=cause) as caught:
            act()
        assert "memory repair" in str(caught.value)
        assert TOKEN not in str(caught.value)
    assert files_in(project) == before
    kept = Path(repair("--discard-edit").rpartition("kept in ")[2].strip())
    assert (kept.read_bytes(), state.load()) == (before[STATE.name], good)
    assert STATE_LOG.read_bytes() == before[STATE_LOG.name]


def test_repair_does_not_log_a_secret(state):
    STATE_LOG.write_text("damaged\n")
    edit(next_action=TOKEN)
    assert "holds a GitHub token" in cli(None, "memory", "repair", STATE).stderr
    assert STATE_LOG.read_text() == "damaged\n"


def test_a_deleted_file_is_not_taken_for_an_empty_one(state):
    last = state.load()
    STATE.unlink()
    for act in (state.load, lambda: state.update({})):
        with pytest.raises(MissingError, match="though it has an event log"):
            act()
    repair("--discard-edit")
    assert state.load() == last


def test_git_sees_only_the_document_and_its_log(state):
    git(".", "init")
    with STATE_LOG.open("ab") as log:
        log.write(b'{"version":2,"ki')
    state.update({"next_action": "after a torn line"})
    assert git(".", "status", "--porcelain", "-uall").stdout.split() == ["??", STATE_LOG.name, "??", STATE.name]
    assert not Path(".local").exists()
    assert replay_file() == read()


@pytest.mark.parametrize("logged", [True, False])
def test_a_fresh_clone_is_no_edit_of_a_second_ago(state, logged):
    edit(blockers=["by hand"])
    age(7200)
    if logged:
        state.update({})
    git(".", "init")
    commit_all()
    git(".", "clone", ".", "clone")
    clone = StateManager("clone/agent_state.json", "agent_state", edit_grace=3600)
    assert clone.update({"next_action": "x"})["blockers"] == ["by hand"]
    assert kinds(clone) == ["change", "edit" if logged else "found", "change"]
    edit("clone/agent_state.json", blockers=[])
    with pytest.raises(ConflictError, match="edited by a person"):
        clone.update({"next_action": "y"})


def branches(ours, theirs):
    git(".", "init")
    commit_all()
    git(".", "checkout", "-b", "other")
    theirs()
    commit_all()
    git(".", "checkout", "main")
    ours()
    commit_all()


def test_a_running_manager_follows_a_checkout(state):
    branches(lambda: state.update({"next_action": "main"}), lambda: state.update({"next_action": "else"}))
    for branch, action in (("other", "else"), ("main", "main")):
        git(".", "checkout", branch)
        assert (state.load()["next_action"], kinds(state)) == (action, ["change", "change"])


@pytest.mark.parametrize("style", ["merge", "diff3", "union"])
def test_a_merge_keeps_both_histories(state, style):
    def work(actor, field):
        return lambda: [state.update({field: [f"{actor} {n}"]}, actor=actor) for n in (1, 2)]

    if style == "union":
        Path(".gitattributes").write_text("*.jsonl merge=union\n")
    branches(work("us", "touched_files"), work("them", "blockers"))
    git(".", "-c", f"merge.conflictStyle={'diff3' if style == 'diff3' else 'merge'}", "merge", "other", check=False)
    with pytest.raises(CorruptionError if style == "union" else ConflictError, match="memory repair"):
        state.load()
    repair()
    assert (state.load()["touched_files"], state.load()["blockers"]) == (["us 2"], ["them 2"])
    assert [e.actor for e in state.history() if e.kind == "change"] == ["agent", "us", "us", "them", "them"]
    assert [state.load(version=5)[field] for field in ("touched_files", "blockers")] == [[], ["them 1"]]
    assert repair() == "Nothing to repair.\n"
    patient().update({"next_action": "x"})
    assert replay_file() == read()


def test_a_conflict_in_the_document_is_left_to_a_person(state):
    branches(lambda: state.update({"next_action": "ours"}), lambda: state.update({"next_action": "theirs"}))
    git(".", "merge", "other", check=False)
    assert "Resolve the conflict in the document" in cli(None, "memory", "repair", STATE).stderr
    assert "in doubt" in cli(None, "memory", "repair", STATE, "--discard-edit").stderr
    git(".", "checkout", "--ours", STATE)
    repair()
    assert state.load()["next_action"] == replay_file()["next_action"] == "ours"


def test_an_array_merged_from_two_schema_versions_needs_to_be_told_which_it_has():
    old, new = (StateManager("list.json", {}, migrations=m) for m in (None, steps(lambda items: [*items, "up"])))
    old.commit([])
    branches(lambda: old.update(lambda _: ["ours"]), lambda: new.update(lambda _: ["theirs"]))
    git(".", "merge", "other", check=False)
    Path("list.json").write_text('["ours", "theirs"]')
    assert "could have schema version 1 or 2" in cli(None, "memory", "repair", "list.json").stderr
    repair("--schema-version", 2, name="list.json")
    assert new.load() == ["ours", "theirs"]


@pytest.mark.parametrize(
    "spoil", [lambda line: line.replace(b"second", b"forged"), lambda line: b"", lambda line: b"\xff\xfe\n"]
)
def test_a_damaged_line_is_named_and_repair_keeps_what_it_can(state, spoil):
    state.update({"next_action": "second"})
    last = state.update({"blockers": ["third"]})
    lines = STATE_LOG.read_bytes().splitlines(keepends=True)
    STATE_LOG.write_bytes(damaged := lines[0] + spoil(lines[1]) + lines[2])
    for act in (state.load, lambda: state.update({})):
        with pytest.raises(CorruptionError, match=r"agent_state\.events\.jsonl, line 2: "):
            act()
    assert Path(repair().rpartition("kept in ")[2].strip()).read_bytes() == damaged
    assert (state.load(), replay_file(), kinds(state)) == (last, last, ["change", "repair"])


def test_a_line_from_a_later_release_is_not_repaired_away(state):
    record = {key: value for key, value in records(STATE_LOG)[0].items() if key != "sum"}
    STATE_LOG.write_bytes(line := seal(record | {"signed": 1}, Schema({}), "") + b"\n")
    with pytest.raises(VersionError, match="Upgrade"):
        state.load()
    assert (cli(None, "memory", "repair", STATE).exit_code, STATE_LOG.read_bytes()) == (1, line)


def test_a_write_that_the_disk_refuses_does_not_count(state, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(StorageError, match="No space left"):
        patch.setattr(Disk, "rename", full)
        state.update({"next_action": "lost"})
    assert state.load()["next_action"] == replay_file()["next_action"] == "start"
    assert not list(Path().glob(".*.tmp"))


def die_between_the_writes(path, version):
    real = Disk.rename
    Disk.rename = lambda *args: os.kill(os.getpid(), signal.SIGKILL) if args[2] == str(path) else real(*args)
    StateManager(path, "agent_state", migrations=at(version)).update({"next_action": "lost"})


def at(version):
    return steps(*[lambda state: state] * (version - 1))


@pytest.mark.parametrize(("is_first", "version"), [(False, 1), (True, 2)])
@pytest.mark.parametrize("keeps_lock_folder", [True, False])
def test_a_kill_between_the_two_writes_leaves_a_log_that_gives_the_file(project, is_first, version, keeps_lock_folder):
    manager = StateManager(STATE, "agent_state", edit_grace=3600, migrations=at(version))
    old = None if is_first else manager.update({"next_action": "start"})
    (child := CONTEXT.Process(target=die_between_the_writes, args=(project.resolve() / STATE, version))).start()
    child.join()
    assert (child.exitcode, b"lost" in STATE_LOG.read_bytes()) == (-signal.SIGKILL, True)
    assert not list(Path().glob(".*.tmp"))
    if not keeps_lock_folder:
        shutil.rmtree(".repo-checkpointer")
    assert replay(event.patch for event in manager.history()) == old
    assert is_first or manager.load() == read() == old
    new = manager.update({"blockers": ["next"]})
    assert new["next_action"] != "lost"
    assert (replay_file(), kinds(manager)[-3:]) == (new, ["change", "undo", "change"])


def test_a_syntax_error_has_its_line_as_its_place_and_the_repair_as_its_fix(state):
    STATE.write_text('{"a": 1,}')
    with pytest.raises(SchemaError) as caught:
        state.load()
    assert caught.value.where == f"{STATE.resolve()}, line 1, column 8"
    assert caught.value.cause == "trailing comma; remove it."
    assert caught.value.fix.endswith("--discard-edit")
