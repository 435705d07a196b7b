"""A fork or an update goes on with the step that it came from, so the calls made in that step are not made again."""

import shutil
from contextlib import suppress
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, ToolNode, ToolRuntime
from langgraph.types import Command, Send, interrupt

from repo_checkpointer import ConflictError, RepoSaver

from ..backends.children import wait_until
from ..support import cli, config, edit_snapshot, line_graph
from .support import ASK, SYNC, Fails, State, asks_for, done, refund_function, statuses, tool_loop

YES = Command(resume="yes")
NOTE = {"value": "a note"}


def stopped(mode, graph, inputs, cause):
    """The id of the call that a run stops at."""
    with pytest.raises(ConflictError, match=cause) as caught:
        mode.invoke(graph, inputs)
    assert f"resolve {caught.value.call_id[:12]} --did-not-happen" in str(caught.value)
    return caught.value.call_id


def paying_then_asking(saver, effects, mode):
    refund = saver.ledger.once(refund_function(effects, mode))

    async def pay(state):
        return {"results": [await done(refund(5)), interrupt("Close the order?")]}

    return mode.graph(saver, pay)


@pytest.mark.parametrize("ways", ["update", "update update prune", "copy", "copy update", "update copy_thread", "fork"])
def test_a_change_during_an_approval_repeats_nothing(saver, effects, mode, ways):
    graph, thread = paying_then_asking(saver, effects, mode), config()
    mode.invoke(graph, {})
    for way in ways.split():
        if way == "update":
            graph.update_state(thread, NOTE)
        elif way == "copy":
            graph.update_state(thread, None, as_node="__copy__")
        elif way == "prune":
            saver.prune(["t"])
        elif way == "fork":
            mode.invoke(graph, None, graph.get_state(thread).config)
        else:
            saver.copy_thread("t", "copy")
            thread = config("copy")
    assert (mode.invoke(graph, YES, thread)["results"], effects.all) == (["receipt 1", "yes"], [5])


async def test_an_async_update_is_known_too(file_saver, effects):
    refund = file_saver.ledger.once(refund_function(effects))
    graph = line_graph(State, file_saver, ("pay", lambda _: {"results": [refund(5), interrupt("Go on?")]}))
    await graph.ainvoke({}, config())
    await graph.aupdate_state(config(), None, as_node="__copy__")
    await graph.aupdate_state(config(), NOTE)
    assert ((await graph.ainvoke(YES, config()))["results"], effects.all) == (["receipt 1", "yes"], [5])


def test_resuming_from_the_states_own_config_after_an_error_repeats_nothing(file_saver, effects, mode):
    refund, fails = file_saver.ledger.once(refund_function(effects, mode)), Fails(2)

    async def pay(state):
        return {"results": [await done(refund(5)), fails()]}

    graph = mode.graph(file_saver, pay)
    with pytest.raises(ConnectionError):
        mode.invoke(graph, {})
    with pytest.raises(ConnectionError):
        mode.invoke(graph, None, graph.get_state(config()).config)
    assert mode.invoke(graph, None, graph.get_state(config()).config)["results"] == ["receipt 1", None]
    assert effects.all == [5]


def test_a_note_after_a_verdict_keeps_the_verdict(file_saver, effects, mode):
    refund = file_saver.ledger.once(refund_function(effects, mode, after=Fails()))

    async def plan(state):
        pass

    async def pay(state):
        return {"results": [await done(refund(5))]}

    graph = mode.graph(file_saver, plan, pay)
    with pytest.raises(ConnectionError):
        mode.invoke(graph, {})
    file_saver.ledger.resolve(file_saver.ledger.calls()[0].id, happened=True, result="found")
    graph.update_state(config(), NOTE)
    assert (mode.invoke(graph, None)["results"], effects.all) == (["found"], [5])


def test_an_update_in_the_place_of_a_node_that_loops_begins_its_next_round(file_saver, effects):
    refund = file_saver.ledger.once(refund_function(effects))
    builder = StateGraph(State).add_node("pay", lambda _: {"results": [refund(5), interrupt("Again?")]})
    builder.add_edge(START, "pay").add_conditional_edges("pay", lambda s: "pay" if len(s["results"]) < 2 else END)
    graph = builder.compile(checkpointer=file_saver)
    graph.invoke({}, config())
    graph.update_state(config(), {"results": ["by hand"]}, as_node="pay")
    assert (graph.invoke(YES, config())["results"], effects.all) == (["by hand", "receipt 2", "yes"], [5, 5])


def mailing(saver, effects, mode, address=lambda state: state["value"]):
    class Mail:
        def __init__(self, to):
            self.to, self.sent = to, sent

        @saver.ledger.once(grace=0.05)
        @mode.body
        def send(self, text):
            self.sent.append(text)
            return effects.add(self.to)

    async def mail(state):
        return {"results": [await done(Mail(address(state)).send("code")), interrupt("Did it arrive?")]}

    sent = []
    return mode.graph(saver, mail)


@pytest.mark.parametrize(("change", "mailed"), [({"value": "bob"}, ["ann", "bob"]), ({"results": ["note"]}, ["ann"])])
def test_an_update_that_corrects_the_receiver_makes_a_new_call(saver, effects, mode, change, mailed):
    graph = mailing(saver, effects, mode)
    mode.invoke(graph, {"value": "ann"})
    graph.update_state(config(), change)
    mode.invoke(graph, YES)
    assert effects.all == mailed


@pytest.mark.parametrize("way", ["hand edit", "command"])
def test_an_edit_that_corrects_the_receiver_is_not_taken_for_a_retry(file_saver, folder, effects, mode, way):
    graph = mailing(file_saver, effects, mode)
    mode.invoke(graph, {"value": "ann"})
    if way == "hand edit":
        edit_snapshot(folder, value="bob")
    answer = YES if way == "hand edit" else Command(resume="yes", update={"value": "bob"})
    file_saver.ledger.resolve(stopped(mode, graph, answer, "diverged"), happened=False)
    mode.invoke(graph, None)
    assert effects.all == ["ann", "bob"]


def test_a_clone_cannot_tell_receivers_apart_after_an_update_and_says_so(file_saver, folder, tmp_path, effects, mode):
    mode.invoke(mailing(file_saver, effects, mode), {"value": "ann"})
    file_saver.close()
    shutil.copytree(folder, tmp_path / "clone", ignore=shutil.ignore_patterns(".local"))
    with RepoSaver(tmp_path / "clone") as clone:
        graph = mailing(clone, effects, mode)
        graph.update_state(config(), {"results": ["note"]})
        clone.ledger.resolve(stopped(mode, graph, YES, "lacks the key.*Nothing tells"), happened=True)
        assert (mode.invoke(graph, YES)["results"], effects.all) == (["note", "receipt 1", "yes"], ["ann"])


@pytest.mark.parametrize("way", ["command", "update"])
def test_a_node_that_sends_only_what_is_unsent_goes_on_once_a_person_says_so(file_saver, folder, effects, mode, way):
    refund, fails = file_saver.ledger.once(refund_function(effects, mode), grace=0.01), Fails()

    async def pay(state):
        for amount in (1, 2, 3):
            if amount not in effects.all:
                await done(refund(amount))
                fails()

    graph = mode.graph(file_saver, pay)
    with pytest.raises(ConnectionError):
        mode.invoke(graph, {})
    call_id = stopped(mode, graph, None, "diverged")
    assert (stopped(mode, graph, None, "diverged"), statuses(file_saver)) == (call_id, ["done"])
    if way == "command":
        assert cli(folder, "resolve", call_id[:12], "--did-not-happen").exit_code == 0
    else:
        graph.update_state(config(), {})
    mode.invoke(graph, None)
    assert effects.all == [1, 2, 3]


def test_a_verdict_that_a_reworded_call_has_happened_does_not_let_a_third_wording_through(file_saver, effects):
    mail, wordings = file_saver.ledger.once(lambda text: effects.add(text), name="mail", grace=0.01), iter("abc")
    graph = line_graph(State, file_saver, ("mail", lambda _: {"results": [mail(next(wordings)), interrupt("Go on?")]}))
    graph.invoke({}, config())
    file_saver.ledger.resolve(stopped(SYNC, graph, YES, "diverged"), happened=True)
    stopped(SYNC, graph, None, "diverged")
    assert effects.all == ["a"]


def fan_out(saver, effects, mode, payload):
    """Pays 5 once for each name in `value`. Only the node knows for whom, so the calls are all alike."""
    refund = saver.ledger.once(refund_function(effects, mode))

    async def pay(sent):
        receipt = await done(refund(5))
        interrupt("Go on?") if sent["asks"] else None
        return {"results": [(sent["to"], receipt)]}

    def send(state):
        return [Send("pay", payload(state) | {"to": to, "asks": not state["results"]}) for to in state["value"]]

    builder = StateGraph(State).add_node("pay", mode.node(pay)).add_conditional_edges(START, send)
    return builder.compile(checkpointer=saver)


@pytest.mark.parametrize("serde", [None, EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16)], ids=["", "aes"])
@pytest.mark.parametrize("names", ["abc", "cab", "c", "dabc"])
def test_payloads_tell_which_send_is_which_after_an_update(folder, effects, mode, names, serde):
    with RepoSaver(folder, serde=serde) as saver:
        graph = fan_out(saver, effects, mode, lambda state: state)
        mode.invoke(graph, {"value": "abc"}, config() | {"max_concurrency": 1})
        before = dict(zip("abc", [call.result for call in saver.ledger.calls()], strict=True))
        graph.update_state(config(), {"value": names, "results": ["note"]})
        results = dict(mode.invoke(graph, None)["results"][1:])
    assert results == {name: before.get(name, "receipt 4") for name in names}


@pytest.mark.parametrize("is_same", [False, True])
def test_a_send_that_was_changed_past_recognition_is_a_stop_with_two_ways_on(file_saver, effects, mode, is_same):
    graph = fan_out(file_saver, effects, mode, lambda state: {})
    mode.invoke(graph, {"value": "ab"})
    graph.update_state(config(), {"value": "ac", "results": ["note"]})
    file_saver.ledger.resolve(stopped(mode, graph, None, "Sends to 'pay' that an update"), happened=is_same)
    receipts = dict(mode.invoke(graph, None)["results"][1:])
    assert receipts["c"] in ({"receipt 1", "receipt 2"} - {receipts["a"]} if is_same else {"receipt 3"})
    assert len(effects.all) == (2 if is_same else 3)


def test_a_name_that_an_update_moves_to_another_batch_is_not_mailed_again(file_saver, effects):
    mail = file_saver.ledger.once(lambda to: effects.add(to), name="mail")
    builder = StateGraph(State).add_node("batch", lambda batch: ([*map(mail, batch["names"])], interrupt("Go on?"))[1])
    builder.add_conditional_edges(
        START, lambda s: [Send("batch", {"page": i, "names": s["value"][i : i + 2]}) for i in (0, 2)]
    )
    graph = builder.compile(checkpointer=file_saver)
    graph.invoke({"value": list("abcd")}, config())
    graph.update_state(config(), {"value": list("bcd")})
    file_saver.ledger.resolve(stopped(SYNC, graph, None, "that an update has changed"), happened=True)
    graph.invoke(None, config())
    assert sorted(effects.all) == list("abcd")


@pytest.mark.parametrize("shape", ["ToolNode", "create_agent"])
@pytest.mark.parametrize("ids", ["ab", "aa", ["", ""], "new"])
def test_taking_a_bad_call_out_of_a_request_does_not_repeat_the_good_one(file_saver, effects, mode, shape, ids):
    @tool
    def bad() -> str:
        """Fails when the refund is through."""
        wait_until(lambda: statuses(file_saver) == ["done"])
        raise ConnectionError

    @file_saver.ledger.once
    @tool
    def refund(amount: int, runtime: ToolRuntime, state: Annotated[dict, InjectedState]) -> str:
        """Pay money back."""
        return effects.add(amount)

    model = asks_for(("bad", {}, ids[0]), ("refund", {"amount": 5}, ids[1]))
    if shape == "ToolNode":
        graph = tool_loop(file_saver, [bad, refund], model)
    else:
        graph = create_agent(model, [bad, refund], checkpointer=file_saver)
    with pytest.raises(ConnectionError):
        mode.invoke(graph, ASK)
    request = graph.get_state(config()).values["messages"][1]
    kept = request.tool_calls[1] | ({"id": "another"} if ids == "new" else {})
    graph.update_state(config(), {"messages": [AIMessage("", id=request.id, tool_calls=[kept])]}, as_node="model")
    assert (mode.invoke(graph, None)["messages"][-1].text, effects.all) == ("Done: receipt 1", [5])


class Addressed(MessagesState):
    to: str


def test_an_update_that_corrects_an_injected_address_makes_a_new_call(file_saver, effects):
    @file_saver.ledger.once
    @tool
    def notify(to: Annotated[str, InjectedState("to")]) -> str:
        """Tell the customer."""
        return effects.add(to)

    tools, fails = ToolNode([notify]), Fails()
    model = ("model", lambda state: {"messages": [asks_for(("notify", {}, "a")).invoke(state["messages"])]})
    graph = line_graph(Addressed, file_saver, model, ("tools", lambda state: (tools.invoke(state), fails())[0]))
    with suppress(ConnectionError):
        graph.invoke(ASK | {"to": "ann"}, config())
    graph.update_state(config(), {"to": "bob"})
    graph.invoke(None, config())
    assert effects.all == ["ann", "bob"]


def test_time_travel_to_an_approval_before_the_tools_step_replays(file_saver, effects, mode):
    tools = ToolNode([file_saver.ledger.once(tool(refund_function(effects, mode)))])
    model = ("model", lambda state: {"messages": [asks_for(("refund", {"amount": 5}, "a")).invoke(state["messages"])]})
    graph = line_graph(MessagesState, file_saver, model, ("review", lambda _: {}), ("tools", tools))
    mode.invoke(graph, ASK)
    [review] = [state.config for state in graph.get_state_history(config()) if state.next == ("review",)]
    for _ in range(2):
        assert mode.invoke(graph, None, review)["messages"][-1].text == "receipt 1"
    assert effects.all == [5]
