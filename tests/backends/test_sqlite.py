import os
import shutil
import sqlite3
import stat
from contextlib import closing

import pytest

from repo_checkpointer import CorruptionError, RepoSaver, StorageError
from tests.internals import sqlite

from ..support import config, latest_values, put


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data" / "agent.db"


@pytest.fixture
def location(path):
    return f"sqlite:///{path}"


def test_every_commit_is_synced_to_a_file_that_only_its_owner_reads(storage, path):
    storage.write("a.json", b"1")
    settings = [storage._open.raw.execute(f"PRAGMA {name}").fetchone()[0] for name in ("journal_mode", "synchronous")]
    assert settings == ["wal", 2]
    assert {stat.S_IMODE(file.stat().st_mode) for file in path.parent.iterdir()} == {0o600}


def test_syncing_a_log_syncs_the_write_ahead_file(storage, path, monkeypatch):
    synced = []
    monkeypatch.setattr(sqlite.Disk, "sync", lambda _, fd: synced.append(os.fstat(fd).st_ino))
    storage.sync_log("a.jsonl")
    storage.write_log("a.jsonl", [b"1"])
    storage.sync_log("a.jsonl")
    assert synced == [os.stat(f"{path}-wal").st_ino]


def test_reading_leaves_someone_elses_database_as_it_is(path, saver):
    path.parent.mkdir()
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("CREATE TABLE orders (id)")
    before = path.read_bytes()
    assert saver.get_tuple(config()) is None
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


def test_a_file_that_is_no_database_is_refused_and_kept(path, saver):
    path.parent.mkdir()
    path.write_text("my notes\n" * 100)
    with pytest.raises(CorruptionError, match=r"agent\.db: file is not a database"):
        put(saver, {"n": 1})
    assert path.read_text() == "my notes\n" * 100


def test_a_folder_is_refused(path, saver):
    path.mkdir(parents=True)
    with pytest.raises(StorageError, match=r"agent\.db.*the path"):
        put(saver, {"n": 1})


def test_a_save_after_the_file_was_deleted_goes_to_a_new_one(path, location, saver):
    put(saver, {"n": 1})
    shutil.rmtree(path.parent)
    put(saver, {"n": 2})
    with RepoSaver(location) as fresh:
        assert [found.checkpoint["channel_values"] for found in fresh.list(config())] == [{"n": 2}]


def test_a_closed_store_is_one_file_that_can_be_copied(path, saver, tmp_path):
    put(saver, {"n": 1})
    saver.close()
    with RepoSaver(f"sqlite:///{shutil.copy(path, tmp_path)}") as copy:
        assert latest_values(copy) == {"n": 1}


def test_a_writer_that_never_ends_gives_a_clear_error_and_reads_go_on(path, saver, monkeypatch):
    monkeypatch.setattr(sqlite, "_BUSY_SECONDS", 0.05)
    put(saver, {"n": 1})
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        with pytest.raises(StorageError, match="Another program has been writing"):
            put(saver, {"n": 2})
        assert latest_values(saver) == {"n": 1}
    put(saver, {"n": 3})
    assert latest_values(saver) == {"n": 3}


def test_a_full_database_refuses_a_replacement_and_keeps_the_log(storage):
    storage.write_log("a.jsonl", [b"1"])
    storage._open.raw.execute("PRAGMA max_page_count = 20")
    with pytest.raises(StorageError, match=r"a\.jsonl: database or disk is full"):
        storage.write_log("a.jsonl", [b"x" * 4000] * 100)
    assert storage.read_log("a.jsonl").lines == [b"1"]


def test_listing_a_folder_does_not_visit_its_lines(storage):
    def steps():
        counted = []
        storage._open.raw.set_progress_handler(lambda: counted.append(1), 1)
        assert storage.children("threads") == ["a", "b"]
        return len(counted)

    for name in "ab":
        storage.write_log(f"threads/{name}/log.jsonl", [b"1"])
    short = steps()
    storage.write_log("threads/a/log.jsonl", [b"1"] * 2000)
    assert steps() <= short
