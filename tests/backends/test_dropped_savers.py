"""A saver needs no `close()`. Idle lock files are not counted here: they are the process's, and few."""

import gc
import os
from contextlib import suppress
from pathlib import Path

import pytest
from langgraph.types import interrupt

from repo_checkpointer import RepoSaver
from tests.internals import open_thread, schedule

from ..support import Order, config, line_graph, put, read_snapshot
from .children import wait_until

pytestmark = pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="it lists descriptors as Linux does")


@pytest.fixture
def location(location, request):
    """All savers of one PostgreSQL database share a pool, which a saver that another test left alive would keep."""
    return request.getfixturevalue("postgres_url") if location.startswith("postgres") else location


@pytest.fixture
def new_descriptors(location):
    """Those of connections. The cycle collector runs only when the test says so."""

    def descriptors():
        found = set()
        for number in os.listdir("/proc/self/fd"):
            with suppress(FileNotFoundError):
                found.add((number, os.readlink(f"/proc/self/fd/{number}")))
        return {(number, target) for number, target in found if "locks/" not in target}

    gc.collect()
    gc.disable()
    before = descriptors()
    yield lambda: descriptors() - before
    gc.enable()
    # The snapshots that are behind would else be written at exit, when the server is gone.
    with RepoSaver(location) as saver:
        saver.get_tuple(config())


def test_a_dropped_saver_frees_its_connections_without_the_collector(location, new_descriptors):
    saver = RepoSaver(location)
    put(saver, {"n": 1})
    with saver.lease("t"):
        put(saver, {"n": 2})
    del saver
    assert new_descriptors() == set()


def test_savers_of_runs_that_stopped_do_not_pile_up_connections(location, new_descriptors):
    endings = [
        (lambda state: None, ["last"]),
        (lambda state: interrupt("?"), []),
        (lambda state: 1 / 0, []),
    ]
    for number, (last, breakpoints) in enumerate(endings * 4):
        nodes = ("first", lambda state: {"amount": 1}), ("last", last)
        with suppress(ZeroDivisionError):
            line_graph(Order, RepoSaver(location), *nodes, interrupt_before=breakpoints).invoke({}, config(number))
    # LangGraph's own cycles still hold every saver.
    assert len(new_descriptors()) <= 4
    gc.collect()
    assert new_descriptors() == set()


def test_the_snapshot_that_a_dropped_saver_left_behind_is_written_all_the_same(folder, monkeypatch):
    monkeypatch.setattr(schedule, "SNAPSHOT_EVERY", 0.3)
    saver = RepoSaver(folder)
    put(saver, {"amount": 1, "branch:to:b": None}, parent=put(saver, {}))
    del saver
    gc.collect()
    wait_until(lambda: read_snapshot(folder)["values"] == {"amount": 1}, 10)


def test_the_timer_takes_no_connection_for_good_for_a_dropped_saver(location, new_descriptors, monkeypatch):
    monkeypatch.setattr(schedule, "SNAPSHOT_EVERY", 0.3)
    saver = RepoSaver(location)
    put(saver, {"amount": 1, "branch:to:b": None}, parent=put(saver, {}))
    thread = open_thread(saver._store, "t")
    del saver
    wait_until(lambda: not thread.is_behind(), 10)
    with thread.log.mutex:  # The timer has it while it writes.
        pass
    wait_until(lambda: not new_descriptors(), 10)


def test_a_ledger_outlives_its_saver_with_the_serializer_that_was_assigned_to_it(location):
    class Reversing:
        def dumps_typed(self, value):
            return "reversed", repr(value).encode()[::-1]

        def loads_typed(self, pair):
            return "read by the serializer"

    saver = RepoSaver(location)
    saver.serde = Reversing()
    pay = saver.ledger.once(lambda: "paid", name="pay", key=lambda: "order-17")
    del saver
    assert (pay(), pay()) == ("paid", "read by the serializer")
