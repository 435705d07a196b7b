import pytest


@pytest.fixture
def effects(tmp_path):
    return tmp_path / "effects.txt"
