import time

import pytest

from repo_checkpointer import RepoStore


@pytest.fixture
def store(location):
    with RepoStore(location) as store:
        yield store


@pytest.fixture
def file_store(folder):
    with RepoStore(folder) as store:
        yield store


@pytest.fixture
def later(monkeypatch):
    """`later(minutes)` moves the clock by which facts expire."""
    real, ahead = time.time, [0]
    monkeypatch.setattr(time, "time", lambda: real() + ahead[0])
    return lambda minutes: ahead.append(ahead.pop() + 60 * minutes)
