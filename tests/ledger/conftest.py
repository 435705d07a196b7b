import pytest

from .support import ASYNC, SYNC, Effects


@pytest.fixture
def effects(tmp_path):
    return Effects(tmp_path / "effects.jsonl")


@pytest.fixture(params=[SYNC, ASYNC], ids=["sync", "async"])
def mode(request):
    return request.param


@pytest.fixture
def short_grace(monkeypatch):
    """For tests in which no sibling call is coming."""
    monkeypatch.setattr("repo_checkpointer._ledger.decide.SIBLING_GRACE", 0.01)
