"""Files that another program has open, which Windows will not replace, and stamps that must agree there too."""

import sys
import threading

import pytest

from repo_checkpointer import StorageError
from tests.crashes.disk import QuickDisk
from tests.internals import FileStorage

on_windows = pytest.mark.skipif(sys.platform != "win32", reason="Only Windows refuses to replace an open file")


@on_windows
def test_a_file_that_stays_open_is_named_and_left_as_it_was(folder):
    storage = FileStorage(folder)
    storage.write("a.json", b"1")
    with open(folder / "a.json"), pytest.raises(StorageError, match=r"a\.json: another program has it open"):
        storage.write("a.json", b"2")
    assert [path.read_bytes() for path in folder.iterdir()] == [b"1"]


@on_windows
def test_what_an_editor_saves_while_a_write_waits_for_it_is_kept(folder):
    class Noticing(QuickDisk):
        def rename(self, source, target):
            try:
                super().rename(source, target)
            except PermissionError:
                editor.write(b"edited")
                editor.close()
                raise

    storage = FileStorage(folder, Noticing())
    stamp = storage.write("a.json", b"1")
    with open(folder / "a.json", "r+b") as editor:
        assert storage.write("a.json", b"2", expect=stamp) is None
    assert storage.read("a.json") == b"edited"


def test_a_write_waits_for_a_reader(folder):
    storage = FileStorage(folder)
    storage.write("a.json", b"1")
    with open(folder / "a.json") as reader:
        (timer := threading.Timer(0.05, reader.close)).start()
        storage.write("a.json", b"2")
        timer.join()
    assert storage.read("a.json") == b"2"


def test_each_save_after_the_first_takes_one_sync(folder):
    syncs = []

    class Counting(QuickDisk):
        def sync(self, fd):
            syncs.append(fd)

    storage = FileStorage(folder, Counting())
    for _ in range(3):
        syncs.clear()
        with storage.locked("t"):
            storage.append("log.jsonl", b"{}", storage.read_log("log.jsonl").cursor)
    assert len(syncs) == 1
