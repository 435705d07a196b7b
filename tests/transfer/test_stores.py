import json
import os
import shutil
import signal

import pytest
from langgraph.types import Command, interrupt

from repo_checkpointer import (
    ConflictError,
    CorruptionError,
    InDoubtError,
    LeaseError,
    RepoSaver,
    StateManager,
    UsageError,
    copy_store,
)
from tests.conftest import BACK_ENDS
from tests.internals import FileStorage, open_storage
from tests.support import (
    Order,
    approval_graph,
    config,
    edit_snapshot,
    files_in,
    latest_values,
    line_graph,
    log_path,
    put,
)

from .conftest import fail, succeed
from .test_commands import killed

TOKEN = "sk-" + "x" * 30
LARGE = {"text": "long " * 20_000, "key": TOKEN, "note": "diagnosis"}


def refund_graph(saver, effects):
    @saver.ledger.once(key=lambda amount: amount)
    def refund(amount):
        effects.append(amount)
        if amount < 0:
            raise TimeoutError
        return amount

    return line_graph(Order, saver, ("pay", lambda state: {"paid": [refund(state["amount"])], "note": interrupt("?")}))


def board(location):
    return StateManager("team/board.json", {"type": "object"}, store=location, edit_grace=0)


def lines_of(data):
    """A log file marks lines that were synced together with a space, which is no part of them."""
    return data.replace(b'\n {"kind"', b'\n{"kind"')


def fill(location):
    """Some of all that a store can hold. Returns the effects so far."""
    effects = []
    with RepoSaver(location, private=["note"]) as saver:
        refund_graph(saver, effects).invoke({"amount": 9}, config("Paid / 1"))
        with pytest.raises(TimeoutError):
            refund_graph(saver, effects).invoke({"amount": -1}, config("doubt"))
        put(saver, LARGE, "large")
        put(saver, {"x": 1}, "gone", id="deleted-id")
        saver.delete_thread("gone")
    board(location).update({"cards": 1})
    board(location).update({"cards": 2})
    return effects


def check_filled(location, effects):
    with RepoSaver(location) as saver:
        graph = refund_graph(saver, effects)
        assert graph.invoke(Command(resume="ok"), config("Paid / 1"))["paid"] == [9]
        graph.invoke({"amount": 9}, config("same key"))
        with pytest.raises(InDoubtError):
            graph.invoke(None, config("doubt"))
        assert effects == [9, -1]
        assert latest_values(saver, "large") == LARGE
        with pytest.raises(ConflictError, match="was deleted"):
            put(saver, {"x": 2}, parent=config("gone", checkpoint_ns="", checkpoint_id="deleted-id"))
    assert (board(location).load(), len(board(location).history())) == ({"cards": 2}, 2)


@pytest.mark.parametrize("to", ["files", "sqlite", "postgres"])
def test_a_moved_store_resumes_and_repeats_no_effect(location, new_location, to):
    effects = fill(location)
    output = succeed(location, "move", target := new_location(to)).stdout
    assert f"Then remove {open_storage(location).location}" in output
    check_filled(target, effects)


def test_a_store_comes_back_from_both_databases_line_for_line_and_the_source_is_untouched(folder, new_location):
    fill(folder)
    before = files_in(folder)
    stops = [folder, *map(new_location, ("sqlite", "postgres", "files"))]
    for i in range(3):
        copy_store(*stops[i : i + 2])
    assert files_in(folder) == before
    kept = {name: lines_of(data) for name, data in before.items() if not name.startswith(".local/locks/")}
    assert {name: lines_of(data) for name, data in files_in(stops[-1]).items()} == kept


def test_caches_locks_and_a_torn_tail_stay_behind(folder, new_location):
    with RepoSaver(folder) as saver, saver.lease("t"):
        for i in range(70):
            put(saver, {"x": i})
    whole = log_path(folder).read_bytes()
    log_path(folder).write_bytes(whole + b'{"kind":"chec')
    assert ".local/threads/t/history.cache" in files_in(folder)
    copy_store(folder, target := new_location("sqlite"))
    assert [name for name, _ in open_storage(target).walk(".local")] == [".local/threads/t/lease.json"]
    assert open_storage(target).read("threads/t/state.events.jsonl") == lines_of(whole)


def test_a_pending_edit_and_a_call_that_git_rewound_are_moved(file_saver, folder, new_location):
    approval_graph(file_saver).invoke({"amount": 100}, config())
    refund_graph(file_saver, effects := []).invoke({"amount": 9}, config("rewound"))
    edit_snapshot(folder, amount=5)
    for name in ("keys", "threads/rewound"):
        shutil.rmtree(folder / name)
    copy_store(folder, target := new_location("sqlite"))
    with RepoSaver(target) as saver:
        assert approval_graph(saver).invoke(Command(resume="ok"), config())["paid"] == [5]
        refund_graph(saver, effects).invoke({"amount": 9}, config("again"))
    assert effects == [9]


def _move_and_die(source, target, files):
    def progress(names):
        yield from names[:files]
        os.kill(os.getpid(), signal.SIGKILL)

    copy_store(source, target, progress=progress)


@pytest.mark.parametrize("back_end", BACK_ENDS)
def test_a_killed_move_leaves_a_target_that_nobody_can_use_until_it_is_run_again(folder, new_location, back_end):
    effects, target = fill(folder), new_location(back_end)
    RepoSaver(target)._store.prepare()
    for files in (6, 20):
        assert killed(_move_and_die, folder, target, files)
        with pytest.raises(UsageError, match="MOVE-NOT-FINISHED"):
            put(RepoSaver(target), {"x": 1})
    RepoSaver(folder).prune(["Paid / 1"])
    copy_store(folder, target)
    check_filled(target, effects)


@pytest.mark.parametrize("back_end", BACK_ENDS)
def test_a_second_move_writes_nothing_and_a_later_one_catches_up(folder, new_location, back_end):
    fill(folder)
    copy_store(folder, target := new_location(back_end))
    assert json.loads(succeed(folder, "move", target, "--json").stdout)["written"] == 0
    with RepoSaver(folder) as saver:
        put(saver, {"x": "later"}, "large")
    board(folder).update({"cards": 3})
    copy_store(folder, target)
    assert latest_values(RepoSaver(target), "large") == {"x": "later"}
    assert board(target).load() == {"cards": 3}


@pytest.mark.parametrize(
    "use",
    [
        lambda target: put(RepoSaver(target), {"x": 2}, "other"),
        lambda target: put(RepoSaver(target), {"x": 2}),
        lambda target: edit_snapshot(target, x=2),
        lambda target: (target / "documents/team/board.json").write_text('{"cards": 7}'),
    ],
    ids=["new thread", "went on", "edited thread", "edited document"],
)
def test_a_target_that_holds_anything_of_its_own_is_refused(file_saver, folder, tmp_path, use):
    put(file_saver, {"x": 1})
    board(folder).update({"cards": 1})
    copy_store(folder, target := tmp_path / "target")
    use(target)
    before = files_in(target, local=False)
    with pytest.raises(ConflictError, match="which is not from"):
        copy_store(folder, target)
    assert files_in(target, local=False) == before


def test_an_unfinished_copy_of_another_store_is_refused(file_saver, folder, tmp_path):
    put(file_saver, {"x": 1})
    put(RepoSaver(tmp_path / "other"), {"x": 1})
    assert killed(_move_and_die, tmp_path / "other", tmp_path / "target", 3)
    assert "an unfinished copy of another store" in fail(folder, "move", tmp_path / "target")


def test_places_that_cannot_work_are_refused(file_saver, folder, tmp_path):
    put(file_saver, {"x": 1})
    (project := tmp_path / "project").mkdir()
    (project / "README.md").write_text("mine")
    assert "not a store" in fail(folder, "move", project)
    assert files_in(project) == {"README.md": b"mine"}
    assert "are both" in fail(folder, "move", folder / ".." / folder.name)
    assert "inside the store" in fail(folder, "move", f"sqlite:///{folder}/new.db")
    with pytest.raises(UsageError, match="no store"):
        copy_store(tmp_path / "absent", tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_a_store_with_a_lease_or_a_running_call_is_refused(saver, location, tmp_path):
    put(saver, {"x": 1})
    with saver.lease("new"), pytest.raises(LeaseError, match="'new' is leased by process"):
        copy_store(location, tmp_path / "target")

    @saver.ledger.once(key=lambda: "k")
    def slow():
        return fail(location, "move", tmp_path / "target")

    assert "a call of slow is running" in slow()
    assert not (tmp_path / "target").exists()


def test_a_save_during_the_move_keeps_the_target_closed(saver, location, tmp_path):
    put(saver, {"x": 1})

    def progress(names):
        yield from names
        put(saver, {"x": 2})

    with pytest.raises(ConflictError, match="changed during the move"):
        copy_store(location, tmp_path / "target", progress=progress)
    assert not (tmp_path / "target" / "store.json").exists()
    copy_store(location, tmp_path / "target")
    assert latest_values(RepoSaver(tmp_path / "target")) == {"x": 2}


def test_a_damaged_store_is_not_moved(file_saver, folder, tmp_path):
    put(file_saver, {"x": 1})
    file_saver.close()
    log_path(folder).write_bytes(log_path(folder).read_bytes().replace(b'"x":1', b'"x":2'))
    assert "line 2" in fail(folder, "move", tmp_path / "target")
    assert not (tmp_path / "target").exists()


def test_a_target_that_loses_a_line_fails_the_check(file_saver, folder, tmp_path):
    class Lossy(FileStorage):
        def write_log(self, name, lines):
            super().write_log(name, list(lines)[:-1])

    put(file_saver, {"x": 1})
    with pytest.raises(CorruptionError, match="does not read back"):
        copy_store(folder, Lossy(tmp_path / "target"))
    assert not (tmp_path / "target" / "store.json").exists()
