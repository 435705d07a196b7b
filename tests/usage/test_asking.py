"""A budget that asks: its answer raises the limit, and never reaches another question."""

import asyncio
import subprocess
import sys

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from repo_checkpointer import BudgetError, RepoSaver, UsageError
from tests.maintenance.support import faults
from tests.support import ROOT, Order, cli, config, line_graph

from .support import HELLO, Model, deep_agent, fan_out, figures, invoke, payer, paying_agent, under


def allow(**limits):
    return Command(resume={"raise_limits": limits})


def asked(result):
    """For each open question: the limit that it is about, or its own value."""
    values = [question.value for question in result.get("__interrupt__", ())]
    return [value.get("budget", "approval") if isinstance(value, dict) else value for value in values]


def test_the_answer_raises_the_limit_for_good(saver, location, mode):
    model, paid = payer(), []
    result = invoke(mode, paying_agent(saver, model, paid), HELLO, under(saver.budget(calls=2, ask=True)))
    [question] = result["__interrupt__"]
    assert question.value.items() >= {"budget": "calls", "allowed": 2, "used": 2}.items()
    assert "raise_limits" in cli(location, "show", "t").output
    with RepoSaver(location) as restarted:
        agent, asking = paying_agent(restarted, model, paid), under(restarted.budget(calls=2, ask=True))
        assert invoke(mode, agent, allow(calls=3), asking)["__interrupt__"][0].value["allowed"] == 3
        by_id = Command(resume={question.id: {"raise_limits": {"calls": 5}}})
        assert invoke(mode, agent, by_id, asking)["messages"][-1].text == "Paid."
        assert asked(invoke(mode, agent, HELLO, asking)) == []
        assert asked(invoke(mode, agent, HELLO, asking)) == ["calls"]
    assert (paid, len(model.asked), figures(saver)) == ([0, 1, 2], 5, (5, 550))


@pytest.mark.parametrize(("mode", "has_guards"), [("sync", False), ("async", True)])
@pytest.mark.parametrize("way_on", ["answer", "answer twice", "answer without a budget", "higher budget"])
def test_the_questions_around_it_in_one_node_get_their_own_answers(file_saver, mode, way_on, has_guards):
    model = Model()
    pay = file_saver.ledger.once(lambda text: text, name="pay") if has_guards else str

    def node(state):
        first = interrupt("First?")
        model.invoke("Go.")
        return {"paid": [first, pay(interrupt("Second?"))]}

    graph, asking = line_graph(Order, file_saver, node), under(file_saver.budget(calls=0, ask=True))
    assert asked(invoke(mode, graph, {}, asking)) == ["First?"]
    assert asked(invoke(mode, graph, Command(resume="one"), asking)) == ["calls"]
    if way_on in ("answer without a budget", "higher budget"):
        asking = under(file_saver.budget(calls=9, ask=True)) if way_on == "higher budget" else config()
    for _ in range(2 if way_on == "answer twice" else 1):
        assert asked(invoke(mode, graph, None if way_on == "higher budget" else allow(calls=9), asking)) == ["Second?"]
    assert invoke(mode, graph, Command(resume="two"), asking)["paid"] == ["one", "two"]


@pytest.mark.parametrize("by_id", [False, True])
@pytest.mark.parametrize("answer", [{"raise_limits": 9}, {"raise_limits": {}}, {"raise_limits": {"call": 9}}])
def test_limits_that_cannot_be_used_are_refused_and_the_question_stays(file_saver, answer, by_id):
    graph = line_graph(Order, file_saver, ("node", lambda _: Model().invoke("Go.") and {"note": interrupt("Pay?")}))
    [question] = graph.invoke({}, under(file_saver.budget(calls=0, ask=True)))["__interrupt__"]
    with pytest.raises(UsageError, match="budget"):
        graph.invoke(Command(resume={question.id: answer} if by_id else answer), config())
    assert graph.get_state(config()).interrupts == (question,)
    assert asked(graph.invoke(None, config())) == ["Pay?"]


def test_an_approved_call_waits_for_the_budget_and_keeps_its_approver(file_saver, mode):
    paid = []
    agent = paying_agent(file_saver, payer(1), paid, middleware=[HumanInTheLoopMiddleware({"pay": True})])
    asking = under(file_saver.budget(calls=1, ask=True))
    assert asked(invoke(mode, agent, HELLO, asking)) == ["approval"]
    approve = Command(resume={"decisions": [{"type": "approve"}]})
    assert asked(invoke(mode, agent, approve, asking | {"metadata": {"approved_by": "ann"}})) == ["calls"]
    assert paid == []
    assert asked(invoke(mode, agent, allow(calls=2), asking | {"metadata": {"approved_by": "bob"}})) == []
    assert (paid, [(call.status, call.approved_by) for call in file_saver.ledger.calls("t")]) == (
        [0],
        [("done", "ann")],
    )


def test_a_call_before_the_question_is_not_made_again(file_saver, mode):
    paid, model = [], Model()
    pay = file_saver.ledger.once(lambda amount: paid.append(amount), name="pay")

    def node(state):
        pay(5)
        return {"note": [model.invoke("Go.").text for _ in range(2)]}

    graph, asking = line_graph(Order, file_saver, node), under(file_saver.budget(calls=1, ask=True))
    assert asked(invoke(mode, graph, {}, asking)) == ["calls"]
    assert asked(invoke(mode, graph, allow(calls=3), asking)) == []
    # The node starts over, and only guarded calls are replayed.
    assert (paid, len(model.asked)) == ([5], 3)


def test_a_call_that_asks_first_is_still_asked_about(file_saver, mode):
    pay = file_saver.ledger.once(lambda amount: interrupt("Pay?"), name="pay", asks_first=True)
    graph = line_graph(Order, file_saver, ("node", lambda state: {"note": pay(5)}))
    asking = under(file_saver.budget(calls=0, ask=True))
    assert asked(invoke(mode, graph, {}, asking)) == ["calls"]
    assert asked(invoke(mode, graph, allow(calls=1), asking)) == ["Pay?"]
    assert invoke(mode, graph, Command(resume="yes"), asking)["note"] == "yes"


def test_it_is_answered_beside_another_open_question(file_saver):
    builder = StateGraph(Order).add_edge(START, "ask").add_edge(START, "think")
    builder.add_node("ask", lambda state: {"note": interrupt("Pay?")})
    builder.add_node("think", lambda state: {"amount": Model().invoke("Go.").text})
    graph, asking = builder.compile(checkpointer=file_saver), under(file_saver.budget(calls=0, ask=True))
    questions = graph.invoke({}, asking)["__interrupt__"]
    answers = {one.id: "yes" if one.value == "Pay?" else {"raise_limits": {"calls": 1}} for one in questions}
    assert graph.invoke(Command(resume=answers), asking) == {"note": "yes", "amount": "A reply.", "paid": []}


def test_one_answer_does_for_all_the_calls_that_were_refused_side_by_side(file_saver, mode):
    model = Model()
    graph, asking = fan_out(file_saver, model, 4), under(file_saver.budget(calls=1, ask=True))
    assert set(asked(invoke(mode, graph, HELLO, asking))) == {"calls"}
    assert (len(invoke(mode, graph, allow(calls=4), asking)["messages"]), len(model.asked)) == (5, 4)


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("checkpointer", [None, True, False])
def test_any_subgraph_asks_through_its_graph(file_saver, checkpointer, durability):
    inner = line_graph(Order, checkpointer, ("think", lambda state: {"note": Model().invoke("Go.").text}))
    graph, asking = line_graph(Order, file_saver, ("inner", inner)), under(file_saver.budget(calls=0, ask=True))
    assert asked(graph.invoke({}, asking, durability=durability)) == ["calls"]
    assert graph.invoke(allow(calls=1), asking, durability=durability)["note"] == "A reply."


def test_a_subagent_asks_through_its_deep_agent(file_saver, mode):
    paid = []
    agent, main, inner = deep_agent(file_saver, paid)
    asking = under(file_saver.budget(calls=1, ask=True))
    result = invoke(mode, agent, HELLO, asking)
    for limit in range(2, 6):
        assert asked(result) == ["calls"]
        result = invoke(mode, agent, allow(calls=limit), asking)
    assert (result["messages"][-1].text, paid, len(main.asked), len(inner.asked)) == ("Done.", [0, 1], 2, 3)


def think_then_ask(saver, model=None):
    model = model or Model()
    return line_graph(Order, saver, ("node", lambda _: model.invoke("Go.") and {"note": interrupt("Pay?")}))


@pytest.mark.parametrize("by_id", [False, True])
@pytest.mark.parametrize("answer", [True, "yes", {"calls": 9}])
def test_any_other_answer_only_has_the_budget_look_again(file_saver, mode, answer, by_id):
    model = Model()
    graph, spent = think_then_ask(file_saver, model), under(file_saver.budget(calls=0, ask=True))
    [question] = invoke(mode, graph, {}, spent)["__interrupt__"]
    resume = Command(resume={question.id: answer} if by_id else answer)
    assert asked(invoke(mode, graph, resume, spent)) == ["calls"]
    assert (graph.get_state(config()).interrupts, model.asked) == ((question,), [])
    assert file_saver.threads.list()[0].status == "interrupted"
    higher = under(file_saver.budget(calls=9, ask=True))
    assert asked(invoke(mode, graph, resume, higher)) == ["Pay?"]
    assert invoke(mode, graph, Command(resume="no"), higher)["note"] == "no"


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_plain_answer_beside_another_question_is_refused_and_both_stay(file_saver, is_nested):
    builder = StateGraph(Order).add_edge(START, "ask").add_edge(START, "think")
    builder.add_node("ask", lambda state: {"note": interrupt("Pay?")})
    builder.add_node("think", lambda state: {"amount": Model().invoke("Go.").text})
    graph = builder.compile(checkpointer=file_saver)
    if is_nested:
        graph = line_graph(Order, file_saver, ("inner", builder.compile()))
    graph.invoke({}, under(file_saver.budget(calls=0, ask=True)))
    with pytest.raises(UsageError, match="by its id"):
        graph.invoke(Command(resume="yes"), config())
    assert len(graph.get_state(config()).interrupts) == 2
    assert asked(graph.invoke(None, config())) == ["Pay?"]
    assert graph.invoke(Command(resume="yes"), config())["note"] == "yes"


class Reversing:
    """A cipher, as far as the saver can tell."""

    def encrypt(self, data):
        return "reversed", data[::-1]

    def decrypt(self, name, data):
        return data[::-1]


@pytest.mark.parametrize("options", [{}, {"private": ["note"]}, {"serde": EncryptedSerializer(Reversing())}], ids=list)
@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("resume", [None, Command(resume="yes"), allow(calls=9)], ids=["none", "yes", "limits"])
def test_a_thread_waits_for_nobody_once_it_has_resumed(folder, options, durability, is_nested, resume):
    seen = []
    with RepoSaver(folder, **options) as saver:
        model = Model(script=lambda messages: seen.extend(saver.threads.list()) or "A reply.")
        graph = think_then_ask(None if is_nested else saver, model)
        graph = line_graph(Order, saver, ("inner", graph)) if is_nested else graph
        graph.invoke({}, under(saver.budget(calls=0, ask=True)), durability=durability)
        higher = under(saver.budget(calls=9, ask=True))
        assert asked(graph.invoke(resume, higher, durability=durability)) == ["Pay?"]
        assert [(info.status, info.waiting_since) for info in seen] == [("pending", None)]
        assert saver.threads.list()[0].status == "interrupted"
        assert graph.invoke(Command(resume="no"), higher, durability=durability)["note"] == "no"
    assert faults(folder) == []


KILLED = """
import os, signal, sys
from langgraph.types import Command
from repo_checkpointer import RepoSaver
from tests.usage.support import HELLO, Model, paying_agent, under

saver = RepoSaver(sys.argv[1])
agent = paying_agent(saver, Model(script=lambda messages: os.kill(os.getpid(), signal.SIGKILL)), [])
asking = under(saver.budget(calls=0, ask=True))
agent.invoke(HELLO, asking)
with saver.lease("t"):
    agent.invoke(Command(resume={"raise_limits": {"calls": 9}}), asking)
"""


def test_a_run_that_is_killed_just_after_the_answer_is_recovered(location):
    assert subprocess.run([sys.executable, "-c", KILLED, str(location)], cwd=ROOT, check=False).returncode == -9
    paid = []
    assert "raise_limits" not in cli(location, "show", "t").output
    with RepoSaver(location) as saver:
        agent = paying_agent(saver, payer(1), paid)
        assert agent.get_state(config()).interrupts == ()
        [recovery] = saver.threads.recover(agent, config={"callbacks": [saver.budget(calls=0, ask=True)]})
    assert (recovery.outcome, recovery.status, paid) == ("resumed", "done", [0])


@pytest.mark.parametrize("failing", ["think", "wait"])
def test_a_plain_answer_that_is_sent_again_after_a_failure_is_no_approval(file_saver, folder, failing):
    failures = {failing: OSError("Down.")}

    def step(name):
        if name in failures:
            raise failures.pop(name)

    def build(saver):
        think = ("think", lambda _: Model().invoke("Go.") and step("think"))
        return line_graph(Order, saver, think, ("wait", lambda _: step("wait") or {"note": interrupt("Pay?")}))

    build(file_saver).invoke({}, under(file_saver.budget(calls=0, ask=True)))
    with pytest.raises(OSError, match="Down"):
        build(file_saver).invoke(Command(resume=True), config())
    with RepoSaver(folder) as restarted:
        assert asked(build(restarted).invoke(Command(resume=True), config())) == ["Pay?"]


@pytest.mark.parametrize("update", [({"amount": 2},), (None, "__copy__")], ids=["update", "copy"])
def test_a_plain_answer_after_an_update_of_the_state_is_no_approval(file_saver, update):
    graph = think_then_ask(file_saver)
    graph.invoke({}, under(file_saver.budget(calls=0, ask=True)))
    graph.update_state(config(), *update)
    assert asked(graph.invoke(Command(resume="yes"), config())) == ["Pay?"]
    assert graph.invoke(Command(resume="no"), config())["note"] == "no"


def test_an_answer_does_not_lift_the_limit_of_a_budget_that_does_not_ask(file_saver):
    model = payer(5)
    agent = paying_agent(file_saver, model, [])
    both = under(file_saver.budget(calls=1, ask=True), file_saver.budget(calls=3))
    assert asked(agent.invoke(HELLO, both)) == ["calls"]
    with pytest.raises(BudgetError, match="calls=3"):
        agent.invoke(allow(calls=99), both)
    assert len(model.asked) == 3


def test_where_a_wrapper_hides_the_answer_from_the_saver_the_budget_raises(folder):
    class Wrapper(RepoSaver):
        async def aget_tuple(self, config):
            return await asyncio.to_thread(self.get_tuple, config)

    with Wrapper(folder) as saver, pytest.raises(BudgetError):
        invoke("async", think_then_ask(saver), {}, under(saver.budget(calls=0, ask=True)))


def test_an_encrypted_log_shows_the_question_once(folder):
    with RepoSaver(folder, serde=EncryptedSerializer(Reversing())) as saver:
        agent, asking = paying_agent(saver, payer(), []), under(saver.budget(calls=2, ask=True))
        agent.invoke(HELLO, asking)
        agent.invoke(allow(calls=9), asking)
    assert cli(folder, "log", "t").stdout.count("asked") == 1
