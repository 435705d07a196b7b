import itertools
import os

import pytest
from hypothesis import HealthCheck, settings

from repo_checkpointer import RepoSaver

from . import postgres

BACK_ENDS = ("files", "sqlite", "postgres")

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


@pytest.fixture(scope="session")
def postgres_server():
    """One throwaway server for each test process. A test that stops it must start it again."""
    if not postgres.find_programs():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(postgres.MISSING)
    with postgres.Server() as server:
        yield server


@pytest.fixture
def postgres_url(postgres_server):
    """The plain URL of an empty database, which any client understands."""
    return postgres_server.new_database()


@pytest.fixture
def new_location(request, tmp_path):
    """`new_location(back_end)` gives the location of one more store that does not exist yet."""
    numbers = itertools.count(1)

    def make(back_end):
        if back_end == "postgres":
            return request.getfixturevalue("postgres_server").new_store()
        path = tmp_path / f"store-{next(numbers)}"
        return {"files": str(path), "sqlite": f"sqlite:///{path}.db"}[back_end]

    return make


@pytest.fixture(params=BACK_ENDS)
def location(request, folder, new_location):
    """A new store's location, once for each back end."""
    return str(folder) if request.param == "files" else new_location(request.param)


@pytest.fixture
def saver(location):
    with RepoSaver(location) as saver:
        yield saver
