"""Writes the stores that test_call_keys.py and test_paused_runs.py read.

    python -m tests.formats.write_samples FOLDER

format_1_calls/ was written by commit b2e0a67, and never changes. A release with a new format writes a new folder.

    before_calls/   the logs of the threads in call_sites.py
    files/          the threads in paused_runs.py, as git would commit them
    files_local/    that store's .local/, moved out and with its own .gitignore renamed, so that git tracks it
    sqlite.sql      the same runs, made on SQLite
    postgres.sql    the same runs, made on PostgreSQL
"""

import multiprocessing
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from langgraph.types import Command

from repo_checkpointer import RepoSaver, StateManager
from tests import postgres
from tests.formats import call_sites
from tests.formats.paused_runs import STATEMENT, TOKEN, Notes, Shop, encrypting_serde
from tests.support import config

POSTGRES_SCHEMA = "sample_store"
KILLED = 9


def die():
    os._exit(KILLED)


def time_out():
    raise TimeoutError("no answer")


def refuse():
    raise ConnectionRefusedError("closed")


def run_until_killed(location, thread_id, when):
    shop = Shop(RepoSaver(location), **{when: die})
    shop.stops_after(shop.pay).invoke({}, config(thread_id), durability="sync")


def write_killed_runs(location):
    for thread_id, when in (("killed-after-call", "after_call"), ("killed-in-call", "in_call")):
        process = multiprocessing.get_context("spawn").Process(
            target=run_until_killed, args=(location, thread_id, when)
        )
        process.start()
        process.join()
        assert process.exitcode == KILLED


def write_failed_runs(saver):
    with suppress(TimeoutError):
        shop = Shop(saver, after_call=time_out)
        shop.stops_after(shop.pay).invoke({}, config("failed-after-call"))
    with suppress(TimeoutError):
        Shop(saver, after_call=time_out).agent().invoke({"messages": [("user", "Pay")]}, config("agent"))
    with suppress(ConnectionRefusedError):
        shop = Shop(saver, in_call=refuse)
        shop.stops_after(shop.pay_or_retry).invoke({}, config("refused"))
    for thread_id in ("in-doubt", "settled"):
        with suppress(TimeoutError):
            shop = Shop(saver, in_call=time_out)
            shop.stops_after(shop.pay).invoke({}, config(thread_id))
    [call] = saver.ledger.calls("settled")
    saver.ledger.resolve(call.id, happened=True, result="receipt from the bank", by="support desk")


def write_interrupted_runs(saver):
    def start(thread_id, build):
        graph = build(Shop(saver))
        # One task at a time, so that a fan-out's receipts are numbered in order.
        graph.invoke({}, config(thread_id) | {"max_concurrency": 1 if thread_id == "fan-out" else None})
        return graph

    start("node", lambda shop: shop.asks_after(shop.pay))
    start("twice", Shop.pays_twice)
    start("subgraph", Shop.subgraph)
    start("fan-out", Shop.fan_out)
    start("workflow", Shop.workflow)
    start("business-key", lambda shop: shop.asks_after(shop.refund))
    start("artifact", lambda shop: shop.asks_after(shop.returning(STATEMENT)))
    start("secret", lambda shop: shop.asks_after(shop.returning(f"Use {TOKEN}")))
    start("asks-first", Shop.asks_first).invoke(Command(resume="approval"), config("asks-first"))

    shop = Shop(saver)
    delta = shop.asks_after(shop.pay, Notes)
    for word in "ab":
        delta.invoke({"results": [word]}, config("delta"))
        delta.invoke(Command(resume="yes"), config("delta"))
    delta.invoke({"results": ["c"]}, config("delta"))

    Shop(saver).returning([STATEMENT, TOKEN], name="statement", key=lambda order: order)("order-18")


def write_runs(location):
    with RepoSaver(location) as saver:
        write_interrupted_runs(saver)
        write_failed_runs(saver)
    with RepoSaver(location, private=["card"]) as saver:
        shop = Shop(saver)
        shop.asks_after(shop.returning({"card": "4242"})).invoke({}, config("private"))
    with RepoSaver(location, serde=encrypting_serde()) as saver:
        shop = Shop(saver)
        shop.asks_after(shop.pay).invoke({}, config("encrypted"))
    document = StateManager("agent_state.json", "agent_state", store=location)
    document.update({"next_action": "Pay"})
    document.update({"next_action": "Review"})
    write_killed_runs(location)


def write_before_calls(target):
    with RepoSaver(target) as saver:
        call_sites.write_threads(saver)
    # The tests need only the logs.
    for name in (".local", "schemas"):
        shutil.rmtree(target / name)
    for path in [target / "README.md", *target.glob("threads/*/state.json")]:
        path.unlink()


def write_files(target, local):
    write_runs(str(target))
    shutil.rmtree(target / ".local" / "locks")
    (target / ".local").rename(local)
    (local / ".gitignore").rename(local / "gitignore")


def sqlite_dump():
    """Unlike `iterdump`, this leaves text readable."""
    with tempfile.TemporaryDirectory() as folder:
        write_runs(f"sqlite:///{folder}/store.db")
        with closing(sqlite3.connect(f"{folder}/store.db")) as database:
            definitions = database.execute("SELECT sql FROM sqlite_master WHERE sql IS NOT NULL").fetchall()
            rows = database.execute(
                "SELECT quote(name), number, mark, written_at, data FROM repo_checkpointer ORDER BY name, number"
            ).fetchall()
    statements = ["PRAGMA journal_mode = WAL", "BEGIN", *(sql for (sql,) in definitions)]
    for name, number, mark, written_at, data in rows:
        values = f"{name}, {number}, {mark}, {written_at}, {sqlite_blob(data)}"
        statements.append(f"INSERT INTO repo_checkpointer VALUES ({values})")
    return ";\n".join([*statements, "COMMIT"]) + ";\n"


def sqlite_blob(data):
    try:
        text = data.decode().replace("'", "''")
    except UnicodeDecodeError:
        return f"X'{data.hex()}'"
    return f"CAST('{text}' AS BLOB)"


def postgres_dump():
    with postgres.Server() as server:
        write_runs(f"{server.url()}&schema={POSTGRES_SCHEMA}")
        options = ["--schema", POSTGRES_SCHEMA, "--inserts", "--no-owner", "--no-privileges"]
        dump = subprocess.check_output(
            [postgres.find_programs() / "pg_dump", *options, server.url()],
            env=os.environ | {"PGOPTIONS": "-c bytea_output=escape"},
            text=True,
        )
    # Lines that start with a backslash are for psql, and the tests restore without it.
    return "".join(f"{line}\n" for line in dump.split("\n") if line and not line.startswith(("--", "\\")))


def write_samples(folder):
    if folder.exists():
        sys.exit(f"{folder} exists, and samples are never written again. Name a new folder.")
    folder.mkdir(parents=True)
    (folder / ".gitattributes").write_text("# Checksums cover these bytes, line ends included.\n* -text\n")
    write_before_calls(folder / "before_calls")
    write_files(folder / "files", folder / "files_local")
    (folder / "sqlite.sql").write_bytes(sqlite_dump().encode())
    (folder / "postgres.sql").write_bytes(postgres_dump().encode())


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    os.environ["LOGNAME"] = "sample"
    write_samples(Path(sys.argv[1]).absolute())
