import os

import pytest
from hypothesis import HealthCheck, settings

from repo_checkpointer import RepoSaver

os.environ["LANGSMITH_TRACING"] = "false"
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def folder(tmp_path):
    """Where a store of files goes."""
    return tmp_path / ".checkpoints"


@pytest.fixture
def file_saver(folder):
    with RepoSaver(folder) as saver:
        yield saver


@pytest.fixture(params=["files"])
def location(request, folder):
    """A new store's location, once for each back end."""
    return str(folder)


@pytest.fixture
def saver(location):
    with RepoSaver(location) as saver:
        yield saver
