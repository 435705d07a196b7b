"""Changes that are easy to overlook are differences, under the right path, and unchanged code has none."""

import asyncio
import hashlib
import secrets
import time
from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import StrEnum
from pathlib import Path
from typing import Annotated, TypedDict
from uuid import uuid4

import pytest
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import tool
from langgraph.channels import DeltaChannel
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, Overwrite, RetryPolicy, Send, interrupt

from repo_checkpointer import RepoSaver, UsageError
from repo_checkpointer._codec.decode import Decoder
from tests.replay.kit import ask, chain, differences, first, look_up, refund_tool
from tests.replay.test_agents import REFUND, deep_agent, delegate
from tests.replay.test_graphs import Order, payer
from tests.replay.test_recorder import Label, Reversing, recorded
from tests.support import config, line_graph, log_path

ACCOUNTS = ["11111111-1111-4111-8111-11111111111a", "22222222-2222-4222-8222-22222222222b"]


def writing(saver, make):
    return chain(Order, saver, node=lambda state: {"data": make()})


async def test_an_id_that_the_code_chose_is_not_new(saver):
    def workflow(pick):
        @entrypoint(checkpointer=saver)
        def run(_):
            accounts = task(lambda: ACCOUNTS, name="accounts")().result()
            return [str(uuid4()), payer(saver.ledger)(accounts[pick])]

        return run

    await workflow(0).ainvoke(1, config())

    assert (await saver.threads.areplay(workflow(0), "t")).differences == []
    [found] = (await saver.threads.areplay(workflow(1), "t")).differences
    assert (found.path, found.recorded, found.happened) == ("calls.pay.amount", *ACCOUNTS)


@pytest.mark.parametrize(
    ("old", "new", "path"),
    [
        (*ACCOUNTS, "values.data"),
        (*({"doc_id": hashlib.sha256(text).hexdigest()} for text in (b"a", b"b")), "values.data.doc_id"),
        ({"type": "tool", "id": "hammer"}, {"type": "tool", "id": "saw"}, "values.data.id"),
        ({"price": Decimal(5)}, {"price": "5"}, "values.data.price"),
        (Label(name="a"), {"name": "a"}, "values.data"),
    ],
)
def test_a_value_that_looks_the_same_is_a_difference(saver, old, new, path):
    writing(saver, lambda: old).invoke({}, config())

    assert differences(saver, writing(saver, lambda: old)) == []
    assert first(saver, writing(saver, lambda: new))[1] == path


class Colour(StrEnum):
    RED = "red"


@dataclass
class Ticket:
    id: object
    reply: object


@pytest.mark.parametrize("options", [{}, {"serde": Reversing()}])
def test_unchanged_values_of_many_classes_are_no_difference(folder, options):
    def values():
        ticket = Ticket(uuid4(), AIMessage("Hi", id=str(uuid4())))
        collections = [(1, 2), {3}, frozenset([4]), deque([5]), Counter("a"), defaultdict(list, a=[1]), {1: 2}]
        texts = [f"Ticket {secrets.token_hex(6)}", f"report-{int(time.time())}.pdf", b"x", Path("a"), Colour.RED]
        return [ticket, collections, texts, Label(name="a"), Document("a"), date(2020, 1, 1), float("nan"), 1e300]

    saver = RepoSaver(folder, **options)
    graph = chain(Order, saver, one=lambda s: {"log": values()}, two=lambda s: {"log": Overwrite([*s["log"], 1])})
    graph.invoke({}, config())

    assert differences(saver, graph) == []


def test_a_long_wait_for_an_answer_hides_no_moved_deadline(saver):
    def graph(seconds):
        def approve(state):
            interrupt(f"Asked at {datetime.now(UTC).isoformat()}")
            return {"data": datetime.now(UTC) + timedelta(seconds=seconds)}

        return chain(Order, saver, approve=approve)

    graph(60).invoke({}, config())
    time.sleep(3.6)
    graph(60).invoke(Command(resume="yes"), config())

    assert differences(saver, graph(60)) == []
    assert first(saver, graph(61.8))[:2] == ("approve", "values.data")


def test_a_message_that_no_longer_replaces_an_earlier_one_is_a_difference(saver):
    def graph(text="[redacted]", replaces=True):
        def redact(state):
            return {"messages": [HumanMessage(text, id=state["messages"][0].id if replaces else None)]}

        return chain(MessagesState, saver, redact=redact)

    graph().invoke(ask(), config())

    assert differences(saver, graph()) == []
    assert first(saver, graph(replaces=False)) == ("redact", "values.messages[0].replaces", 0, None)
    assert first(saver, graph("***"))[1] == "values.messages[0].content"


def test_messages_that_get_their_ids_when_they_are_written_again_are_no_difference(saver):
    graph = deep_agent(saver)
    graph.invoke(ask(delegate(REFUND)), config())
    graph.invoke(ask(), config())  # The call that was left open is patched, by writing all messages again.

    assert differences(saver, graph) == []


def test_a_path_counts_the_items_of_parallel_tasks(saver):
    def graph(factor):
        builder = StateGraph(Order).add_node("work", lambda item: {"log": [item * factor]})
        builder.add_conditional_edges(START, lambda state: [Send("work", item) for item in (0, 0, 1)])
        return builder.compile(checkpointer=saver)

    graph(1).invoke({"log": ["input"]}, config())

    assert first(saver, graph(2)) == ("work", "values.log[3]", 1, 2)
    assert differences(saver, graph(2), ignore=["values.log[3]"]) == []


def test_the_changed_reducer_of_a_delta_channel_shows_at_a_snapshot(saver):
    def graph(reducer):
        state = TypedDict("State", {"log": Annotated[list, DeltaChannel(reducer, snapshot_frequency=2)]})  # noqa: UP013
        return chain(state, saver, one=lambda s: {"log": [1]}, two=lambda s: {"log": [2]})

    adding = graph(lambda held, writes: [*held, *(item for write in writes for item in write)])
    adding.invoke({}, config())

    assert differences(saver, adding) == []
    assert first(saver, graph(lambda held, writes: writes[-1])) == ("two", "values.log[0]", 1, 2)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("stops", [{"interrupt_before": ["pay"]}, {"interrupt_after": "*"}], ids=list)
def test_a_breakpoint_that_only_the_run_was_given_is_no_difference(file_saver, folder, stops, is_async):
    graph = line_graph(Order, file_saver, ("price", lambda state: {"amount": 5}), ("pay", lambda state: {"paid": [5]}))
    for given in ({"amount": 0}, None):
        asyncio.run(graph.ainvoke(given, config(), **stops)) if is_async else graph.invoke(given, config(), **stops)
    assert '"breakpoint"' in log_path(folder).read_text()
    assert differences(file_saver, graph) == []


def test_a_breakpoint_that_is_gone_is_a_difference(saver):
    def graph(**compiled):
        return chain(Order, saver, compiled, price=lambda state: None, pay=lambda state: None)

    for given in ({}, None):
        graph(interrupt_before=["pay"]).invoke(given, config())
        assert first(saver, graph()) == ("pay", "status", "it paused", "it went on")

    assert differences(saver, graph(interrupt_after=["price"])) == differences(saver, graph(), ignore="status") == []


def test_a_guarded_call_stays_on_its_side_of_a_question(saver):
    def graph(*actions):
        pay = payer(saver.ledger)

        def node(state):
            for action in actions:
                pay(1) if action == "pay" else interrupt("OK?")

        return chain(Order, saver, node=node)

    graph("ask", "pay").invoke({}, config())
    graph("ask", "pay").invoke(Command(resume="yes"), config())
    graph("pay", "ask").invoke({}, config("waiting"))

    assert differences(saver, graph("ask", "pay")) == differences(saver, graph("pay", "ask"), "waiting") == []
    assert first(saver, graph("pay", "ask")) == ("node", "calls.pay", "after the answer", "before the question")
    assert first(saver, graph("ask", "pay"), "waiting") == ("node", "calls.pay", "before the question", None)


@pytest.mark.parametrize(
    ("dropped", "path"),
    [
        ("pay", "calls.pay"),
        ("ask", "question"),
        ("tool", "request"),
        ("guarded tool", "calls.refund"),
        ("subgraph", "next"),
    ],
)
def test_what_a_node_does_beside_its_tools_cannot_be_dropped_unseen(saver, dropped, path):
    pay, refund = payer(saver.ledger), refund_tool(saver.ledger)
    inner = chain(Order, step=lambda state: None)

    @tool
    def settle() -> str:
        """Make a guarded call and run a graph, neither of which happens in a replay."""
        inner.invoke({})
        return pay(2)

    actions = {
        "tool": lambda: look_up.invoke({"order": "1"}),
        "first refund": lambda: refund.invoke({"order": "2", "amount": 2}),
        "guarded tool": lambda: refund.invoke({"order": "1", "amount": 1}),
        "subgraph": lambda: inner.invoke({}),
        "pay": lambda: pay(1),
        "wait": lambda: time.sleep(0.002),
        "settle": lambda: settle.invoke({}),
        "ask": lambda: interrupt("OK?"),
    }

    def graph(without=None):
        def node(state):
            for name in [name for name in actions if name != without]:
                actions[name]()

        return recorded(saver, chain(Order, saver, node=node))

    graph().invoke({}, config())
    graph().invoke(Command(resume="yes"), config())

    assert differences(saver, graph()) == []
    assert first(saver, graph(dropped))[:2] == ("node", path)


def test_the_subgraph_of_an_attempt_that_was_retried_is_not_missed(saver):
    inner, outages = chain(Order, step=lambda state: None), [ConnectionError()]

    def node(state):
        inner.invoke({})
        if outages:
            raise outages.pop()

    builder = StateGraph(Order).add_node(node, retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    graph = builder.add_edge(START, "node").compile(checkpointer=saver)
    graph.invoke({}, config())

    assert differences(saver, graph) == []


def test_ignore_hides_no_field_that_is_named_like_another_path(saver):
    state = TypedDict("State", {"request": int, "next": int})  # noqa: UP013
    chain(state, saver, node=lambda s: {"request": 1, "next": 1}).invoke({}, config())
    changed = chain(state, node=lambda s: {"request": 2, "next": 2})

    assert [found.path for found in differences(saver, changed, ignore=["request", "values.next"])] == [
        "values.request"
    ]
    with pytest.raises(UsageError, match=r"values\.next"):
        differences(saver, changed, ignore=["next"])


def test_a_step_decodes_only_the_messages_that_it_added(saver, monkeypatch):
    def say(state):
        return Command(update={"messages": [AIMessage("Hi")]}, goto="say" if len(state["messages"]) < 60 else ())

    graph = chain(MessagesState, saver, say=say)
    graph.invoke(ask(), config())
    decoded, decode = [], Decoder._message
    monkeypatch.setattr(Decoder, "_message", lambda *args: decoded.append(1) or decode(*args))

    assert differences(saver, graph) == []
    assert 60 <= len(decoded) < 6 * 60


def test_ignoring_the_status_passes_a_breakpoint_that_the_run_had_switched_off(saver):
    graph = chain(Order, saver, {"interrupt_before": ["pay"]}, price=lambda state: None, pay=lambda state: None)
    graph.invoke({}, config(), interrupt_before=["price"])
    graph.invoke(None, config(), interrupt_before=["price"])

    result = saver.threads.replay(graph, "t", ignore="status")
    assert (result.differences, result.steps) == ([], 3)


def test_a_short_id_without_a_letter_is_new_unless_it_is_constant(saver):
    def graph(make):
        return chain(Order, saver, node=lambda state: {"log": [make()]})

    ids = iter(["29536910", "94992674", "04249368"])
    graph(lambda: next(ids)).invoke({}, config())

    assert differences(saver, graph(lambda: next(ids))) == []
    assert first(saver, graph(lambda: "10000000"))[1] == "values.log[0]"


@pytest.mark.parametrize("form", ["%Y%m%d_%H%M%S.pdf", "%Y%m%d%H%M%S", "%Y-%m-%d %H:%M:%S"])
def test_a_local_time_may_be_that_of_another_zone_but_not_of_another_day(saver, form):
    def graph(now):
        return chain(Order, saver, node=lambda state: {"log": [now().strftime(form)]})

    for hours, is_same in ((9, True), (24, False)):
        graph(lambda hours=hours: datetime.now(UTC) + timedelta(hours=hours)).invoke({}, config(str(hours)))
        assert (differences(saver, graph(datetime.now), str(hours)) == []) == is_same
