"""The timer that writes snapshots, against a `shutil.rmtree` that starts while it does."""

import os
import shutil
from itertools import count

import pytest
from langgraph.store.base import PutOp

from repo_checkpointer import RepoSaver, RepoStore
from tests.internals import Disk, fact_namespace, open_thread, schedule, timer
from tests.support import put


@pytest.fixture(params=["thread", "facts"])
def put_off(request, monkeypatch):
    """Makes a store whose snapshot is behind, and gives the job that the timer got for it."""
    jobs = []
    monkeypatch.setattr(timer, "add", lambda key, seconds, job: jobs.append(job))
    monkeypatch.setattr(schedule, "SNAPSHOT_EVERY", 1e9)
    monkeypatch.setattr(fact_namespace, "_SMALL_SNAPSHOT_BYTES", 0)

    def make(location):
        if request.param == "thread":
            saver = RepoSaver(location)
            put(saver, {"amount": 1, "branch:to:b": None}, parent=put(saver, {}))
            assert open_thread(saver._store, "t").is_behind()
        else:
            store = RepoStore(location)
            for key in "ab":
                store.batch([PutOp(("ann",), key, {"amount": 1})])
        return jobs.pop()

    return make


@pytest.mark.skipif(os.name == "nt", reason="Windows removes no file that is open.")
@pytest.mark.parametrize("form", ["{}", "sqlite:///{}/runs.db"])
def test_a_store_stays_removed_at_whichever_look_of_the_timer_it_goes(put_off, tmp_path, monkeypatch, caplog, form):
    def removing(look):
        def wrapper(*args, **options):
            try:
                return look(*args, **options)
            finally:
                if next(looks) == moment:
                    shutil.rmtree(folder)

        return wrapper

    for moment in count():
        folder, looks = tmp_path / str(moment), count()
        job = put_off(form.format(folder))
        with monkeypatch.context() as patch:
            patch.setattr(os, "lstat", removing(os.lstat))
            patch.setattr(os, "stat", removing(os.stat))
            job()
        if next(looks) <= moment:
            break
        assert not folder.exists(), moment
    assert moment > 3
    assert "behind its log" not in caplog.text


def test_the_timer_fills_its_file_where_a_removal_does_not_meet_it(put_off, folder, monkeypatch):
    job, seen = put_off(folder), []
    try:
        os.close(os.open(folder, os.O_TMPFILE | os.O_WRONLY))
    except (AttributeError, OSError):
        pytest.skip("This file system has no files without a name.")
    before = sorted(folder.rglob("*"))
    monkeypatch.setattr(Disk, "sync", lambda disk, fd: seen.append(sorted(folder.rglob("*"))))
    job()
    assert seen == [before]
