"""A doubt or a verdict answers a later call only in its own turn, unless it blocked that call."""

from contextlib import suppress

import pytest
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from repo_checkpointer import InDoubtError

from ..support import calls_then_answers, config, line_graph
from .support import ASK, REFUND, Fails, State, done, refund_function, refund_tool, tool_loop


def settle(saver):
    saver.ledger.resolve(saver.ledger.calls()[0].id, happened=True, result="old receipt")


def trying(refund, mode):
    async def pay(state):
        try:
            return {"messages": [("ai", await done(refund(5)))]}
        except ConnectionError:
            return {"messages": [("ai", "It timed out.")]}

    return mode.node(pay)


@pytest.mark.parametrize("prunes", [False, True])
def test_an_old_doubt_does_not_give_its_key_to_a_new_turn(file_saver, effects, mode, prunes):
    fails = Fails()

    @file_saver.ledger.once(in_doubt="retry")
    @mode.body
    def refund(amount):
        effects.add(file_saver.ledger.current_key())
        return fails() or "paid"

    graph = line_graph(MessagesState, file_saver, ("pay", trying(refund, mode)), interrupt_before=["pay"])
    for _ in range(2):
        mode.invoke(graph, ASK)
        file_saver.prune(["t"] * prunes)
        mode.invoke(graph, None)
    assert len(set(effects.all)) == 2


@pytest.mark.parametrize("shape", ["node", "subagent", "chat in a subgraph"])
@pytest.mark.parametrize(("role", "paid"), [("user", [5, 5]), ("ai", [5])])
def test_a_verdict_ends_with_a_users_message_and_not_with_an_approval(file_saver, effects, mode, shape, role, paid):
    pay = trying(file_saver.ledger.once(refund_function(effects, mode, after=Fails())), mode)
    if shape == "subagent":
        subagent = line_graph(MessagesState, None, ("pay", pay))

        @mode.node
        async def pay(state):
            return {"messages": (await done(mode.run(subagent, ASK)))["messages"][-1:]}

    builder = StateGraph(MessagesState).add_node("pay", pay).add_edge(START, "pay")
    builder.add_node("ask", lambda _: {"messages": [(role, interrupt("And now?"))]})
    builder.add_edge("pay", "ask").add_edge("ask", "pay")
    if shape == "chat in a subgraph":
        graph = line_graph(MessagesState, file_saver, ("chat", builder.compile()))
    else:
        graph = builder.compile(checkpointer=file_saver)
    mode.invoke(graph, ASK)
    settle(file_saver)
    file_saver.prune(["t"])
    mode.invoke(graph, Command(resume="Pay another 5."))
    assert effects.all == paid


def test_try_again_in_the_next_turn_is_blocked_and_then_follows_the_verdict(file_saver, effects, mode):
    refund = file_saver.ledger.once(refund_tool(effects, mode, after=Fails()))
    graph = tool_loop(file_saver, [refund], calls_then_answers(REFUND), handle_tool_errors=ConnectionError)
    mode.invoke(graph, ASK)
    with pytest.raises(InDoubtError):
        mode.invoke(graph, {"messages": [("user", "Try again.")]})
    settle(file_saver)
    assert (mode.invoke(graph, None)["messages"][-1].text, effects.all) == ("Done: old receipt", [5])


@pytest.mark.parametrize("settled", ["early", "late"])
def test_a_verdict_does_not_answer_a_later_call_for_another_receiver(file_saver, effects, mode, settled):
    fails = Fails()

    class Mail:
        def __init__(self, to):
            self.to = to

        @file_saver.ledger.once
        @mode.body
        def send(self, text):
            effects.add(self.to)
            return fails() or f"sent to {self.to}"

    async def ann(state):
        with suppress(ConnectionError):
            await done(Mail("ann").send("hi"))

    async def bob(state):
        return {"results": [await done(Mail("bob").send("hi"))]}

    graph = mode.graph(file_saver, ann, bob, interrupt_before=["bob"])
    mode.invoke(graph, {})
    if settled == "late":
        with pytest.raises(InDoubtError, match="counts as another call"):
            mode.invoke(graph, None)
    settle(file_saver)
    assert (mode.invoke(graph, None)["results"], effects.all) == (["sent to bob"], ["ann", "bob"])


def test_a_sibling_in_a_fork_does_not_take_a_verdict_for_its_own(file_saver, effects, mode):
    refund = file_saver.ledger.once(refund_function(effects, after=Fails()))
    builder = StateGraph(State).add_node("a", lambda _: {"results": [refund(5) if effects.all else None]})
    builder.add_node("b", lambda _: {"results": [refund(5)]}).add_edge(START, "a").add_edge(START, "b")
    graph, one_at_a_time = builder.compile(checkpointer=file_saver), {"max_concurrency": 1}
    with pytest.raises(ConnectionError):
        mode.invoke(graph, {}, config() | one_at_a_time)
    settle(file_saver)
    fork = graph.get_state(config()).config
    assert mode.invoke(graph, None, fork | one_at_a_time)["results"] == ["receipt 2", "old receipt"]
