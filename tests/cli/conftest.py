import pytest

from repo_checkpointer import RepoSaver
from tests.cli import stories


@pytest.fixture(autouse=True)
def no_forced_colour(monkeypatch):
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)


def store_of(story, factory):
    with RepoSaver(folder := factory.mktemp(story.__name__) / ".checkpoints") as saver:
        story(saver)
    return folder


@pytest.fixture(scope="package")
def gallery(tmp_path_factory):
    """A store of files with a thread in each state. Tests only read it."""
    return store_of(stories.tell_all, tmp_path_factory)


@pytest.fixture(scope="package")
def hostile(tmp_path_factory):
    """A store with hostile text in every place that a user's text can reach."""
    return store_of(stories.hostile, tmp_path_factory)
