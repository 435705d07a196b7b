"""Measures that do not depend on the machine's speed: bytes, calls and traced memory."""

import random
import sys
import tracemalloc
from contextlib import contextmanager

import pytest

from repo_checkpointer import RepoSaver
from tests.internals import open_storage
from tests.support import put


def noise(size, seed=0):
    return random.Random(seed).randbytes(size // 2).hex()


def save_each(location, versions, thread_id="t"):
    with RepoSaver(location) as saver:
        saved = None
        for step, value in enumerate(versions):
            saved = put(saver, {"v": value}, thread_id, parent=saved, metadata={"source": "loop", "step": step})


def peak_memory(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def calls_made(work):
    """How many functions a piece of work calls or resumes, built-in ones included."""
    count = 0

    def note(frame, event, argument):
        nonlocal count
        count += event in ("call", "c_call")

    sys.setprofile(note)
    try:
        work()
    finally:
        sys.setprofile(None)
    return count


@contextmanager
def traffic(location, method):
    """Yields a list that gets the name and the result of each call of one of the back end's methods."""
    back_end, calls = type(open_storage(location)), []
    original = getattr(back_end, method)

    def noting(storage, name, *args, **options):
        calls.append((name, original(storage, name, *args, **options)))
        return calls[-1][1]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(back_end, method, noting)
        yield calls
