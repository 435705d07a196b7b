"""A deletion needs no room on the disk, and leaves no lock files."""

import errno
import os
import shutil

import pytest

from repo_checkpointer import ConflictError, RepoSaver
from tests.backends.children import child
from tests.internals import Disk
from tests.ledger.scenes import die
from tests.support import ROOT, Order, approval_graph, cli, config, edit_snapshot, latest_values, line_graph, put


def by_the_saver(location, thread_id):
    with RepoSaver(location) as saver:
        saver.delete_thread(thread_id)


def by_the_command(location, thread_id):
    assert cli(location, "delete", thread_id, "--force").exit_code == 0


each_way = pytest.mark.parametrize("delete", [by_the_saver, by_the_command])


@pytest.fixture
def fill_disk(monkeypatch):
    """`fill_disk(until)` lets no byte be written to a store until that holds."""

    def fill(until=lambda: False):
        def write(_, fd, data):
            if not until():
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return os.write(fd, data)

        monkeypatch.setattr(Disk, "write", write)

    return fill


@each_way
def test_a_thread_with_an_edit_is_deleted_on_a_full_disk_and_its_run_cannot_bring_it_back(folder, fill_disk, delete):
    with RepoSaver(folder) as saver:
        graph = approval_graph(saver)
        graph.invoke({"amount": 1}, config())
        last = graph.get_state(config()).config
    edit_snapshot(folder, amount=2)
    fill_disk(until=lambda: not (folder / "threads/t").exists())
    delete(folder, "t")
    with pytest.raises(ConflictError, match="was deleted"):
        put(saver, {"amount": 3}, parent=last)
    assert not (folder / "threads/t").exists()


@each_way
def test_a_clone_of_the_first_format_can_delete_on_a_disk_that_stays_full(folder, fill_disk, delete, caplog):
    shutil.copytree(ROOT / "tests/formats/format_1_calls/files", folder)
    fill_disk()
    delete(folder, "node")
    assert not (folder / "threads/node").exists()
    assert "is deleted, but the disk is still full" in caplog.text


@pytest.fixture(params=["files", "sqlite"])
def location(request, new_location):
    return new_location(request.param)


def lock_files(tmp_path):
    return sorted(path.name for path in tmp_path.glob("**/*locks/*"))


@each_way
def test_a_deletion_takes_its_lock_files_along(saver, location, tmp_path, delete):
    for thread_id in ("gone", "stays"):
        put(saver, {"a": 1}, thread_id)
    delete(location, "gone")
    assert lock_files(tmp_path) == ["threads.stays"]


def test_repair_clears_the_lock_files_that_nobody_holds(saver, location, tmp_path):
    put(saver, {"a": 1})
    [locks] = tmp_path.glob("**/*locks")
    for name in ("threads.long-gone", "threads.long-gone.calls", "calls.killed"):
        (locks / name).touch()
    with saver.lease("t"):
        assert cli(location, "repair").exit_code == 0
        assert [name for name in lock_files(tmp_path) if name[0] != "."] == ["leases.t"]
        put(saver, {"a": 2})
    assert latest_values(saver) == {"a": 2}


def die_in_a_leased_call(location):
    saver = RepoSaver(location)
    pay = saver.ledger.once(die)
    with saver.lease("t"):
        line_graph(Order, saver, ("pay", lambda state: pay())).invoke({}, config())


def test_a_deletion_takes_along_the_locks_of_a_killed_call_and_lease(location, tmp_path):
    with child(die_in_a_leased_call, location) as process:
        process.join()
    assert {"calls", "leases"} <= {name.partition(".")[0] for name in lock_files(tmp_path)}
    by_the_command(location, "t")
    assert [name for name in lock_files(tmp_path) if name[0] != "."] == []
