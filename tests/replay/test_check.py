"""`check` finds the unfinished threads that a deploy would strand."""

import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.tools import tool
from langgraph.func import entrypoint
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import interrupt
from pydantic import BaseModel

from repo_checkpointer import Migrations, RepoSaver, UsageError
from tests.replay.kit import REAL, ask, chain, look_up, obeying, orders, refund_tool
from tests.replay.test_agents import REFUND, deep_agent, delegate
from tests.replay.test_graphs import Order
from tests.support import config, files_in, log_path


def approve(state):
    REAL.append("node")
    interrupt("OK?")


def only(saver, graph):
    before = list(REAL)
    [finding] = saver.threads.check(graph)
    assert before == REAL
    return finding


async def test_a_waiting_node_that_is_gone_is_found_in_unfinished_threads_only(location):
    saver = RepoSaver(location)
    old, new = chain(Order, saver, approve=approve), chain(Order, approval=approve)
    for thread_id in ("waiting", "cancelled"):
        old.invoke({}, config(thread_id))
    saver.threads.cancel("cancelled")
    chain(Order, saver, approve=lambda state: None).invoke({}, config("done"))

    assert saver.threads.check(old) == []
    finding = only(saver, new)
    assert (finding.thread_id, finding.kind) == ("waiting", "node")
    assert "'approve'" in finding.cause and "Did you mean 'approval'?" in finding.fix
    assert await saver.threads.acheck(new) == [finding]
    with pytest.raises(UsageError, match="compiled graph"):
        saver.threads.check(StateGraph(Order))


def test_it_looks_into_subgraphs_and_subagents(saver, folder):
    chain(Order, saver, inner=chain(Order, approve=approve)).invoke({}, config())
    assert "of the subgraph 'inner'" in only(saver, chain(Order, inner=chain(Order, other=approve))).cause
    saver.delete_thread("t")
    deep_agent(saver).invoke(ask(delegate(REFUND)), config())
    saver.close()
    before = files_in(folder)

    assert saver.threads.check(deep_agent(saver)) == []
    assert "HumanInTheLoopMiddleware.after_model" in only(saver, deep_agent(saver, interrupt_on={})).cause
    assert "the tool 'refund'" in only(saver, deep_agent(saver, tools=[look_up])).cause
    assert files_in(folder) == before


def test_a_renamed_entrypoint_is_found(saver):
    @entrypoint(checkpointer=saver)
    def old(state):
        approve(state)

    @entrypoint(checkpointer=saver)
    def new(state):
        approve(state)

    old.invoke(1, config())

    assert saver.threads.check(old) == []
    assert "'old'" in only(saver, new).cause


def test_an_edge_that_waits_for_several_nodes_is_found(saver):
    def graph(quick):
        builder = StateGraph(Order).add_sequence([("slow", lambda state: None), ("approve", approve)])
        builder.add_node(quick, lambda state: None).add_node("last", lambda state: None)
        builder.add_edge(START, "slow").add_edge(START, quick).add_edge([quick, "approve"], "last")
        return builder.compile(checkpointer=saver)

    graph("quick").invoke({}, config())

    assert saver.threads.check(graph("quick")) == []
    assert "'last' waits for all of quick+approve" in only(saver, graph("fast")).cause


def test_a_missing_class_a_missing_migration_and_damage_are_found(saver, folder, monkeypatch):
    graph = chain(Order, saver, approve=approve)
    graph.invoke({"data": "Invoice"}, config())
    saver.close()
    migrations = Migrations()
    migrations.up(3)(lambda state: state)

    assert only(RepoSaver(folder, migrations=migrations), graph).kind == "migration"
    log_path(folder).write_bytes(log_path(folder).read_bytes().replace(b"Invoice", b"Invoicf", 1))
    assert only(RepoSaver(folder), graph).kind == "unreadable"
    saver.delete_thread("t")

    module = type(sys)("billing")
    module.Bill = dataclasses.make_dataclass("Bill", ["cents"])
    module.Bill.__module__ = "billing"
    monkeypatch.setitem(sys.modules, "billing", module)
    graph.invoke({"data": module.Bill(5)}, config())
    saver.close()
    (folder.parent / "app.py").write_text(
        "from langgraph.graph import StateGraph\n"
        "graph = StateGraph(dict).add_node('approve', print).set_entry_point('approve').compile()\n"
    )
    command = [sys.executable, "-m", "repo_checkpointer", "check", "--graph", "app:graph", "--json"]
    done = subprocess.run(
        command, cwd=folder.parent, capture_output=True, env=os.environ | {"PYTHONPATH": str(Path.cwd())}
    )
    [finding] = json.loads(done.stdout)
    assert (done.returncode, finding["kind"]) == (1, "class")
    assert "billing:Bill" in finding["cause"]


def test_state_that_a_schema_refuses_is_found(saver, folder):
    class Strict(BaseModel):
        amount: int
        currency: str

    graph = chain(Order, saver, approve=approve)
    graph.invoke({"amount": 500}, config())
    capped = RepoSaver(folder, state_schema={"properties": {"amount": {"maximum": 100}}})

    assert "values.amount" in only(capped, graph).cause
    finding = only(saver, chain(Strict, approve=approve))
    assert (finding.kind, "values.currency" in finding.cause, "migration" in finding.fix) == ("schema", True, True)


def test_a_renamed_guard_is_found_where_a_resume_would_repeat_its_call(saver):
    def graph(name):
        pay = saver.ledger.once(lambda: "paid", name=name)
        return chain(Order, saver, node=lambda state: {"log": [pay(), interrupt("Ship?")]})

    graph("pay").invoke({}, config())

    assert saver.threads.check(graph("pay")) == []
    finding = only(saver, graph("charge"))
    assert (finding.kind, finding.fix) == ("tool", "If it was renamed, keep its name in the ledger: once(name='pay').")


def test_a_renamed_tool_is_found_where_its_call_waits_for_approval(saver):
    def agent(tool):
        guards = [HumanInTheLoopMiddleware({tool.name: True}), saver.ledger.middleware([tool.name])]
        return create_agent(obeying(), [tool], middleware=guards, checkpointer=saver)

    refund = refund_tool(saver.ledger)
    agent(refund).invoke(ask(REFUND), config())

    assert saver.threads.check(agent(refund)) == []
    assert "Did you mean 'refunds'?" in only(saver, agent(refund.model_copy(update={"name": "refunds"}))).fix


async def test_where_leaves_out_the_threads_of_other_graphs(saver):
    ours = chain(Order, saver, approve=approve)
    ours.invoke({}, config("ours", app="refunds"))
    chain(Order, saver, review=approve).invoke({}, config("theirs", app="sales"))

    assert saver.threads.check(ours, where={"app": "refunds"}) == []
    assert await saver.threads.acheck(ours, where={"app": "sales"}) == [only(saver, ours)]


def test_what_may_be_made_at_run_time_is_not_said_to_be_gone(saver):
    def graph(node):
        return chain(Order, saver, other=chain(Order, step=lambda state: None), node=node)

    def with_guard(state):
        saver.ledger.once(lambda: "paid", name="pay")()
        approve(state)

    def with_subgraph(state):
        chain(Order, approve=approve).invoke({})

    for node in (with_guard, with_subgraph):
        graph(node).invoke({}, config())
        finding = only(saver, graph(node))
        assert not finding.is_certain and "made at run time" in finding.cause
        assert only(saver, chain(Order, renamed=node)).is_certain
        saver.delete_thread("t")


class AskHuman(BaseModel):
    """Put a question to a person."""


@pytest.mark.parametrize("is_bound", [False, True])
def test_a_call_that_a_node_answers_itself_needs_no_tool(saver, is_bound):
    bound = obeying().bind_tools([AskHuman])

    def think(state):
        return {"messages": [bound.invoke(state["messages"])]}

    def bind_and_think(state):
        return {"messages": [obeying().bind_tools([AskHuman]).invoke(state["messages"])]}

    nodes = {"think": think if is_bound else bind_and_think, "human": approve, "tools": ToolNode([look_up])}
    graph = chain(MessagesState, saver, **nodes)
    graph.invoke(ask(("AskHuman", {})), config())

    assert saver.threads.check(graph) == []


def test_a_subagent_that_is_renamed_or_has_lost_its_tool_is_found(saver):
    def graph(name="clerk", **options):
        clerk = {"name": name, "description": "A clerk.", "system_prompt": "Serve.", **options}
        tools = [look_up, refund_tool(saver.ledger)]
        return create_deep_agent(obeying(), tools, subagents=[clerk], interrupt_on={"refund": True}, checkpointer=saver)

    graph().invoke(ask(("task", {"subagent_type": "clerk", "description": orders(REFUND)})), config())

    assert saver.threads.check(graph()) == []
    [renamed], [disarmed] = saver.threads.check(graph("clerks")), saver.threads.check(graph(tools=[look_up]))
    assert (renamed.kind, renamed.is_certain, disarmed.kind) == ("node", False, "tool")
    assert "'clerk'" in renamed.cause and "'refund'" in disarmed.cause


def test_neither_a_compiled_subagent_nor_a_graph_inside_it_is_taken_for_gone(saver):
    def graph(name="clerk"):
        form = chain(Order, sign=lambda state: interrupt("Sign?"))

        @tool
        def fill_in() -> str:
            """Fill in a form."""
            return str(form.invoke({}))

        clerk = {"name": "clerk", "description": "A clerk.", "runnable": create_agent(obeying(), [fill_in], name=name)}
        return create_deep_agent(obeying(), subagents=[clerk], checkpointer=saver)

    for name in ("clerk", None):
        graph(name).invoke(ask(("task", {"subagent_type": "clerk", "description": orders(("fill_in", {}))})), config())
        assert saver.threads.check(graph(name)) == []
