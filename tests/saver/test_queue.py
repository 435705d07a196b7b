"""Saves that arrive together share a sync, and each caller still gets its own outcome."""

import asyncio
import errno
import gc
import threading

import pytest

from repo_checkpointer import RepoSaver, StorageError
from tests.internals import Disk, store

from ..backends.children import wait_until
from ..support import put


def tasks_at(folder, saved):
    return sorted(task for task, _, _ in RepoSaver(folder).get_tuple(saved).pending_writes)


@pytest.fixture
def held_sync(monkeypatch):
    """Syncs are counted, and wait until the event is set."""
    syncs, go_on, sync = [], threading.Event(), Disk.sync

    def hold():
        monkeypatch.setattr(Disk, "sync", lambda *args: (syncs.append(1), go_on.wait(60), sync(*args)))
        return syncs, go_on

    yield hold
    go_on.set()


async def start_writes(saver, saved, tasks):
    started = [asyncio.create_task(saver.aput_writes(saved, [("note", task)], task)) for task in tasks]
    await asyncio.sleep(0)
    return started


async def test_async_saves_share_their_syncs(file_saver, folder, held_sync):
    saved = put(file_saver, {"n": 0})
    syncs, go_on = held_sync()
    tasks = [f"{n:03}" for n in range(100)]
    started = await start_writes(file_saver, saved, tasks)
    go_on.set()
    await asyncio.gather(*started)
    assert len(syncs) <= 3
    assert tasks_at(folder, saved) == tasks


async def test_a_cancelled_save_is_still_made_and_holds_up_no_other(file_saver, folder, held_sync):
    saved = put(file_saver, {"n": 0})
    _, go_on = held_sync()
    first, cancelled, last = await start_writes(file_saver, saved, "abc")
    cancelled.cancel()
    go_on.set()
    await asyncio.gather(first, last)
    assert tasks_at(folder, saved) == ["a", "b", "c"]


async def test_a_failed_sync_fails_each_save_that_shared_it_and_no_later_one(file_saver, folder, monkeypatch):
    def fail(*_):
        raise OSError(errno.EIO, "Input/output error")

    saved = put(file_saver, {"n": 0})
    with monkeypatch.context() as patch:
        patch.setattr(Disk, "sync", fail)
        outcomes = await asyncio.gather(*await start_writes(file_saver, saved, "abc"), return_exceptions=True)
    assert [type(outcome) for outcome in outcomes] == [StorageError] * 3
    await file_saver.aput_writes(saved, [("note", "d")], "d")
    assert tasks_at(folder, saved) == ["d"]


def test_a_save_whose_event_loop_has_closed_is_made_and_the_thread_stays_usable(file_saver, folder, held_sync):
    saved = put(file_saver, {"n": 0})
    _, go_on = held_sync()
    asyncio.run(start_writes(file_saver, saved, "a"))
    go_on.set()
    wait_until(lambda: tasks_at(folder, saved) == ["a"])
    asyncio.run(file_saver.aput_writes(saved, [("note", "b")], "b"))
    assert tasks_at(folder, saved) == ["a", "b"]


def test_sync_callers_and_several_event_loops_share_a_thread(file_saver, folder):
    saved = put(file_saver, {"n": 0})

    async def write_async(tasks):
        await asyncio.gather(*await start_writes(file_saver, saved, tasks))

    def write(number):
        tasks = [f"{number}-{n:02}" for n in range(40)]
        if number % 2:
            return asyncio.run(write_async(tasks))
        for task in tasks:
            file_saver.put_writes(saved, [("note", task)], task)

    threads = [threading.Thread(target=write, args=(number,)) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert tasks_at(folder, saved) == [f"{number}-{n:02}" for number in range(4) for n in range(40)]


async def test_an_async_save_leaves_nothing_to_the_cycle_collector(file_saver):
    def saves():
        return sum(type(found).__name__ == "Save" for found in gc.get_objects())

    saved = put(file_saver, {"n": 0})
    gc.disable()
    try:
        before = saves()
        for task in "abcdefgh":
            await file_saver.aput_writes(saved, [("note", task)], task)
        wait_until(lambda: saves() <= before)
    finally:
        gc.enable()


async def test_saves_that_share_a_sync_wake_their_event_loop_once(file_saver, held_sync, monkeypatch):
    saved = put(file_saver, {"n": 0})
    syncs, go_on = held_sync()
    loop, wakes = asyncio.get_running_loop(), []
    wake = loop.call_soon_threadsafe
    monkeypatch.setattr(loop, "call_soon_threadsafe", lambda *args, **more: wakes.append(1) or wake(*args, **more))
    started = await start_writes(file_saver, saved, "abcdefgh")
    go_on.set()
    await asyncio.gather(*started)
    assert len(wakes) <= len(syncs) <= 2


async def test_threads_that_start_at_once_make_the_store_once(folder, monkeypatch):
    made, make_store = [], store.make_store
    monkeypatch.setattr(store, "make_store", lambda storage: made.append(1) or make_store(storage))
    async with RepoSaver(folder) as saver:
        await asyncio.gather(*(asyncio.to_thread(put, saver, {"n": 0}, name) for name in "abcd"))
    assert len(made) == 1
