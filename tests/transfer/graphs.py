"""A graph that uses all that a copy must keep, and ways to compare savers."""

import operator
from typing import Annotated, TypedDict

from langgraph.channels import DeltaChannel
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

from tests.support import config, line_graph

WORKERS = list("abcdef")


def extend(state, batches):
    return [*state, *(item for batch in batches for item in batch)]


class Job(TypedDict, total=False):
    trail: Annotated[list, DeltaChannel(extend, snapshot_frequency=3)]
    answers: Annotated[list, operator.add]
    settings: dict


class Review(TypedDict, total=False):
    answers: list


def job_graph(saver, ran=None):
    """Six Sends and two nodes in one step. One of the nodes is a subgraph that asks twice."""
    ran = [] if ran is None else ran

    def logged(name):
        def node(state):
            ran.append(name)
            return {"trail": [state if name == "work" else name]}

        return node

    def ask(state):
        return {"answers": [interrupt("First?"), interrupt("Second?")]}

    builder = StateGraph(Job)
    for name in ("plan", "work", "audit", "finish"):
        builder.add_node(name, logged(name))
    builder.add_node("review", line_graph(Review, None, ask))
    builder.add_edge(START, "plan").add_edge("plan", "audit").add_edge("plan", "review")
    builder.add_conditional_edges("plan", lambda state: [Send("work", name) for name in WORKERS])
    builder.add_edge(["audit", "review"], "finish")
    return builder.compile(checkpointer=saver)


def start_job(saver, thread_id="t"):
    job_graph(saver).invoke({"trail": ["in"], "settings": {"n": 1}}, config(thread_id, customer="c-7"))


def answer(saver, text, ran=None, thread_id="t"):
    return job_graph(saver, ran).invoke(Command(resume=text), config(thread_id))


FINISHED = {"trail": ["in", "plan", "audit", *WORKERS, "finish"], "answers": ["yes", "no"], "settings": {"n": 1}}


def history(graph, thread_id="t"):
    """All that LangGraph tells of a thread."""
    return [
        (state.config, state.parent_config, state.values, state.next, state.metadata, state.created_at, state.tasks)
        for state in graph.get_state_history(config(thread_id))
    ]


def contents(saver, thread_id="t"):
    """Every checkpoint of every namespace, but for how its versions are spelled."""
    return {
        (saved.config["configurable"]["checkpoint_ns"], saved.checkpoint["id"]): (
            saved.parent_config,
            listed(saved.checkpoint["channel_values"]),
            {c: int(str(v).partition(".")[0]) for c, v in saved.checkpoint["channel_versions"].items()},
            saved.metadata,
            listed(saved.pending_writes),
        )
        for saved in saver.list(config(thread_id))
    }


def listed(value):
    """The official savers give a tuple back as a list."""
    if type(value) is dict:
        return {key: listed(item) for key, item in value.items()}
    return [listed(item) for item in value] if type(value) in (list, tuple) else value
