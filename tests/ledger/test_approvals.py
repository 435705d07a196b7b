"""An answer is durable before a call acts on it, stands from then on, and names who gave it."""

import asyncio
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph import errors, types
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt
from pydantic import BaseModel, ValidationError

from repo_checkpointer import ConflictError, InDoubtError, RepoSaver

from ..backends.children import KILLED, child
from ..formats.paused_runs import TOKEN, encrypting_serde
from ..support import ScriptedModel, cli, config, files_in, snapshot_path
from .scenes import die
from .support import ASK, SYNC, Fails, State, done, refund_function, statuses

# Programs. Each asks before it pays 5, and then before it pays 500.


def _settling(mode, pay):
    async def settle(state):
        paid = [await done(pay(n)) if interrupt(f"Pay {n}?") == "yes" else "declined" for n in (5, 500)]
        return {"results": paid}

    return settle


def _around(saver, mode, inner, inputs):
    async def outer(state):
        return {"results": [str(await done(mode.run(inner, inputs)))]}

    return mode.graph(saver, outer)


def node(saver, mode, refund):
    return mode.graph(saver, _settling(mode, saver.ledger.once(refund)))


def subgraph(saver, mode, refund):
    return _around(saver, mode, mode.graph(None, _settling(mode, saver.ledger.once(refund))), {})


def subgraph_with_memory(saver, mode, refund):
    return _around(saver, mode, mode.graph(True, _settling(mode, saver.ledger.once(refund))), {})


def in_task(saver, mode, refund):
    settle = task(mode.node(_settling(mode, saver.ledger.once(refund))))

    @entrypoint(checkpointer=saver)
    @mode.node
    async def flow(_):
        return await done(settle({}))

    return flow


def asks_first(saver, mode, refund):
    @saver.ledger.once(asks_first=True, name="refund")
    @mode.node
    async def ask_and_pay(amount):
        return await done(refund(amount)) if interrupt(f"Pay {amount}?") == "yes" else "declined"

    async def settle(state):
        return {"results": [await done(ask_and_pay(amount)) for amount in (5, 500)]}

    return mode.graph(saver, settle)


def _agent(saver, refund, checkpointer):
    def script(messages):
        results = [message.text for message in messages if isinstance(message, ToolMessage)]
        return [("refund", {"amount": (5, 500)[len(results)]})] if len(results) < 2 else f"Done: {results}"

    tools, approval = [saver.ledger.once(tool(refund))], HumanInTheLoopMiddleware({"refund": True})
    return create_agent(ScriptedModel(script=script), tools, middleware=[approval], checkpointer=checkpointer)


def agent(saver, mode, refund):
    return _agent(saver, refund, saver)


def subagent(saver, mode, refund):
    return _around(saver, mode, _agent(saver, refund, None), ASK)


IN_ONE_TASK = [node, subgraph, subgraph_with_memory, in_task, asks_first]
AGENTS = [agent, subagent]
every_program = pytest.mark.parametrize("program", IN_ONE_TASK + AGENTS)
with_schemas = pytest.mark.skipif(not hasattr(errors, "is_invalid_resume"), reason="LangGraph cannot reject an answer")
with_own_ids = pytest.mark.skipif(not hasattr(types, "_interrupt_id"), reason="A node's questions share one id")
either_way = pytest.mark.parametrize("by_id", [False, True], ids=["plain", "by id"])


class Dying(RepoSaver):
    """Is slow to save what LangGraph hands it, and dies rather than save anything once a call has returned."""

    def put_writes(self, config, writes, task_id, task_path=""):
        if any(channel == "__resume__" for channel, _ in writes):
            time.sleep(0.1)
        if "done" in statuses(self):
            die()
        super().put_writes(config, writes, task_id, task_path)

    async def aput_writes(self, config, writes, task_id, task_path=""):
        await asyncio.to_thread(self.put_writes, config, writes, task_id, task_path)


@dataclass
class Desk:
    """One program on one thread, with the people who answer it."""

    program: Any
    location: Any
    effects: Any
    mode: Any
    by_id: bool = False
    options: Any = dict
    question: Any = None

    def graph(self, saver=None, before=lambda: None, after=lambda: None):
        def refund(amount: int) -> str:
            """Pay money back."""
            before()
            receipt = self.effects.add(amount)
            after()
            return receipt

        self.saver = saver or RepoSaver(self.location, **self.options())
        return self.program(self.saver, self.mode, self.mode.body(refund))

    def command(self, word):
        answer = word
        if self.program in AGENTS:
            answer = {"decisions": [{"type": "approve" if word == "yes" else "reject"}]}
        return Command(resume={self.question.id: answer} if self.by_id else answer)

    def run(self, inputs, by=None, graph=None, cfg=None):
        graph = graph or self.graph()
        with self.saver:
            result = self.mode.invoke(graph, inputs, cfg or config(**({"approved_by": by} if by else {})))
        [self.question] = result.get("__interrupt__", [None])
        return result

    def start(self):
        self.run(ASK if self.program in AGENTS else {})
        return self

    def answer(self, word, by=None):
        return self.run(self.command(word), by)

    def kill(self, when):
        """Maria says yes, and her process dies."""
        fields = {name: value for name, value in vars(self).items() if name != "saver"}
        with child(_answer_and_die, type(self)(**fields), when) as process:
            process.join()
            assert process.exitcode == KILLED

    def calls(self):
        with RepoSaver(self.location, **self.options()) as saver:
            return [call for call in saver.ledger.calls() if call.status != "suspended"]

    def approvers(self):
        return [call.approved_by for call in self.calls() if call.result != "declined"]

    def show(self):
        return json.loads(cli(self.location, "show", "t", "--json").output)

    def settle(self, happened):
        [call] = self.calls()
        with RepoSaver(self.location) as saver:
            saver.ledger.resolve(call.id, happened=happened)

    @property
    def asks_for_500(self):
        return "500" in str(self.question.value)


def _answer_and_die(desk, when):
    saver = (Dying if when == "returned" else RepoSaver)(desk.location, **desk.options())
    if when == "pinned":
        saver.ledger._call_store.try_hold = lambda *_: die()
    graph = desk.graph(saver, **({when: die} if when in ("before", "after") else {}))
    desk.run(desk.command("yes"), "maria", graph)


@pytest.fixture
def desk(folder, effects, mode):
    return lambda program, by_id=False, **more: Desk(program, folder, effects, mode, by_id, **more).start()


# Kills.


@every_program
@either_way
def test_an_answer_that_was_acted_on_survives_a_kill_and_stands(desk, program, by_id, effects, folder):
    desk = desk(program, by_id)
    desk.kill("returned")
    assert json.loads(snapshot_path(folder).read_text())["status"] == desk.show()["status"] == "pending"
    events = json.loads(cli(folder, "log", "t", "--json").output)
    assert [(e["approved_by"], "5" in str(e["question"])) for e in events if e["kind"] == "answer"] == [("maria", True)]
    with pytest.raises(ConflictError, match=r"diverged: refund has already acted on the answer .*, and is now"):
        desk.answer("no", "bob")
    desk.run(None, "nightly job")
    assert (desk.asks_for_500, effects.all, desk.show()["status"]) == (True, [5], "interrupted")
    assert "receipt 1" in str(desk.answer("yes", "carla"))
    assert (effects.all, desk.approvers()) == ([5, 500], ["maria", "carla"])


@every_program
@either_way
def test_the_same_answer_again_does_not_answer_the_next_question(desk, program, by_id, effects):
    desk = desk(program, by_id)
    desk.kill("returned")
    desk.answer("yes", "bob")
    assert (desk.asks_for_500, effects.all, desk.approvers()) == (True, [5], ["maria"])


@every_program
@either_way
def test_a_job_that_resumes_after_a_kill_before_the_call_keeps_the_approver(desk, program, by_id, effects):
    desk = desk(program, by_id)
    desk.kill("pinned")
    desk.run(None, "nightly job")
    assert (desk.asks_for_500, effects.all, desk.approvers()) == (True, [5], ["maria"])


@pytest.mark.parametrize("program", IN_ONE_TASK)
@either_way
@pytest.mark.parametrize("when", ["pinned", "before"])
def test_an_answer_on_which_no_call_acted_is_replaced(desk, program, by_id, when, effects):
    desk = desk(program, by_id)
    desk.kill(when)
    if when == "before":
        with pytest.raises(ConflictError, match="already acted"):
            desk.answer("no", "bob")
        desk.settle(happened=False)
    desk.answer("no", "bob")
    assert (desk.asks_for_500, effects.all) == (True, [])
    assert [(answer["value"], answer["approved_by"]) for answer in desk.show()["answers"]] == [("no", "bob")]


@pytest.mark.parametrize("program", AGENTS)
@either_way
@pytest.mark.parametrize("when", ["pinned", "before"])
def test_an_answer_that_can_no_longer_be_replaced_is_not_ignored(desk, program, by_id, when, effects):
    desk = desk(program, by_id)
    desk.kill(when)
    if when == "before":
        desk.settle(happened=False)
    with pytest.raises(ConflictError, match="comes too late"):
        desk.answer("no", "bob")
    assert effects.all == []
    desk.run(None)
    assert (desk.asks_for_500, effects.all, desk.approvers()) == (True, [5], ["maria"])


@either_way
def test_a_no_is_not_ignored_because_a_prune_removed_the_yes(desk, by_id, effects, file_saver):
    desk = desk(agent, by_id)
    desk.kill("pinned")
    file_saver.prune(["t"])
    with pytest.raises(ConflictError, match="a prune has removed"):
        desk.answer("no", "bob")
    assert effects.all == []


def test_a_no_is_not_ignored_because_another_node_has_a_breakpoint(file_saver, effects):
    pay, fail = file_saver.ledger.once(effects.add, name="pay"), Fails()

    async def ask(state):
        return {"value": interrupt("Pay?")}

    async def settle(state):
        fail()
        pay(5)

    async def archive(state):
        return {}

    graph = SYNC.graph(file_saver, ask, settle, archive, interrupt_before=["archive"])
    graph.invoke({}, config())
    with pytest.raises(ConnectionError):
        graph.invoke(Command(resume="yes"), config())
    with pytest.raises(ConflictError, match="comes too late"):
        graph.invoke(Command(resume="no"), config())
    assert effects.all == []
    graph.invoke(None, config())
    assert "__interrupt__" not in graph.invoke(Command(resume="go on"), config())


@pytest.mark.parametrize("program", AGENTS)
def test_the_same_answer_again_before_any_call_does_not_answer_the_next_question(desk, program, effects):
    desk = desk(program)
    desk.kill("pinned")
    desk.answer("yes", "bob")
    assert (desk.asks_for_500, effects.all, desk.approvers()) == (True, [5], ["maria"])


def test_an_answer_stands_on_every_back_end(location, effects):
    desk = Desk(node, location, effects, SYNC).start()
    desk.kill("returned")
    with pytest.raises(ConflictError, match='the answer "yes", and is now given "no"'):
        desk.answer("no")
    desk.run(None)
    assert (desk.answer("no")["results"], desk.approvers()) == (["receipt 1", "declined"], ["maria"])


@every_program
def test_a_prune_keeps_the_answer_and_its_giver(desk, program, effects, file_saver):
    desk = desk(program)
    desk.kill("pinned")
    file_saver.prune(["t"])
    assert desk.show()["status"] == "pending"
    desk.run(None)
    assert (desk.asks_for_500, effects.all, desk.approvers()) == (True, [5], ["maria"])


# The next question.


@every_program
def test_resuming_with_none_does_not_give_a_used_answer_to_the_next_question(desk, program, effects):
    desk = desk(program)
    desk.answer("yes")
    desk.run(None)
    assert (desk.asks_for_500, effects.all) == (True, [5])


def test_the_first_id_sent_again_does_not_answer_the_next_question(desk, effects):
    desk = desk(node, by_id=True)
    first = desk.command("yes")
    desk.run(first)
    if desk.question.id in first.resume:
        pytest.skip("This LangGraph gives all questions of a task one id.")
    desk.run(first)
    assert (desk.asks_for_500, effects.all) == (True, [5])


def test_a_used_answer_is_hidden_only_from_runs(desk, file_saver):
    desk(node).answer("yes")
    assert ("__resume__", "yes") in [write[1:] for write in file_saver.get_tuple(config()).pending_writes]


def test_an_answer_that_lands_after_the_next_question_is_not_its_answer(folder, effects):
    asked = threading.Event()

    class Slow(RepoSaver):
        def put_writes(self, config, writes, task_id, task_path=""):
            assert task_path or asked.wait(60)
            super().put_writes(config, writes, task_id, task_path)
            asked.set()

    desk = Desk(node, folder, effects, SYNC).start()
    desk.run(Command(resume="no"), graph=desk.graph(Slow(folder)))
    assert desk.show()["status"] == "interrupted"
    desk.run(None)
    assert desk.asks_for_500


@either_way
@with_schemas
def test_a_rejected_answer_leaves_the_question_waiting(folder, file_saver, mode, by_id):
    class Form(BaseModel):
        euros: int

    async def ask(state):
        return {"value": interrupt("How much?", response_schema=Form).euros}

    graph = mode.graph(file_saver, ask)
    [question] = mode.invoke(graph, {})["__interrupt__"]

    def answer(value):
        return mode.invoke(graph, Command(resume={question.id: value} if by_id else value))

    with pytest.raises(ValidationError):
        answer({"euros": "many"})
    view = json.loads(cli(folder, "show", "t", "--json").output)
    assert (view["status"], view["interrupts"][0]["value"], view["answers"]) == ("interrupted", "How much?", [])
    assert json.loads(snapshot_path(folder).read_text())["status"] == "interrupted"
    assert answer({"euros": 5})["value"] == 5


def test_one_of_two_questions_is_answered_and_the_other_still_waits(folder, file_saver, effects):
    pay = file_saver.ledger.once(effects.add, name="pay")
    seen = []

    def asking(amount):
        def ask(state):
            interrupt(f"Pay {amount}?")
            receipt = pay(amount)
            seen.append(json.loads(cli(folder, "show", "t", "--json").output)["interrupts"])
            return {"results": [receipt]}

        return ask

    builder = StateGraph(State).add_node("a", asking(1)).add_node("b", asking(2))
    graph = builder.add_edge(START, "a").add_edge(START, "b").compile(checkpointer=file_saver)
    ids = {question.value: question.id for question in graph.invoke({}, config())["__interrupt__"]}
    graph.invoke(Command(resume={ids["Pay 1?"]: "yes"}), config(approved_by="maria"))
    graph.invoke(Command(resume={ids["Pay 2?"]: "yes"}), config(approved_by="bob"))
    assert [[question["value"] for question in waiting] for waiting in seen] == [["Pay 2?"], []]
    assert [call.approved_by for call in file_saver.ledger.calls()] == ["maria", "bob"]


# Errors.


def _failing(saver, mode, after_answer, pay):
    async def settle(state):
        answer = interrupt("Pay?")
        after_answer()
        return {"results": [pay(5) if answer == "yes" else "declined"]}

    graph = mode.graph(saver, settle)
    mode.invoke(graph, {})
    with pytest.raises(ConnectionError):
        mode.invoke(graph, Command(resume="yes"))
    return graph


def test_a_program_without_guards_keeps_the_answer_of_a_failed_attempt(file_saver, effects, mode):
    graph = _failing(file_saver, mode, Fails(), effects.add)
    assert mode.invoke(graph, Command(resume="no"))["results"] == ["receipt 1"]


def test_another_answer_replaces_that_of_a_failed_attempt(file_saver, effects, mode):
    graph = _failing(file_saver, mode, Fails(), file_saver.ledger.once(effects.add, name="pay"))
    assert (mode.invoke(graph, Command(resume="no"))["results"], effects.all) == (["declined"], [])


@either_way
@pytest.mark.parametrize("first", ["yes", "no"])
def test_an_answer_sent_again_after_an_error_pays_for_no_unseen_question(file_saver, effects, mode, by_id, first):
    pay, fail = file_saver.ledger.once(effects.add, name="pay"), Fails()

    async def settle(state):
        wants_quote = interrupt("Get a quote?")
        fail()
        return {"results": [wants_quote, pay(500) if interrupt("Pay 500?") == "yes" else "declined"]}

    graph = mode.graph(file_saver, settle)
    [question] = mode.invoke(graph, {})["__interrupt__"]

    def answer(word):
        return mode.invoke(graph, Command(resume={question.id: word} if by_id else word))

    with pytest.raises(ConnectionError):
        answer(first)
    assert (answer("yes")["__interrupt__"][0].value, effects.all) == ("Pay 500?", [])
    assert mode.invoke(graph, Command(resume="no"))["results"] == ["yes", "declined"]


def test_no_call_acts_on_the_answer_of_a_failed_attempt_once_another_is_given(file_saver, effects, mode):
    def pay_with_a_late_guard(amount):
        return file_saver.ledger.once(effects.add, name="pay")(amount)

    graph = _failing(file_saver, mode, Fails(), pay_with_a_late_guard)
    with pytest.raises(ConflictError, match="Send the new one again"):
        mode.invoke(graph, Command(resume="no"))
    assert (mode.invoke(graph, Command(resume="no"))["results"], effects.all) == (["declined"], [])


def test_a_retry_that_fails_early_does_not_lose_a_later_answer(file_saver, effects):
    pay, failures = file_saver.ledger.once(effects.add, name="pay"), {}

    def settle(state):
        interrupt("Sure?")
        failures.get("early", bool)()
        receipt = pay(interrupt("How much?"))
        failures.get("late", bool)()
        return {"results": [receipt]}

    graph = StateGraph(State).add_node(settle).add_edge(START, "settle").compile(checkpointer=file_saver)
    graph.invoke({}, config())
    graph.invoke(Command(resume="yes"), config())
    for when, inputs in (("late", Command(resume=5)), ("early", None)):
        failures[when] = Fails()
        with pytest.raises(ConnectionError):
            graph.invoke(inputs, config())
    assert (graph.invoke(None, config())["results"], effects.all) == (["receipt 1"], [5])


def test_a_retry_that_fails_early_does_not_give_the_next_yes_to_a_declined_question(file_saver, effects, mode):
    pay, fail = file_saver.ledger.once(refund_function(effects, mode)), Fails(0)

    async def settle(state):
        for amount in (1, 2, 3):
            if interrupt(f"Pay {amount}?") == "yes":
                await done(pay(amount))
            fail()

    graph = mode.graph(file_saver, settle)
    for inputs in ({}, Command(resume="no"), Command(resume="no")):
        mode.invoke(graph, inputs)
    fail.left = 1
    with pytest.raises(ConnectionError):
        mode.invoke(graph, Command(resume="yes"))
    mode.invoke(graph, Command(resume="yes"))
    assert effects.all == [3]


@either_way
def test_a_yes_that_no_task_took_is_gone_once_a_no_has_come(file_saver, effects, mode, by_id):
    pay, fail = file_saver.ledger.once(refund_function(effects, mode)), Fails(0)

    async def settle(state):
        fail()
        return {"results": [await done(pay(5)) if interrupt("Pay?") == "yes" else "declined"]}

    graph = mode.graph(file_saver, settle)
    [question] = mode.invoke(graph, {})["__interrupt__"]
    fail.left = 2
    for answer in ("yes", {question.id: "no"} if by_id else "no"):
        with pytest.raises(ConnectionError):
            mode.invoke(graph, Command(resume=answer))
    result = mode.invoke(graph, None)
    assert (effects.all, "__interrupt__" in result) == ([], by_id)  # LangGraph saves an answer by id once it is taken.


@with_own_ids
@pytest.mark.parametrize("program", [node, subgraph])
def test_an_answer_is_not_replaced_once_its_node_has_asked_again(desk, program, effects):
    desk = desk(program, by_id=True)
    change_of_mind = desk.command("yes")
    desk.answer("no")
    with pytest.raises(ConflictError, match="comes too late"):
        desk.run(change_of_mind)
    desk.answer("no")
    assert (desk.question, effects.all) == (None, [])


def _taking_apart(saver, mode, refund):
    pay = saver.ledger.once(refund)

    async def settle(state):
        form = interrupt("Pay?")
        return {"results": [await done(pay(5)) if form.pop("word") == "yes" else "declined"]}

    return mode.graph(saver, settle)


class FormDesk(Desk):
    def command(self, word):
        return super().command({"word": word})


@either_way
@pytest.mark.parametrize("again", [None, "yes"])
def test_an_answer_is_saved_as_it_was_given_though_the_node_takes_it_apart(folder, effects, mode, by_id, again):
    desk = FormDesk(_taking_apart, folder, effects, mode, by_id).start()
    desk.kill("returned")
    assert (desk.run(again and desk.command(again))["results"], effects.all) == (["receipt 1"], [5])


# Forks.


def _first_question(graph):
    return [state for state in graph.get_state_history(config()) if state.interrupts][-1].config


@pytest.mark.parametrize("program", [node, subgraph, in_task, agent, subagent])
def test_a_fork_refuses_another_answer_to_a_question_that_was_acted_on(desk, program, effects):
    desk = desk(program)
    desk.answer("yes", "maria")
    desk.answer("no", "maria")
    desk.run(None, cfg=_first_question(desk.graph()))
    assert not desk.asks_for_500
    with pytest.raises(ConflictError, match="already acted"):
        desk.answer("no", "bob")
    assert effects.all == [5]


def nested_subgraph(saver, mode, refund):
    inner = mode.graph(None, _settling(mode, saver.ledger.once(refund)))
    return _around(saver, mode, _around(None, mode, inner, {}), {})


@pytest.mark.parametrize("program", [subgraph, nested_subgraph])
@pytest.mark.parametrize("paid_first", [False, True])
def test_an_answer_stands_when_a_subgraph_begins_anew_on_an_update(desk, effects, program, paid_first):
    desk = desk(program)
    if paid_first:
        desk.answer("yes")
    desk.graph().update_state(config(), {"value": "corrected"})
    desk.run(None)
    desk.answer("yes")
    desk.run(None, cfg=desk.graph().get_state(config()).config)
    assert not desk.asks_for_500
    with pytest.raises(ConflictError, match="already acted"):
        desk.answer("no")
    desk.answer("yes")
    assert (desk.asks_for_500, effects.all) == (True, [5])


def long_subgraph(saver, mode, refund):
    steps = StateGraph(State).add_node("0", mode.node(_settling(mode, saver.ledger.once(refund))))
    for number in range(1, 30):
        steps.add_node(str(number), lambda state: {"value": "x" * 3000}).add_edge(str(number - 1), str(number))
    steps.add_node("close", lambda state: {"value": interrupt("Close?")}).add_edge("29", "close")
    return _around(saver, mode, steps.add_edge(START, "0").compile(), {})


@pytest.mark.parametrize("updated", [pytest.param(False, marks=with_own_ids), True])
def test_an_answer_stands_in_a_new_process_however_far_its_subgraph_went_on(desk, effects, updated):
    desk = desk(long_subgraph, by_id=True)
    change_of_mind = desk.command("no")
    desk.answer("yes")
    desk.answer("no")
    if updated:
        desk.graph().update_state(config(), {"value": "corrected"})
        desk.run(None)
        change_of_mind = desk.command("no")
    with pytest.raises(ConflictError, match="already acted"):
        desk.run(change_of_mind)


def test_a_fork_takes_another_answer_where_no_call_acted(desk, effects):
    desk = desk(node)
    desk.answer("yes", "maria")
    desk.answer("no", "maria")
    desk.run(None, cfg=_first_question(desk.graph()))
    desk.answer("yes", "bob")
    desk.answer("yes", "bob")
    assert (effects.all, desk.approvers()) == ([5, 500], ["maria", "bob"])


@pytest.mark.parametrize("program", [node, subgraph])
def test_a_call_in_a_fork_has_not_acted_on_the_answer_that_the_fork_left_behind(desk, program, effects):
    desk = desk(program)
    desk.answer("no")
    desk.run(None, cfg=_first_question(desk.graph()))
    desk.answer("yes")
    desk.graph().update_state(config(), {"value": "corrected"})
    desk.run(None)
    desk.answer("yes")
    assert (desk.asks_for_500, effects.all) == (True, [5])


def test_after_an_update_a_different_question_takes_any_answer(file_saver, effects, mode):
    pay = file_saver.ledger.once(effects.add, name="pay")

    async def settle(state):
        receipt = pay(state["value"]) if interrupt(f"Pay {state['value']}?") == "yes" else "declined"
        return {"results": [receipt, interrupt("Close?")]}

    graph = mode.graph(file_saver, settle)
    mode.invoke(graph, {"value": 5})
    mode.invoke(graph, Command(resume="yes"))
    graph.update_state(config(), {"value": 7})
    with pytest.raises(ConflictError, match="already acted"):
        mode.invoke(graph, Command(resume="no"))  # Nobody has seen the new question yet.
    assert mode.invoke(graph, None)["__interrupt__"][0].value == "Pay 7?"
    assert mode.invoke(graph, Command(resume="no"))["__interrupt__"][0].value == "Close?"


# Who approved.


def _asks_then_pays(saver, mode, effects, **options):
    pay = saver.ledger.once(refund_function(effects, mode))

    async def ask(state):
        return {"results": [interrupt("Pay?")] if state["value"] else []}

    async def wait(state):
        return {}

    async def settle(state):
        return {"results": [await done(pay(len(effects.all)))]}

    return mode.graph(saver, ask, wait, settle, **options)


def test_the_approver_lasts_for_one_turn_and_an_answer_may_name_nobody(file_saver, effects, mode):
    graph = _asks_then_pays(file_saver, mode, effects)
    mode.invoke(graph, {"value": True})
    mode.invoke(graph, Command(resume="yes"), config() | {"metadata": {"approved_by": {"id": 7}}})
    mode.invoke(graph, {"value": False}, config(approved_by="not asked"))
    mode.invoke(graph, {"value": True}, config(approved_by="not asked"))
    mode.invoke(graph, Command(resume="yes"))
    assert [call.approved_by for call in file_saver.ledger.calls()] == [{"id": 7}, None, None]


@pytest.mark.parametrize("between", ["prune", "update", "fork", "copy"])
def test_the_approver_reaches_a_later_step(file_saver, effects, mode, between):
    graph = _asks_then_pays(file_saver, mode, effects, interrupt_before=["settle"])
    mode.invoke(graph, {"value": True})
    mode.invoke(graph, Command(resume="yes"), config(approved_by="maria"))
    cfg = config("copy" if between == "copy" else "t", approved_by="nightly job")
    if between == "update":
        graph.update_state(cfg, {"value": 1})
    elif between == "fork":
        cfg = graph.get_state(cfg).config
    else:
        file_saver.prune(["t"]) if between == "prune" else file_saver.copy_thread("t", "copy")
    mode.invoke(graph, None, cfg)
    assert [call.approved_by for call in file_saver.ledger.calls()] == ["maria"]


def test_an_update_of_a_finished_thread_begins_a_turn_that_nobody_approved(file_saver, effects, mode):
    graph = _asks_then_pays(file_saver, mode, effects)
    mode.invoke(graph, {"value": True})
    mode.invoke(graph, Command(resume="yes"), config(approved_by="maria"))
    graph.update_state(config(), {}, as_node="wait")
    mode.invoke(graph, None)
    assert [call.approved_by for call in file_saver.ledger.calls()] == ["maria", None]


def test_a_subagent_on_its_own_thread_acts_on_the_outer_answer(file_saver, effects, mode):
    inner, fail = _asks_then_pays(file_saver, mode, effects), Fails()

    async def delegate(state):
        if interrupt("Delegate?") == "yes":
            await done((inner.ainvoke if mode.is_async else inner.invoke)({"value": False}, config("inner")))
            fail()

    graph = mode.graph(file_saver, delegate)
    mode.invoke(graph, {})
    with pytest.raises(ConnectionError):
        mode.invoke(graph, Command(resume="yes"), config(approved_by="maria"))
    assert [call.approved_by for call in file_saver.ledger.calls()] == ["maria"]
    with pytest.raises(ConflictError, match="already acted"):
        mode.invoke(graph, Command(resume="no"))


def test_a_keyed_call_pins_its_answer_when_nothing_else_is_saved(file_saver, effects, folder):
    def refund(amount):
        return json.loads(cli(folder, "show", "t", "--json").output)["answers"][0]["approved_by"]

    graph = SYNC.graph(file_saver, _settling(SYNC, file_saver.ledger.once(refund, key=lambda amount: amount)))
    graph.invoke({}, config(), durability="exit")
    graph.invoke(Command(resume="yes"), config(approved_by="maria"), durability="exit")
    assert [(call.result, call.approved_by) for call in file_saver.ledger.calls()] == [("maria", "maria")]


# A wrapper that hides the run's input.


class Hopping(RepoSaver):
    def get_tuple(self, config):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(super().get_tuple, config).result()


@pytest.mark.parametrize("when", ["pinned", "returned"])
def test_behind_a_wrapper_only_an_answer_that_was_acted_on_overrides_a_new_one(folder, effects, when):
    desk = Desk(node, folder, effects, SYNC, by_id=True).start()
    desk.kill(when)
    desk.run(None if when == "returned" else Command(resume="no"), graph=desk.graph(Hopping(folder)))
    assert (desk.asks_for_500, effects.all) == (True, [5] if when == "returned" else [])
    desk.run(Command(resume="yes"), "bob", desk.graph(Hopping(folder)))
    assert desk.approvers()[-1] == "bob"


# Privacy.


def private():
    return {"private": ["card"]}


def encrypted():
    return {"serde": encrypting_serde()}


def _tracked(folder):
    return b"".join(data for name, data in files_in(folder, local=False).items() if name.startswith("threads/"))


@pytest.mark.parametrize(("options", "mark"), [(private, "[private]"), (encrypted, "[opaque]")])
@pytest.mark.parametrize("program", [node, subgraph])
def test_private_channels_and_encryption_cover_answers(desk, program, options, mark, folder):
    desk = desk(program, options=options)
    desk.kill("returned")
    assert (desk.show()["status"], desk.show()["answers"][0]["value"]) == ("pending", mark)
    with pytest.raises(ConflictError) as refusal:
        desk.answer("never")
    assert "yes" not in str(refusal.value)
    assert "never" not in str(refusal.value)
    desk.run(None)
    assert (desk.show()["status"], desk.approvers()) == ("interrupted", ["maria"])
    desk.saver.prune(["t"])
    assert b'"yes"' not in _tracked(folder)
    assert (b"maria" in _tracked(folder)) == (options is private)
    assert cli(folder, "verify").exit_code == 0


@with_schemas
def test_the_error_that_quotes_a_rejected_answer_is_private_too(folder):
    async def ask(state):
        interrupt("Card?", response_schema=int)

    with RepoSaver(folder, **private()) as saver:
        graph = SYNC.graph(saver, ask)
        graph.invoke({}, config())
        with pytest.raises(ValidationError):
            graph.invoke(Command(resume="visa 4242"), config())
    assert b"visa" not in _tracked(folder)


def test_the_encrypted_question_of_a_task_is_shown_once(desk):
    assert len(desk(in_task, options=encrypted).show()["interrupts"]) == 1


def test_secrets_in_an_answer_or_a_name_stay_out_of_git(file_saver, folder, effects):
    graph = _asks_then_pays(file_saver, SYNC, effects, interrupt_before=["settle"])
    graph.invoke({"value": True}, config())
    graph.invoke(Command(resume=f"Use {TOKEN}"), config(approved_by=f"bot {TOKEN}"))
    file_saver.prune(["t"])
    with RepoSaver(folder) as saver:
        _asks_then_pays(saver, SYNC, effects).invoke(None, config())
        assert saver.ledger.calls()[0].approved_by == f"bot {TOKEN}"
    assert TOKEN.encode() not in _tracked(folder)


def test_a_call_in_doubt_counts_as_having_acted(desk):
    desk = desk(node)
    desk.kill("after")
    with pytest.raises(ConflictError, match="already acted"):
        desk.answer("no")
    with pytest.raises(InDoubtError):
        desk.answer("yes")


@pytest.mark.parametrize("program", [node, subgraph, subgraph_with_memory, subagent])
def test_an_answer_stands_through_an_update_after_a_kill(desk, program, effects):
    desk = desk(program)
    desk.kill("returned")
    desk.graph().update_state(config(), {"value": "corrected"})
    with pytest.raises(ConflictError, match="already acted"):
        desk.answer("no", "bob")
    desk.answer("yes", "bob")
    assert (desk.asks_for_500, effects.all, desk.approvers()) == (True, [5], ["maria"])
