"""Threads that format 1 wrote replay as they are, and once this release has resumed them."""

import shutil

import pytest
from langgraph.types import Command

from repo_checkpointer import RepoSaver
from tests.formats.paused_runs import STATEMENT, Notes, Shop
from tests.formats.test_paused_runs import SAMPLES
from tests.support import config, files_in

GRAPHS = {
    "twice": Shop.pays_twice,
    "subgraph": Shop.subgraph,
    "fan-out": Shop.fan_out,
    "workflow": Shop.workflow,
    "asks-first": Shop.asks_first,
    "agent": Shop.agent,
    "business-key": lambda shop: shop.asks_after(shop.refund),
    "artifact": lambda shop: shop.asks_after(shop.returning(STATEMENT)),
    "delta": lambda shop: shop.asks_after(shop.pay, Notes),
    "killed-after-call": lambda shop: shop.stops_after(shop.pay),
    "settled": lambda shop: shop.stops_after(shop.pay),
}


@pytest.mark.parametrize("thread_id", GRAPHS)
def test_it_replays(folder, thread_id):
    shutil.copytree(SAMPLES / "files", folder)
    saver, before = RepoSaver(folder), files_in(folder)
    shop = Shop(saver)
    graph = GRAPHS[thread_id](shop)

    assert saver.threads.replay(graph, thread_id).differences == []
    assert files_in(folder) == before
    answers = {question.id: "yes" for question in graph.get_state(config(thread_id)).interrupts}
    graph.invoke(Command(resume=answers) if answers else None, config(thread_id))

    result = saver.threads.replay(graph, thread_id)
    assert (result.differences, shop.effects) == ([], [])
    assert result.steps
