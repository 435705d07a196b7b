from contextlib import ExitStack, closing

import pytest

from tests.internals import open_storage


@pytest.fixture
def opened():
    """`open_storage`, but closed after the test."""
    with ExitStack() as stack:
        yield lambda location: stack.enter_context(closing(open_storage(location)))


@pytest.fixture
def storage(location, opened):
    return opened(location)


@pytest.fixture
def other(location, opened):
    """The same store, as another program has it."""
    return opened(location)


@pytest.fixture
def server(postgres_server):
    """The server, for a test that may leave it stopped."""
    yield postgres_server
    postgres_server.start()
