"""Connections and locks on a real server, and what happens when they fail."""

import os
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import psycopg
import pytest

from repo_checkpointer import InDoubtError, LeaseError, RepoSaver, StorageError
from tests.internals import LOG_START, connections, open_storage, open_thread

from ..support import ROOT, Order, chat_graph, config, latest_values, line_graph, put
from .children import CONTEXT, child, together, wait_until

LOG = "threads/t/log.jsonl"


@pytest.fixture
def name(server):
    """Of this test's schema and of its connections."""
    return server.new_store().rpartition("=")[2]


@pytest.fixture
def location(server, name):
    return f"{server.url()}&schema={name}&application_name={name}"


@pytest.fixture
def sessions(server, name):
    return lambda: [pid for (pid,) in server.sql("SELECT pid FROM pg_stat_activity WHERE application_name = %s", name)]


@pytest.fixture
def cut(server, sessions):
    """End this test's connections from the server's side."""

    def end(pids=None):
        pids = pids or sessions()
        server.sql("SELECT pg_terminate_backend(pid) FROM unnest(%s::int[]) pid", pids)
        wait_until(lambda: not set(pids) & set(sessions()))

    return end


def paying_graph(saver, effect):
    @saver.ledger.once
    def pay(amount):
        effect()
        return amount

    return line_graph(Order, saver, ("pay", lambda state: {"paid": [pay(state["amount"])]}))


def test_making_a_saver_connects_to_nothing_and_reading_makes_nothing(server, saver, name, sessions):
    assert sessions() == []
    assert saver.get_tuple(config()) is None and saver.ledger.calls() == []
    assert server.sql("SELECT FROM pg_namespace WHERE nspname = %s", name) == []
    saver.close()
    wait_until(lambda: not sessions())


def test_a_saver_that_is_dropped_frees_its_connections(location, sessions):
    assert open_storage(location).read("a.json") is None
    wait_until(lambda: not sessions())


def test_schemas_and_databases_share_neither_rows_nor_locks(server, storage, opened, name):
    storage.write("a.json", b"1")
    lock = storage.try_lock("leases/t")
    for location in (server.new_store(), f"{server.new_database()}&schema={name}"):
        neighbour = opened(location)
        assert neighbour.location != storage.location
        assert neighbour.read("a.json") is None and not neighbour.is_locked("leases/t")
        neighbour.try_lock("leases/t").release()
    lock.release()


def first_save(number, location):
    with RepoSaver(location) as saver:
        put(saver, {"n": number}, f"t{number}")


def test_eight_first_saves_at_once_make_one_table(location, saver):
    together(first_save, 8, location)
    assert [latest_values(saver, f"t{n}") for n in range(8)] == [{"n": n} for n in range(8)]


def test_a_session_waits_for_the_disk_and_asks_for_keepalives_whatever_the_defaults(server, opened):
    storage = opened(f"{server.new_store()}&options=-csynchronous_commit%3Doff%20-cidle_session_timeout%3D60000")
    with storage._connection("a") as connection:
        assert connection.ask("SHOW synchronous_commit") == "on"
        assert connection.ask("SHOW idle_session_timeout") == "0"
        # A Unix socket reports 0 for these, but still tells who set them.
        assert connection.ask("SELECT count(*) FROM pg_settings WHERE name ~ '^tcp_' AND source = 'session'") == 4


def test_the_hot_path_is_one_statement_each(storage, monkeypatch):
    cursor = storage.append(LOG, b"1", LOG_START)
    statements, execute = [], psycopg.Cursor.execute
    monkeypatch.setattr(psycopg.Cursor, "execute", lambda *args: statements.append(args[1]) or execute(*args))
    storage.read_log(LOG, cursor)
    storage.stamp(LOG)
    storage.append(LOG, b"2", cursor)
    assert len(statements) == 3


def test_listing_a_folder_does_not_visit_its_lines(storage, name):
    for thread in "ab":
        storage.write_log(f"threads/{thread}/log.jsonl", [b"1"] * 500)
    visited = f"""
        SELECT pg_stat_get_xact_tuples_returned('{name}.repo_checkpointer'::regclass)
            + pg_stat_get_xact_tuples_returned('{name}.repo_checkpointer_pkey'::regclass)"""
    with storage.locked("a"), storage._connection("a") as connection, connection.raw.transaction():
        before = connection.ask(visited)
        assert storage.children("threads") == ["a", "b"]
        assert 0 < connection.ask(visited) - before < 20


def test_hundreds_of_long_locks_need_one_connection(storage, sessions):
    locks = [storage.try_lock(f"calls/{n}") for n in range(500)]
    assert len(sessions()) == 1 and all(lock.is_held() for lock in locks)
    for lock in locks:
        lock.release()


def test_many_threads_share_a_few_connections(storage, monkeypatch):
    monkeypatch.setattr(connections, "_STUCK_SECONDS", 120)
    seen = set()

    def work(_):
        with storage.locked("a"), storage._connection("a") as connection:
            seen.add(connection.raw.info.backend_pid)

    with ThreadPoolExecutor(40) as pool:
        list(pool.map(work, range(200)))
    assert len(seen) <= connections.SIZE


def test_threads_that_hold_every_connection_and_wait_for_another_thread_do_not_deadlock(storage, monkeypatch):
    monkeypatch.setattr(connections, "_STUCK_SECONDS", 0.05)
    everyone = threading.Barrier(connections.SIZE + 2)

    def work(n):
        with storage.locked(f"own/{n}"):
            return everyone.wait(120)

    with ThreadPoolExecutor(everyone.parties) as pool:
        assert len(set(pool.map(work, range(everyone.parties)))) == everyone.parties


def test_a_section_that_lost_its_connection_cannot_write(storage, other, cut):
    cursor = storage.append(LOG, b"1", LOG_START)
    with storage.locked("a"):
        cut()
        with other.locked("a"):
            for write in (lambda: storage.append(LOG, b"2", cursor), lambda: storage.write("a.json", b"2")):
                with pytest.raises(StorageError, match=r"connection to the server was lost.*reconnects by itself"):
                    write()
    assert (storage.read_log(LOG).lines, storage.read("a.json")) == ([b"1"], None)


def test_ctrl_c_that_spoils_a_statement_reaches_the_caller_and_an_earlier_one_does_not(storage):
    with pytest.raises(KeyboardInterrupt), storage._connection("a") as connection:
        try:
            raise KeyboardInterrupt
        finally:
            connection.ask("SELECT 1 / 0")
    try:
        raise KeyboardInterrupt
    except KeyboardInterrupt:
        with pytest.raises(StorageError, match="division by zero"), storage._connection("a") as connection:
            connection.ask("SELECT 1 / 0")


def test_a_session_that_does_not_keep_its_lock_is_reported(storage):
    with pytest.raises(StorageError, match="pooler"), storage.locked("a"), storage._connection("a") as connection:
        connection.ask("SELECT pg_advisory_unlock_all()")


def test_a_wait_for_a_section_that_is_refused_leaves_no_lock_behind(storage, opened, location):
    impatient = opened(f"{location}&options=-clock_timeout%3D20")
    with storage.locked("a"), pytest.raises(StorageError, match="lock timeout"), impatient.locked("a"):
        pass
    with impatient.locked("a"):
        assert impatient.write("a.json", b"1")


def test_a_connection_that_was_cut_while_idle_costs_no_error(saver, cut):
    with saver.lease("t"):
        put(saver, {"n": 1})
    cut()
    with saver.lease("t"):
        put(saver, {"n": 2})
    assert latest_values(saver) == {"n": 2}


def test_a_worker_that_lost_its_lease_can_neither_save_nor_start_a_call(location, saver, cut):
    effects = []
    pay = saver.ledger.once(lambda: effects.append(1), name="pay", key=lambda: "order-17")

    def node(state):
        cut()
        with RepoSaver(location) as rival, ThreadPoolExecutor(1) as pool:
            pool.submit(lambda: rival.lease("t").__enter__().__exit__()).result()
        pay()

    with saver.lease("t"):
        with pytest.raises(LeaseError, match="lost its lease"):
            line_graph(Order, saver, node).invoke({"amount": 1}, config(), durability="sync")
        before = list(saver.list(config()))
        with pytest.raises(LeaseError, match="lost its lease"):
            put(saver, {"amount": 2})
    assert effects == [] and list(saver.list(config())) == before
    with saver.lease("t"):
        put(saver, {"amount": 3})
    assert latest_values(saver) == {"amount": 3}


def test_a_call_whose_lock_was_lost_is_in_doubt_for_others_until_it_reports(location, saver, cut):
    seen = []

    def effect():
        cut()
        with RepoSaver(location) as other:
            seen.extend(call.status for viewer in (saver, other) for call in viewer.ledger.calls())

    assert paying_graph(saver, effect).invoke({"amount": 5}, config(), durability="sync")["paid"] == [5]
    assert seen == ["running", "in_doubt"]
    assert [call.status for call in saver.ledger.calls()] == ["done"]


def pay_and_hang(location, home, started):
    def effect():
        # A helper process that outlives its worker must not keep the worker's locks alive.
        if not (pid := os.fork()):
            signal.pause()
        started.send(pid)
        signal.pause()

    os.chdir(home)
    os.environ.update(HOME=str(home), TMPDIR=str(home))
    saver = RepoSaver(location)
    with saver.lease("t"):
        paying_graph(saver, effect).invoke({"amount": 5}, config())


def test_the_call_of_a_vanished_worker_is_in_doubt_and_nothing_was_on_its_disk(location, saver, tmp_path):
    effects = []
    graph = paying_graph(saver, lambda: effects.append(1))
    receiving, sending = CONTEXT.Pipe(duplex=False)
    with child(pay_and_hang, location, tmp_path, sending):
        orphan = receiving.recv()
        statuses = [call.status for call in saver.ledger.calls()]
    try:
        assert statuses == ["running"] and list(tmp_path.iterdir()) == []
        with saver.lease("t", timeout=120), pytest.raises(InDoubtError) as caught:
            graph.invoke(None, config())
    finally:
        os.kill(orphan, signal.SIGKILL)
    saver.ledger.resolve(caught.value.call_id, happened=True, result=5)
    assert graph.invoke(None, config())["paid"] == [5] and effects == []


@pytest.mark.parametrize("crash", [False, True], ids=["stopped", "crashed"])
async def test_an_outage_is_a_clear_error_and_afterwards_the_saver_works_by_itself(server, saver, crash):
    graph = chat_graph(saver)
    graph.invoke({"messages": ["one"]}, config())
    server.stop(crash=crash)
    with pytest.raises(StorageError, match=r"Cannot connect to postgresql://postgres@/postgres"):
        graph.invoke({"messages": ["lost"]}, config())
    with pytest.raises(StorageError, match="Check the server"):
        async with saver.lease("t"):
            pass
    server.start()
    state = await graph.ainvoke({"messages": ["two"]}, config())
    assert [message.text for message in state["messages"]] == ["one", "reply 1", "two", "reply 3"]


def test_a_silent_server_is_waited_for_once_and_not_for_each_thread(opened, monkeypatch):
    attempts, connect = [], psycopg.connect
    monkeypatch.setattr(psycopg, "connect", lambda **settings: attempts.append(1) or connect(**settings))
    with socket.create_server(("127.0.0.1", 0)) as silent:
        storage = opened(f"postgresql://127.0.0.1:{silent.getsockname()[1]}/shop?connect_timeout=2")
        for _ in range(5):
            with pytest.raises(StorageError, match=r"Cannot connect to .*timeout"):
                storage.read("a.json")
    assert len(attempts) == 1


def test_a_program_that_ends_during_an_outage_warns_and_exits(server, location):
    program = """
import sys
from repo_checkpointer import RepoSaver
from tests.support import put
saver = RepoSaver(sys.argv[1])
put(saver, {"n": 1})
print("saved", flush=True)
sys.stdin.read()
"""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", program, location], cwd=ROOT, text=True, **pipes) as process:
        assert process.stdout.readline() == "saved\n"
        server.stop(crash=True)
        errors = process.communicate()[1]
    assert process.returncode == 0
    assert "Cannot connect to" in errors and "Traceback" not in errors


def test_a_batch_that_needs_the_whole_log_halfway_is_not_saved_twice_beside_another_writer(location, monkeypatch):
    with RepoSaver(location) as saver:
        oldest = newest = put(saver, {"n": 0})
        for n in range(1, 70):
            newest = put(saver, {"n": n}, parent=newest)
    with RepoSaver(location) as saver, RepoSaver(location) as other, ThreadPoolExecutor() as pool:
        newest = put(saver, {"n": 70}, parent=newest)
        thread, storage = open_thread(saver._store, "t"), saver._store.storage
        assert thread.log.is_partial(thread.log.state)
        append_all = storage.append_all

        def append_and_let_the_other_in(*args):
            monkeypatch.undo()
            end = append_all(*args)
            saves.append(pool.submit(put, other, {"n": "other"}))
            wait(saves[-1:], timeout=1)
            return end

        monkeypatch.setattr(storage, "append_all", append_and_let_the_other_in)
        with thread.log.mutex:
            saves = [pool.submit(put, saver, {"n": 71}, parent=newest, id="first-of-its-batch")]
            wait_until(lambda: thread._queue._saves)
            saves.append(pool.submit(saver.put_writes, oldest, [("n", 1)], "task"))
            wait_until(lambda: len(thread._queue._saves) == 2)
        for save in saves:
            save.result()
        assert len(saves) == 3
        assert storage.read(thread.log.name).count(b'"id":"first-of-its-batch"') == 1
