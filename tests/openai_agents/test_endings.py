"""A run that cannot simply go on: what ends it for good, and what giving it up leaves in the conversation."""

import asyncio
import multiprocessing
import shutil
from dataclasses import make_dataclass

import agents
import pytest
from agents import Agent, RunHooks, function_tool

from repo_checkpointer import ConflictError, InDoubtError, MissingError
from repo_checkpointer.openai_agents import RepoSession

from .kit import agent, assert_whole, outputs, pays
from .provider import Provider
from .test_programs import CUSTOM, HOSTED, PATCH, SHELL, built_in_tools, hosted_mcp, refunding
from .test_runs import Outage

each_built_in = pytest.mark.parametrize("call", [SHELL, PATCH, CUSTOM], ids=lambda call: call["type"])


class FailingHook(RunHooks):
    async def on_tool_end(self, *_):
        raise Outage


async def cut_off(session, tools, *turns):
    """Leaves a run whose last turn has a call that hangs, after the others have ended."""
    has_begun = asyncio.Event()

    @function_tool
    async def hang() -> str:
        if has_begun.is_set():
            return "ok"
        await asyncio.sleep(0.1)
        has_begun.set()
        await asyncio.Event().wait()

    support = agent([*tools, hang], *turns[:-1], [*turns[-1], ("hang", {})], "Done")
    running = asyncio.create_task(session.run(support, "Pay."))
    await has_begun.wait()
    running.cancel()
    await asyncio.wait([running])
    return support


@pytest.mark.parametrize("mistake", ["max_turns", "tools"])
async def test_a_mistake_in_a_resume_does_not_end_the_run(run, session, mistake):
    paid = []
    support = await cut_off(session, [refunding(paid)], pays(1), pays(2))
    with pytest.raises(agents.AgentsException) as raised:
        await (run(support, max_turns=1) if mistake == "max_turns" else run(support.clone(tools=support.tools[:1])))
    assert "abandon()" in raised.value.__notes__[-1]
    assert ((await run(support)).final_output, paid) == ("Done", [1, 2])


async def test_a_tripwire_in_a_resume_leaves_what_was_done_in_the_conversation(run, session):
    @agents.input_guardrail(run_in_parallel=False)
    def refuse(*_):
        return agents.GuardrailFunctionOutput(None, tripwire_triggered=True)

    support = await cut_off(session, [refunding([])], pays(1), pays(2))
    with pytest.raises(agents.InputGuardrailTripwireTriggered):
        await run(support.clone(input_guardrails=[refuse]))
    assert_whole(await session.get_items())
    assert outputs(await session.get_items())[:2] == ["receipt 1", "receipt 2"]


async def test_an_output_that_a_guardrail_refused_stays_out_of_the_conversation(run, session):
    @agents.output_guardrail
    def refuse(*_):
        return agents.GuardrailFunctionOutput(None, tripwire_triggered=True)

    support = Agent(
        "Support", tools=[refunding([])], output_guardrails=[refuse], tool_use_behavior="stop_on_first_tool"
    )
    with pytest.raises(agents.OutputGuardrailTripwireTriggered):
        await run(support, "Pay.", run_config=Provider([pays(1)]).config())
    assert outputs(await session.get_items()) == ["This call has run, but its result cannot be shown."]


def cut_off_elsewhere(folder):
    """The class of its tool's output is in no other process."""
    slip = make_dataclass("Slip", ["amount"])
    slip.__module__ = "bank"

    @function_tool
    def refund(amount: int) -> object:
        return slip(amount)

    asyncio.run(cut_off(RepoSession("s", folder), [refund], pays(1), pays(2)))


def test_a_run_that_lacks_the_class_of_an_output_says_so_and_can_be_given_up(session, folder):
    worker = multiprocessing.get_context("fork").Process(target=cut_off_elsewhere, args=(folder,))
    worker.start()
    worker.join()
    tools = [refunding([]), function_tool(lambda: "ok", name_override="hang")]
    with pytest.raises(MissingError, match="Slip"):
        asyncio.run(session.run(agent(tools, None, None, "Done")))
    asyncio.run(session.abandon())
    assert_whole(asyncio.run(session.get_items()))


@pytest.mark.filterwarnings("ignore:Secret")
async def test_no_tool_gets_a_placeholder_for_a_secret_that_is_not_on_this_machine(session, folder, tmp_path):
    token, stored = "ghp_" + "a1B2" * 9, []

    @function_tool(needs_approval=True)
    def set_token(token: str) -> str:
        stored.append(token)
        return "ok"

    support = agent([set_token], [("set_token", {"token": token})], "Done")
    await session.approve((await session.run(support, "Go.")).interruptions[0])
    shutil.copytree(folder, tmp_path / "clone", ignore=shutil.ignore_patterns(".local"))
    clone = RepoSession("s", tmp_path / "clone")
    with pytest.raises(MissingError, match="secret that is not on this machine"):
        await clone.run(support)
    await clone.abandon()
    assert_whole(await clone.get_items())
    assert ((await session.run(support)).final_output, stored) == ("Done", [token])


async def test_giving_up_restores_the_calls_that_a_checkout_took_from_the_conversation(session, folder):
    await cut_off(session, [refunding([])], pays(1), pays(2))
    [items] = folder.glob("threads/*/session/*.jsonl")
    items.write_text("".join(items.read_text().splitlines(keepends=True)[:2]))
    await RepoSession("s", folder).abandon()
    assert outputs(await RepoSession("s", folder).get_items())[:2] == ["receipt 1", "receipt 2"]


async def test_a_tool_that_timed_out_leaves_a_run_that_can_go_on(run):
    waits = [60, 0]

    @function_tool(timeout=0.05, timeout_behavior="raise_exception")
    async def look() -> str:
        await asyncio.sleep(waits.pop(0))
        return "ok"

    support = agent([look], [("look", {})], "Done")
    with pytest.raises(agents.ToolTimeoutError):
        await run(support, "Go.")
    assert (await run(support)).final_output == "Done"


@each_built_in
async def test_a_built_in_tool_whose_hook_failed_afterwards_is_not_called_again(run, call):
    effects, provider = [], Provider([[call], ["Done"]])
    support = Agent("Support", tools=built_in_tools(effects))
    with pytest.raises(Outage):
        await run(support, "Go.", run_config=provider.config(), hooks=FailingHook())
    assert ((await run(support, run_config=provider.config())).final_output, len(effects)) == ("Done", 1)


@each_built_in
async def test_a_rejected_built_in_call_does_not_run_once_the_rule_is_gone(run, session, call):
    effects, config = [], Provider([[call], ["Done"]]).config()
    result = await run(Agent("Support", tools=built_in_tools(effects, needs_approval=True)), "Go.", run_config=config)
    await session.reject(result.interruptions[0])
    with pytest.raises(ConflictError, match="nobody has approved it"):
        await run(Agent("Support", tools=built_in_tools(effects)), run_config=config)
    assert effects == []


async def test_a_doubt_inside_a_built_in_tool_stops_the_run(run, ledger):
    @ledger.once
    def execute(commands):
        raise TimeoutError

    support = Agent("Support", tools=[agents.ShellTool(executor=lambda request: execute(request.data.action.commands))])
    config = Provider([[SHELL], [SHELL], ["Done"]]).config()
    with pytest.raises(InDoubtError) as doubt:
        await run(support, "Go.", run_config=config)
    ledger.resolve(doubt.value.call_id, happened=True, result="found")
    assert "found" in str((await run(support, run_config=config)).to_input_list())


@pytest.mark.parametrize("call", [SHELL, PATCH, CUSTOM, HOSTED], ids=lambda call: call["type"])
async def test_giving_up_answers_a_built_in_call_that_waits(run, session, call):
    provider = Provider([[call], ["Done"]])
    support = Agent("Support", tools=[*built_in_tools([], needs_approval=True), *hosted_mcp([]).agent.tools])
    await run(support, "Go.", run_config=provider.config())
    await session.abandon()
    await run(support, "Leave it.", run_config=provider.config())
    *_, asked, answer, _ = provider.requests[-1]["input"]
    assert (asked["type"], "did not run" in str(answer)) == (call["type"], True)


async def test_giving_up_tells_the_model_of_a_command_that_ran(run, session):
    support, provider = Agent("Support", tools=built_in_tools([])), Provider([[SHELL]])
    with pytest.raises(Outage):
        await run(support, "Go.", run_config=provider.config(), hooks=FailingHook())
    await session.abandon()
    *_, asked, answer = await session.get_items()
    assert (asked["type"], answer["output"][0]["stdout"]) == ("shell_call", "ok")
