import pytest

from repo_checkpointer import Ledger
from repo_checkpointer.openai_agents import RepoSession

from .kit import streamed


@pytest.fixture
def ledger(folder):
    return Ledger(folder)


@pytest.fixture
def session(folder):
    return RepoSession("s", folder)


@pytest.fixture(params=["run", "run_streamed"])
def run(request, folder):
    """Runs the session `s`, through a new object each time, as another process would."""
    how = RepoSession.run if request.param == "run" else streamed
    return lambda *args, **options: how(RepoSession("s", folder), *args, **options)
