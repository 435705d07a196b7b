"""Ordinary mishaps: a tool's own errors, a handoff, corrected arguments, and two threads with one business key."""

import asyncio
import json
import re
from contextlib import suppress

import pytest
from langchain.agents import create_agent
from langchain_core.messages import ToolMessage
from langchain_core.tools import ToolException, tool
from langgraph.errors import ParentCommand
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command, interrupt

from repo_checkpointer import ConflictError, InDoubtError, Ledger, RepoSaver, UsageError

from ..internals import CallStore
from ..support import ScriptedModel, calls_then_answers, cli, config
from .support import ASK, REFUND, RETRY, Fails, State, done, refund_function, statuses

ALICE, EVE = "alice@example.test", "eve@example.test"


def last_line(folder):
    [file] = (folder / "keys").glob("*.jsonl")
    return json.loads(file.read_text().splitlines()[-1])


def keyed(saver, mode, body, **options):
    def refund():
        return body()

    return saver.ledger.once(mode.body(refund), key=lambda: "17", **options)


# Errors that prove something, and the options that errors name.


def correcting_agent(saver, mode, effects, **options):
    """Its model asks for order 71, and then for 17."""

    def refund(order: str) -> str:
        """Pay money back."""
        if order != "17":
            raise ToolException("no such order")
        return effects.add(order)

    handled = tool(mode.body(refund))
    handled.handle_tool_error = True
    replies = {1: [("refund", {"order": "71"})], 3: [("refund", {"order": "17"})]}
    model = ScriptedModel(script=lambda messages: replies.get(len(messages), "Done"))
    return create_agent(model, [saver.ledger.once(handled, **options)], checkpointer=saver)


def test_a_handled_error_that_blocks_the_corrected_call_names_its_option(file_saver, mode, effects):
    with pytest.raises(InDoubtError, match="retry_on=ToolException"):
        mode.invoke(correcting_agent(file_saver, mode, effects), ASK)


@pytest.mark.parametrize(
    "retry_on", [ToolException, lambda error: "no such" in str(error), [KeyError, lambda e: re.match("no", str(e))]]
)
def test_with_that_option_the_corrected_call_runs(file_saver, mode, effects, retry_on):
    mode.invoke(correcting_agent(file_saver, mode, effects, retry_on=retry_on), ASK)
    assert (effects.all, statuses(file_saver)) == (["17"], ["failed", "done"])


@pytest.mark.parametrize(
    "retry_on",
    [KeyError, lambda error: False, lambda error: error.status == 404, lambda error: asyncio.sleep(0, True), lambda: 1],
    ids=["another class", "no", "raises", "coroutine", "takes nothing"],
)
def test_a_predicate_that_does_not_say_yes_proves_nothing(file_saver, mode, retry_on):
    with pytest.raises(ConnectionError, match="the line dropped"):
        mode.call(keyed(file_saver, mode, Fails(), retry_on=retry_on))
    [call] = file_saver.ledger.calls()
    assert (call.status, call.error) == ("in_doubt", "ConnectionError('the line dropped')")


@pytest.mark.parametrize("retry_on", [asyncio.sleep, bool, ValueError(), [ValueError, None], ValueError | KeyError])
def test_what_is_neither_an_error_class_nor_a_sync_function_is_refused(file_saver, retry_on):
    with pytest.raises(UsageError, match="retry_on="):
        file_saver.ledger.once(retry_on=retry_on)


@pytest.mark.parametrize(
    ("body", "option"),
    [
        (Fails(9), "retry_on=ConnectionError"),
        (Fails(9, TimeoutError), "in_doubt="),
        (lambda: (item for item in ()), "a storable result"),
    ],
)
@pytest.mark.parametrize("happened", [True, False])
def test_the_option_is_recorded_until_the_call_is_settled(file_saver, folder, mode, body, option, happened):
    refund = keyed(file_saver, mode, body)
    with suppress(OSError, TypeError):
        mode.call(refund)
    assert last_line(folder)["prevented_by"] == option
    with pytest.raises(InDoubtError, match=option) as caught:
        mode.call(refund)
    file_saver.ledger.resolve(caught.value.call_id, happened=happened)
    assert "prevented_by" not in last_line(folder)


def test_a_call_whose_end_was_never_recorded_names_in_doubt(file_saver, folder, mode):
    mode.call(keyed(file_saver, mode, lambda: None))
    for file in folder.glob("**/keys/*.jsonl"):
        file.write_text(file.read_text().splitlines(keepends=True)[0])
    with pytest.raises(InDoubtError, match=r"once\(in_doubt="):
        mode.call(keyed(RepoSaver(folder), mode, lambda: None))


@pytest.mark.parametrize(
    ("error", "option"), [(KeyError, "retry_on=KeyError"), (asyncio.CancelledError, 'on_cancel="finish"')]
)
def test_a_line_of_an_earlier_release_gets_its_option_from_its_error(file_saver, monkeypatch, error, option):
    record = CallStore.record

    def as_released(self, call_logs, before, change, private):
        return record(self, call_logs, before, {k: v for k, v in change.items() if k != "prevented_by"}, private)

    monkeypatch.setattr(CallStore, "record", as_released)
    refund = file_saver.ledger.once(Fails(error=error), name="refund", key=lambda: "17")
    with suppress(error):
        refund()
    with pytest.raises(InDoubtError, match=option):
        refund()


@pytest.mark.parametrize("options", [{"location": None}, {"secret_patterns": None}])
def test_none_for_an_option_of_a_ledger_is_refused(folder, options):
    with pytest.raises(UsageError, match=next(iter(options))):
        Ledger(**{"location": folder} | options)


# Handoffs.


def handing_off(saver, mode, effects, **options):
    """A guarded function whose subgraph pays, and sends its parent to the node `thank`."""

    def pay(state):
        return Command(graph=Command.PARENT, goto="thank", update={"value": effects.add(5)})

    child = StateGraph(State).add_node(pay).add_edge(START, "pay").compile()

    async def refund():
        return await done(mode.run(child, {}))

    return saver.ledger.once(mode.node(refund), **options)


def thanking(mode, refund, saver, name="desk", after=lambda: None):
    async def desk(state):
        try:
            await done(refund())
        finally:
            after()

    builder = StateGraph(State).add_node(name, mode.node(desk), retry_policy=RETRY).add_edge(START, name)
    return builder.add_node("thank", lambda state: {"results": ["thanks"]}).compile(checkpointer=saver)


def test_a_handoff_is_done_and_blocks_no_later_turn(saver, mode, effects):
    graph = thanking(mode, handing_off(saver, mode, effects), saver)
    mode.invoke(graph, {})
    assert mode.invoke(graph, {}) == {"value": "receipt 2", "results": ["thanks", "thanks"]}
    assert [call.result.goto for call in saver.ledger.calls() if call.status == "done"] == ["thank", "thank"]


def test_a_retry_is_handed_off_in_the_same_way(file_saver, mode, effects):
    graph = thanking(mode, handing_off(file_saver, mode, effects), file_saver, after=Fails())
    assert mode.invoke(graph, {}) == {"value": "receipt 1", "results": ["thanks"]}
    assert effects.all == [5]


def test_a_handoff_is_replayed_to_the_graph_that_calls_now(file_saver, mode, effects):
    refund = handing_off(file_saver, mode, effects, key=lambda: "17")
    first = thanking(mode, refund, file_saver)
    expected = mode.invoke(first, {})
    [before] = [state for state in first.get_state_history(config()) if state.next == ("desk",)]
    assert mode.invoke(first, None, first.update_state(before.config, {"value": "a fork"})) == expected
    outer = StateGraph(State).add_node("inner", thanking(mode, refund, None, "other")).add_edge(START, "inner")
    assert mode.invoke(outer.compile(checkpointer=file_saver), {}, config("u")) == expected
    assert effects.all == [5]


def test_two_like_handoffs_in_one_task_are_two_calls(file_saver, mode, effects):
    refund = handing_off(file_saver, mode, effects)

    async def twice(state):
        for _ in range(2):
            with suppress(ParentCommand):
                await done(refund())

    mode.invoke(mode.graph(file_saver, twice), {})
    assert effects.all == [5, 5]


@pytest.mark.parametrize("raises", [False, True])
def test_a_tools_command_to_the_parent_is_replayed(file_saver, mode, effects, raises):
    def refund(amount: int, runtime: ToolRuntime):
        """Pay, and hand off."""
        answer = ToolMessage(effects.add(amount), tool_call_id=runtime.tool_call_id)
        update = {"messages": [runtime.state["messages"][-1], answer]}
        command = Command(graph=Command.PARENT, goto="thank", update=update)
        if raises:
            raise ParentCommand(command)
        return command

    guarded = file_saver.ledger.once(tool(mode.body(refund)), key=lambda amount: amount)
    builder = StateGraph(MessagesState).add_node("agent", create_agent(calls_then_answers(REFUND), [guarded]))
    builder.add_node("thank", lambda state: {"messages": [("ai", "thanks")]}).add_edge(START, "agent")
    graph = builder.compile(checkpointer=file_saver)
    for thread in "tu":
        *_, answer, thanks = mode.invoke(graph, ASK, config(thread))["messages"]
        assert (answer.text, thanks.text) == ("receipt 1", "thanks")
    assert statuses(file_saver) == ["done"]


# Corrected arguments, and what one thread learns of another.


def shop(saver, mode, effects, **options):
    """A graph that refunds order 17 to the address in `value`. It fails for Alice."""

    def refund(order, to):
        if to.startswith(ALICE):
            raise ValueError(f"{to} has no account")
        return effects.add(to)

    refund = saver.ledger.once(mode.body(refund), key=lambda order, **_: order, **options)

    async def pay(state):
        return {"results": [await done(refund("17", state["value"]))]}

    return refund, mode.graph(saver, pay)


def fail_for_alice(mode, graph, to=ALICE):
    with pytest.raises(ValueError, match="no account"):
        mode.invoke(graph, {"value": to}, config("alice"))


def listed(saver, thread=None):
    return [(call.thread_id, call.args["to"], call.status) for call in saver.ledger.calls(thread)]


@pytest.mark.parametrize("thread", ["alice", "eve", None])
@pytest.mark.parametrize("settled", [False, True])
def test_a_key_whose_call_did_not_happen_takes_other_arguments(saver, location, mode, effects, thread, settled):
    refund, graph = shop(saver, mode, effects, retry_on=() if settled else ValueError)
    fail_for_alice(mode, graph)
    if settled:
        saver.ledger.resolve(saver.ledger.calls()[0].id, happened=False)
    for _ in range(2):
        mode.invoke(graph, {"value": EVE}, config(thread)) if thread else mode.call(refund, "17", EVE)
    assert effects.all == [EVE]
    earlier = [] if thread == "alice" else [("alice", ALICE, "failed")]
    assert listed(saver) == [*earlier, (thread, EVE, "done")]
    assert cli(location, "verify").exit_code == 0
    with pytest.raises(ConflictError):
        mode.call(refund, "17", ALICE)


@pytest.mark.parametrize("thread", ["eve", None])
def test_a_verdict_on_the_second_use_of_a_key_stays_out_of_the_first_thread(file_saver, folder, mode, effects, thread):
    fail_for_alice(mode, shop(file_saver, mode, effects, retry_on=ValueError)[1])
    refund, graph = shop(file_saver, mode, effects)
    other = ALICE + ".second"
    with pytest.raises(ValueError):
        mode.invoke(graph, {"value": other}, config(thread)) if thread else mode.call(refund, "17", other)
    settled = file_saver.ledger.resolve(file_saver.ledger.calls()[0].id, happened=True, result="by hand")
    assert (settled.thread_id, settled.status) == (thread, "done")
    assert listed(file_saver, "alice") == [("alice", ALICE, "failed")]
    assert other not in (folder / "threads/alice/pending_calls.jsonl").read_text()


def test_a_resume_that_retraces_the_failed_use_of_a_key_is_told_the_way_on(file_saver, mode, effects):
    @file_saver.ledger.once(key=lambda order, **_: order, retry_on=ValueError)
    @mode.body
    def refund(order, amount):
        if amount > 100:
            raise ValueError("Too much.")
        return effects.add(amount)

    async def settle(state):
        try:
            await done(refund("17", 400))
        except ValueError:
            await done(refund("17", 40))
        return {"value": interrupt("Close?")}

    graph = mode.graph(file_saver, settle)
    mode.invoke(graph, {})
    with pytest.raises(ConflictError, match=r"update_state\(config, values, as_node='settle'\)"):
        mode.invoke(graph, Command(resume="yes"))
    graph.update_state(config(), {"value": "yes"}, as_node="settle")
    assert (mode.invoke(graph, None)["value"], effects.all) == ("yes", [40])


def test_a_copy_of_a_thread_does_not_follow_its_key_to_other_arguments(file_saver, mode, effects):
    _, graph = shop(file_saver, mode, effects)
    fail_for_alice(mode, graph)
    file_saver.copy_thread("alice", "copy")
    file_saver.ledger.resolve(file_saver.ledger.calls()[0].id, happened=False)
    mode.invoke(graph, {"value": EVE}, config("eve"))
    assert listed(file_saver, "copy") == [("copy", ALICE, "failed")]


@pytest.mark.parametrize("first", [ALICE + "x" * 100_000, ALICE], ids=["artifact", "private"])
def test_nothing_of_the_old_arguments_sticks_to_the_new_line(folder, mode, effects, first):
    saver = RepoSaver(folder, private=[ALICE])  # A value that names a private channel is private.
    refund, _ = shop(saver, mode, effects, retry_on=ValueError)
    with pytest.raises(ValueError):
        mode.call(refund, "17", first)
    assert last_line(folder).keys() & {"artifacts", "private"}
    mode.call(refund, "17", EVE)
    assert not last_line(folder).keys() & {"artifacts", "private", "secrets", "error"}
    assert cli(folder, "verify").exit_code == 0


def test_a_key_whose_call_only_asked_takes_other_arguments(file_saver, folder, mode, effects):
    pay = refund_function(effects, mode, before=lambda: interrupt("Pay?"))
    refund = file_saver.ledger.once(pay, key=lambda: "17", asks_first=True)

    async def node(state):
        await done(refund(state["value"]))

    graph = mode.graph(file_saver, node)
    mode.invoke(graph, {"value": 400})
    mode.invoke(graph, {"value": 40}, config("u"))
    mode.invoke(graph, Command(resume="yes"), config("u"))
    assert len(last_line(folder)["used"]) == 1
    with pytest.raises(ConflictError):
        mode.invoke(graph, Command(resume="yes"))
    assert effects.all == [40]


@pytest.mark.parametrize("maker", ["another thread", "a deleted thread", "a deleted namesake", "no thread"])
def test_a_key_conflict_shows_no_arguments_from_outside_the_thread(file_saver, folder, mode, effects, maker):
    refund, graph = shop(file_saver, mode, effects)
    thread = "eve" if maker == "a deleted namesake" else "bob"
    if maker == "no thread":
        mode.call(refund, "17", "bob@example.test")
    else:
        mode.invoke(graph, {"value": "bob@example.test"}, config(thread))
    if "deleted" in maker:
        file_saver.delete_thread(thread)
    with pytest.raises(ConflictError, match=r"repo-checkpointer .*calls") as caught:
        mode.invoke(graph, {"value": EVE}, config("eve"))
    file_saver.close()
    saved = [file.read_text() for file in (folder / "threads/eve").glob("*.json*")]
    assert "bob@" not in "".join([str(caught.value), *saved])


@pytest.mark.parametrize("in_doubt", ["raise", lambda call: None])
@pytest.mark.parametrize(("to", "error"), [(ALICE, InDoubtError), (EVE, ConflictError)])
def test_a_doubt_shows_its_values_only_in_its_own_thread_or_in_none(file_saver, mode, effects, in_doubt, to, error):
    refund, graph = shop(file_saver, mode, effects, in_doubt=in_doubt)
    fail_for_alice(mode, graph)
    with pytest.raises(error, match=r"repo-checkpointer .*calls") as caught:
        mode.invoke(graph, {"value": to}, config("eve"))
    assert ALICE not in str(caught.value)
    assert "retry_on=ValueError" in str(caught.value)
    with pytest.raises(error, match=ALICE):
        mode.invoke(graph, {"value": to}, config("alice"))
    with pytest.raises(error, match=ALICE):
        mode.call(refund, "17", to)
