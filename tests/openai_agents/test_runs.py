"""A durable run is stopped, and goes on."""

import asyncio
import multiprocessing
import os
import signal
from dataclasses import dataclass, field

import pytest
from agents import (
    Agent,
    GuardrailFunctionOutput,
    InputGuardrailTripwireTriggered,
    MaxTurnsExceeded,
    RunConfig,
    RunContextWrapper,
    RunHooks,
    Runner,
    ShellTool,
    SQLiteSession,
    ToolGuardrailFunctionOutput,
    UserError,
    function_tool,
    input_guardrail,
    tool_input_guardrail,
)
from agents.run import RunInputQueue
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from openai.types.responses import ResponseFunctionShellToolCall
from pydantic import BaseModel

from repo_checkpointer import ConflictError, InDoubtError, LeaseError, Ledger, UsageError
from repo_checkpointer._sessions.session import StoredSession
from repo_checkpointer.openai_agents import RepoSession

from ..ledger.support import Effects
from .kit import agent, assert_whole, outputs, pays


class Outage(Exception):
    pass


def fails_once(turn):
    """A turn whose first request meets an outage."""
    failures = [Outage("The provider is down.")]

    def take(items):
        if failures:
            raise failures.pop()
        return turn(items) if callable(turn) else turn

    return take


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    """It has no guard."""

    @function_tool
    async def refund(amount: int) -> str:
        paid.append(amount)
        return f"receipt {len(paid)}"

    return refund


def shape(items):
    return [item.get("type") or item["role"] for item in items]


async def test_it_stores_what_the_runner_would(run, session, refund):
    support, official = agent([refund], pays(1, 2), pays(3), "Done"), SQLiteSession("s")
    for text in ("First.", "Second."):
        expected = await Runner.run(support, text, session=official)
        result = await run(support, text)
        assert (result.final_output, len(result.new_items)) == ("Done", len(expected.new_items))
    assert shape(await session.get_items()) == shape(await official.get_items())


async def test_a_resume_repeats_no_reply_and_no_finished_tool(run, session, refund, paid):
    support = agent([refund], pays(1, 2), pays(3), fails_once(lambda items: str(outputs(items))))
    with pytest.raises(Outage):
        await run(support, "Pay.")
    result = await run(support)
    assert result.final_output == "['receipt 1', 'receipt 2', 'receipt 3']"
    assert (paid, len(support.model.calls), result.context_wrapper.usage.requests) == ([1, 2, 3], 4, 3)
    assert support.model.calls[3].input == support.model.calls[2].input
    assert await session.get_items() == result.to_input_list()


async def test_a_tool_whose_hook_failed_afterwards_is_not_called_again(run, refund, paid):
    class Failing(RunHooks):
        async def on_tool_end(self, *_):
            raise Outage

    support = agent([refund], pays(1), lambda items: outputs(items)[0])
    with pytest.raises(UserError):
        await run(support, "Pay.", hooks=Failing())
    assert ((await run(support)).final_output, paid) == ("receipt 1", [1])


async def test_the_same_input_again_goes_on_and_is_stored_once(run, session, refund, paid):
    support = agent([refund], pays(1), fails_once("Done"))
    with pytest.raises(Outage):
        await run(support, "Pay.")
    await run(support, "Pay.")
    assert (paid, shape(await session.get_items()).count("user")) == ([1], 1)
    await run(support, "Pay.")
    assert paid == [1, 1]


async def test_new_input_may_follow_an_error_that_left_no_call_open(run, session, refund, paid):
    with pytest.raises(Outage):
        await run(agent([refund], pays(1), fails_once("Done")), "Pay.")
    assert (await run(agent([], lambda items: str(outputs(items))), "Well?")).final_output == "['receipt 1']"


async def test_a_run_that_has_ended_gives_its_result_again(run, session, refund, paid):
    support = agent([refund], pays(1), "Done")
    with pytest.raises(UsageError, match="no run to go on with"):
        await run(support)
    await session.run(support, "Pay.")
    before = await session.get_items()
    assert (await run(support)).final_output == "Done"
    assert (paid, len(support.model.calls), await session.get_items()) == ([1], 2, before)
    await session.pop_item()
    with pytest.raises(UsageError, match="no run to go on with"):
        await run(support)


def killed_program(location, bank, dies):
    @Ledger(location).once
    @function_tool
    def refund(amount: int) -> str:
        receipt = bank.add(amount)
        if dies and amount == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        return receipt

    return agent([refund], pays(1), pays(2), lambda items: str(outputs(items)))


def run_until_killed(location, bank):
    asyncio.run(RepoSession("s", location).run(killed_program(location, bank, dies=True), "Pay."))


def test_a_kill_inside_a_tool_leaves_a_doubt_and_no_second_payment(location, tmp_path):
    bank = Effects(tmp_path / "bank")
    worker = multiprocessing.get_context("fork").Process(target=run_until_killed, args=(location, bank))
    worker.start()
    worker.join()
    assert worker.exitcode == -signal.SIGKILL

    async def resume():
        session, support = RepoSession("s", location), killed_program(location, bank, dies=False)
        for refused in (session.run(support, "Other."), Runner.run(support, "Other.", session=session)):
            with pytest.raises(ConflictError, match="has not ended"):
                await refused
        with pytest.raises(InDoubtError, match=r"refund\(.*2") as doubt:
            await session.run(support)
        Ledger(location).resolve(doubt.value.call_id, happened=True, result="found")
        assert (await session.run(support)).final_output == "['receipt 1', 'found']"
        assert (bank.all, len(support.model.calls)) == ([1, 2], 1)
        assert_whole(await session.get_items())

    asyncio.run(resume())


async def test_abandoning_tells_the_model_of_each_call(session, refund, paid):
    has_begun = asyncio.Event()

    @function_tool
    async def hang() -> str:
        await asyncio.sleep(0.05)
        has_begun.set()
        await asyncio.Event().wait()

    running = asyncio.create_task(session.run(agent([refund, hang], [*pays(1), ("hang", {})]), "Pay."))
    await has_begun.wait()
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    with pytest.raises(ConflictError, match="abandon"):
        await session.run(agent([], "Hello"), "Other.")
    await session.abandon()
    assert_whole(await session.get_items())
    told = (await session.run(agent([], lambda items: str(outputs(items))), "Other.")).final_output
    assert "receipt 1" in told
    assert "may or may not have taken effect" in told


async def test_a_verdict_of_the_sdk_ends_the_run(run, session, refund, paid):
    with pytest.raises(MaxTurnsExceeded):
        await run(agent([refund], pays(1), pays(2), "Done"), "Pay.", max_turns=1)
    assert_whole(await session.get_items())
    assert (await run(agent([], "Hello"), "Pay.")).final_output == "Hello"


@pytest.mark.parametrize("delay", [0, 0.2])
async def test_a_tripwire_ends_the_run_before_or_after_the_reply(run, session, refund, paid, delay):
    @input_guardrail
    async def refuse(*_):
        await asyncio.sleep(0.05)
        return GuardrailFunctionOutput(None, tripwire_triggered=True)

    async def after_a_while(call):
        await asyncio.sleep(delay)
        return [function_call("refund", {"amount": 1}, call_id="call_1")]

    slow = ScriptedModel([ModelStep.respond(after_a_while)])
    guarded = Agent(name="Support", model=slow, tools=[refund], input_guardrails=[refuse])
    with pytest.raises(InputGuardrailTripwireTriggered):
        await run(guarded, "Pay.")
    with pytest.raises(UsageError, match="no run to go on with"):
        await run(guarded)
    assert_whole(await session.get_items())
    assert len(outputs(await session.get_items())) == len(paid)


async def test_a_resume_goes_through_a_handoff(run, session, refund, paid):
    billing = agent([refund], None, pays(1), fails_once("Done"), name="Billing")
    triage = agent([], [("transfer_to_billing", {})], name="Triage", handoffs=[billing])
    with pytest.raises(Outage):
        await run(triage, "Pay.")
    with pytest.raises(UsageError, match="started with the agent 'Triage'"):
        await run(billing)
    result = await run(triage)
    assert (result.last_agent, paid, len(triage.model.calls)) == (billing, [1], 1)
    assert_whole(await session.get_items())


@pytest.mark.parametrize("inner_options", [{}, {"on_stream": lambda event: None}, {"run_config": RunConfig()}])
async def test_a_resume_goes_on_inside_agents_that_are_tools(run, ledger, refund, paid, inner_options):
    refund = ledger.once(refund)  # The outage in one cancels the other, wherever that is.

    def amount(items):
        return int(items[0]["content"])

    clerk = agent([refund], lambda items: pays(amount(items)), fails_once(lambda items: f"{amount(items)} paid"))
    tool = clerk.as_tool("clerk", "Pays.", failure_error_function=None, **inner_options)
    boss = agent([tool], [("clerk", {"input": "1"}), ("clerk", {"input": "2"})], lambda items: str(outputs(items)))
    with pytest.raises(UserError, match="provider is down"):
        await run(boss, "Pay.")
    assert (await run(boss)).final_output == "['1 paid', '2 paid']"
    assert (sorted(paid), len(boss.model.calls)) == ([1, 2], 2)


async def test_an_inner_run_that_failed_is_not_taken_up_once_the_model_was_told(run, refund, paid):
    clerk = agent([refund], fails_once(pays(1)), "Paid", name="Clerk")
    asks = [("clerk", {"input": "Pay."})]
    boss = agent([clerk.as_tool("clerk", "Pays.")], asks, asks, fails_once("Done"))
    with pytest.raises(Outage):
        await run(boss, "Pay.")
    await run(boss)
    assert paid == [1]


def delegating(clerk, texts):
    failures = [Outage()]

    @function_tool(failure_error_function=None)
    async def delegate() -> str:
        results = await asyncio.gather(*(Runner.run(clerk, text) for text in texts()))
        if failures:
            raise failures.pop()
        return ", ".join(result.final_output for result in results)

    return agent([delegate], [("delegate", {})], lambda items: outputs(items)[0])


async def test_runs_that_a_tool_starts_are_known_by_their_input(run, refund, paid):
    clerk = agent([refund], lambda items: pays(int(items[0]["content"])), lambda items: items[0]["content"])
    orders = iter(["112", "211"])
    boss = delegating(clerk, lambda: next(orders))
    with pytest.raises(UserError, match="delegate"):
        await run(boss, "Pay.")
    assert (await run(boss)).final_output == "2, 1, 1"
    assert (sorted(paid), len(clerk.model.calls)) == ([1, 1, 2], 6)


async def test_such_a_run_with_other_input_is_refused_if_it_had_called_tools(run, refund, paid):
    times = iter(["at 9:00", "at 9:05"])
    boss = delegating(agent([refund], pays(1), "Paid"), lambda: [next(times)])
    with pytest.raises(UserError, match="delegate"):
        await run(boss, "Pay.")
    with pytest.raises(ConflictError, match="other input"):
        await run(boss)
    assert paid == [1]


async def test_the_model_of_a_guardrail_is_asked_once(run):
    judge = agent([], "fine", name="Judge")

    @input_guardrail(run_in_parallel=False)
    async def check(context, agent, text):
        return GuardrailFunctionOutput(None, (await Runner.run(judge, text)).final_output != "fine")

    support = agent([], fails_once("Done"), input_guardrails=[check])
    with pytest.raises(Outage):
        await run(support, "Hello.")
    assert ((await run(support)).final_output, len(judge.model.calls)) == ("Done", 1)


async def test_a_tools_guardrail_does_not_judge_a_finished_call_again(run, refund, paid):
    @tool_input_guardrail
    def not_twice(data):
        return ToolGuardrailFunctionOutput.raise_exception() if paid else ToolGuardrailFunctionOutput.allow()

    refund.tool_input_guardrails = [not_twice]
    support = agent([refund], pays(1), fails_once(lambda items: outputs(items)[0]))
    with pytest.raises(Outage):
        await run(support, "Pay.")
    assert (await run(support)).final_output == "receipt 1"


@dataclass
class Basket:
    client: object
    items: list = field(default_factory=list)
    total: int = 0


class Client:
    pass


@pytest.mark.parametrize("new", [lambda: Basket(Client()), lambda: {"items": [], "total": 0, "coupon": "A"}])
async def test_what_tools_changed_in_the_context_is_put_back(run, new):
    def fields(context):
        return context if isinstance(context, dict) else vars(context)

    @function_tool
    async def refund(wrapper: RunContextWrapper, amount: int) -> str:
        await asyncio.sleep(0.02 / amount)
        data = fields(wrapper.context)
        data["items"].append(amount)
        data["total"] += amount
        data.pop("coupon", None)
        return "ok"

    support = agent([refund], pays(1, 20), fails_once(pays(4)), "Done")
    with pytest.raises(Outage):
        await run(support, "Pay.", context=new())
    with pytest.raises(UsageError, match="context="):
        await run(support)
    context = new()
    kept = {name: value for name, value in fields(context).items() if name == "client"}
    await run(support, context=context)
    assert fields(context) == kept | {"items": [20, 1, 4], "total": 25}


class Receipt(BaseModel):
    amount: int


async def test_outputs_keep_their_types(run):
    @function_tool
    def refund(amount: int) -> Receipt:
        return Receipt(amount=amount)

    @function_tool
    def handle() -> object:
        return (number for number in ())

    support = agent([refund, handle], [*pays(1), ("handle", {})], fails_once('{"amount": 7}'), output_type=Receipt)
    with pytest.raises(Outage):
        await run(support, "Pay.")
    result = await run(support)
    assert (result.final_output, result.new_items[2].output) == (Receipt(amount=7), Receipt(amount=1))
    assert support.model.calls[2].input == support.model.calls[1].input


async def test_a_shell_command_is_not_run_again(session):
    ran = []
    shell = ShellTool(executor=lambda request: ran.extend(request.data.action.commands) or "ok", needs_approval=True)
    calls = [
        [
            ResponseFunctionShellToolCall(
                type="shell_call", id=name, call_id=name, status="completed", action={"commands": [name]}
            )
        ]
        for name in ("ls", "rm")
    ]
    support = Agent(name="Support", model=ScriptedModel([*calls, [assistant_message("Done")]]), tools=[shell])
    result = await session.run(support, "Tidy up.")
    while result.interruptions:
        await session.approve(result.interruptions[0])
        result = await session.run(support)
    assert (result.final_output, ran) == ("Done", ["ls", "rm"])
    assert shape(await session.get_items()) == ["user", *["shell_call", "shell_call_output"] * 2, "message"]


async def test_one_worker_runs_a_session_at_a_time(location):
    has_begun, may_end = asyncio.Event(), asyncio.Event()

    @function_tool
    async def refund(amount: int) -> str:
        has_begun.set()
        await may_end.wait()
        return "ok"

    support = agent([refund], pays(1), "Done")
    first = asyncio.create_task(RepoSession("s", location).run(support, "First."))
    await has_begun.wait()
    other = RepoSession("s", location, timeout=0)
    with pytest.raises(LeaseError):
        await other.run(support)
    for change in (other.add_items([{"role": "user", "content": "Psst."}]), other.pop_item(), other.clear_session()):
        with pytest.raises(ConflictError, match="is being run by process"):
            await change
    second = asyncio.create_task(RepoSession("s", location).run(support, "Second."))
    may_end.set()
    await asyncio.gather(first, second)
    assert shape(await other.get_items()) == ["user", "function_call", "function_call_output", "message"] * 2


@pytest.mark.parametrize("mode", ["immediate", "after_turn"])
async def test_a_cancelled_stream_can_be_resumed(session, refund, paid, mode):
    support = agent([refund], pays(1), pays(2), "Done")
    result = session.run_streamed(support, "Pay.")
    async for event in result.stream_events():
        if getattr(event, "name", "") == "tool_output":
            result.cancel(mode)
    assert (result.is_complete, result.final_output, paid) == (True, None, [1])
    assert ((await session.run(support)).final_output, paid) == ("Done", [1, 2])


async def test_a_stream_has_the_deltas_and_goes_on_without_a_reader(session):
    result = session.run_streamed(agent([], "Done"), "Hello.")
    async for event in result.stream_events():
        if getattr(getattr(event, "data", None), "delta", None) == "Done":
            break
    else:
        pytest.fail("No text was streamed.")
    assert (await session.run(agent([]))).final_output == "Done"


async def test_a_limit_on_the_history_holds_in_a_run(folder):
    session, support = RepoSession("s", folder, session_settings={"limit": 2}), agent([], lambda got: str(len(got)))
    assert [(await session.run(support, text)).final_output for text in "abc"] == ["1", "3", "3"]


@pytest.mark.parametrize(
    "options",
    [{"session": SQLiteSession("s")}, {"conversation_id": "c"}, {"run_config": {"input_queue": RunInputQueue()}}],
)
async def test_an_option_that_a_resume_could_not_honour_is_refused(run, folder, options):
    with pytest.raises(UsageError, match=r"session=|conversation_id=|input_queue"):
        await run(agent([], "Done"), "Hello.", **options)
    assert not folder.exists()


async def test_a_stream_that_is_cancelled_and_read_no_further_frees_the_session(folder):
    session, support = RepoSession("s", folder, timeout=5), agent([], "Done")
    result = session.run_streamed(support, "Hello.")
    events = result.stream_events()
    await anext(events)
    result.cancel()
    assert (await session.run(support)).final_output == "Done"


class Slotted:
    __slots__ = ("paid",)

    def __init__(self):
        self.paid = []


@pytest.mark.parametrize("new", [list, Slotted])
async def test_a_context_that_is_a_list_or_has_slots_is_put_back(session, new):
    @function_tool
    def refund(wrapper: RunContextWrapper, amount: int) -> str:
        getattr(wrapper.context, "paid", wrapper.context).append(amount)
        return "ok"

    support, context = agent([refund], pays(1), pays(2), fails_once("Done")), new()
    with pytest.raises(Outage):
        await session.run(support, "Pay.", context=new())
    await session.run(support, context=context)
    assert getattr(context, "paid", context) == [1, 2]


async def test_a_resume_decodes_each_item_a_few_times_however_long_the_run(session, refund, monkeypatch):
    decode, decoded = StoredSession.decode_items, []
    support = agent([refund], *[pays(1)] * 20, fails_once("Done"))
    with pytest.raises(Outage):
        await session.run(support, "Pay.", max_turns=None)
    monkeypatch.setattr(StoredSession, "decode_items", lambda *args: decoded.extend(got := decode(*args)) or got)
    await session.run(support, max_turns=None)
    assert len(decoded) < 100
