"""Every committed thread is a regression test."""

import pytest
from refunds import graph, saver


@pytest.mark.parametrize("thread_id", sorted(thread.thread_id for thread in saver.threads.list()))
def test_the_graph_does_what_it_did(thread_id):
    result = saver.threads.replay(graph, thread_id)
    assert not result.differences, str(result)
