import pytest
from langgraph.checkpoint.conformance import checkpointer_test, validate

from repo_checkpointer import RepoSaver

from .conftest import BACK_ENDS


@pytest.mark.parametrize("back_end", BACK_ENDS)
async def test_all_81_conformance_tests_pass(back_end, new_location):
    @checkpointer_test(name=f"RepoSaver on {back_end}")
    async def fresh_saver():
        async with RepoSaver(new_location(back_end)) as saver:
            yield saver

    results = (await validate(fresh_saver)).results.values()

    assert [failure for result in results for failure in result.failures] == []
    assert sum(result.tests_skipped for result in results) == 0
    assert sum(result.tests_passed for result in results) == 81
