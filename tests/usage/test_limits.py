"""Once a limit is reached nothing starts, and a higher one lets the run go on where it stood."""

import asyncio
import pickle
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
from blockbuster import blockbuster_ctx
from langchain.agents import create_agent
from langchain.agents.middleware import (
    SummarizationMiddleware,
)
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, RetryPolicy, interrupt

from repo_checkpointer import BudgetError, ConflictError, RepoSaver, UsageError
from tests.support import ROOT, Order, config, line_graph

from .support import (
    HELLO,
    PRICES,
    Model,
    chat,
    deep_agent,
    fan_out,
    figures,
    handlers,
    invoke,
    pay_tool,
    payer,
    paying_agent,
    under,
)


def test_a_run_stops_at_its_limit_and_resumes_without_a_repeat(saver, location, mode):
    model, paid = payer(), []
    with pytest.raises(BudgetError) as caught:
        invoke(mode, paying_agent(saver, model, paid), HELLO, under(saver.budget(calls=2)))
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.limit, error.allowed, error.used, error.where) == ("calls", 2, 2, "thread 't'")
    assert str(error).startswith("pay did not run: the thread 't' has reached its limit of calls=2, with 2 used.")
    assert (len(model.asked), paid, [call.status for call in saver.ledger.calls("t")]) == (2, [0], ["done"])
    assert saver.threads.usage("t").stopped_by == "calls"

    with RepoSaver(location) as restarted:
        agent = paying_agent(restarted, model, paid)
        with pytest.raises(BudgetError):
            invoke(mode, agent, None, under(restarted.budget(calls=2)))
        assert invoke(mode, agent, None, under(restarted.budget(calls=9)))["messages"][-1].text == "Paid."
    assert (len(model.asked), paid, figures(saver)) == (4, [0, 1, 2], (4, 440))
    assert saver.threads.usage("t").stopped_by is None


@pytest.mark.parametrize(
    ("limit", "calls"), [({"tokens": 220}, 2), ({"tokens": 221}, 3), ({"cost": 0.8}, 8), ({"calls": 0}, 0)]
)
def test_a_limit_stops_the_call_after_the_one_that_reached_it(file_saver, limit, calls):
    model = Model()
    with pytest.raises(BudgetError, match="The model was not called") as caught:
        chat(file_saver, model, file_saver.budget(**limit, prices=PRICES), turns=12)
    assert ([caught.value.limit], len(model.asked), figures(file_saver)[0]) == (list(limit), calls, calls)


def test_seconds_run_from_the_start_of_the_thread_through_pauses_and_restarts(file_saver, folder):
    chat(file_saver, None, file_saver.budget(seconds=60))
    time.sleep(0.2)
    with RepoSaver(folder) as restarted:
        restarted.prune(["t"])
        with pytest.raises(BudgetError, match=r"seconds=0\.2,"):
            chat(restarted, None, restarted.budget(seconds=0.2))


def test_seconds_stop_a_graph_that_calls_no_model(file_saver):
    paid = []
    pay = file_saver.ledger.once(lambda amount: paid.append(amount), name="pay")
    graph = line_graph(Order, file_saver, ("wait", lambda _: time.sleep(0.1)), ("pay", lambda _: pay(5)))
    with pytest.raises(BudgetError):
        graph.invoke({}, under(file_saver.budget(seconds=0.1)))
    assert (paid, file_saver.ledger.calls("t")) == ([], [])


def test_parallel_calls_cannot_pass_a_limit_on_calls_and_those_that_started_are_kept(saver, mode):
    model = Model(script=lambda messages: time.sleep(0.05) or "Slow.")
    graph = fan_out(saver, model, 6)
    with pytest.raises(BudgetError):
        invoke(mode, graph, HELLO, under(saver.budget(calls=4)))
    assert len(model.asked) == 4
    assert len(invoke(mode, graph, None, under(saver.budget(calls=6)))["messages"]) == 7
    assert (len(model.asked), figures(saver)) == (6, (6, 660))


def test_a_limit_on_tokens_is_passed_by_the_calls_under_way_and_no_more(file_saver):
    together = threading.Barrier(4, timeout=30)
    model = Model(script=lambda messages: str(together.wait()))
    graph, budget = fan_out(file_saver, model, 4), file_saver.budget(tokens=1)
    graph.invoke(HELLO, under(budget))
    with pytest.raises(BudgetError):
        graph.invoke(HELLO, under(budget))
    assert figures(file_saver) == (4, 440)


RACER = """
import os, signal, sys
from repo_checkpointer import RepoSaver
from tests.usage.support import Model, chat

RepoSaver(sys.argv[-1]).close()
assert not [name for name in sys.modules if name.startswith(("repo_checkpointer._usage", "genai_prices"))]
from repo_checkpointer import BudgetError

*locations, fatal = sys.argv[1:]
for location in locations:
    saver, model = RepoSaver(location), Model()
    budget = saver.budget(calls=30)
    print("ready", flush=True)
    input()
    try:
        while True:
            model.invoke("Go.", {"callbacks": [budget], "metadata": {"thread_id": "t"}})
    except BudgetError:
        print(len(model.asked), flush=True)
saver = RepoSaver(fatal)
chat(saver, Model(script=lambda messages: os.kill(os.getpid(), signal.SIGKILL)), saver.budget())
"""


def test_processes_share_a_limit_and_a_killed_call_counts_with_unknown_tokens(new_location):
    locations = [new_location(back_end) for back_end in ("files", "sqlite", "postgres")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": ROOT}
    fatal = [new_location("files"), new_location("postgres")]
    with (
        subprocess.Popen([sys.executable, "-c", RACER, *locations, fatal[0]], **pipes) as one,
        subprocess.Popen([sys.executable, "-c", RACER, *locations, fatal[1]], **pipes) as other,
    ):
        for location in locations:
            assert [racer.stdout.readline() for racer in (one, other)] == ["ready\n"] * 2
            for racer in (one, other):
                print(file=racer.stdin, flush=True)
            assert sum(int(racer.stdout.readline()) for racer in (one, other)) == 30
            with RepoSaver(location) as saver:
                assert figures(saver) == (30, 3300)
    assert one.returncode == other.returncode == -9
    for location in fatal:
        with RepoSaver(location) as saver:
            usage = saver.threads.usage("t")
            assert (usage.calls, usage.unmeasured, usage.cost) == (1, 1, None)
            agent = create_agent(Model(), checkpointer=saver)
            with pytest.raises(BudgetError):
                agent.invoke(None, under(saver.budget(calls=1)))
            agent.invoke(None, under(saver.budget(cost=1, prices=PRICES)))
            assert str(saver.threads.usage("t")) == "2 model calls, at least 110 tokens, at least $0.1000"


@pytest.mark.parametrize("limit", [{"calls": 0}, {"calls": 1}], ids=["model", "tool"])
def test_no_middleware_turns_the_error_into_an_answer(file_saver, mode, limit):
    agent = paying_agent(file_saver, payer(), [], middleware=handlers())
    with pytest.raises(BudgetError):
        invoke(mode, agent, HELLO, under(file_saver.budget(**limit)))
    assert len(agent.get_state(config()).values["messages"]) == 1 + limit["calls"]


def test_no_tool_node_retry_policy_or_error_handler_takes_the_error(file_saver, mode):
    paid, handled = [], []
    tools = ToolNode([pay_tool(file_saver, paid)], handle_tool_errors=True)
    builder = StateGraph(MessagesState).add_edge(START, "tools")
    builder.add_node("tools", tools, retry_policy=RetryPolicy(retry_on=Exception), error_handler=handled.append)
    request = AIMessage("", tool_calls=[{"name": "pay", "args": {"amount": 1}, "id": "one"}])
    with pytest.raises(BudgetError):
        graph = builder.compile(checkpointer=file_saver)
        invoke(mode, graph, {"messages": [request]}, under(file_saver.budget(calls=0)))
    assert (paid, handled) == ([], [])


def test_a_deep_agent_stops_inside_its_subagent_at_every_point(file_saver, mode):
    paid = []
    agent, main, inner = deep_agent(file_saver, paid)
    for limit in range(5):
        with pytest.raises(BudgetError):
            invoke(mode, agent, None if limit else HELLO, under(file_saver.budget(calls=limit)))
        assert len(main.asked) + len(inner.asked) == limit
    assert invoke(mode, agent, None, under(file_saver.budget(calls=5)))["messages"][-1].text == "Done."
    by_model = file_saver.threads.usage("t").by_model
    assert (paid, by_model["mine"].calls, by_model["small"].calls) == ([0, 1], 2, 3)


@pytest.mark.parametrize("ask", [False, True])
@pytest.mark.parametrize("is_saved", [True, False])
def test_a_subagent_on_a_thread_of_its_own_spends_its_callers_budget(file_saver, is_saved, ask):
    inner = create_agent(Model(), checkpointer=file_saver if is_saved else None)

    def delegate(state):
        for number in range(5):
            inner.invoke(HELLO, config(f"inner-{number}"))

    with pytest.raises(BudgetError, match="thread 't'"):
        line_graph(Order, file_saver, delegate).invoke({}, under(file_saver.budget(calls=3, ask=ask)))
    assert figures(file_saver) == (3, 330)


def test_a_thread_id_in_the_metadata_does_not_take_the_count(file_saver):
    agent = create_agent(Model(), checkpointer=file_saver)
    agent.invoke(HELLO, under(file_saver.budget()) | {"metadata": {"thread_id": "for-tracing"}})
    assert (file_saver.threads.usage("t").source, figures(file_saver, "for-tracing")) == ("budget", (0, 0))


def test_a_summary_counts_and_is_refused_like_any_call(file_saver, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)  # It tries three times, and waits in between.
    writer = Model(model="writer")
    summaries = SummarizationMiddleware(writer, trigger=("messages", 3), keep=("messages", 1))
    agent = create_agent(Model(), middleware=[summaries], checkpointer=file_saver)
    for _ in range(2):
        agent.invoke(HELLO, under(file_saver.budget()))
    with pytest.raises(BudgetError):
        agent.invoke(HELLO, under(file_saver.budget(calls=3)))
    assert (len(writer.asked), figures(file_saver)) == (1, (3, 330))


def test_a_task_of_a_workflow_is_stopped_and_those_that_ended_are_not_run_again(file_saver):
    model = Model()
    ask = task(lambda: model.invoke("Go.").text, name="ask")

    @entrypoint(checkpointer=file_saver)
    def workflow(_):
        return [ask().result() for _ in range(3)]

    with pytest.raises(BudgetError):
        workflow.invoke(1, under(file_saver.budget(calls=2)))
    assert (len(workflow.invoke(None, under(file_saver.budget(calls=3)))), len(model.asked)) == (3, 3)


def test_a_call_that_is_done_is_replayed_past_the_limit(file_saver):
    paid, model, failures = [], Model(), [OSError("Down.")]
    pay = file_saver.ledger.once(lambda amount: paid.append(amount) or "receipt", name="pay")

    def node(state):
        receipt = pay(5)
        if failures:
            model.invoke("Go.")
            raise failures.pop()
        return {"note": receipt}

    graph, limited = line_graph(Order, file_saver, node), under(file_saver.budget(calls=1))
    with pytest.raises(OSError, match="Down"):
        graph.invoke({}, limited)
    assert (graph.invoke(None, limited)["note"], paid) == ("receipt", [5])


def test_a_guarded_call_that_has_started_finishes_and_its_model_calls_count(file_saver, mode):
    inner = Model()

    @tool
    @file_saver.ledger.once
    def pay(amount: int) -> str:
        """Pay, and write about it."""
        return " ".join(inner.invoke("Go.").text for _ in range(3))

    with pytest.raises(BudgetError) as caught:
        invoke(mode, create_agent(payer(), [pay], checkpointer=file_saver), HELLO, under(file_saver.budget(calls=2)))
    assert (caught.value.used, [call.status for call in file_saver.ledger.calls("t")]) == (4, ["done"])


@pytest.mark.parametrize("by_id", [False, True])
@pytest.mark.parametrize("then", ["model", "tool"])
def test_an_answer_that_was_given_before_a_refusal_is_kept(file_saver, mode, by_id, then):
    act = Model().invoke if then == "model" else file_saver.ledger.once(lambda text: text, name="pay")

    def node(state):
        answer = interrupt("Sure?")
        act("Go.")
        return {"note": answer}

    graph = line_graph(Order, file_saver, node)
    [question] = invoke(mode, graph, {}, config())["__interrupt__"]
    with pytest.raises(BudgetError):
        answer = Command(resume={question.id: "yes"} if by_id else "yes")
        invoke(mode, graph, answer, under(file_saver.budget(calls=0)))
    assert invoke(mode, graph, None, config())["note"] == "yes"


@pytest.mark.parametrize("is_strict_first", [False, True])
def test_several_budgets_count_a_call_once_and_the_strictest_holds(file_saver, mode, is_strict_first):
    model, loose = Model(), file_saver.budget(calls=9)
    budgets = [file_saver.budget(), loose, loose, file_saver.budget(calls=2)]
    agent = create_agent(model, checkpointer=file_saver)
    with pytest.raises(BudgetError):
        for _ in range(3):
            invoke(mode, agent, HELLO, under(*(budgets[::-1] if is_strict_first else budgets)))
    assert (len(model.asked), figures(file_saver)) == (2, (2, 220))


def test_one_budget_gives_each_thread_its_own_count(saver):
    budget = saver.budget(calls=2)

    def run(thread):
        with pytest.raises(BudgetError):
            chat(saver, None, budget, thread=thread, turns=3)
        return figures(saver, thread)

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(run, ["a", "b/c", 7])) == [(2, 220)] * 3


async def test_nothing_waits_for_the_store_on_the_event_loop(location):
    warm = await asyncio.to_thread(RepoSaver, location)
    await paying_agent(warm, payer(1), []).ainvoke(HELLO, under(warm.budget(calls=9), thread="imports"))
    with blockbuster_ctx():
        async with RepoSaver(location) as saver:
            agent, asking = paying_agent(saver, payer(1), []), under(saver.budget(calls=1, ask=True))
            await agent.ainvoke(HELLO, asking)
            await agent.ainvoke(Command(resume={"raise_limits": {"calls": 5}}), asking)
        assert (await RepoSaver(location).threads.ausage("t")).calls == 2
    await asyncio.to_thread(warm.close)


def test_a_run_does_not_bring_back_the_usage_of_a_deleted_thread(file_saver, folder):
    model = Model(script=lambda messages: file_saver.delete_thread("t") or "Gone.")
    graph = line_graph(Order, file_saver, ("twice", lambda state: [model.invoke("Go.") for _ in range(2)] and None))
    with pytest.raises(ConflictError, match="was deleted"):
        graph.invoke({}, under(file_saver.budget()), durability="sync")
    assert (len(model.asked), (folder / "threads/t").exists()) == (1, False)
    chat(file_saver, None, file_saver.budget())
    assert figures(file_saver) == (1, 110)


@pytest.mark.parametrize(
    "options",
    [
        {"calls": -1},
        {"calls": 1.5},
        {"tokens": "9"},
        {"tokens": True},
        {"cost": float("nan")},
        {"seconds": float("inf")},
        {"ask": "no"},
        {"prices": [1]},
        {"prices": {"mine": (1, 2)}},
        {"prices": {"mine": {"input": 1}}},
        {"prices": {"mine": {"input": 1, "output": -2}}},
    ],
    ids=str,
)
def test_a_bad_argument_is_refused_by_name(file_saver, options):
    with pytest.raises(UsageError) as caught:
        file_saver.budget(**options)
    assert [caught.value.where] == list(options)


def test_a_call_without_a_thread_is_refused(file_saver):
    model = Model()
    with pytest.raises(UsageError, match="the config names none"):
        create_agent(model).invoke(HELLO, {"callbacks": [file_saver.budget()]})
    assert model.asked == []


@pytest.mark.parametrize("how", ["bound", "passed", "none", "agent", "tool"])
def test_a_call_with_callbacks_of_its_own_stays_under_each_budget_of_its_run(file_saver, mode, how):
    model, paid, own = Model(), [], {"callbacks": [BaseCallbackHandler()]}
    calls = {
        "bound": lambda: model.with_config(own).invoke("Go."),
        "passed": lambda: model.invoke("Go.", own),
        "none": lambda: model.invoke("Go.", {"callbacks": []}),
        "agent": lambda: create_agent(model.with_config(own)).invoke(HELLO),
        "tool": lambda: model.invoke("Go.") and pay_tool(file_saver, paid).invoke({"amount": len(paid)}, own),
    }
    graph = line_graph(Order, file_saver, ("node", lambda _: [calls[how]() for _ in range(3)] and None))
    with pytest.raises(BudgetError):
        invoke(mode, graph, {}, under(file_saver.budget(), file_saver.budget(calls=9), file_saver.budget(calls=2)))
    assert (len(model.asked), figures(file_saver), paid) == (2, (2, 220), [0] if how == "tool" else [])


@pytest.mark.parametrize("ask", [False, True])
@pytest.mark.parametrize("refused", ["model", "pay"])
@pytest.mark.parametrize("together", ["gather", "task group"])
def test_a_refusal_leaves_no_call_beside_it_in_doubt(file_saver, together, refused, ask):
    paid, begun = [], threading.Event()

    @file_saver.ledger.once
    async def pay(amount):
        begun.set()
        await asyncio.wait_for(asyncio.sleep(0.3), 30)
        paid.append(amount)

    async def spend():
        await asyncio.to_thread(begun.wait, 30)
        await Model().ainvoke("Go.")
        await (Model().ainvoke("Go.") if refused == "model" else pay(2))

    async def node(state):
        if together == "gather":
            await asyncio.gather(pay(1), spend())
            return
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(pay(1))
                group.create_task(spend())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    graph = line_graph(Order, file_saver, node)
    with nullcontext() if ask else pytest.raises(BudgetError):
        invoke("async", graph, {}, under(file_saver.budget(calls=1, ask=ask)))
    assert (paid, [call.status for call in file_saver.ledger.calls("t")]) == ([1], ["done"])
    invoke("async", graph, None, under(file_saver.budget(calls=9)))
    assert paid == ([1] if refused == "model" else [1, 2])


def test_a_budget_that_has_refused_nothing_lets_a_cancellation_through(file_saver):
    @file_saver.ledger.once
    async def pay(amount):
        timeout.reschedule(0)
        await asyncio.sleep(30)

    async def node(state):
        async with timeout:
            await pay(1)

    timeout = asyncio.Timeout(None)
    with pytest.raises(TimeoutError):
        invoke("async", line_graph(Order, file_saver, node), {}, under(file_saver.budget(calls=9)))
    assert [call.status for call in file_saver.ledger.calls("t")] == ["in_doubt"]


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_a_thread_is_at_its_limit_until_it_goes_on(file_saver, durability):
    agent = create_agent(payer(), [pay_tool(None, [])], checkpointer=file_saver)
    with pytest.raises(BudgetError):
        agent.invoke(HELLO, under(file_saver.budget(calls=2)), durability=durability)
    assert file_saver.threads.stats().at_limit == ["t"]
    agent.invoke(None, config(), durability=durability)
    assert file_saver.threads.usage("t").stopped_by is None


def test_a_step_that_fails_after_its_guarded_call_was_let_through_is_not_at_a_limit(file_saver):
    pay = file_saver.ledger.once(lambda amount: amount, name="pay")
    graph = line_graph(Order, file_saver, ("node", lambda state: 1 / pay(0)))
    for calls, error in ((0, BudgetError), (9, ZeroDivisionError)):
        with pytest.raises(error):
            graph.invoke({} if calls == 0 else None, under(file_saver.budget(calls=calls)))
    assert (file_saver.threads.stats().at_limit, file_saver.threads.usage("t").stopped_by) == ([], None)


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_the_calls_of_subagents_on_threads_of_their_own_count_once_in_a_store(saver, mode, durability):
    innermost = create_agent(Model(), checkpointer=saver)

    def delegating(graph, thread):
        def node(state):
            return {"messages": graph.invoke(HELLO, config(thread), durability=durability)["messages"][-1:]}

        return line_graph(MessagesState, saver, node)

    invoke(mode, delegating(delegating(innermost, "innermost"), "inner"), HELLO, under(saver.budget()))
    assert (figures(saver), saver.threads.stats().usage.calls) == ((1, 110), 1)
