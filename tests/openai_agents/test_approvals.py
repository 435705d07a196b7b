"""A run waits for a person, who decides from another process."""

import asyncio
import subprocess
import sys

import pytest
from agents import Agent, function_tool
from agents.testing import ScriptedModel, assistant_message, function_call

from repo_checkpointer import ConflictError, Ledger, UsageError
from repo_checkpointer.openai_agents import RepoSession

from ..support import ROOT
from .kit import agent, assert_whole, outputs, pays


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    async def is_large(context, arguments, call_id):
        return arguments["amount"] > 9

    @function_tool(needs_approval=is_large)
    async def refund(amount: int) -> str:
        paid.append(amount)
        return f"paid {amount}"

    return refund


def told(items):
    return str(sorted(outputs(items)))


async def test_an_approval_is_claimed_once(location, refund, paid):
    support = agent([Ledger(location).once(refund)], pays(50), told)
    assert (await RepoSession("s", location).run(support, "Pay.")).interruptions
    [waiting] = await RepoSession("s", location).approvals()
    assert (waiting.agent, waiting.tool, waiting.arguments) == ("Support", "refund", {"amount": 50})

    decisions = [RepoSession("s", location).approve(waiting.id, by=name) for name in ("ann", "bob", "cy")]
    refusals = list(filter(None, await asyncio.gather(*decisions, return_exceptions=True)))
    results = await asyncio.gather(*(RepoSession("s", location).run(support) for _ in range(3)))
    [call] = Ledger(location).calls()
    assert [f"was approved by {call.approved_by}" in str(refusal) for refusal in refusals] == [True, True]
    assert ({result.final_output for result in results}, paid) == ({"['paid 50']"}, [50])
    assert_whole(await RepoSession("s", location).get_items())


async def test_a_rejection_reaches_the_model_and_stays_on_record(run, session, folder, refund, paid):
    support = agent([refund], pays(50), told)
    [asking] = (await run(support, "Pay.")).interruptions
    await session.reject(asking, by="ann", message="Too much.")
    assert ((await run(support)).final_output, paid) == ("['Too much.']", [])
    await run(agent([], "Bye"), "Pity.")
    with pytest.raises(ConflictError, match="rejected by ann"):
        await session.approve(asking)


async def test_calls_are_decided_one_by_one(run, session, refund, paid):
    support = agent([refund], pays(1, 50, 60), pays(70), told)
    await run(support, "Pay.")
    assert len((await run(support)).interruptions) == 2
    for amount in (60, 50, 70):
        [approval] = [waiting for waiting in await session.approvals() if waiting.arguments == {"amount": amount}]
        await session.approve(approval)
        result = await run(support)
    assert (paid, len(support.model.calls)) == ([1, 60, 50, 70], 3)
    assert result.final_output == "['paid 1', 'paid 50', 'paid 60', 'paid 70']"
    assert_whole(await session.get_items())


async def test_an_agent_that_is_a_tool_asks_through_the_outer_run(run, session, ledger, refund, paid):
    clerk = agent([ledger.once(refund)], pays(1), pays(50), pays(60), told, name="Clerk")
    boss = agent([clerk.as_tool("clerk", "Pays.", needs_approval=True)], [("clerk", {"input": "Pay."})], told)
    await run(boss, "Pay.")
    for name, asker in (("ann", "Support"), ("bob", "Clerk"), ("cy", "Clerk")):
        [approval] = await session.approvals()
        assert approval.agent == asker
        await session.approve(approval.call_id, by=name)
        result = await run(boss)
    assert "'paid 1', 'paid 50', 'paid 60'" in result.final_output
    assert (paid, [call.approved_by for call in ledger.calls()]) == ([1, 50, 60], ["ann", "bob", "cy"])
    assert (len(clerk.model.calls), (await run(boss)).final_output) == (4, result.final_output)


async def test_new_input_waits_until_the_run_is_finished_or_abandoned(run, session, refund, paid):
    await run(agent([refund], pays(1, 50)), "Pay.")
    with pytest.raises(ConflictError, match="waits for approval"):
        await run(agent([], told), "Forget it.")
    await session.abandon()
    assert await session.approvals() == []
    assert_whole(await session.get_items())
    result = await run(agent([], told), "Forget it.")
    assert (result.final_output, paid) == ("['This call was not approved, and did not run.', 'paid 1']", [1])


@pytest.mark.parametrize("is_rejected", [False, True])
async def test_a_call_that_was_held_back_does_not_run_once_the_rule_is_gone(run, session, refund, paid, is_rejected):
    support = agent([refund], pays(50), told)
    [asking] = (await run(support, "Pay.")).interruptions
    if is_rejected:
        await session.reject(asking)
    refund.needs_approval = False
    with pytest.raises(ConflictError, match="nobody has approved it"):
        await run(support)
    assert paid == []


async def test_a_call_that_has_run_is_not_asked_about_under_a_new_rule(run, session, refund, paid):
    support = agent([refund], pays(1), pays(50), told)
    await session.approve((await run(support, "Pay.")).interruptions[0])
    refund.needs_approval = True
    assert ((await run(support)).final_output, paid) == ("['paid 1', 'paid 50']", [1, 50])


async def test_an_unknown_approval_and_a_run_state_are_refused(session, refund):
    support = agent([refund], pays(50), told)
    result = await session.run(support, "Pay.")
    with pytest.raises(UsageError, match="no waiting calls have the id 'typo'"):
        await session.approve("typo")
    with pytest.raises(UsageError, match=r"approve\(\) or reject\(\)"):
        await session.run(support, result.to_state())


def test_the_example_pays_once_across_two_processes(tmp_path):
    example = [sys.executable, ROOT / "examples/approve_refund.py", tmp_path]
    run = subprocess.run(example, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert "approved by ann" in run.stdout
    assert (tmp_path / "bank.txt").read_text() == "order-17 40\n"


async def test_an_old_approval_does_not_pass_for_a_later_call_with_its_call_id(run, session, refund, paid):
    def asking_for(amount):
        turns = [[function_call("refund", {"amount": amount}, call_id="call_0")], [assistant_message("Done")]]
        return Agent(name="Support", model=ScriptedModel(turns), tools=[refund])

    first = asking_for(50)
    [old] = (await run(first, "Pay.")).interruptions
    await session.approve(old, by="ann")
    await run(first)
    [new] = (await run(asking_for(5000), "Pay more.")).interruptions
    with pytest.raises(ConflictError, match="approved by ann"):
        await session.approve(old)
    with pytest.raises(UsageError, match="2 calls have the call id 'call_0'"):
        await session.approve("call_0")
    await session.reject(new)
