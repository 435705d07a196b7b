"""Whatever happened to a thread, unchanged code replays it, and a change is caught."""

import asyncio
import operator
import random
import time
from datetime import UTC, datetime, timedelta
from typing import Annotated, TypedDict
from uuid import uuid4

import pytest
from langchain_core.messages import AIMessage, RemoveMessage
from langgraph.cache.memory import InMemoryCache
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import CachePolicy, Command, RetryPolicy, Send, interrupt

from repo_checkpointer import Ledger, Migrations, RepoSaver
from tests.replay.kit import REAL, ask, chain, differences, first, obeying
from tests.support import config, edit_snapshot


class Order(TypedDict, total=False):
    amount: int
    data: object
    extra: object
    log: Annotated[list[object], operator.add]


def payer(ledger, **options):
    @ledger.once(name="pay", **options)
    def pay(amount):
        REAL.append("pay")
        return f"receipt {len(REAL)}"

    return pay


def refunds(saver, fee=0, question="Pay {amount}?", **compiled):
    pay = payer(saver.ledger)
    return chain(
        Order,
        saver,
        compiled,
        price=lambda state: {"amount": state["amount"] * 2},
        approve=lambda state: {"log": [interrupt(question.format(**state))]},
        pay=lambda state: {"log": [pay(state["amount"] + fee)]},
    )


def as_asked(graph, folder):
    graph.invoke(Command(resume="yes"), config())


def updated(graph, folder):
    graph.update_state(config(), {"amount": 7})
    graph.invoke(None, config())
    graph.invoke(Command(resume="yes"), config())


def given_by_a_person(graph, folder):
    graph.update_state(config(), {"log": ["by hand"]}, as_node="approve")
    graph.invoke(None, config())


def edited(graph, folder):
    edit_snapshot(folder, amount=7)
    graph.invoke(Command(resume="yes"), config())


def commanded(graph, folder):
    graph.invoke(Command(resume="yes", update={"amount": 7}), config())


def sent_on(graph, folder):
    graph.invoke(Command(resume="yes"), config())
    graph.invoke(Command(goto="price", update={"amount": 1}), config())


def forked(graph, folder):
    paused = graph.get_state(config()).config
    graph.invoke(Command(resume="yes"), config())
    graph.invoke(None, paused)
    graph.invoke(Command(resume="yes"), config())


def forked_with_an_update(graph, folder):
    paused = graph.get_state(config()).config
    graph.invoke(Command(resume="yes"), config())
    graph.invoke(None, graph.update_state(paused, {"log": ["other"]}, as_node="approve"))


def copied(graph, folder):
    graph.update_state(config(), None, as_node="__copy__")
    graph.invoke(Command(resume="yes"), config())


def started_over(graph, folder):
    graph.invoke({"amount": 1}, config())
    graph.invoke(Command(resume="yes"), config())


STORIES = [
    *(as_asked, updated, given_by_a_person, edited, commanded, sent_on),
    *(forked, forked_with_an_update, copied, started_over),
]


@pytest.mark.parametrize("story", STORIES)
def test_what_people_did_to_a_thread_is_replayed(saver, folder, story):
    graph = refunds(saver)
    graph.invoke({"amount": 20}, config())
    story(graph, folder)

    assert differences(saver, graph) == []
    paid = saver.ledger.calls("t")[0].args["amount"]
    assert first(saver, refunds(saver, fee=1)) == ("pay", "calls.pay.amount", paid, paid + 1)
    assert first(saver, refunds(saver, question="OK?")) == ("approve", "question", "Pay 40?", "OK?")


def test_an_old_question_that_got_a_second_answer_replays_both(saver):
    def graph(mark=""):
        return chain(
            Order, saver, ask=lambda state: {"data": interrupt("?")}, echo=lambda s: {"log": [s["data"] + mark]}
        )

    graph().invoke({}, config())
    paused = graph().get_state(config()).config
    graph().invoke(Command(resume="yes"), config())
    graph().invoke(Command(resume="no"), paused)

    assert differences(saver, graph()) == []
    assert first(saver, graph("!")) == ("echo", "values.log[0]", "yes", "yes!")


def test_breakpoints_replay_and_a_new_one_is_a_difference(saver):
    stopping = refunds(saver, interrupt_before=["pay"], interrupt_after=["price"])
    stopping.invoke({"amount": 20}, config())
    for given in (None, Command(resume="yes"), None):
        assert differences(saver, stopping) == []
        stopping.invoke(given, config())

    assert differences(saver, stopping) == []
    stricter = refunds(saver, interrupt_before=["price"])
    assert first(saver, stricter) == ("price", "status", "it went on", "it paused")


def test_a_failed_run_replays_before_and_after_it_is_resumed(saver):
    pay, outage = payer(saver.ledger), [True]

    def node(state):
        receipt = pay(1)
        if outage:
            raise ConnectionError
        return {"log": [receipt]}

    graph = chain(Order, saver, first=lambda state: {"amount": 1}, node=node)
    with pytest.raises(ConnectionError):
        graph.invoke({}, config())
    assert differences(saver, graph) == []
    outage.clear()
    graph.update_state(config(), {"amount": 2}, as_node="first")
    graph.invoke(None, config())

    assert differences(saver, graph) == []
    outage.append(True)
    assert first(saver, graph) == ("node", "error", None, "ConnectionError()")


class Declined(Exception):
    pass


def test_a_guarded_call_fails_as_it_did_for_the_code_that_handled_it(saver):
    @saver.ledger.once(retry_on=Declined)
    def charge(card):
        REAL.append("charge")
        raise Declined("no funds")

    def careful(state):
        try:
            return {"log": [charge("a")]}
        except Declined as error:
            return {"log": [str(error)]}

    builder = StateGraph(Order).add_node(careful).add_edge(START, "careful").add_edge("careful", "bold")
    builder.add_node("bold", lambda state: charge("b"), error_handler=lambda state: {"log": ["handled"]})
    graph = builder.compile(checkpointer=saver)
    assert graph.invoke({}, config())["log"] == ["no funds", "handled"]

    assert differences(saver, graph) == []


def test_a_guarded_call_more_or_less_is_a_difference(saver):
    def graph(times):
        pay = payer(saver.ledger)

        def node(state):
            for _ in range(times):
                pay(5)

        builder = StateGraph(Order).add_node("pay", node, retry_policy=RetryPolicy(retry_on=Exception))
        return builder.add_edge(START, "pay").compile(checkpointer=saver)

    graph(1).invoke({}, config())

    assert first(saver, graph(2)) == ("pay", "calls.pay", None, {"amount": 5})
    assert first(saver, graph(0)) == ("pay", "calls.pay", "pay(amount=5)", None)


@pytest.mark.parametrize("is_standalone", [False, True])
def test_a_business_key_is_answered_from_whichever_thread_used_it(saver, tmp_path, is_standalone):
    pay = payer(Ledger(tmp_path / "ledger") if is_standalone else saver.ledger, key=lambda amount: amount)

    def graph(fee=0):
        return chain(Order, saver, pay=lambda state: {"log": [pay(state["amount"] + fee)]})

    for thread_id in ("first", "t"):
        graph().invoke({"amount": 5}, config(thread_id))

    assert differences(saver, graph(), "first") == differences(saver, graph()) == []
    assert first(saver, graph(fee=1)) == ("pay", "calls.pay", None, {"amount": 6})


@pytest.mark.parametrize("memory", [None, True, False])
def test_questions_in_a_subgraph_replay(saver, memory):
    def graph(second="Sure?"):
        inner = chain(
            Order, memory, one=lambda s: {"amount": 1}, ask=lambda s: {"log": [interrupt("Go?"), interrupt(second)]}
        )
        return chain(Order, saver, inner=inner)

    for _ in range(2):
        graph().invoke({}, config())
        for answer in ("a", "b") if memory is not False else ("a",):
            assert differences(saver, graph()) == []
            graph().invoke(Command(resume=answer), config())

    assert differences(saver, graph()) == []
    if memory is not False:
        assert first(saver, graph("Really?")) == ("inner|ask", "question", "Sure?", "Really?")


def test_an_update_inside_a_subgraph_replays(saver):
    inner = chain(
        Order, None, {"interrupt_before": ["two"]}, one=lambda s: {"amount": 1}, two=lambda s: {"log": [s["amount"]]}
    )
    graph = chain(Order, saver, inner=inner)
    for thread_id in ("plain", "t"):
        graph.invoke({}, config(thread_id))
    graph.update_state(graph.get_state(config(), subgraphs=True).tasks[0].state.config, {"amount": 9})

    assert [graph.invoke(None, config(thread_id))["log"] for thread_id in ("plain", "t")] == [[1], [9]]
    assert differences(saver, graph) == differences(saver, graph, "plain") == []


def test_sends_with_parallel_questions_and_models_replay(saver):
    def graph(items=(1, 2, 3)):
        def work(item):
            return {"messages": [obeying().invoke(f"{interrupt(item)}")]}

        builder = StateGraph(MessagesState).add_node("work", work)
        builder.add_conditional_edges(START, lambda state: [Send("work", item) for item in items])
        return builder.compile(checkpointer=saver)

    one, *others = graph().invoke(ask(), config())["__interrupt__"]
    graph().invoke(Command(resume={one.id: "a"}), config())
    assert differences(saver, graph()) == []
    graph().invoke(Command(resume={question.id: "b" for question in others}), config())

    assert differences(saver, graph()) == []
    assert first(saver, graph((1, 2, 4))) == ("__start__", "sends[2].arg", 3, 4)
    assert first(saver, graph((1, 2))) == ("__start__", "next", ["work"] * 3, ["work"] * 2)


def test_the_functional_api_replays(saver):
    def workflow(factor=2, audits=True):
        pay = task(payer(saver.ledger))

        @task
        def draft(topic):
            return obeying().invoke(topic)

        @task
        def scale(number):
            return number * factor

        @entrypoint(checkpointer=saver)
        def run(amount, *, previous=None):
            drafts = [draft(topic) for topic in "ab"]
            total = scale(amount + (previous or 0)).result()
            answer = interrupt([reply.result().text for reply in drafts])
            receipt = pay(total).result()
            if audits:
                scale(0).result()
            return entrypoint.final(value=[answer, receipt], save=total)

        return run

    for _ in range(2):
        workflow().invoke(5, config())
        assert differences(saver, workflow()) == []
        workflow().invoke(Command(resume="yes"), config())

    assert differences(saver, workflow()) == []
    assert first(saver, workflow(factor=3)) == ("run|scale", "result", 10, 15)
    assert first(saver, workflow(audits=False))[:2] == ("run", "next")


def test_a_task_that_failed_does_not_run_again_and_a_subgraph_keeps_its_memory(saver):
    inner = chain(Order, True, count=lambda state: {"log": [len(state["log"])]})

    @task
    def send():
        REAL.append("I/O")
        raise Declined("closed")

    @entrypoint(checkpointer=saver)
    def run(is_careful):
        counted = inner.invoke({"log": ["turn"]})
        try:
            send().result()
        except Declined as error:
            if not is_careful:
                raise
            return [counted, str(error)]

    run.invoke(True, config())
    assert run.invoke(True, config()) == [{"log": ["turn", 1, "turn", 3]}, "closed"]
    with pytest.raises(Declined):
        run.invoke(False, config())

    assert differences(saver, run) == []


def test_identical_calls_side_by_side_each_get_their_own_result(saver):
    pay = payer(saver.ledger)
    builder = StateGraph(Order).add_node("pay", lambda amount: {"log": [pay(amount)]})
    builder.add_conditional_edges(START, lambda state: [Send("pay", 1)] * 4)
    graph = chain(Order, saver, inner=builder.compile())

    assert len(set(graph.invoke({}, config())["log"])) == 4
    assert differences(saver, graph) == []


def test_a_transcript_channel_replays(saver):
    transcript = pytest.importorskip("langgraph.channels.transcript")
    state = TypedDict("State", {"messages": Annotated[list, transcript.TranscriptChannel(list)]})  # noqa: UP013

    def graph(mark=""):
        def count(state):
            return {"messages": [AIMessage(f"{interrupt('?')} {len(state['messages'])}{mark}")]}

        return chain(state, saver, talk=lambda state: {"messages": [obeying().invoke("Hi")]}, count=count)

    for _ in range(2):
        graph().invoke({"messages": [AIMessage("Hi")]}, config())
        graph().invoke(Command(resume="yes"), config())

    assert differences(saver, graph()) == []
    assert first(saver, graph("!"))[2:] == ("yes 2", "yes 2!")


def test_new_ids_and_times_are_no_difference_but_other_ones_are(saver, monkeypatch):
    def graph(days=30, pick=0):
        def stamp(state):
            now = datetime.now(UTC)
            times = [now, f"At {datetime.now().isoformat()}.", time.time(), time.time_ns(), now.date()]
            made = {"ids": [uuid4(), str(uuid4())], uuid4().hex: times, "ticket_id": f"T-{uuid4().hex[:12]}"}
            return {"data": made, "extra": now + timedelta(days=days)}

        pay = payer(saver.ledger)
        return chain(Order, saver, stamp=stamp, pay=lambda state: {"log": [pay(str(state["data"]["ids"][pick]))]})

    graph().invoke({}, config())
    time.sleep(1.1)

    assert differences(saver, graph()) == []
    assert first(saver, graph(days=14))[:2] == ("stamp", "values.extra")
    assert first(saver, graph(pick=1))[:2] == ("pay", "calls.pay.amount")


def test_messages_that_are_removed_by_their_new_ids_replay(saver):
    def graph(index):
        trim = lambda state: {"messages": [RemoveMessage(state["messages"][index].id)]}  # noqa: E731
        return chain(MessagesState, saver, say=lambda s: {"messages": [AIMessage("a"), ("ai", "b")]}, trim=trim)

    graph(1).invoke(ask(), config())

    assert differences(saver, graph(1)) == []
    assert first(saver, graph(2))[0] == "trim"


def test_ignored_paths_may_differ_and_a_new_field_lasts_through_a_pause(saver):
    def graph(is_new):
        def roll(state):
            return {"log": [{"roll": random.random(), "kept": 1}]} | ({"extra": "new"} if is_new else {})

        def confirm(state):
            return {"data": interrupt("?"), "amount": len(state["extra"]) if is_new else 3}

        return chain(Order, saver, roll=roll, confirm=confirm)

    graph(False).invoke({"log": [0]}, config())
    graph(False).invoke(Command(resume="yes"), config())

    assert [found.path for found in differences(saver, graph(True))] == ["values.log[1].roll", "values.extra"]
    assert differences(saver, graph(True), ignore=["values.log[*].roll", "extra"]) == []
    assert first(saver, graph(False), ignore="values.log[1].ro")[1] == "values.log[1].roll"


def test_a_changed_reducer_and_a_stricter_schema_are_caught(saver, folder):
    class Newest(TypedDict):
        log: Annotated[list[object], lambda old, new: new + old]

    node = lambda state: {"log": [2]}  # noqa: E731
    chain(Order, saver, node=node).invoke({"log": [1]}, config())

    assert first(saver, chain(Newest, node=node)) == ("node", "values.log[0]", 1, 2)
    strict = RepoSaver(folder, state_schema={"properties": {"log": {"maxItems": 1}}})
    assert first(strict, chain(Order, node=node))[:2] == ("node", "error")


def test_a_renamed_node_is_caught_also_where_a_person_sent_the_thread(saver):
    old = chain(Order, saver, one=lambda state: None, two=lambda state: None)
    old.invoke({}, config())
    old.update_state(config("updated"), {"amount": 1}, as_node="one")
    new = chain(Order, one=lambda state: None, second=lambda state: None)

    assert first(saver, new) == ("one", "next", ["two"], ["second"])
    assert first(saver, new, "updated") == ("two", "next", ["two"], [])


def test_the_recorded_config_is_given_back_with_what_it_lacks(saver):
    def node(state, config, runtime: Runtime[dict]):
        given = config["configurable"]
        return {"log": [given["user"], len(given["api_key"]), runtime.context["rate"]]}

    graph = chain(Order, saver, node=node)
    for user in ("ann", "bob"):
        graph.invoke({}, config(user=user, api_key="four"), context={"rate": 2})

    assert first(saver, graph) == ("node", "error", None, "KeyError('api_key')")
    assert differences(saver, graph, config={"configurable": {"api_key": "test"}}, context={"rate": 2}) == []


def test_a_cached_node_runs_and_its_cache_is_left_alone(saver):
    cache = InMemoryCache()

    def graph(amount):
        builder = StateGraph(Order).add_node("node", lambda state: {"amount": amount}, cache_policy=CachePolicy())
        return builder.add_edge(START, "node").compile(checkpointer=saver, cache=cache)

    graph(1).invoke({}, config())

    assert first(saver, graph(2)) == ("node", "values.amount", 1, 2)
    assert graph(2).invoke({}, config("other"))["amount"] == 1


def test_old_state_is_migrated_before_it_is_compared(saver, folder):
    chain(Order, saver, node=lambda state: {"data": state["amount"]}).invoke({"amount": 1}, config())
    migrations = Migrations()
    migrations.up(2)(lambda state: {"extra" if key == "data" else key: value for key, value in state.items()})
    renamed = chain(Order, node=lambda state: {"extra": state["amount"]})

    assert differences(RepoSaver(folder, migrations=migrations), renamed) == []
    assert first(saver, renamed) == ("node", "values.data", 1, None)


def test_an_async_graph_replays_from_sync_code(saver):
    @saver.ledger.once
    async def send(text):
        REAL.append("send")
        return len(REAL)

    async def talk(state):
        chunks = [chunk async for chunk in obeying().astream(state["messages"])]
        reply = sum(chunks[1:], chunks[0])
        return {"messages": [reply, AIMessage(str(await send(reply.text)))]}

    graph = chain(MessagesState, saver, talk=talk)
    asyncio.run(graph.ainvoke(ask(), config()))

    assert differences(saver, graph) == []
