import pytest


@pytest.fixture(params=["sync", "async"])
def mode(request):
    return request.param
