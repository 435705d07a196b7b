import pytest

from repo_checkpointer import RepoSaver
from tests.cli import stories


@pytest.fixture(scope="package")
def gallery(tmp_path_factory):
    """A store of files with a thread in each state. Tests only read it."""
    folder = tmp_path_factory.mktemp("gallery") / ".checkpoints"
    with RepoSaver(folder) as saver:
        stories.tell_all(saver)
    return folder


@pytest.fixture(scope="package")
def hostile(tmp_path_factory):
    """A store with hostile text in every place that a user's text can reach."""
    folder = tmp_path_factory.mktemp("hostile") / ".checkpoints"
    with RepoSaver(folder) as saver:
        stories.hostile(saver)
    return folder
