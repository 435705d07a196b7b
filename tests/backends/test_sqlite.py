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
    settings = [
        storage._database.connection.raw.execute(f"PRAGMA {name}").fetchone()[0]
        for name in ("journal_mode", "synchronous")
    ]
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


@pytest.fixture
def backup(tmp_path):
    with RepoSaver(f"sqlite:///{tmp_path}/backup.db") as saver:
        put(saver, {"n": "backup"})
    return tmp_path / "backup.db"


def test_a_file_that_was_replaced_while_open_is_refused_and_both_files_stay_whole(path, location, backup, tmp_path):
    saver = RepoSaver(location)
    put(saver, {"n": 1})
    old, before = path.rename(tmp_path / "old.db"), backup.read_bytes()
    backup.rename(path)
    for use in (lambda: put(saver, {"n": 2}), lambda: latest_values(saver), saver.close):
        with pytest.raises(StorageError, match=r"agent\.db: the file was replaced while it was open.*old file back"):
            use()
    assert path.read_bytes() == before
    assert latest_values(RepoSaver(location)) == {"n": "backup"}
    assert latest_values(RepoSaver(f"sqlite:///{old}")) == {"n": 1}


def test_a_new_saver_reads_a_replaced_file_that_an_older_one_still_refuses(path, location, storage, backup):
    storage.write("a.json", b"1")
    backup.replace(path)
    assert latest_values(RepoSaver(location)) == {"n": "backup"}
    with pytest.raises(StorageError, match="was replaced"):
        storage.read("a.json")


def test_a_file_may_be_replaced_once_its_saver_is_closed(path, saver, backup):
    put(saver, {"n": 1})
    saver.close()
    backup.replace(path)
    assert latest_values(saver) == {"n": "backup"}


def test_a_missing_drive_is_a_clear_error(saver, monkeypatch):
    """No folder is there, up to the top one, which is its own parent."""

    def refuse(path, **_):
        raise FileNotFoundError(2, "No such drive", path)

    with monkeypatch.context() as patch, pytest.raises(StorageError, match=r"No such drive.*the path"):
        patch.setattr(os.path, "isdir", lambda _: False)
        patch.setattr(os, "makedirs", refuse)
        put(saver, {"n": 1})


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
    storage._database.connection.raw.execute("PRAGMA max_page_count = 20")
    with pytest.raises(StorageError, match=r"a\.jsonl: database or disk is full"):
        storage.write_log("a.jsonl", [b"x" * 4000] * 100)
    assert storage.read_log("a.jsonl").lines == [b"1"]


def test_listing_a_folder_does_not_visit_its_lines(storage):
    def steps():
        counted = []
        storage._database.connection.raw.set_progress_handler(lambda: counted.append(1), 1)
        assert storage.children("threads") == ["a", "b"]
        return len(counted)

    for name in "ab":
        storage.write_log(f"threads/{name}/log.jsonl", [b"1"])
    short = steps()
    storage.write_log("threads/a/log.jsonl", [b"1"] * 2000)
    assert steps() <= short
