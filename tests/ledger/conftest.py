import pytest

from .support import ASYNC, SYNC, Effects


@pytest.fixture
def effects(tmp_path):
    return Effects(tmp_path / "effects.jsonl")


@pytest.fixture(params=[SYNC, ASYNC], ids=["sync", "async"])
def mode(request):
    return request.param
