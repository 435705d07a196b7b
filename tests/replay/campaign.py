"""Records random runs of agents, and replays them on unchanged code and on each of a set of changes.

It records with public names of the first release only, so that release can write the threads too.
"""

import random
from dataclasses import dataclass, field

from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ModelCallLimitMiddleware,
    SummarizationMiddleware,
    TodoListMiddleware,
    after_model,
    before_model,
    wrap_model_call,
    wrap_tool_call,
)
from langchain_core.tools import tool
from langgraph.types import Command

from tests.replay.kit import REAL, REPLACES_MIDDLEWARE, ask, look_up, obeying, orders, refund_tool
from tests.support import config


@tool("look_up")
def by_number(number: int) -> str:
    """Find an order."""
    return str(REAL.append("look_up"))


@tool("look_up")
def reworded(order: str) -> str:
    """Find a purchase."""
    return str(REAL.append("look_up"))


@wrap_tool_call
def with_a_fee(request, handler):
    call = request.tool_call
    if call["name"] == "refund":
        request = request.override(tool_call=call | {"args": call["args"] | {"amount": call["args"]["amount"] - 1}})
    return handler(request)


@wrap_tool_call
def shouting(request, handler):
    result = handler(request)
    return result.model_copy(update={"content": result.content.upper()}) if hasattr(result, "content") else result


@wrap_model_call
def asking_twice(request, handler):
    handler(request)
    return handler(request)


@after_model
def signing(state, runtime):
    return {"messages": [state["messages"][-1].model_copy(update={"name": "desk"})]}


@before_model
def reminding(state, runtime):
    return {"messages": [("user", "Be careful.")]}


CHANGES = {
    "approval removed": {"approves": ()},
    "approval added": {"approves": ("refund", "look_up")},
    "tool removed": {"finder": None},
    "tool's parameter renamed": {"finder": by_number},
    "tool returns directly": {"finder": look_up.model_copy(update={"return_direct": True})},
    "guarded call's amount changed": {"middleware": [with_a_fee]},
    "tool's result rewritten": {"middleware": [shouting]},
    "second model call": {"middleware": [asking_twice]},
    "reply rewritten": {"middleware": [signing]},
    "message added": {"middleware": [reminding]},
    "limit on calls": {"middleware": [ModelCallLimitMiddleware(run_limit=1)]},
    "earlier summary": {"summarises_after": 6},
    "subagent's approval removed": {"clerk_approves": False},
    "subagent renamed": {"clerk": "cashier"},
}
CHANGES_IN_REQUESTS = {
    "prompt changed": {"prompt": "Be kind."},
    "tool's description changed": {"finder": reworded},
    "subagent's prompt changed": {"clerk_prompt": "Never pay."},
}
"""Only the recorder shows these."""


def build(
    saver,
    is_deep,
    *,
    approves=("refund",),
    finder=look_up,
    middleware=(),
    summarises_after=10,
    prompt="Be brief.",
    clerk="clerk",
    clerk_approves=True,
    clerk_prompt="Pay.",
):
    refund = refund_tool(saver.ledger)
    options = {"system_prompt": prompt, "checkpointer": saver}
    tools = [refund, *filter(None, [finder])]
    approvals = dict.fromkeys(approves or ["nothing"], True)
    if not is_deep:
        summariser = SummarizationMiddleware(obeying(), trigger=("messages", summarises_after), keep=("messages", 4))
        middleware = [summariser, HumanInTheLoopMiddleware(approvals), *middleware]
        return create_agent(obeying(), tools, middleware=middleware, **options)
    subagent = {"name": clerk, "description": "Pays.", "system_prompt": clerk_prompt, "tools": [look_up, refund]}
    subagent["interrupt_on"] = {"refund" if clerk_approves else "nothing": True}
    middleware = [TodoListMiddleware(), *middleware] if REPLACES_MIDDLEWARE else middleware
    return create_deep_agent(
        obeying(), tools, subagents=[subagent], middleware=middleware, interrupt_on=approvals, **options
    )


def _call(rng, is_deep, depth=0):
    order = f"A-{rng.randrange(10**6)}"
    calls = [("look_up", {"order": order}), ("refund", {"order": order, "amount": rng.randrange(5, 500)})]
    if is_deep:
        calls.append(("write_file", {"file_path": f"/{order}.md", "content": order * rng.choice([1, 3000])}))
    if is_deep and not depth:
        calls.append(("task", {"subagent_type": "clerk", "description": orders(_call(rng, True, 1), calls[1])}))
    return rng.choice(calls)


def _decisions(rng, question):
    def decide(action):
        cheaper = {"name": action["name"], "args": action["args"] | {"amount": 1}}
        return rng.choice([*[{"type": "approve"}] * 3, {"type": "reject"}, {"type": "edit", "edited_action": cheaper}])

    return {"decisions": list(map(decide, question.value["action_requests"]))}


def record(saver, runs, seed=0, callbacks=()):
    """Make threads `run-0` and so on. Every second one is a deep agent's, and every second pair has the callbacks."""
    graphs = [build(saver, is_deep) for is_deep in (False, True)]
    for number in range(runs):
        rng, is_deep = random.Random(f"{seed}-{number}"), bool(number % 2)
        graph = graphs[is_deep]
        thread = config(f"run-{number}") | {"callbacks": list(callbacks) if number % 4 > 1 else []}
        for turn in range(rng.randint(1, 3)):
            rounds = [[_call(rng, is_deep) for _ in range(rng.randint(1, 3))] for _ in range(rng.randint(1, 2))]
            if is_deep and rng.random() < 0.3:
                rounds.insert(0, ("write_todos", {"todos": [{"content": f"Turn {turn}", "status": "pending"}]}))
            given = ask(*rounds)
            while given:
                list(graph.stream(given, thread, stream_mode=rng.choice(["values", "messages"])))
                questions = graph.get_state(thread).interrupts
                if rng.random() < 0.05:
                    break  # Nobody answers.
                answers = {one.id: _decisions(rng, one) for one in questions[: rng.randint(1, 3)]}
                given = Command(resume=answers) if answers else None
            if rng.random() < 0.2 and not graph.get_state(thread).next:
                graph.update_state(thread, {"messages": [("user", "A note."), ("ai", "Noted.")]})


@dataclass
class Report:
    steps: int = 0
    real_calls: int = 0
    false_differences: list[str] = field(default_factory=list)
    caught: dict[str, int] = field(default_factory=dict)
    """By change: in how many threads."""


def replay_all(saver, runs, changes, *, stop_when_caught=False):
    report, real_before = Report(), len(REAL)

    def results(**change):
        graphs = [build(saver, is_deep, **change) for is_deep in (False, True)]
        return (saver.threads.replay(graphs[number % 2], f"run-{number}") for number in reversed(range(runs)))

    for result in results():
        report.steps += result.steps
        report.false_differences += [str(result)] if result.differences else []
    for name, change in changes.items():
        differing = (bool(result.differences) for result in results(**change))
        report.caught[name] = int(any(differing)) if stop_when_caught else sum(differing)
    report.real_calls = len(REAL) - real_before
    return report
