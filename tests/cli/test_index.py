"""`threads` on a large store goes by an index, which never makes it show anything but what the logs say."""

import json

import pytest

from repo_checkpointer import RepoSaver
from tests.internals import ThreadLog, open_storage

from ..support import approval_graph, cli, config, put

COUNT = 70


@pytest.fixture
def storage(location):
    with RepoSaver(location) as saver:
        for n in range(COUNT):
            put(saver, {"n": n}, f"t{n}" if n else "Ann Lee")
        approval_graph(saver).invoke({"amount": 5}, config("asking"))
    storage = open_storage(location)
    yield storage
    storage.close()


@pytest.fixture
def read(monkeypatch):
    """The threads whose logs are parsed."""
    ids, fold = set(), ThreadLog.fold
    monkeypatch.setattr(ThreadLog, "fold", lambda log, *args: (ids.add(log.thread_id), fold(log, *args)))
    return ids


def listed(location, *options):
    return json.loads(cli(location, "threads", "--json", *options).stdout)


def test_a_listing_reads_no_thread_that_a_saver_has_indexed(storage, location, read):
    rows = listed(location)
    assert (len(rows), read) == (COUNT + 1, set())
    storage.delete(".local/index")
    assert (listed(location), len(read)) == (rows, COUNT + 1)
    read.clear()
    assert [row["thread_id"] for row in listed(location, "--status", "interrupted")] == ["asking"]
    assert not read


def test_whatever_changes_a_thread_shows_though_it_was_indexed(storage, location, read):
    document = json.loads(storage.read("threads/t1/state.json"))
    storage.write("threads/t1/state.json", json.dumps(document | {"values": {"n": -1}}).encode())
    storage.write(
        "threads/t2/state.events.jsonl", storage.read("threads/t2/state.events.jsonl").replace(b'"n"', b'"m"')
    )
    with RepoSaver(location) as saver:
        saver.delete_thread("t3")
        approval_graph(saver).invoke({"amount": 5}, config("t4"))
        with saver.lease("t5"):
            read.clear()
            rows = {row["thread_id"]: row for row in listed(location)}
            assert read <= {"t1", "t2", "t4"}
            storage.delete(".local/index")
            assert list(rows.values()) == listed(location)
    assert (rows["t1"]["edit"], rows["t2"]["status"], rows["t4"]["status"]) == ("pending", "damaged", "interrupted")
    assert "t3" not in rows and rows["t5"]["leased_by"]


def test_a_garbled_index_is_passed_over(storage, location):
    rows = listed(location)
    for name, _ in list(storage.walk(".local/index")):
        storage.write(name, storage.read(name)[:-9] + b"garbled!!")
    assert listed(location) == rows
    assert cli(location, "verify").exit_code == 0
