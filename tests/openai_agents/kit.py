"""Agents of the OpenAI Agents SDK for tests. Only the model is scripted, and importing this turns tracing off."""

import asyncio
from itertools import pairwise
from uuid import uuid4

from agents import Agent, set_tracing_disabled
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

set_tracing_disabled(True)


def model(*turns, repeats=50):
    """A model that takes its turns from a list, by how far the user's last message has got. It keeps no state.

    A turn is text, a list of (tool, arguments), or a function of the input that gives one. Like a real model, it makes
    up new call ids each time it is asked.
    """

    def respond(call):
        turn = turns[turns_taken(call.input)]
        turn = turn(call.input) if callable(turn) else turn
        if isinstance(turn, str):
            return [assistant_message(turn, item_id=f"msg_{uuid4().hex}")]
        return [function_call(*asked, call_id=f"call_{uuid4().hex}") for asked in turn]

    return ScriptedModel([ModelStep.respond(respond) for _ in range(repeats)])


def turns_taken(items):
    last_said = max(index for index, item in enumerate(items) if item.get("role") == "user")
    is_output = [str(item.get("type")).endswith("_output") for item in items[last_said:]]
    return sum(now and not before for before, now in pairwise(is_output))


def pays(*amounts):
    return [("refund", {"amount": amount}) for amount in amounts]


def agent(tools, *turns, name="Support", **options):
    return Agent(name=name, model=model(*turns), tools=tools, **options)


def outputs(items):
    return [item["output"] for item in items if item.get("type") == "function_call_output"]


def assert_whole(items):
    """Each call is there once, and has one output."""
    calls = [item["call_id"] for item in items if item.get("type") == "function_call"]
    answered = [item["call_id"] for item in items if item.get("type") == "function_call_output"]
    assert sorted(calls) == sorted(answered) == sorted(set(calls))


async def streamed(session, /, *args, **options):
    result = session.run_streamed(*args, **options)
    async for _ in result.stream_events():
        await asyncio.sleep(0)
    return result
