"""On PostgreSQL a save is one statement, which locks, checks that nobody else has written, and writes."""

import json
import threading

import psycopg
import pytest

from repo_checkpointer import ConflictError, RepoSaver
from tests.internals import open_storage, snapshot

from ..support import chat_graph, cli, config, latest_values, put
from .children import together, wait_until

SNAPSHOT = "threads/t/state.json"


@pytest.fixture
def location(postgres_server):
    return postgres_server.new_store()


def put_writes(saver, saved, task):
    saver.put_writes(saved, [("note", task)], task)


def tasks_at(location, saved):
    with RepoSaver(location) as reader:
        return sorted(task for task, _, _ in reader.get_tuple(saved).pending_writes)


def test_a_save_on_a_known_thread_is_one_statement(saver, monkeypatch):
    saved = put(saver, {"n": 0})
    put_writes(saver, saved, "a")
    statements, execute = [], psycopg.Cursor.execute
    monkeypatch.setattr(psycopg.Cursor, "execute", lambda *args: statements.append(args[1]) or execute(*args))
    put_writes(saver, saved, "b")
    assert len(statements) == 1
    put(saver, {"n": 1}, parent=saved)
    assert len(statements) == 3  # The run has stopped, so its snapshot follows.


def test_a_save_that_missed_anothers_line_keeps_both(saver, location):
    saved = put(saver, {"n": 0})
    with RepoSaver(location) as other:
        put_writes(other, saved, "a")
    put_writes(saver, saved, "b")
    assert tasks_at(location, saved) == ["a", "b"]


def test_a_write_that_seems_stored_is_stored_again_if_a_prune_took_it(saver, location):
    first = put(saver, {"n": 0})
    put_writes(saver, first, "a")
    with RepoSaver(location) as other:
        put(other, {"n": 1}, parent=first)
        other.prune(["t"])
    put_writes(saver, first, "a")
    log = open_storage(location).read("threads/t/state.events.jsonl")
    assert b'"task":"a"' in log


def test_a_save_does_not_bury_an_edit_of_the_snapshots_row(saver, location):
    saved, storage = put(saver, {"n": 0}), open_storage(location)
    document = json.loads(storage.read(SNAPSHOT))
    storage.write(SNAPSHOT, json.dumps(document | {"values": {"n": 5}}).encode())
    put_writes(saver, saved, "a")
    assert b'"kind":"edit"' in storage.read("threads/t/state.events.jsonl")
    assert latest_values(saver) == {"n": 5}


def test_a_save_that_waits_for_the_lock_sees_what_its_holder_did(saver, location, postgres_server):
    saved, storage, errors = put(saver, {"n": 0}), open_storage(location), []

    def save():
        try:
            put(saver, {"n": 1}, parent=saved)
        except ConflictError as error:
            errors.append(error)

    with storage.locked("threads/t"):
        (waiter := threading.Thread(target=save)).start()
        wait_until(lambda: postgres_server.sql("SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"))
        storage.write(".local/deleted/t.json", json.dumps([saved["configurable"]["checkpoint_id"]]).encode())
        storage.delete("threads/t")
    waiter.join()
    assert "was deleted" in str(errors[0])
    assert list(storage.walk("threads")) == []


def write_or_prune(number, location, saved):
    with RepoSaver(location) as saver:
        for n in range(150):
            if number:
                put_writes(saver, saved, f"{number}-{n}")
            elif n % 10 == 0:
                put(saver, {"text": str(n) * 20_000}, ns="inner")
                saver.prune(["t"])


def test_writers_that_race_with_each_other_and_with_prunes_lose_nothing(saver, location):
    saved = put(saver, {"n": 0})
    together(write_or_prune, 4, location, saved)
    assert tasks_at(location, saved) == sorted(f"{number}-{n}" for number in (1, 2, 3) for n in range(150))
    assert cli(location, "verify").exit_code == 0


def test_savers_that_take_turns_leave_the_snapshot_current(saver, location):
    with RepoSaver(location) as other:
        for turn, graph in enumerate([chat_graph(saver), chat_graph(other)] * 3, 1):
            graph.invoke({"messages": ["hi"]}, config())
            assert len(json.loads(open_storage(location).read(SNAPSHOT))["values"]["messages"]) == 2 * turn


def test_a_first_snapshot_does_not_replace_one_that_came_meanwhile(saver, location, monkeypatch):
    saved, storage = put(saver, {"n": 0}), open_storage(location)
    document = json.loads(storage.read(SNAPSHOT))
    edited = json.dumps(document | {"values": {"n": 5}}).encode()
    storage.delete(SNAPSHOT)
    latest_values(saver)
    render = snapshot.render

    def render_late(*args):
        monkeypatch.undo()
        storage.write(SNAPSHOT, edited)
        return render(*args)

    monkeypatch.setattr(snapshot, "render", render_late)
    put_writes(saver, saved, "a")
    assert storage.read(SNAPSHOT) == edited
    assert tasks_at(location, saved) == ["a"]
