"""The kill campaign's programs for the OpenAI Agents SDK. The runner is real, and only the model is scripted."""

from typing import NamedTuple

from agents import Agent, Runner, RunState, SQLiteSession, function_tool

from repo_checkpointer import UsageError
from repo_checkpointer.openai_agents import RepoSession
from tests.openai_agents.kit import agent, assert_whole, pays


class Program(NamedTuple):
    first: Agent
    is_streamed: bool = False


def paying(refund, turns, *before, name="Support", **tool_options):
    return agent([function_tool(refund, **tool_options)], *before, *(pays(*turn) for turn in turns), "Done", name=name)


def plain(refund, turns):
    return Program(paying(refund, turns))


def streamed(refund, turns):
    return Program(paying(refund, turns), is_streamed=True)


def handoff(refund, turns):
    billing = paying(refund, turns, None, name="Billing")
    return Program(agent([], [("transfer_to_billing", {})], name="Triage", handoffs=[billing]))


def agents_as_tools(refund, turns):
    """Two of them, side by side."""
    clerks = {"early": turns[:2], "late": turns[2:]}
    tools = [paying(refund, own, name=name).as_tool(name, "Pays.") for name, own in clerks.items()]
    return Program(agent(tools, [(name, {"input": "Pay."}) for name in clerks], "Done"))


def approvals(refund, turns):
    return Program(paying(refund, turns, needs_approval=True))


SHAPES = (plain, streamed, handoff, agents_as_tools, approvals)


async def result_of(runner, program, *args, **options):
    if not program.is_streamed:
        return await runner.run(*args, **options)
    result = runner.run_streamed(*args, **options)
    async for _ in result.stream_events():
        pass
    return result


async def finish_ours(location, program, started):
    """Start or resume the run, and approve every call."""
    session = RepoSession("s", location)
    started()
    try:
        result = await result_of(session, program, program.first)
    except UsageError as refusal:
        if "no run to go on with" not in str(refusal):
            raise
        result = await result_of(session, program, program.first, "Pay.")
    while result.interruptions:
        for approval in await session.approvals():
            await session.approve(approval)
        result = await result_of(session, program, program.first)
    items = await session.get_items()
    assert_whole(items)
    assert (result.final_output, items) == ("Done", result.to_input_list())


async def finish_official(folder, program, started):
    """The same, as well as the SDK allows: a conversation goes on with no input, and a run that waits is stored."""
    session, stored, speaker = SQLiteSession("s", folder / "session.db"), folder / "state.json", program.first
    items = await session.get_items()
    if any(item.get("name", "").startswith("transfer_to") for item in items):
        [speaker] = speaker.handoffs
    given = [] if items else "Pay."
    started()
    while not any(item.get("role") == "assistant" for item in await session.get_items()):
        if stored.exists():
            given = await RunState.from_string(speaker, stored.read_text())
            for interruption in given.get_interruptions():
                given.approve(interruption)
        result = await result_of(Runner, program, speaker, given, session=session)
        if result.interruptions:
            stored.with_suffix(".new").write_text(result.to_state().to_string())
            stored.with_suffix(".new").replace(stored)
