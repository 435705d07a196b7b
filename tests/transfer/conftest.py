from contextlib import contextmanager
from typing import Any, NamedTuple

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver

from repo_checkpointer import copy_threads
from tests.support import cli


class Official(NamedTuple):
    """An official saver. Copies go through the command line, or through the function where it has no location."""

    saver: Any
    location: str | None

    def send_to(self, ours):
        if self.location is None:
            copy_threads(self.saver, ours)
        else:
            succeed(ours._store.storage.location, "import", self.location)

    def take_from(self, ours):
        if self.location is None:
            copy_threads(ours, self.saver)
        else:
            succeed(ours._store.storage.location, "export", self.location)


def succeed(*words):
    result = cli(*words)
    assert result.exit_code == 0, result.output
    return result


def fail(*words):
    result = cli(*words)
    assert result.exit_code == 1, result.output
    return result.stderr


@contextmanager
def opened(kind, request, tmp_path):
    if kind == "memory":
        yield Official(InMemorySaver(), None)
    elif kind == "sqlite":
        with SqliteSaver.from_conn_string(path := str(tmp_path / "official.db")) as saver:
            saver.setup()
            yield Official(saver, path)
    else:
        url = request.getfixturevalue("postgres_url")
        with PostgresSaver.from_conn_string(url) as saver:
            saver.setup()
            yield Official(saver, url)


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def official(request, tmp_path):
    with opened(request.param, request, tmp_path) as found:
        yield found


@pytest.fixture
def sqlite(request, tmp_path):
    with opened("sqlite", request, tmp_path) as found:
        yield found
