"""Locks on files: how many descriptors they take, what they leave, and what a fork or Ctrl-C does to them."""

import asyncio
import errno
import itertools
import operator
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, TypedDict

import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import Send

from repo_checkpointer import RepoSaver
from tests.backends.children import CONTEXT, child, needs_fork, together, wait_to_be_killed
from tests.internals import LOG_START, FileStorage, locks, open_storage
from tests.support import config

needs_links = pytest.mark.skipif(sys.platform == "win32", reason="On Windows each lock has a file of its own")


@pytest.fixture(params=["files", "sqlite"])
def location(request, new_location):
    return new_location(request.param)


def lock_folder(location):
    is_sqlite = location.startswith("sqlite:")
    return Path(f"{location.removeprefix('sqlite:///')}-locks" if is_sqlite else f"{location}/.local/locks")


class Sent(TypedDict):
    done: Annotated[list, operator.add]


def fan_out_with_few_descriptors(_, location):
    import resource

    calls = 100
    saver = RepoSaver(location)
    all_running = asyncio.Barrier(calls)

    @saver.ledger.once
    async def send(number: int):
        await all_running.wait()
        return number

    async def node(number):
        return {"done": [await send(number)]}

    builder = StateGraph(Sent).add_node(node)
    builder.add_conditional_edges(START, lambda _: [Send("node", number) for number in range(calls)])
    resource.setrlimit(resource.RLIMIT_NOFILE, (80, 80))
    result = asyncio.run(asyncio.wait_for(builder.compile(checkpointer=saver).ainvoke({}, config()), 120))
    assert sorted(result["done"]) == list(range(calls))


@needs_links
def test_more_calls_can_run_at_once_than_a_process_may_open_files(location):
    together(fan_out_with_few_descriptors, 1, location)


def hold_three(location, ready):
    storage = open_storage(location)
    held = [storage.try_lock(f"calls/{name}") for name in "abc"]
    held[1].release()
    ready.set()
    wait_to_be_killed()


def test_a_process_frees_its_locks_one_by_one_and_all_when_it_dies(storage, location):
    with child(hold_three, location, ready := CONTEXT.Event()):
        assert ready.wait(120)
        assert [storage.is_locked(f"calls/{name}") for name in "abc"] == [True, False, True]
    lock = storage.try_lock("calls/a")
    assert [storage.is_locked(f"calls/{name}") for name in "abc"] == [True, False, False]
    lock.release()


@contextmanager
def as_the_first_release_locks(path):
    """It takes an exclusive `flock` on a file of the lock's own. Gives whether that was free."""
    import fcntl

    with open(path, "ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            yield False
        else:
            yield True


@needs_links
def test_a_process_of_the_first_release_and_this_one_keep_each_other_out(storage, location):
    held = [storage.try_lock("calls/a"), storage.try_lock("calls/b")]
    with as_the_first_release_locks(lock_folder(location) / "calls.b") as is_taken:
        assert not is_taken
    held[1].release()
    with as_the_first_release_locks(lock_folder(location) / "calls.b") as is_taken:
        assert is_taken and storage.is_locked("calls/b") and storage.try_lock("calls/b") is None
    assert storage.try_lock("calls/b").is_held()


def test_locks_work_on_a_file_system_without_hard_links(storage, other, location, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    lock = storage.try_lock("calls/a")
    assert lock.is_held() and other.try_lock("calls/a") is None
    lock.release()
    assert list(lock_folder(location).iterdir()) == []


def test_a_lock_that_is_dropped_is_free_while_another_is_held(storage):
    kept = storage.try_lock("calls/a")
    storage.try_lock("calls/b")
    assert kept.is_held() and not storage.is_locked("calls/b")


@needs_links
def test_a_lock_released_while_its_store_was_moved_away_is_not_kept_by_later_ones(folder, tmp_path):
    storage = FileStorage(folder)
    first, second = storage.try_lock("calls/a"), storage.try_lock("calls/b")
    folder.rename(tmp_path / "away")
    first.release()
    (tmp_path / "away").rename(folder)
    later = storage.try_lock("calls/c")
    second.release()
    assert later.is_held() and not storage.is_locked("calls/a")


@needs_links
def test_taking_the_lock_of_a_rival_that_has_just_died_leaves_its_other_locks_free(storage, location, monkeypatch):
    def link_after_the_rival(anchor, path):
        monkeypatch.undo()
        (lock_folder(location) / "calls.b").touch()
        os.link(lock_folder(location) / "calls.b", path)
        os.link(anchor, path)

    monkeypatch.setattr(os, "link", link_after_the_rival)
    lock = storage.try_lock("calls/a")
    assert lock.is_held() and not storage.is_locked("calls/b")


def test_clearing_removes_the_files_of_free_locks_only(folder):
    storage = FileStorage(folder)
    with storage.locked("free"):
        pass
    lock = storage.try_lock("long")
    with storage.locked("short"):
        storage.clear_locks()
        assert [name for name in storage.children(".local/locks") if name[0] != "."] == ["long", "short"]
        assert lock.is_held() and storage.is_locked("short")


def test_no_two_hold_a_lock_while_its_file_is_being_cleared(folder):
    storage = FileStorage(folder)
    inside = {"short": threading.Lock(), "long": threading.Lock()}

    def be_alone(name):
        assert inside[name].acquire(blocking=False)
        assert storage.is_locked(name)
        inside[name].release()

    def work(_):
        for _ in range(60):
            with storage.locked("short"):
                be_alone("short")
            if lock := storage.try_lock("long"):
                be_alone("long")
                lock.release()
                with suppress(PermissionError):
                    (folder / ".local/locks/long").touch()  # As a process that died would leave it.
            storage.clear_locks()

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))


def at_bytecode(number, action, work):
    """Do `work`, and `action` before so many of the back end's bytecodes have run. Returns whether it came to that."""
    counter = itertools.count()
    package = os.path.dirname(locks.__file__)

    def trace(frame, event, _):
        if not frame.f_code.co_filename.startswith(package):
            return None
        frame.f_trace_opcodes = True
        if event == "opcode" and next(counter) == number:
            action()
        return trace

    previous = sys.gettrace()
    sys._getframe().f_trace_opcodes = True  # Python 3.12 sends no such event unless it was asked for beforehand.
    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(previous)
    return next(counter) > number


def press_ctrl_c():
    raise KeyboardInterrupt


def interrupts_in(work):
    """Interrupt `work` at each bytecode in turn. Gives each error, with the frames that a notebook would keep."""
    for number in itertools.count():
        try:
            if not at_bytecode(number, press_ctrl_c, work):
                assert number > 20
                return
        except KeyboardInterrupt as error:
            yield error


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_ctrl_c_anywhere_in_a_section_leaves_it_free_and_the_log_whole(folder):
    storage = FileStorage(folder)
    storage.append("log.jsonl", b"{}", LOG_START)

    def save():
        with storage.locked("t"):
            storage.append("log.jsonl", b"{}", storage.read_log("log.jsonl").cursor)

    save()
    for _ in interrupts_in(save):
        assert not storage.is_locked("t")
    assert set(storage.read_log("log.jsonl").lines) == {b"{}"}


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_anywhere_in_taking_a_long_lock_leaves_it_free_and_the_others_held(folder):
    storage = FileStorage(folder)
    other = storage.try_lock("calls/other")
    for _ in interrupts_in(lambda: storage.try_lock("calls/a")):
        assert other.is_held() and not storage.is_locked("calls/a")


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_long_lock_whose_release_is_interrupted_is_free_once_it_is_dropped(folder):
    storage = FileStorage(folder)
    other = storage.try_lock("calls/other")
    held = [storage.try_lock("calls/a")]
    for error in interrupts_in(lambda: held[0].release()):
        error.__traceback__ = None
        held.clear()
        assert other.is_held() and not storage.is_locked("calls/a")
        held.append(storage.try_lock("calls/a"))


def fork_while_another_thread_opens_a_lock(_, location):
    storage = open_storage(location)
    with storage.locked("t"):
        pass
    is_open, has_forked = threading.Event(), threading.Event()
    real_open = os.open

    def slow_open(*args):
        os.open = real_open
        fd = real_open(*args)
        is_open.set()
        has_forked.wait()
        return fd

    def section():
        with storage.locked("t"):
            has_forked.wait()

    os.open = slow_open
    (thread := threading.Thread(target=section)).start()
    is_open.wait()
    if not (pid := os.fork()):
        import signal

        signal.alarm(20)
        with storage.locked("t"):
            os._exit(0)
    has_forked.set()
    thread.join()
    assert os.waitpid(pid, 0)[1] == 0


@needs_fork
def test_a_child_that_is_forked_as_a_lock_is_being_taken_can_take_it_later(location):
    together(fork_while_another_thread_opens_a_lock, 1, location)


def release_in_a_child(_, location):
    storage = open_storage(location)
    held = [storage.try_lock("calls/released"), storage.try_lock("calls/dropped")]
    if not (pid := os.fork()):
        was_held = held[0].is_held()
        held[0].release()
        held.clear()
        os._exit(was_held or not storage.try_lock("calls/own"))
    assert os.waitpid(pid, 0)[1] == 0
    assert all(lock.is_held() for lock in held)


@needs_fork
def test_a_forked_child_cannot_free_its_parents_locks(location):
    together(release_in_a_child, 1, location)
