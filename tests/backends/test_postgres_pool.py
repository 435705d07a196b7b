"""The pool's size, a server that is full, and a real PgBouncer."""

import os
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from repo_checkpointer import RepoSaver, StorageError
from tests.internals import connections

from ..support import Order, config, latest_values, line_graph, put
from .children import wait_until


def run_payments(saver, count):
    """That many runs at once, each with a guarded call."""
    effects, everyone = [], threading.Barrier(count)
    pay = saver.ledger.once(lambda amount: effects.append(amount), name="pay")
    graph = line_graph(Order, saver, ("pay", lambda state: pay(state["amount"])))

    def run(n):
        everyone.wait()
        graph.invoke({"amount": n}, config(n))

    with ThreadPoolExecutor(count) as pool:
        list(pool.map(run, range(count)))
    assert sorted(effects) == list(range(count))


@pytest.fixture
def limited(server):
    """`limited(n)` is a store whose user the server allows that many connections."""

    def location(count):
        name = server.new_store().rpartition("=")[2]
        server.sql(f"CREATE ROLE {name} LOGIN PASSWORD 'x' CONNECTION LIMIT {count}")
        server.sql(f"CREATE SCHEMA AUTHORIZATION {name}")
        return f"{server.url(login=f'{name}:x')}&schema={name}"

    return location


def test_the_url_sets_the_size_of_the_pool(server, monkeypatch):
    monkeypatch.setattr(connections, "_STUCK_SECONDS", 120)
    with RepoSaver(f"{server.new_store()}&pool_size=2&application_name=sized") as saver:
        run_payments(saver, 10)
        assert server.sql("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'sized'") == [(3,)]
        assert "pool_size" not in repr(saver)


def test_runs_share_the_two_connections_that_the_server_allows(limited):
    with RepoSaver(limited(2)) as saver:
        run_payments(saver, 10)


def test_saves_share_a_single_connection(limited):
    with RepoSaver(limited(1)) as saver, ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: put(saver, {"n": n}, str(n)), range(8)))
        assert [latest_values(saver, str(n))["n"] for n in range(8)] == list(range(8))


def test_a_server_that_allows_no_connection_is_a_clear_error(limited, monkeypatch):
    monkeypatch.setattr(connections, "_FULL_SECONDS", 0.05)
    with pytest.raises(StorageError, match=r"(?s)too many connections.*pool_size"):
        put(RepoSaver(limited(0)), {"n": 1})


def test_a_saver_with_no_connection_waits_a_moment_for_a_full_server(limited, opened, monkeypatch):
    location = limited(1)
    other = opened(f"{location}&application_name=other")
    other.write("a.json", b"1")
    monkeypatch.setattr(connections.time, "sleep", lambda _: other.close())
    assert opened(location).read("a.json") == b"1"


def test_a_lease_can_be_taken_while_the_error_of_a_try_that_was_cut_off_is_kept(server, monkeypatch):
    ask_whole = connections.Connection.ask_whole

    def cut_off(connection, statement):
        if "pg_try_advisory_lock" in statement:  # Not the unlock of another test's saver, when it is collected.
            monkeypatch.undo()
            server.sql("SELECT pg_terminate_backend(%s, 20000)", connection.raw.info.backend_pid)
        return ask_whole(connection, statement)

    with RepoSaver(server.new_store()) as saver:
        monkeypatch.setattr(connections.Connection, "ask_whole", cut_off)
        with pytest.raises(StorageError) as kept, saver.lease("t"):
            pass
        with saver.lease("t", timeout=0):
            assert kept.match("connection to the server was lost")


def test_a_failure_to_connect_does_not_name_the_schema_of_another_saver(tmp_path):
    savers = {name: RepoSaver(f"postgresql:///shop?host={tmp_path}&schema={name}") for name in ("anns", "bobs")}
    for saver in savers.values():
        with pytest.raises(StorageError, match="Cannot connect") as caught:
            put(saver, {"n": 1})
    assert "anns" not in str(caught.value)


@contextmanager
def pgbouncer(server, **settings):
    """Gives the location of a new store behind it. It listens on a socket beside the server's."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    if not program:
        pytest.skip("PgBouncer is not installed")
    users, ini = server.folder / "pooler-users", server.folder / "pooler.ini"
    users.write_text('"postgres" ""\n')
    settings |= {"unix_socket_dir": server.folder, "listen_port": 6432, "auth_type": "trust", "auth_file": users}
    lines = ["[databases]", f"* = host={server.folder} port=5432", "[pgbouncer]"]
    ini.write_text("\n".join(lines + [f"{name} = {value}" for name, value in settings.items()]))
    owner = server.folder.stat().st_uid
    with subprocess.Popen([program, "-q", ini], user=owner if os.geteuid() == 0 else None) as process:
        try:
            wait_until((server.folder / ".s.PGSQL.6432").exists, 20)
            yield server.new_store().replace("port=5432", "port=6432")
        finally:
            process.terminate()
            process.wait()
            (server.folder / ".s.PGSQL.6432").unlink(missing_ok=True)


@pytest.mark.parametrize("mode", ["transaction", "statement"])
def test_a_pooler_that_shares_sessions_is_named_before_anything_is_written(server, mode):
    with pgbouncer(server, pool_mode=mode) as location, pytest.raises(StorageError, match=r"pooler.*session mode"):
        put(RepoSaver(location), {"n": 1})
    assert server.sql("SELECT FROM pg_namespace WHERE nspname = %s", location.rpartition("=")[2]) == []


def test_runs_share_the_sessions_of_a_pooler_in_session_mode(server):
    with pgbouncer(server, pool_mode="session", default_pool_size=3) as location, RepoSaver(location) as saver:
        run_payments(saver, 6)


def test_a_statement_that_meets_another_session_names_the_pooler(server, opened):
    storage = opened(server.new_store())
    storage.write("a.json", b"1")
    for _ in range(8):
        storage.read("a.json")  # By now the statement is prepared.
    with storage._connection("a") as connection:
        connection.raw.pgconn.exec_(b"DEALLOCATE ALL")
    with pytest.raises(StorageError, match=r"prepared statement.*pooler"):
        storage.read("a.json")
