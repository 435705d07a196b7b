import pytest


@pytest.fixture
def saver(file_saver):
    """A replay reads a store as any reader does, so most of these tests need only one back end."""
    return file_saver
