"""What can be guarded, that it looks as it did, and what misuse is told."""

import asyncio
import functools
import inspect
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any

import pytest
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolArg, InjectedToolCallId, StructuredTool, Tool, tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, ToolRuntime
from langgraph.types import Command

from repo_checkpointer import ConflictError, EncodingError, RepoCheckpointerError, RepoSaver, UsageError

from ..support import ROOT, calls_then_answers, config
from . import scenes
from .support import ASK, ASYNC, REFUND, RETRY, SYNC, State, before_tools, done, refund_function, refund_tool, tool_loop

SCHEMA = {"type": "object", "properties": {"amount": {"type": "integer"}}, "required": ["amount"]}


class Paid(MessagesState):
    paid: int


def with_command(effects, mode):
    @tool
    @mode.body
    def refund(amount: int, call_id: Annotated[str, InjectedToolCallId]) -> Command:
        """Pay money back."""
        return Command(update={"paid": amount, "messages": [ToolMessage(effects.add(amount), tool_call_id=call_id)]})

    return refund


def with_message(effects, mode):
    @tool
    @mode.body
    def refund(amount: int, runtime: ToolRuntime, config: RunnableConfig) -> ToolMessage:
        """Pay money back."""
        assert config["configurable"]["thread_id"] == runtime.config["configurable"]["thread_id"]
        return ToolMessage(effects.add(amount), tool_call_id=runtime.tool_call_id, artifact={1, 2})

    return refund


def with_artifact_and_state(effects, mode):
    @tool(response_format="content_and_artifact")
    @mode.body
    def refund(amount: int, state: Annotated[dict, InjectedState]):
        """Pay money back."""
        return effects.add(amount), {"pdf": b"%PDF", "seen": len(state["messages"])}

    return refund


def like_mcp(effects, mode):
    @mode.body
    def call_tool(runtime: Annotated[Any, InjectedToolArg()] = None, **arguments):
        return [{"type": "text", "text": effects.add(arguments["amount"])}], None

    return StructuredTool(
        name="refund",
        description="Pay money back.",
        args_schema=SCHEMA,
        response_format="content_and_artifact",
        **{"coroutine" if mode.is_async else "func": call_tool},
    )


def subclass(effects, mode):
    class Refund(BaseTool):
        name: str = "refund"
        description: str = "Pay money back."

        def _run(self, amount: int, run_manager=None) -> str:
            return effects.add(amount)

    return Refund()


def subclass_with_both(effects, mode):
    class Refund(type(subclass(effects, mode))):
        async def _arun(self, amount: int) -> str:
            return self._run(amount)

    return Refund()


KINDS = [refund_tool, with_command, with_message, with_artifact_and_state, like_mcp, subclass, subclass_with_both]


@pytest.mark.parametrize("kind", KINDS)
def test_any_tool_replays_its_whole_answer_and_keeps_its_schema(file_saver, effects, mode, kind):
    original = kind(effects, mode)
    (guarded,) = file_saver.ledger.once([original])
    assert (type(guarded), convert_to_openai_tool(guarded)) == (type(original), convert_to_openai_tool(original))
    graph = tool_loop(file_saver, [guarded], state=Paid)
    first = mode.invoke(graph, ASK)
    again = mode.invoke(graph, None, before_tools(graph))
    answers = [result["messages"][2].model_dump(exclude={"id"}) for result in (first, again)]
    assert (answers[0], first.get("paid")) == (answers[1], again.get("paid"))
    assert "receipt 1" in again["messages"][2].text
    assert (effects.all, [call.args for call in file_saver.ledger.calls()]) == ([5], [{"amount": 5}])


@pytest.mark.parametrize("kind", [with_command, with_message])
def test_a_replayed_answer_is_addressed_to_the_current_call(file_saver, effects, mode, kind):
    graph = tool_loop(file_saver, [file_saver.ledger.once(kind(effects, mode), key=scenes.by_amount)], state=Paid)
    mode.invoke(graph, ASK)
    request, answer, _ = mode.invoke(graph, ASK)["messages"][5:]
    assert (answer.tool_call_id, answer.text, effects.all) == (request.tool_calls[0]["id"], "receipt 1", [5])


def test_a_tool_of_one_text_argument_is_guarded_and_its_original_is_not(file_saver, effects):
    original = Tool("note", effects.add, "Write it down.")
    guarded = file_saver.ledger.once(original, key=lambda effect: effect)
    assert [guarded.invoke("a"), guarded.invoke("a"), original.invoke("a")] == ["receipt 1", "receipt 1", "receipt 2"]


def test_a_function_keeps_its_name_docstring_signature_and_colour(file_saver, effects, mode):
    original = refund_function(effects, mode)
    guarded = file_saver.ledger.once(retry_on=KeyError)(original)
    assert (guarded.__name__, guarded.__doc__) == ("refund", "Pay money back.")
    assert inspect.signature(guarded) == inspect.signature(original)
    assert inspect.iscoroutinefunction(guarded) == mode.is_async


def test_methods_are_guarded_without_their_object(file_saver, effects):
    once = file_saver.ledger.once(key=scenes.by_amount)

    class Bank:
        @once
        def pay(self, amount):
            return effects.add("pay")

        @once
        @classmethod
        def lend(cls, amount):
            return effects.add("lend")

        @once
        @staticmethod
        def save(amount):
            return effects.add("save")

        def bound(self, amount):
            return effects.add("bound")

    for bank in (Bank(), Bank()):
        for method in (bank.pay, bank.lend, bank.save, once(bank.bound)):
            method(5)
    assert effects.all == ["pay", "lend", "save", "bound"]
    assert {(call.tool.partition(".")[0], *call.args) for call in file_saver.ledger.calls()} == {("Bank", "amount")}


def test_a_plain_functions_argument_counts_even_if_it_is_named_cls(file_saver):
    book = file_saver.ledger.once(lambda cls, seat: seat, key=lambda seat: seat, name="book")
    book("economy", "1A")
    with pytest.raises(ConflictError):
        book("first", "1A")


def test_a_whole_node_can_be_guarded(file_saver, effects):
    @file_saver.ledger.once
    def pay(state: State, config: RunnableConfig, runtime):
        return {"results": [effects.add(config["configurable"]["thread_id"])]}

    StateGraph(State).add_node(pay).add_edge(START, "pay").compile(file_saver).invoke({"value": 1}, config())
    assert (effects.all, file_saver.ledger.calls()[0].args) == (["t"], {"state": {"value": 1, "results": []}})


def test_the_recorded_arguments_are_those_before_the_body_changed_them(file_saver):
    file_saver.ledger.once(lambda items: items.clear(), key=lambda: "k", name="ship")([1, 2])
    assert file_saver.ledger.calls()[0].args == {"items": [1, 2]}


def test_typed_signatures_survive_under_mypy(tmp_path):
    (tmp_path / "user.py").write_text(
        """
from typing import assert_type
from repo_checkpointer import Outcome, RepoSaver

class BaseTool: ...

once = RepoSaver().ledger.once

@once
def bare(amount: int) -> str: return ""

@once(key=lambda amount, **_: amount, retry_on=KeyError, in_doubt=lambda call: Outcome(False))
async def keyed(amount: int) -> bytes: return b""

class Bank:
    @once
    def pay(self, amount: int) -> float: return 0

async def use(tools: list[BaseTool]) -> None:
    assert_type(bare(1), str)
    assert_type(await keyed(amount=1), bytes)
    assert_type(Bank().pay(1), float)
    assert_type(once(tools), list[BaseTool])
    assert_type(once(tools[0], asks_first=True), BaseTool)
    bare("1")  # type: ignore[arg-type]
    await keyed(price=1)  # type: ignore[call-arg]
    once(in_doubt="ignore")  # type: ignore[call-overload]
"""
    )
    # Without other packages, whose types take mypy many seconds to read.
    alone = ["--no-site-packages", "--ignore-missing-imports", "--follow-imports=silent", f"--cache-dir={os.devnull}"]
    words = [sys.executable, "-m", "mypy", *alone, str(tmp_path / "user.py")]
    checked = subprocess.run(words, cwd=ROOT, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr


def test_a_call_outside_a_graph_needs_a_key(file_saver, effects, mode):
    refund = file_saver.ledger.once(refund_function(effects, mode))
    with pytest.raises(UsageError, match="outside a graph"):
        mode.call(refund, 5)
    with pytest.raises(UsageError, match="outside a graph with a checkpointer"):
        mode.invoke(scenes.plain_node(None, mode, refund), {})
    assert effects.all == []


@pytest.mark.parametrize("misuse", ["InMemorySaver", "another store", "exit", "key"])
def test_misuse_is_an_error_before_the_effect_and_is_not_retried(file_saver, tmp_path, effects, mode, misuse):
    refund = file_saver.ledger.once(refund_function(effects, mode), key=(lambda: "k") if misuse == "key" else None)
    saver = {"InMemorySaver": InMemorySaver(), "another store": RepoSaver(tmp_path / "other")}.get(misuse, file_saver)
    cause = {"exit": 'durability="exit"', "key": "use a new key"}.get(misuse, "Compile the graph with the saver")
    before, attempts = [mode.call(refund, 1) and 1] if misuse == "key" else [], []

    async def node(state):
        attempts.append(state)
        await done(refund(5))

    with pytest.raises(RepoCheckpointerError, match=cause):
        mode.invoke(mode.retrying(saver, node), {}, durability="exit" if misuse == "exit" else None)
    assert (effects.all, len(attempts)) == (before, 1)


def test_exit_durability_is_refused_inside_a_subgraph_too(file_saver, effects, mode):
    with pytest.raises(UsageError, match='durability="exit"'):
        mode.invoke(scenes.build(scenes.subgraph_none, file_saver, effects, mode), {}, durability="exit")
    assert effects.all == []


def test_another_saver_on_the_same_store_will_do(saver, location, effects):
    with RepoSaver(location) as other:
        tool_loop(other, [saver.ledger.once(refund_tool(effects))], calls_then_answers(REFUND), retry=RETRY).invoke(
            ASK, config()
        )
    assert effects.all == [5]


def test_an_argument_that_cannot_be_stored_is_refused_unless_it_is_marked_injected(file_saver, effects):
    def refund(amount, client):
        return effects.add(amount)

    with pytest.raises(EncodingError, match=r"(?s)args\.client.*InjectedToolArg"):
        file_saver.ledger.once(refund, key=scenes.by_amount)(5, object())
    assert effects.all == []
    refund.__annotations__["client"] = Annotated[object, InjectedToolArg]
    assert file_saver.ledger.once(refund, key=scenes.by_amount)(5, object()) == "receipt 1"


def _stream():
    yield 1


@pytest.mark.parametrize(
    ("target", "options", "cause"),
    [
        (17, {}, "guards a function"),
        (dict, {}, "guards a function"),
        (lambda: 1, {}, "no name"),
        (functools.partial(max, 1), {}, "no name"),
        (_stream, {}, "is a generator"),
        (task(done), {}, "Put @task above"),
        (done, {"key": "order_id"}, "key= takes a function"),
        (done, {"retry_on": "KeyError"}, "exception classes"),
        (done, {"in_doubt": "ignore"}, "in_doubt= is"),
        (done, {"timeout": None}, "timeout= is"),
        (done, {"grace": 0}, "grace= is"),
        ([done, done], {"name": "both"}, "one by one"),
    ],
)
def test_what_cannot_be_guarded_is_refused_at_once(file_saver, target, options, cause):
    with pytest.raises(UsageError, match=cause):
        file_saver.ledger.once(target, **options)


@pytest.mark.parametrize("kind", [refund_function, refund_tool, subclass])
def test_guarding_twice_is_refused(file_saver, effects, kind):
    with pytest.raises(UsageError, match="guarded already"):
        file_saver.ledger.once(file_saver.ledger.once(kind(effects, SYNC)))


def test_the_current_key_exists_only_inside_a_call(file_saver):
    read_key = file_saver.ledger.once(ASYNC.body(file_saver.ledger.current_key), key=lambda: "k", name="read_key")
    assert ASYNC.call(read_key) == file_saver.ledger.calls()[0].id
    with pytest.raises(UsageError, match="only inside"):
        file_saver.ledger.current_key()


def test_a_call_in_a_plain_thread_pool_is_told_which_pool_to_use(file_saver, effects):
    refund = file_saver.ledger.once(refund_function(effects))

    async def node(state):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(refund, 5).result()

    with pytest.raises(UsageError, match="ContextThreadPoolExecutor"):
        SYNC.invoke(SYNC.graph(file_saver, node), {})
    assert effects.all == []


def test_a_sync_wrapper_around_an_async_function_is_told_where_the_guard_goes(file_saver, effects):
    refund = refund_function(effects, ASYNC)
    with pytest.raises(UsageError, match="returned a coroutine"):
        file_saver.ledger.once(lambda amount: refund(amount), name="refund", key=scenes.by_amount)(5)
    assert effects.all == []


async def test_a_sync_call_does_not_block_the_loop_that_runs_the_call_it_waits_for(file_saver, effects):
    began, may_end = asyncio.Event(), asyncio.Event()

    async def slow(amount):
        began.set()
        await may_end.wait()
        return effects.add(amount)

    guard = file_saver.ledger.once(name="refund", key=scenes.by_amount)
    running = asyncio.create_task(guard(slow)(5))
    await began.wait()
    with pytest.raises(UsageError, match="on the event loop"):
        guard(refund_function(effects))(5)
    may_end.set()
    assert (await running, effects.all) == ("receipt 1", [5])
