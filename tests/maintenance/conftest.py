import os
from contextlib import closing

import pytest

from tests.internals import Retention, Store
from tests.support import git


@pytest.fixture
def repo(tmp_path, monkeypatch):
    """A git repository around the `folder` fixture, with none of the developer's settings."""
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_EDITOR", "true")
    git(tmp_path, "init")
    return tmp_path


@pytest.fixture
def retention(location):
    with closing(Store(location)) as store:
        yield Retention(store)
