"""`ledger.middleware` guards tools by name, in real agents and in their subagents."""

import asyncio
import sys

import pytest
from deepagents import create_deep_agent
from deepagents.backends import LocalShellBackend
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, HumanInTheLoopMiddleware, ToolRetryMiddleware
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from repo_checkpointer import Ledger, RepoSaver, UsageError

from ..support import ScriptedModel, calls_then_answers, config, records
from .support import ASK, REFUND, Fails, done, refund_function, refund_tool, statuses

MAIL = ("mail", {})


class Around(AgentMiddleware):
    """Changes each request, or does something after each tool call."""

    def __init__(self, change=lambda request: request, after=lambda: None):
        self.change, self.after = change, after

    def wrap_tool_call(self, request, handler):
        return (handler(self.change(request)), self.after())[0]

    async def awrap_tool_call(self, request, handler):
        return (await handler(self.change(request)), self.after())[0]


def mail_tool(effects, mode):
    def mail() -> str:
        """Send a mail."""
        return effects.add("mail")

    return tool(mode.body(mail))


def agent(saver, tools, *middleware, calls=(REFUND,)):
    return create_agent(calls_then_answers(*calls), tools, middleware=middleware, checkpointer=saver)


def delegating(subagent, *calls):
    """A model that hands its work to a subagent, and there makes these calls."""

    def script(messages):
        if isinstance(messages[-1], ToolMessage):
            return f"Done: {messages[-1].text}"
        is_subagent = messages[-1].text == "Do it."
        return list(calls) if is_subagent else [("task", {"description": "Do it.", "subagent_type": subagent})]

    return ScriptedModel(script=script)


def recorded(saver):
    return sorted((call.tool, call.status) for call in saver.ledger.calls())


def test_a_named_tool_is_replayed_and_no_other_is_recorded(saver, mode, effects):
    tools = [refund_tool(effects, mode), mail_tool(effects, mode)]
    guard = saver.ledger.middleware("refund")
    graph = agent(saver, tools, guard, Around(after=Fails()))
    with pytest.raises(ConnectionError):
        mode.invoke(graph, ASK)
    mode.invoke(graph, None)
    mode.invoke(agent(saver, tools, guard, calls=[MAIL]), ASK)
    assert (effects.all, recorded(saver)) == ([5, "mail"], [("refund", "done")])


@pytest.mark.parametrize("guard_first", [True, False])
def test_retry_middleware_repeats_no_effect_on_either_side(file_saver, mode, effects, guard_first):
    both = [file_saver.ledger.middleware(["refund"], retry_on=KeyError), ToolRetryMiddleware(initial_delay=0)]
    refund = refund_tool(effects, mode, before=Fails(error=KeyError))
    graph = agent(file_saver, [refund], *(both if guard_first else both[::-1]), Around(after=Fails()))
    assert mode.invoke(graph, ASK)["messages"][-1].text == "Done: receipt 1"
    assert (effects.all, statuses(file_saver)) == ([5], ["done"])


@pytest.mark.parametrize("guard_first", [True, False])
def test_the_call_that_a_person_edited_is_the_one_recorded(file_saver, mode, effects, guard_first):
    both = [file_saver.ledger.middleware(["refund"]), HumanInTheLoopMiddleware({"mail": True})]
    tools = [refund_tool(effects, mode), mail_tool(effects, mode)]
    graph = agent(file_saver, tools, *(both if guard_first else both[::-1]), calls=[MAIL])
    mode.invoke(graph, ASK)
    edit = {"type": "edit", "edited_action": {"name": "refund", "args": {"amount": 4}}}
    mode.invoke(graph, Command(resume={"decisions": [edit]}))
    assert (effects.all, [call.args for call in file_saver.ledger.calls()]) == ([4], [{"amount": 4}])


def test_an_agent_takes_several_with_their_own_options(file_saver, mode, effects):
    guards = [file_saver.ledger.middleware("refund", key=lambda amount: amount), file_saver.ledger.middleware("mail")]
    graph = agent(file_saver, [refund_tool(effects, mode), mail_tool(effects, mode)], *guards, calls=[REFUND, MAIL])
    mode.invoke(graph, ASK)
    assert {call.tool: call.business_key for call in file_saver.ledger.calls()} == {"refund": 5, "mail": None}


@pytest.mark.parametrize("where", ["above", "below", "class"])
def test_a_tool_that_has_a_guard_keeps_it(file_saver, mode, effects, where):
    class Refund(BaseTool):
        name: str = "refund"
        description: str = "Pay money back."

        def _run(self, amount: int):
            return effects.add(amount)

    once, function = file_saver.ledger.once(key=lambda amount: amount), refund_function(effects, mode)
    refund = {"above": once(tool(function)), "below": tool(once(function)), "class": once(Refund())}[where]
    mode.invoke(agent(file_saver, [refund], file_saver.ledger.middleware("refund")), ASK)
    assert [call.business_key for call in file_saver.ledger.calls()] == [5]


def test_a_tool_that_asks_first_is_suspended_and_then_runs(file_saver, mode, effects):
    refund = refund_tool(effects, mode, before=lambda: interrupt("Pay?"))
    graph = agent(file_saver, [refund], file_saver.ledger.middleware([refund], asks_first=True))
    mode.invoke(graph, ASK)
    assert statuses(file_saver) == ["suspended"]
    mode.invoke(graph, Command(resume="yes"))
    assert (effects.all, statuses(file_saver)) == ([5], ["done"])


async def test_a_cancelled_call_finishes_by_default(file_saver):
    started = asyncio.Event()

    @tool
    async def mail() -> None:
        """Send a mail."""
        started.set()
        await asyncio.sleep(0.1)

    graph = agent(file_saver, [mail], file_saver.ledger.middleware("mail"), calls=[MAIL])
    run = asyncio.create_task(graph.ainvoke(ASK, config()))
    await started.wait()
    run.cancel()
    await asyncio.wait([run])
    assert statuses(file_saver) == ["done"]


def test_a_standalone_ledger_guards_an_agent_that_saves_elsewhere(folder, mode, effects):
    guard = Ledger(folder).middleware("refund", key=lambda amount: amount)
    graph = agent(InMemorySaver(), [refund_tool(effects, mode)], guard)
    for thread in "tu":
        assert mode.invoke(graph, ASK, config(thread))["messages"][-1].text == "Done: receipt 1"


@pytest.mark.parametrize("create", [create_agent, create_deep_agent])
@pytest.mark.parametrize(("typo", "hint"), [("refnud", "Did you mean 'refund'"), ("pay", "tools are: .*refund")])
def test_a_name_that_no_agent_has_stops_every_run(file_saver, mode, effects, create, typo, hint):
    middleware = [ToolRetryMiddleware(initial_delay=0), file_saver.ledger.middleware([typo])]
    tools = [refund_tool(effects, mode)]
    graph = create(calls_then_answers(REFUND), tools, middleware=middleware, checkpointer=file_saver)
    for inputs in (ASK, None):
        with pytest.raises(UsageError, match=hint):
            mode.invoke(graph, inputs)
    assert effects.all == []


def test_a_typo_stops_a_run_that_resumes_at_its_tools(file_saver, mode, effects):
    tools = [refund_tool(effects, mode)]
    mode.invoke(agent(file_saver, tools), ASK, interrupt_before=["tools"])
    with pytest.raises(UsageError, match="refnud"):
        mode.invoke(agent(file_saver, tools, file_saver.ledger.middleware("refnud")), None)
    assert effects.all == []


def test_an_optional_tool_that_later_middleware_supplies_is_guarded(file_saver, mode, effects):
    supply = Around(lambda request: request.override(tool=refund_tool(effects, mode)))
    mode.invoke(agent(file_saver, [], file_saver.ledger.middleware([], optional="refund"), supply), ASK)
    assert recorded(file_saver) == [("refund", "done")]


@pytest.mark.parametrize("subagent", [None, "general-purpose", "clerk"])
def test_a_deep_agents_execute_runs_once_wherever_it_is_called(file_saver, mode, tmp_path, subagent):
    execute = ("execute", {"command": "echo paid>>paid.txt"})
    graph = create_deep_agent(
        delegating(subagent, execute) if subagent else calls_then_answers(execute),
        backend=LocalShellBackend(tmp_path, virtual_mode=True),
        subagents=[{"name": "clerk", "description": "Pays.", "system_prompt": "Pay."}],
        middleware=[file_saver.ledger.middleware("execute", key=lambda command: command)],
        checkpointer=file_saver,
    )
    for thread in "tu":
        assert "succeeded" in mode.invoke(graph, ASK, config(thread))["messages"][-1].text
    assert ((tmp_path / "paid.txt").read_text(), recorded(file_saver)) == ("paid\n", [("execute", "done")])


@pytest.mark.parametrize("given_to", ["main", "subagents", "all"])
@pytest.mark.parametrize("compiled", [False, True])
def test_one_middleware_serves_subagents_that_each_have_some_tools(file_saver, mode, effects, given_to, compiled):
    guard, model = file_saver.ledger.middleware(["refund", "mail"]), delegating("clerk", REFUND)
    failure = Around(after=Fails())

    def spec(name, tool):
        parts = {"tools": [tool], "middleware": [failure] if given_to == "main" else [guard, failure]}
        return {
            "name": name,
            "description": name,
            **({"runnable": create_agent(model, **parts)} if compiled else parts | {"system_prompt": "Do it."}),
        }

    subagents = [spec("clerk", refund_tool(effects, mode)), spec("mailer", mail_tool(effects, mode))]
    middleware = [] if given_to == "subagents" else [guard]
    graph = create_deep_agent(model, subagents=subagents, middleware=middleware, checkpointer=file_saver)
    with pytest.raises(ConnectionError):
        mode.invoke(graph, ASK)
    assert mode.invoke(graph, None)["messages"][-1].text == "Done: Done: receipt 1"
    assert (effects.all, recorded(file_saver)) == ([5], [("refund", "done")])


def test_a_subagents_own_middleware_comes_first(file_saver, mode, effects):
    own = file_saver.ledger.middleware("refund", key=lambda amount: amount)
    clerk = agent(None, [refund_tool(effects, mode)], own)

    async def ask_clerk() -> str:
        """Ask the clerk."""
        return (await done(mode.run(clerk, ASK)))["messages"][-1].text

    guard = file_saver.ledger.middleware("refund")
    mode.invoke(agent(file_saver, [tool(mode.node(ask_clerk))], guard, calls=[("ask_clerk", {})]), ASK)
    assert [call.business_key for call in file_saver.ledger.calls()] == [5]


def test_an_agent_without_the_middleware_is_left_alone(file_saver, mode, effects):
    tools = [refund_tool(effects, mode)]
    mode.invoke(agent(file_saver, tools, file_saver.ledger.middleware("refund")), ASK)
    mode.invoke(agent(file_saver, tools), ASK, config("u"))
    assert (effects.all, statuses(file_saver)) == ([5, 5], ["done"])


@pytest.mark.parametrize(
    ("tools", "options"),
    [([], {}), (None, {}), ([""], {}), ([print], {}), (["a", "b"], {"name": "c"}), ("a", {"on_cancel": "no"})],
)
def test_what_cannot_work_is_refused_at_once(file_saver, tools, options):
    with pytest.raises(UsageError):
        file_saver.ledger.middleware(tools, **options)


def test_without_langchain_the_error_says_what_to_install(file_saver, monkeypatch):
    monkeypatch.delitem(sys.modules, "repo_checkpointer._langgraph.middleware", raising=False)
    monkeypatch.setitem(sys.modules, "langchain.agents.middleware", None)
    with pytest.raises(UsageError, match="pip install -U langchain"):
        file_saver.ledger.middleware("refund")


@pytest.mark.parametrize("private", [[], ["files"]])
def test_a_replayed_tool_writes_its_file_to_the_state_again(folder, mode, private):
    model = calls_then_answers(("write_file", {"file_path": "/note", "content": "Paid."}))
    with RepoSaver(folder, private=private) as saver:
        middleware = [Around(after=Fails(error=KeyError)), saver.ledger.middleware("write_file")]
        graph = create_deep_agent(model, middleware=middleware, checkpointer=saver)
        with pytest.raises(KeyError):
            mode.invoke(graph, ASK)
        files = mode.invoke(graph, None, graph.get_state(config()).config)["files"]
        assert ("Paid." in str(files["/note"]), saver.ledger.calls()[0].attempts) == (True, 1)
    assert ("writes" in records(folder / "threads/t/pending_calls.jsonl")[-1].get("private", ())) == bool(private)
