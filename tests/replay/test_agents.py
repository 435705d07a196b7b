"""Agents replay from the thread's log alone."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

import pytest
from deepagents import create_deep_agent
from deepagents.backends import StateBackend
from deepagents.middleware.summarization import SummarizationMiddleware as DeepSummarization
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ModelFallbackMiddleware,
    ModelRetryMiddleware,
    SummarizationMiddleware,
    TodoListMiddleware,
    ToolCallLimitMiddleware,
    ToolRetryMiddleware,
    wrap_tool_call,
)
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import ToolMessage
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.errors import GraphRecursionError
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from repo_checkpointer import RepoSaver
from tests.replay.kit import (
    REAL,
    REPLACES_MIDDLEWARE,
    Model,
    ask,
    differences,
    first,
    look_up,
    obeying,
    orders,
    refund_tool,
)
from tests.support import config

LOOK_UP = ("look_up", {"order": "A-17"})
REFUND = ("refund", {"order": "A-17", "amount": 40})
APPROVE = Command(resume={"decisions": [{"type": "approve"}]})


def agent(saver, *middleware, tools=None, **options):
    tools = [look_up, refund_tool(saver.ledger)] if tools is None else tools
    return create_agent(obeying(), tools, middleware=middleware, checkpointer=saver, **options)


def approval():
    return HumanInTheLoopMiddleware({"refund": True})


async def test_several_turns_replay_sync_and_async_on_each_back_end(location):
    saver = RepoSaver(location)
    graph = agent(saver, approval())
    graph.invoke(ask([LOOK_UP, LOOK_UP], REFUND), config())
    graph.invoke(APPROVE, config())
    list(graph.stream(ask(LOOK_UP), config(), stream_mode="messages"))

    assert differences(saver, graph) == []
    before = list(REAL)
    result = await saver.threads.areplay(graph, "t")
    assert (result.differences, before) == ([], REAL)
    assert result.steps == sum(state.metadata["source"] == "loop" for state in graph.get_state_history(config()))


@pytest.mark.parametrize(
    "decision",
    [
        {"type": "reject", "message": "No."},
        {"type": "edit", "edited_action": {"name": "refund", "args": {"order": "A-17", "amount": 4}}},
        None,
    ],
)
def test_a_rejection_an_edit_and_an_open_question_replay(saver, decision):
    graph = agent(saver, approval())
    graph.invoke(ask(REFUND), config())
    if decision:
        graph.invoke(Command(resume={"decisions": [decision]}), config())

    assert differences(saver, graph) == []
    unasked = agent(saver, HumanInTheLoopMiddleware({"look_up": True}))
    assert first(saver, unasked)[:2] == ("HumanInTheLoopMiddleware.after_model", "question")


def test_a_difference_names_its_turn_step_and_node(saver):
    graph = agent(saver)
    graph.invoke(ask(), config())
    graph.invoke(ask(LOOK_UP), config())
    direct = look_up.model_copy(update={"return_direct": True})

    result = saver.threads.replay(agent(saver, tools=[direct]), "t")

    assert str(result) == 't: turn 2, step 5, node tools: next\n  recorded: ["model"]\n  happened: []'


def test_a_tool_that_is_gone_or_takes_other_arguments_is_caught(saver):
    agent(saver).invoke(ask(LOOK_UP), config())

    @tool("look_up")
    def by_number(number: int) -> str:
        """Find an order."""
        raise AssertionError

    assert first(saver, agent(saver, tools=[by_number])) == (
        "tools",
        "calls.look_up",
        {"order": "A-17"},
        "number: Field required",
    )
    node, path, _, happened = first(saver, agent(saver, tools=[refund_tool(saver.ledger)]))
    assert (node, path) == ("tools", "values.messages[2].content")
    assert "not a valid tool" in happened


def test_retries_and_fallbacks_cannot_get_around_a_block(saver):
    def stubborn(*more):
        retries = ModelRetryMiddleware(initial_delay=0), ToolRetryMiddleware(initial_delay=0)
        return agent(saver, *retries, ModelFallbackMiddleware(obeying()), *more)

    @wrap_tool_call
    def doubled(request, handler):
        return handler(request.override(tool_call=request.tool_call | {"args": {"order": "A-17", "amount": 80}}))

    @wrap_tool_call
    def second_opinion(request, handler):
        try:
            obeying().with_retry().with_fallbacks([obeying()]).invoke("Is this fine?")
        except Exception:
            REAL.append("caught")
        return handler(request)

    stubborn().invoke(ask(REFUND), config())

    assert differences(saver, stubborn()) == []
    assert first(saver, stubborn(doubled)) == ("tools", "calls.refund.amount", 40, 80)
    assert first(saver, stubborn(second_opinion))[:3] == ("tools", "request", None)


def test_middleware_that_rewrites_results_differs_only_if_it_is_new(saver):
    @wrap_tool_call
    def marked(request, handler):
        result = handler(request)
        return result.model_copy(update={"content": f"<data>{result.content}</data>"})

    agent(saver, marked).invoke(ask(LOOK_UP), config("marked"))
    agent(saver).invoke(ask(LOOK_UP), config("plain"))

    assert differences(saver, agent(saver, marked), "marked") == []
    assert first(saver, agent(saver, marked), "plain")[:2] == ("tools", "values.messages[2].content")


def test_the_ledgers_middleware_limits_and_tool_errors_replay(saver):
    def graph():
        limit = ToolCallLimitMiddleware(run_limit=2)
        return agent(saver, saver.ledger.middleware(["look_up"]), limit, tools=[look_up])

    graph().invoke(ask(("look_up", {"wrong": 1}), LOOK_UP, LOOK_UP), config())

    assert len(saver.ledger.calls("t")) == 1
    assert differences(saver, graph()) == []


@pytest.mark.parametrize("is_guarded", [True, False])
def test_a_tool_that_asks_is_not_run(saver, is_guarded):
    @tool
    def wire(amount: int) -> str:
        """Send money."""
        REAL.append("entered")
        return f"{interrupt('Sure?')}: {amount}"

    graph = agent(saver, tools=[saver.ledger.once(wire, asks_first=True) if is_guarded else wire])
    graph.invoke(ask(("wire", {"amount": 1})), config())
    assert differences(saver, graph) == []
    graph.invoke(Command(resume="yes"), config())
    assert differences(saver, graph) == []


class Verdict(BaseModel):
    amount: int


def test_structured_output_replays(saver):
    graph = agent(saver, response_format=ToolStrategy(Verdict))
    assert graph.invoke(ask(LOOK_UP, ("Verdict", {"amount": 3})), config())["structured_response"] == Verdict(amount=3)

    assert differences(saver, graph) == []


@pytest.mark.parametrize("is_deep", [False, True])
def test_summaries_come_from_the_log(saver, is_deep):
    def graph(after=4):
        options = {"trigger": ("messages", after), "keep": ("messages", 2)}
        if not is_deep:
            return agent(saver, SummarizationMiddleware(obeying(), **options))
        cls = DeepSummarization if REPLACES_MIDDLEWARE else type("Summariser", (DeepSummarization,), {})
        summariser = cls(obeying(), backend=StateBackend(), **options)
        return create_deep_agent(obeying(), middleware=[summariser], checkpointer=saver)

    recorded = graph()
    for _ in range(5):
        recorded.invoke(ask(), config())

    assert "summarization" in str(list(saver.list(config())))
    assert differences(saver, graph()) == []
    assert differences(saver, graph(after=3))[0].turn == 2


def deep_agent(saver, **subagent):
    clerk = {"name": "clerk", "description": "Pays.", "system_prompt": "Pay.", "interrupt_on": {"refund": True}}
    clerk |= {"tools": [look_up, refund_tool(saver.ledger)]} | subagent
    todos = [TodoListMiddleware()] if REPLACES_MIDDLEWARE else []
    return create_deep_agent(obeying(), subagents=[clerk], middleware=todos, checkpointer=saver)


def delegate(*rounds):
    return "task", {"subagent_type": "clerk", "description": orders(*rounds)}


async def test_a_deep_agent_replays_with_its_files_todos_and_parallel_subagents(saver):
    graph = deep_agent(saver)
    todos = ("write_todos", {"todos": [{"content": "Pay", "status": "pending"}]})
    write = ("write_file", {"file_path": "/notes.md", "content": "Paid."})
    paused = graph.invoke(
        ask(todos, [delegate(LOOK_UP, REFUND), delegate(REFUND, write)], ("ls", {"path": "/"})), config()
    )
    assert differences(saver, graph) == []
    for question in paused["__interrupt__"]:
        state = graph.invoke(Command(resume={question.id: APPROVE.resume}), config())
    assert (list(state["files"]), len(state["todos"])) == (["/notes.md"], 1)

    assert differences(saver, graph) == []
    assert (await saver.threads.areplay(graph, "t")).differences == []
    assert first(saver, deep_agent(saver, interrupt_on={}))[:2] == ("tools|model", "next")


class Desk(MessagesState):
    notes: Annotated[list[str], list.__add__]


def test_a_tool_node_replays_its_tools_updates_and_routes(saver):
    @tool
    def note(text: str, call_id: Annotated[str, InjectedToolCallId]) -> Command[Any]:
        """Keep a note."""
        REAL.append("note")
        return Command(update={"notes": [text], "messages": [ToolMessage("Kept", tool_call_id=call_id)]}, goto="audit")

    def graph(back=True):
        builder = StateGraph(Desk)
        builder.add_node("think", lambda state: {"messages": [obeying().invoke(state["messages"])]})
        builder.add_node("tools", ToolNode([note, look_up]))
        builder.add_node("audit", lambda state: {"notes": [f"{len(state['notes'])} seen"]})
        builder.add_edge(START, "think").add_conditional_edges("think", tools_condition)
        return (builder.add_edge("tools", "think") if back else builder).compile(checkpointer=saver)

    graph().invoke(ask([("note", {"text": "a"}), LOOK_UP, ("note", {"text": "b"})], [LOOK_UP, LOOK_UP]), config())

    assert differences(saver, graph()) == []
    assert first(saver, graph(back=False)) == ("tools", "next", ["think"], [])


def test_a_handoff_to_the_parent_graph_replays(saver):
    @tool
    def hand_over(call_id: Annotated[str, InjectedToolCallId]) -> Command[Any]:
        """Pass the customer on."""
        REAL.append("hand_over")
        update = {"messages": [ToolMessage("Passed", tool_call_id=call_id)], "notes": ["passed"]}
        return Command(graph=Command.PARENT, goto="sales", update=update)

    builder = StateGraph(Desk).add_node("support", create_agent(obeying(), [hand_over])).add_edge(START, "support")
    graph = builder.add_node("sales", create_agent(Model(script=lambda _: "Buy!"))).compile(checkpointer=saver)
    assert graph.invoke(ask(("hand_over", {})), config())["messages"][-1].text == "Buy!"

    assert differences(saver, graph) == []


def calling(saver, start, *middleware):
    """An agent whose one tool runs `start`."""

    @tool
    def hand_on() -> str:
        """Start a subagent."""
        REAL.append("hand_on")
        with suppress(GraphRecursionError):
            start()
        return "Done."

    return agent(saver, *middleware, tools=[hand_on])


@pytest.mark.parametrize("why", ["limit", "stream", "retry", "deep retry"])
def test_a_subagent_that_its_tool_gave_up_is_no_difference(saver, why):
    outages = [TimeoutError()]

    def script(messages):
        if outages:
            raise outages.pop()
        return "Hello"

    flaky, busy = create_agent(Model(script=script)), create_agent(obeying(), [look_up])
    retry, call = ToolRetryMiddleware(initial_delay=0), ("hand_on", {})
    if why == "deep retry":
        clerk = {"name": "clerk", "description": "A clerk.", "runnable": flaky}
        graph = create_deep_agent(obeying(), subagents=[clerk], middleware=[retry], checkpointer=saver)
        call = ("task", {"subagent_type": "clerk", "description": "Hello"})
    else:
        starts = {
            "limit": lambda: busy.invoke(ask(LOOK_UP, LOOK_UP), {"recursion_limit": 3}),
            "stream": lambda: next(busy.stream(ask(LOOK_UP))),
            "retry": lambda: flaky.invoke(ask()),
        }
        graph = calling(saver, starts[why], retry)
    graph.invoke(ask(call), config())

    assert differences(saver, graph) == []


@dataclass
class Customer:
    name: str


def test_a_subagent_gets_the_settings_of_its_tool_and_no_context_that_is_not_its_own(saver):
    def graph(word="Dear"):
        def greet(state, config, runtime):
            return {"messages": f"{word} {runtime.context.name} of {config['configurable']['desk']}"}

        builder = StateGraph(MessagesState, context_schema=Customer).add_node(greet).add_edge(START, "greet")
        writer = builder.compile()
        return calling(saver, lambda: writer.invoke(ask(), {"configurable": {"desk": "back"}}, context=Customer("Ann")))

    graph().invoke(ask(("hand_on", {})), {"configurable": {"thread_id": "t", "desk": "front"}})

    assert differences(saver, graph()) == differences(saver, graph(), context=Customer("Ann")) == []
    assert first(saver, graph("Hi"), context=Customer("Ann"))[0] == "tools|greet"
