"""Other processes, for tests of locks and races."""

import multiprocessing
import os
import signal
import sys
import time
from contextlib import contextmanager

import pytest

from repo_checkpointer import RepoSaver

if sys.platform == "win32":
    CONTEXT = multiprocessing.get_context("spawn")
    KILL = 9  # Any number ends a process at once, and becomes its exit code.
    KILLED = KILL
else:
    CONTEXT = multiprocessing.get_context("forkserver")
    # A process has one fork server, so this one list serves all tests.
    CONTEXT.set_forkserver_preload(["tests.support", "deepagents", "psycopg", "pytest", RepoSaver.__module__])
    KILL = int(signal.SIGKILL)
    KILLED = -KILL

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="Windows has no fork")


def wait_to_be_killed():
    while True:
        time.sleep(60)


@contextmanager
def child(function, *args):
    """Run a function in a process, which is killed at the end of the block."""
    process = CONTEXT.Process(target=function, args=args)
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def together(function, count, *args):
    """Run `function(number, *args)` in several processes that start at the same instant."""
    barrier = CONTEXT.Barrier(count)
    processes = [CONTEXT.Process(target=_after, args=(barrier, function, n, *args)) for n in range(count)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * count


def _after(barrier, function, *args):
    barrier.wait()
    function(*args)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return found
