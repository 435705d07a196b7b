"""The calls of a task share some work, and that never changes what a call does or records."""

import dataclasses
import json
from contextlib import suppress
from types import SimpleNamespace

import pytest
from langgraph.config import get_config

from repo_checkpointer import VersionError
from tests.internals import call_keys, compat, digest

from ..support import Order, config, line_graph
from .support import SYNC, Fails, refund_function


def test_each_attempt_at_a_task_is_checked_once_for_langgraphs_private_names(file_saver, effects, monkeypatch):
    checked, fails = [], Fails()
    monkeypatch.setattr(compat, "check_task", lambda task: checked.append(compat.execution_of(task).node_attempt))
    refund = file_saver.ledger.once(refund_function(effects))

    async def pay(state):
        for amount in range(3):
            refund(amount)
        fails()

    SYNC.retrying(file_saver, pay).invoke({}, config())
    assert checked == [1, 2]
    assert effects.all == [0, 1, 2]


def test_a_task_that_failed_that_check_is_refused_at_its_next_call_too(file_saver, effects, monkeypatch):
    monkeypatch.setitem(compat.COUNTERS, "interrupts", "a_name_that_has_gone")
    refund = file_saver.ledger.once(refund_function(effects))

    async def pay(state):
        with suppress(VersionError):
            refund(1)
        refund(2)

    with pytest.raises(VersionError):
        SYNC.graph(file_saver, pay).invoke({}, config())
    assert effects.all == []
    assert file_saver.ledger.calls() == []


def test_a_later_call_of_a_task_hashes_its_key_once_and_its_place_not_again(file_saver, effects, monkeypatch):
    hashed, key_hash = [], call_keys.key_hash
    refund = file_saver.ledger.once(refund_function(effects))

    async def pay(state):
        refund(1)
        monkeypatch.setattr(call_keys, "key_hash", lambda *parts: hashed.append(parts[0]) or key_hash(*parts))
        refund(2)

    SYNC.graph(file_saver, pay).invoke({}, config())
    assert hashed == ["task"]


def test_each_task_records_its_own_place_path_and_scope(file_saver, folder, effects):
    refund = file_saver.ledger.once(refund_function(effects))

    async def first(state):
        refund(5)

    async def second(state):
        refund(5)

    def hashed(*parts):
        return digest(json.dumps(parts, separators=(",", ":")).encode(), 32)

    graph = SYNC.graph(file_saver, first, second)
    graph.invoke({}, config())
    graph.invoke({}, config())
    lines = map(json.loads, (folder / "threads/t/pending_calls.jsonl").read_bytes().splitlines())
    done = [line for line in lines if line["status"] == "done"]
    for node, line in zip(["first", "second"] * 2, done, strict=True):
        ns = f"{node}:{line['task']}"
        assert line["path"] == hashed("path", node)[:16]
        assert line["scope"] == hashed("scope", [ns, None], None)
        assert [visit["place"] for visit in line["visits"]] == [hashed("place", ns)]


def test_a_changed_langgraph_is_named_before_anything_rests_on_it(file_saver):
    send = file_saver.ledger.once(lambda order: order, name="send")

    def node(state):
        configurable = get_config()["configurable"]
        runtime = configurable["__pregel_runtime"]
        info = SimpleNamespace(checkpoint_ns=runtime.execution_info.checkpoint_ns, node_attempt=1)
        configurable["__pregel_runtime"] = dataclasses.replace(runtime, execution_info=info)
        send(1)

    with pytest.raises(VersionError):
        line_graph(Order, file_saver, node).invoke({}, config())
