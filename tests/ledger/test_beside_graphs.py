"""A standalone `Ledger` in a program that does use LangChain or LangGraph."""

import enum
import subprocess
import sys
import time
from dataclasses import dataclass
from typing import Annotated

import pytest
from langchain_core.messages import ToolMessage
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command, interrupt

from repo_checkpointer import InDoubtError, Ledger, MissingError, RepoSaver, UsageError

from ..support import ROOT, calls_then_answers, config, files_in, line_graph, records
from .scenes import by_amount
from .support import ASK, SYNC, Fails, State, before_tools, done, refund_function, refund_tool, tool_loop

ENCRYPTING = EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16)


@pytest.fixture
def ledger(folder):
    with Ledger(folder) as ledger:
        yield ledger


@pytest.fixture(params=["InMemorySaver", "official", "another store"])
def elsewhere(request, tmp_path, mode):
    """A saver that does not save to the ledger's store."""
    if request.param == "official":
        if mode.is_async:
            pytest.skip("SqliteSaver is sync only.")
        official = pytest.importorskip("langgraph.checkpoint.sqlite")
        with official.SqliteSaver.from_conn_string(str(tmp_path / "official.db")) as saver:
            yield saver
    else:
        yield InMemorySaver() if request.param == "InMemorySaver" else RepoSaver(tmp_path / "other")


def run(code, *arguments):
    ran = subprocess.run([sys.executable, "-c", code, *map(str, arguments)], cwd=ROOT, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr


def test_it_replays_what_the_savers_ledger_recorded_and_the_other_way_round(saver, location, effects, mode):
    with Ledger(location) as ledger:
        for thread_id, first, second in (("a", ledger, saver.ledger), ("b", saver.ledger, ledger)):
            graph = tool_loop(saver, [first.once(refund_tool(effects, mode))])
            answer = mode.invoke(graph, ASK, config(thread_id))["messages"][2].text
            [fork] = [state.config for state in graph.get_state_history(config(thread_id)) if "tools" in state.next]
            graph = tool_loop(saver, [second.once(refund_tool(effects, mode))])
            assert mode.invoke(graph, None, fork)["messages"][2].text == answer
        assert (effects.all, ledger.calls()) == ([5, 5], saver.ledger.calls())
        assert [call.thread_id for call in ledger.calls()] == ["a", "b"]


def test_a_retried_node_replays_a_call_without_a_key(ledger, file_saver, effects, mode):
    refund, fails = ledger.once(refund_function(effects, mode)), Fails()

    async def node(state):
        receipt = await done(refund(5))
        fails()
        return {"results": [receipt]}

    assert (mode.invoke(mode.retrying(file_saver, node), {})["results"], effects.all) == (["receipt 1"], [5])


@pytest.mark.parametrize(
    ("ours", "savers"),
    [
        ({}, {"private": "messages"}),
        ({}, {"secret_patterns": "canary"}),
        ({}, {"serde": ENCRYPTING}),
        ({"serde": JsonPlusSerializer()}, {"serde": ENCRYPTING}),
        ({"secret_patterns": "other"}, {"secret_patterns": "canary"}),
        ({"secret_patterns": "canary"}, {"secret_patterns": "other"}),
        ({"serde": ENCRYPTING}, {}),
    ],
)
def test_what_either_the_ledger_or_the_saver_hides_is_hidden(folder, effects, ours, savers):
    @Ledger(folder, **ours).once
    @tool
    def send(text: str) -> str:
        """Send a text."""
        return effects.add("sent") + text

    graph = tool_loop(RepoSaver(folder, **savers), [send], calls_then_answers(("send", {"text": "canary"})))
    graph.invoke(ASK, config())
    assert graph.invoke(None, before_tools(graph))["messages"][2].text == "receipt 1canary"
    assert effects.all == ["sent"]
    assert b"canary" not in files_in(folder)["threads/t/pending_calls.jsonl"]


@dataclass
class Receipt:
    number: int


def test_the_stock_serializer_gives_its_allowlist_and_leaves_values_readable(folder):
    ledger = Ledger(folder, serde=JsonPlusSerializer(allowed_msgpack_modules=[]))
    ledger.once(lambda amount: Receipt(1), key=by_amount, name="refund")(5)
    assert records(next((folder / "keys").glob("*.jsonl")))[-1]["args"] == {"amount": 5}
    with pytest.raises(MissingError, match="not on the allowlist"):
        ledger.calls()


def test_where_a_graph_saves_elsewhere_an_answer_stays_with_its_question(ledger, folder, elsewhere, effects, mode):
    @ledger.once(key=by_amount, asks_first=True)
    @mode.body
    def refund(amount):
        return effects.add([amount, interrupt("Refund?")])

    async def node(state):
        return {"results": [await done(refund(5)), interrupt("Close the ticket?")]}

    graph = mode.graph(elsewhere, node)
    assert mode.invoke(graph, {})["__interrupt__"][0].value == "Refund?"
    assert [call.status for call in ledger.calls()] == ["suspended"]
    assert mode.invoke(graph, Command(resume="yes"))["__interrupt__"][0].value == "Close the ticket?"
    assert mode.invoke(graph, Command(resume="no"))["results"] == ["receipt 1", "no"]

    # On another thread the call is done and asks nothing, so the first answer there is the node's.
    assert mode.invoke(graph, {}, config("u"))["__interrupt__"][0].value == "Close the ticket?"
    assert mode.invoke(graph, Command(resume="ok"), config("u"))["results"] == ["receipt 1", "ok"]
    assert (effects.all, [call.thread_id for call in ledger.calls()]) == ([[5, "yes"]], [None])
    assert not (folder / "threads/t").exists()


def test_where_a_graph_saves_elsewhere_tools_that_ask_take_turns(ledger, folder, effects):
    def asking(name, guard):
        @guard.once(key=by_amount, asks_first=True)
        @tool(name)
        def ask(amount: int) -> str:
            """Ask, then act."""
            time.sleep(0.05 * (name == "first"))
            return effects.add([name, interrupt(name)])

        return ask

    model = calls_then_answers(("first", {"amount": 1}), ("second", {"amount": 2}))
    graph = tool_loop(InMemorySaver(), [asking("first", ledger), asking("second", Ledger(folder))], model)
    result = graph.invoke(ASK, config())
    while "__interrupt__" in result:
        result = graph.invoke(Command(resume=f"for {result['__interrupt__'][0].value}"), config())
    assert effects.all == [["first", "for first"], ["second", "for second"]]


@pytest.mark.parametrize("make_saver", [InMemorySaver, lambda: None], ids=["InMemorySaver", "no checkpointer"])
def test_where_a_graph_saves_elsewhere_a_replay_answers_the_current_call(ledger, effects, mode, make_saver):
    @ledger.once(key=by_amount)
    @tool
    @mode.body
    def refund(amount: int, runtime: ToolRuntime) -> Command:
        """Pay money back."""
        return Command(update={"messages": [ToolMessage(effects.add(amount), tool_call_id=runtime.tool_call_id)]})

    for _ in range(2):
        _, request, answer, _ = mode.invoke(tool_loop(make_saver(), [refund]), ASK)["messages"]
        assert (answer.tool_call_id, answer.text, effects.all) == (request.tool_calls[0]["id"], "receipt 1", [5])


def test_with_no_checkpointer_a_question_suspends_the_call(ledger, mode):
    ask = ledger.once(mode.body(lambda amount: interrupt("Refund?")), key=by_amount, asks_first=True, name="ask")

    async def node(state):
        await done(ask(5))

    assert mode.invoke(mode.graph(None, node), {})["__interrupt__"][0].value == "Refund?"
    assert [call.status for call in ledger.calls()] == ["suspended"]


def test_where_a_graph_saves_elsewhere_a_call_needs_a_key(ledger, elsewhere, effects, mode):
    for saver, reason in ((elsewhere, "not to the ledger's store"), (None, "outside a graph with a checkpointer")):
        graph = tool_loop(saver, [ledger.once(refund_tool(effects, mode))])
        with pytest.raises(UsageError, match=rf"{reason}.*business key.*compile the graph with RepoSaver"):
            mode.invoke(graph, ASK)
    assert effects.all == []


def test_the_savers_ledger_refuses_a_graph_that_saves_elsewhere_even_with_a_key(file_saver, effects):
    graph = tool_loop(InMemorySaver(), [file_saver.ledger.once(refund_tool(effects), key=by_amount)])
    with pytest.raises(UsageError, match="Compile the graph with the saver"):
        SYNC.invoke(graph, ASK)
    assert effects.all == []


def test_a_tool_outside_any_graph_answers_the_current_call(ledger, effects):
    @ledger.once(key=by_amount)
    @tool
    def refund(amount: int, call_id: Annotated[str, InjectedToolCallId]) -> ToolMessage:
        """Pay money back."""
        return ToolMessage(effects.add(amount), tool_call_id=call_id)

    for call_id in ("first", "second"):
        answer = refund.invoke({"type": "tool_call", "name": "refund", "args": {"amount": 5}, "id": call_id})
        assert (answer.tool_call_id, answer.text) == (call_id, "receipt 1")


ONLY_LANGCHAIN = """
import sys
from typing import Annotated
from repo_checkpointer import Ledger

ledger = Ledger(sys.argv[1])

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import InjectedToolCallId, tool

@ledger.once(key=lambda amount: amount)
@tool
def refund(amount: int, call_id: Annotated[str, InjectedToolCallId], config: RunnableConfig) -> ToolMessage:
    "Pay money back."
    return ToolMessage(f"paid for {call_id}", tool_call_id=call_id)

for call_id in "ab":
    answer = refund.invoke({"type": "tool_call", "name": "refund", "args": {"amount": 5}, "id": call_id})
    assert (answer.tool_call_id, answer.text) == (call_id, "paid for a")
assert [call.args for call in ledger.calls()] == [{"amount": 5}]
assert not [name for name in sys.modules if name.startswith("langgraph")]
"""


def test_a_program_with_only_langchain_does_not_get_langgraph(folder):
    run(ONLY_LANGCHAIN, folder)


GUARD_THEN_IMPORT = """
import sys
from repo_checkpointer import Ledger

paid = []

@Ledger(sys.argv[1]).once
def refund(amount: int) -> str:
    "Pay money back."
    paid.append(amount)
    return "paid"

assert "langchain_core" not in sys.modules

from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import MessagesState
from repo_checkpointer import RepoSaver
from tests.support import config, line_graph

def model(state):
    return {"messages": [AIMessage("", tool_calls=[{"name": "refund", "args": {"amount": 5}, "id": "call_1"}])]}

# With no ToolNode, only the callbacks tell which of the model's calls this is.
def tools(state):
    return {"messages": [tool(refund).invoke(state["messages"][-1].tool_calls[0])]}

graph = line_graph(MessagesState, RepoSaver(sys.argv[1]), model, tools)
graph.invoke({"messages": []}, config())
[before_tools] = [state.config for state in graph.get_state_history(config()) if state.next == ("tools",)]
graph.invoke(None, graph.update_state(before_tools, {"messages": []}, as_node="model"))
assert paid == [5], paid
"""


def test_a_guard_that_is_older_than_the_frameworks_import_follows_a_models_first_call(folder):
    run(GUARD_THEN_IMPORT, folder)


ONE_ANSWER_A_PROCESS = """
import sys
from repo_checkpointer import Ledger

@Ledger(sys.argv[1]).once(key=lambda amount: amount, asks_first=True)
def refund(amount: int) -> str:
    "Pay money back."
    return interrupt("Refund?")

from langchain_core.tools import tool
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command, interrupt
from tests.ledger.support import State
from tests.support import config, line_graph

def node(state):
    answer = tool(refund).invoke({"type": "tool_call", "name": "refund", "args": {"amount": 5}, "id": "call_1"})
    return {"results": [answer.text, interrupt("Close the ticket?")]}

with SqliteSaver.from_conn_string(sys.argv[2]) as saver:
    graph = line_graph(State, saver, node)
    if sys.argv[3] == "first":
        Ledger(sys.argv[1]).once(node)  # So this process has the callbacks from the start, and the second has not.
        graph.invoke({}, config())
        graph.invoke(Command(resume="yes"), config())
    else:
        assert graph.invoke(Command(resume="no"), config())["results"] == ["yes", "no"]
"""


def test_such_a_guard_keeps_an_answer_with_its_question_in_a_graph_that_saves_elsewhere(folder, tmp_path):
    pytest.importorskip("langgraph.checkpoint.sqlite")
    for process in ("first", "second"):
        run(ONE_ANSWER_A_PROCESS, folder, tmp_path / "official.db", process)


def test_a_subgraph_that_saves_elsewhere_does_not_wait_for_a_run_with_its_threads_id(ledger, file_saver, effects):
    refund = ledger.once(refund_function(effects), key=by_amount, timeout=0.2)
    inner = line_graph(State, None, ("pay", lambda state: {"results": [refund(5)]}))
    running = line_graph(State, file_saver, ("wait", lambda state: {})).stream({}, config())
    next(running)
    assert line_graph(State, InMemorySaver(), ("inner", inner)).invoke({}, config())["results"] == ["receipt 1"]
    running.close()


class Wrapper(BaseCheckpointSaver):
    """Hides a saver, as LangGraph's server does."""

    def __init__(self, inner):
        super().__init__()
        self.get_tuple, self.put, self.put_writes = inner.get_tuple, inner.put, inner.put_writes


@pytest.mark.parametrize("options", [{"private": ["value"]}, {"serde": ENCRYPTING}, {"secret_patterns": [r"CARD\d+"]}])
def test_a_wrapped_savers_options_keep_a_call_out_of_git(ledger, folder, options):
    pay = ledger.once(lambda state: {"value": state["value"]}, name="pay")
    line_graph(State, Wrapper(RepoSaver(folder, **options)), ("pay", pay)).invoke({"value": "CARD4242"}, config())
    assert len(records(folder / "threads/t/pending_calls.jsonl")) == 2
    assert not any(b"CARD4242" in data for data in files_in(folder, local=False).values())


def test_a_savers_ledger_keeps_its_own_serializer_behind_a_wrapper(folder):
    pay = RepoSaver(folder, serde=ENCRYPTING).ledger.once(lambda: "CARD4242", name="pay")
    line_graph(State, Wrapper(RepoSaver(folder)), ("pay", lambda state: pay() and None)).invoke({}, config())
    assert len(records(folder / "threads/t/pending_calls.jsonl")) == 2
    assert not any(b"CARD4242" in data for data in files_in(folder, local=False).values())


@pytest.mark.parametrize("private", [[], ["value"]])
def test_it_refuses_to_settle_an_encrypted_call_in_clear(ledger, folder, private):
    saver = RepoSaver(folder, serde=ENCRYPTING, private=private)
    with pytest.raises(ZeroDivisionError):
        line_graph(State, saver, ("pay", ledger.once(lambda state: 1 / 0, name="pay"))).invoke({"value": 1}, config())
    [call] = saver.ledger.calls()
    with pytest.raises(MissingError, match="Nothing was changed"):
        ledger.resolve(call.id, happened=True, result="CARD4242")
    assert saver.ledger.calls() == [call]


def test_a_key_with_a_class_of_the_main_script_is_refused(ledger, effects):
    kind = enum.Enum("Kind", ["REFUND"], module="__main__").REFUND
    with pytest.raises(UsageError, match="main script"):
        ledger.once(refund_function(effects, SYNC), key=lambda amount: (amount, kind))(5)
    assert effects.all == []


def test_a_doubt_is_asked_about_and_settled_though_another_keys_log_is_damaged(ledger, folder):
    pay = ledger.once(lambda order: 1 / order, name="pay", key=lambda order: order, in_doubt=lambda call: None)
    with pytest.raises(ZeroDivisionError):
        pay(0)
    (folder / f"keys/{'f' * 32}.jsonl").write_text("damaged\n")
    with pytest.raises(InDoubtError) as doubt:
        pay(0)
    ledger.resolve(doubt.value.call_id, happened=True, result="paid")
    assert pay(0) == "paid"
