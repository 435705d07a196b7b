import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import SecretStr

from repo_checkpointer import (
    ConflictError,
    CorruptionError,
    MissingError,
    SchemaError,
    StateManager,
    UsageError,
    copy_store,
)
from tests.backends.children import together
from tests.internals import patch_between
from tests.support import files_in

from .support import STATE, TOKEN, exact, kinds, read, replay, task


def test_each_change_is_logged_and_any_version_can_be_read_back(open_notes):
    notes = open_notes(actor="planner")
    notes.commit({"n": 1}, reason="first")
    assert notes.update({"m": 2}, actor="builder") == {"n": 1, "m": 2}
    assert notes.update(lambda state: {"n": True}) == {"n": True}
    other = open_notes()
    assert [(e.version, e.actor, e.reason) for e in other.history()] == [
        (1, "planner", "first"),
        (2, "builder", ""),
        (3, "planner", ""),
    ]
    assert other.history()[1].patch == [{"op": "add", "path": "/m", "value": 2}]
    assert exact([other.load(version=n) for n in (1, 2, 3)]) == exact([{"n": 1}, {"n": 1, "m": 2}, {"n": True}])
    for version in (0, 4, -1, "1"):
        with pytest.raises(UsageError, match="versions are 1 to 3"):
            other.load(version=version)


def test_a_write_that_changes_nothing_is_no_version(state):
    state.update({"next_action": "start"})
    state.commit(state.load())
    assert kinds(state) == ["change"]


def test_what_is_returned_is_the_callers_own(state):
    state.load()["blockers"].append("x")
    state.update({"next_action": "next"})["blockers"].append("x")
    state.history()[0].patch[0]["value"]["blockers"].append("x")
    assert state.load()["blockers"] == state.load(version=1)["blockers"] == []


def test_reading_writes_nothing(project, open_notes):
    with pytest.raises(MissingError, match="does not exist"):
        open_notes().load()
    assert open_notes().history() == []
    assert list(project.iterdir()) == []


def test_a_document_in_a_store_makes_a_proper_store(folder):
    StateManager("team/notes.json", {}, store=folder).commit({})
    assert {"store.json", ".gitignore", "documents/team/notes.events.jsonl"} <= files_in(folder).keys()


@pytest.mark.parametrize("name", ["../x.json", "/x.json", "x", ".local/x.json", "x.v1.schema.json", "a b.json"])
def test_a_name_in_a_store_cannot_lead_elsewhere(folder, name):
    with pytest.raises(UsageError, match="cannot name a document"):
        StateManager(name, {}, store=folder)


def test_a_link_is_not_followed(project):
    Path("real.json").write_text("{}")
    Path("link.json").symlink_to("real.json")
    with pytest.raises(CorruptionError, match="is a link"):
        StateManager("link.json", {}).update({"n": 1})
    assert read("real.json") == {}


def test_a_schema_is_a_name_a_dict_or_a_path(project):
    Path("schema.json").write_text('{"required": ["n"]}')
    for schema in ("schema.json", project / "schema.json", {"required": ["n"]}, "agent_state"):
        with pytest.raises(SchemaError, match="is missing"):
            StateManager("deep/er/notes.json", schema).commit({})
    StateManager("deep/er/notes.json", "schema.json").commit({"n": 1})
    assert read("deep/er/notes.json") == {"n": 1}


@pytest.mark.parametrize(
    "options",
    [
        {"schema": "agent-state"},
        {"schema": None},
        {"schema": {"type": "thing"}},
        {"path": "."},
        {"path": "x.jsonl"},
        {"edit_grace": -1},
        {"migrations": "steps.py"},
        {"transitions": {"status": {"done": []}}},
    ],
    ids=str,
)
def test_wrong_arguments_are_refused_at_once(options):
    with pytest.raises(UsageError):
        StateManager(**{"path": "x.json", "schema": {}} | options)


def test_wrong_updates_are_explained(state):
    with pytest.raises(UsageError, match="must return the state"):
        state.update(lambda s: s["blockers"].append("x"))
    with pytest.raises(UsageError, match="inside its own update"):
        state.update(lambda s: StateManager(STATE, "agent_state").update({}))
    with pytest.raises(UsageError, match="use commit"):
        state.update([])
    with pytest.raises(UsageError, match="is an array"):
        StateManager("board.json", "task_board").update({"id": "T-001"})
    with pytest.raises(ZeroDivisionError):
        state.update(lambda s: 1 / 0)
    assert state.update(lambda s: state.load(version=1)) == read()


def test_existing_files_open_and_get_no_key_of_ours():
    old = {"schema_version": 1, "active_task_id": "", "touched_files": [], "next_action": "x"}
    STATE.write_text(json.dumps(old))
    Path("task_board.json").write_text(json.dumps([task()]))
    state, board = StateManager(STATE, "agent_state"), StateManager("task_board.json", "task_board")
    state.update({"active_task_id": "T-1234"})
    board.commit([*board.load(), review := task(2, kind="review", reviews="T-001")])
    assert (read(), read("task_board.json")) == (old | {"active_task_id": "T-1234"}, [task(), review])
    assert (kinds(state), state.load(version=1)) == (["found", "change"], old)


@pytest.mark.parametrize(
    ("change", "path"),
    [
        *(
            ({"active_task_id": bad}, ("active_task_id",))
            for bad in ("T-01", "t-001", "T-001\n", "T-\u0661\u0662\u0663", 1)
        ),
        ({"touched_files": ["a", 2]}, ("touched_files", 1)),
        ({"next_action": None}, ("next_action",)),
        ({"schema_version": 2}, ("schema_version",)),
        ({"schema_version": True}, ("schema_version",)),
        ({"extra": 1}, ("extra",)),
        (lambda state: {k: v for k, v in state.items() if k != "next_action"}, ("next_action",)),
    ],
)
def test_a_refused_state_names_the_value_and_changes_no_file(project, state, change, path):
    before = files_in(project)
    with pytest.raises(SchemaError, match=str(path[0])) as caught:
        state.update(change)
    assert (caught.value.path, files_in(project)) == (path, before)


@pytest.mark.parametrize(
    ("bad", "field"),
    [
        (task(1), "id"),
        (task(id=""), "id"),
        (task(2, owner="robot"), "owner"),
        (task(2, status="finished"), "status"),
        (task(2, kind="review"), "reviews"),
        (task(2, kind="review", reviews="that one"), "reviews"),
        (task(2, kind="chore"), "kind"),
        (task(2, kind="build", reviews="T-001"), "kind"),
        (task(2, reviews="T-001"), "kind"),
    ],
)
def test_a_refused_task_names_its_field(bad, field):
    with pytest.raises(SchemaError) as caught:
        StateManager("board.json", "task_board").commit([task(1), bad])
    assert caught.value.path == (1, field)
    assert not Path("board.json").exists()


def nested(depth):
    return [nested(depth - 1)] if depth else 0


def cycle():
    value = []
    value.append(value)
    return value


def doubling():
    value = []
    for _ in range(50):
        value = [value, value]
    return value


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: (1,), "x is a tuple"),
        (lambda: {1: 2}, "JSON keys are text"),
        (lambda: float("nan"), "x is nan"),
        (lambda: "\ud800", "surrogate"),
        (lambda: 1 << 20_000, "limit"),
        (lambda: nested(64), "limit of 64 levels"),
        (cycle, "contains itself"),
        (doubling, "limit of 250,000 values"),
        (lambda: "x" * (9 << 20), "limit of 8 MB"),
        (lambda: "\n" * (5 << 20), "limit of 8 MB"),
    ],
)
def test_what_json_cannot_hold_or_is_past_a_limit_is_refused(make, cause):
    with pytest.raises(SchemaError, match=cause):
        StateManager("notes.json", {}).commit({"x": make()})
    assert not list(Path().glob("notes.*"))


def test_a_reason_past_its_limit_is_refused(state):
    with pytest.raises(SchemaError, match="reason is past the limit"):
        state.update({"next_action": "x"}, reason="x" * 10_001)


def test_values_up_to_the_limits_come_back():
    notes = StateManager("notes.json", {})
    for value in (nested(63), 1 << 4000, "x" * (7 << 20), "y" * (7 << 20), -0.0, "\u2028\x00é"):
        notes.update({"x": value})
        other = StateManager("notes.json", {})
        assert exact(other.load()) == exact({"x": value})
    assert other.load(version=2) == {"x": 1 << 4000}


@pytest.mark.parametrize("text", ["[" * 100_000, "[" * 65 + "]" * 65, '"text"', "null", " " * (9 << 20)], ids=range(5))
def test_a_file_past_a_limit_is_refused(text):
    Path("notes.json").write_text(text)
    with pytest.raises(SchemaError, match=r"nested|limit|an object or an array"):
        StateManager("notes.json", {}).load()


@pytest.mark.parametrize(
    ("change", "more", "path"),
    [
        ({"blockers": ["a", f"use {TOKEN}"]}, {}, ("blockers", 1)),
        ({"active_task_id": TOKEN}, {}, ("active_task_id",)),
        ({TOKEN: 1}, {}, ()),
        ({"next_action": SecretStr(TOKEN)}, {}, ("next_action",)),
        ({"aws_secret_access_key": "a1" * 20}, {}, ("aws_secret_access_key",)),
        ({"next_action": "ACME-a1a1a1"}, {}, ("next_action",)),
        ({"next_action": "x"}, {"reason": TOKEN}, ("reason",)),
        ({"next_action": "x"}, {"actor": TOKEN}, ("actor",)),
    ],
)
def test_a_secret_is_refused_and_not_quoted(project, state, change, more, path):
    before = files_in(project)
    with pytest.raises(SchemaError, match="secrets must stay out of git") as caught:
        StateManager(STATE, "agent_state", secret_patterns=[r"ACME-\w+"]).update(change, **more)
    assert "a1a1" not in str(caught.value)
    assert (caught.value.path, files_in(project)) == (path, before)


def test_a_commit_over_an_unseen_version_is_refused(open_notes):
    mine, theirs = open_notes(), open_notes(actor="rival")
    mine.commit({"n": 1})
    with pytest.raises(ConflictError, match="has not been loaded"):
        theirs.commit({"n": 0})
    theirs.update({"n": 2})
    mine.load(version=2)
    with pytest.raises(ConflictError, match=r"written by rival \(version 2\) since it was loaded"):
        mine.commit({"n": 3})
    mine.commit(mine.load() | {"m": 1})
    mine.commit({"n": 4})
    assert theirs.load() == {"n": 4}


def test_threads_that_share_a_manager_cannot_undo_each_other(state):
    mine = state.load()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(state.update, {"blockers": ["theirs"]}).result()
        with pytest.raises(ConflictError):
            state.commit(mine | {"next_action": "mine"})
        loaded_elsewhere = pool.submit(state.load).result()
        loaded_elsewhere["next_action"] = "mine"
        state.commit(loaded_elsewhere)
    assert (read()["blockers"], read()["next_action"]) == (["theirs"], "mine")


async def test_tasks_that_share_a_manager_cannot_undo_each_other(state):
    async def work(name):
        loaded = state.load()
        await asyncio.sleep(0)
        state.commit(loaded | {"next_action": name})

    first, second = await asyncio.gather(work("a"), work("b"), return_exceptions=True)
    assert (first, type(second), read()["next_action"]) == (None, ConflictError, "a")


def add_items(number, folder, store):
    manager = StateManager(Path(folder, "notes.json") if store is None else "notes.json", {}, store=store)
    for i in range(15):
        manager.update(lambda state, i=i: {"items": [*state.get("items", []), f"{number}.{i}"]})
        assert f"{number}.{i}" in manager.load()["items"]


def test_racing_processes_lose_nothing(project, store, open_notes):
    together(add_items, 3, project, store)
    notes = open_notes()
    assert sorted(notes.load()["items"]) == sorted(f"{n}.{i}" for n in range(3) for i in range(15))
    assert kinds(notes) == ["change"] * 45
    assert replay(event.patch for event in notes.history()) == notes.load()


def test_a_reader_never_takes_a_write_in_flight_for_damage(state):
    done = threading.Event()

    def write():
        try:
            for i in range(60):
                state.update({"next_action": str(i)})
        finally:
            done.set()

    with ThreadPoolExecutor() as pool:
        writer = pool.submit(write)
        while not done.is_set():
            assert set(kinds(state)) == {"change"}
        writer.result()


KEYS = st.sampled_from(["a", "b", "", "0", "01", "-", "~", "a/b", "$type"])
VALUES = st.recursive(
    st.sampled_from([0, 1, 0.0, -0.0, 1.0, True, False, None, "", "1"]),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=150)
@given(st.lists(VALUES, max_size=4), st.lists(VALUES, max_size=4))
def test_a_patch_gives_exactly_the_new_value(old, new):
    patch = json.loads(json.dumps(patch_between(old, new)))
    assert exact(replay([[{"op": "replace", "path": "", "value": old}], patch])) == exact(new)


def test_a_change_of_type_alone_is_a_small_patch():
    assert patch_between({"a": [1, "x"]}, {"a": [True, "x"]}) == [{"op": "replace", "path": "/a/0", "value": True}]


def board_with(tasks, **rules):
    StateManager("board.json", {}).commit(tasks)
    return StateManager("board.json", {}, **rules)


def test_a_status_goes_only_where_it_may_however_the_tasks_are_ordered():
    tasks = [task(1, status="done"), task(2), task(3, status="blocked")]
    board = board_with(tasks, transitions={"done": [], "todo": ["in_progress"]})
    with pytest.raises(SchemaError, match='cannot go from "done" to "in_progress"') as caught:
        board.update(lambda _: [tasks[1], tasks[2], task(1, status="in_progress")])
    assert caught.value.path == (2, "status")
    with pytest.raises(SchemaError, match='only to "in_progress"'):
        board.update(lambda _: [tasks[0], task(2, status="done")])
    assert read("board.json") == tasks
    board.update(lambda _: [task(4), task(3, status="done"), task(2, status="in_progress"), tasks[0] | {"goal": "new"}])


@pytest.mark.parametrize(
    "tasks",
    [
        [task(1, approved=True), task(2, approved=True)],
        [task(1, approved=1), task(2)],
        [task(1), task(2)],
        [task(2)],
        [task(1, approved=True), task(2), task(3, approved=True)],
        [task(1, approved=True), task(2, sign_off={"approved": "me"})],
        [task(2, approved=True), task(1)],
    ],
)
def test_a_protected_field_cannot_be_set_changed_or_removed(tasks):
    board = board_with([task(1, approved=True), task(2)], protected=["approved"])
    with pytest.raises(SchemaError, match="approved is protected"):
        board.update(lambda _: tasks)


def test_what_is_around_a_protected_field_can_change():
    board = board_with([task(1, approved=True), task(2)], protected="approved")
    tasks = [task(3, approved=False), task(1, approved=True, status="done")]
    assert board.update(lambda _: tasks) == tasks


def test_a_folder_with_the_name_of_a_desktop_file_still_holds_documents(tmp_path):
    StateManager("desktop.ini/a.json", {}, store=tmp_path / "old").update({"n": 1})
    copy_store(tmp_path / "old", tmp_path / "new")
    assert StateManager("desktop.ini/a.json", {}, store=tmp_path / "new").load() == {"n": 1}
