"""`Ledger.once` on the SDK's tools."""

import asyncio
import json
import shutil
import subprocess
import sys

import pytest
from agents import FunctionTool, RunContextWrapper, Runner, UserError, function_tool
from agents.mcp import MCPServerStdio, MCPUtil

from repo_checkpointer import ConflictError, InDoubtError, Ledger, RepoSaver, UsageError, VersionError
from repo_checkpointer._store.layout import LEDGER
from repo_checkpointer.openai_agents import RepoSession

from ..support import ROOT, Order, config, line_graph
from .kit import agent, outputs, pays
from .test_runs import Outage, fails_once
from .test_session import Scrambler, stored_text


@pytest.fixture(params=["above", "above async", "under", "under async", "plain"])
def guarded(request, ledger):
    """Makes the tool `refund` from a function of the amount, in each of the ways to guard one."""

    def make(body, **options):
        def refund(context: RunContextWrapper, amount: int) -> str:
            """Pay money back."""
            return body(amount)

        async def refund_async(amount: int) -> str:
            return body(amount)

        async def invoke(context, text):
            try:
                return body(json.loads(text)["amount"])
            except KeyError:
                return "An error occurred."

        once = ledger.once(name="refund", **options)
        function = refund_async if "async" in request.param else refund
        if request.param == "plain":
            schema = function_tool(refund).params_json_schema
            return once(FunctionTool("refund", "Pay money back.", schema, invoke))
        if "above" in request.param:
            return once(function_tool(function, name_override="refund"))
        return function_tool(once(function), name_override="refund")

    make.has_handler = request.param != "plain"
    return make


def told(items):
    return str(outputs(items))


async def test_each_call_that_the_model_asks_for_is_made(run, ledger, guarded):
    paid = []
    support = agent([guarded(lambda amount: paid.append(amount) or "ok")], pays(5, 5), pays(5), "Done")
    await run(support, "Pay.")
    await run(support, "Pay.")
    assert paid == [5] * 6
    assert [(call.thread_id, call.args, call.status) for call in ledger.calls()] == [("s", {"amount": 5}, "done")] * 6


async def test_the_bodys_error_leaves_a_doubt_that_stops_the_models_retry(run, ledger, guarded):
    tries = []

    def body(amount):
        tries.append(amount)
        raise TimeoutError("The bank is silent.")

    support = agent([guarded(body)], pays(5), pays(5), told)
    if not guarded.has_handler:
        with pytest.raises(UserError, match="bank is silent"):
            await run(support, "Pay.")
    with pytest.raises(InDoubtError, match="bank is silent") as doubt:
        await run(support, "Pay.")
    ledger.resolve(doubt.value.call_id, happened=True, result="found")
    if guarded.has_handler:
        assert "found" in (await run(support)).final_output
        assert tries == [5]


async def test_a_retry_after_an_error_that_proves_nothing_happened_runs(run, ledger):
    failures = [ConnectionRefusedError()]

    @ledger.once(retry_on=ConnectionRefusedError)
    @function_tool(failure_error_function=lambda context, error: f"Sorry: {error!r}")
    def refund(amount: int) -> str:
        if failures:
            raise failures.pop()
        return "paid"

    result = await run(agent([refund], pays(5), pays(5), told), "Pay.")
    assert result.final_output == "['Sorry: ConnectionRefusedError()', 'paid']"
    assert [call.status for call in ledger.calls()] == ["failed", "done"]


async def test_a_retry_of_a_doubt_keeps_its_key_for_the_provider(run, ledger):
    keys = []

    @ledger.once(in_doubt="retry")
    @function_tool
    def refund(amount: int) -> str:
        keys.append(ledger.current_key())
        if len(keys) == 1:
            raise TimeoutError
        return "paid"

    await run(agent([refund], pays(5), pays(5), pays(5), "Done"), "Pay.")
    assert keys[0] == keys[1] != keys[2]


async def test_bad_arguments_are_the_models_to_mend_and_no_call(run, ledger):
    @ledger.once(key=lambda amount, currency: f"{amount} {currency}")
    @function_tool
    def refund(amount: int, currency: str = "EUR") -> str:
        return "paid"

    result = await run(agent([refund], pays("five"), pays("5"), lambda items: outputs(items)[1]), "Pay.")
    assert (result.final_output, [call.business_key for call in ledger.calls()]) == ("paid", ["5 EUR"])


async def test_outside_a_durable_run_a_call_needs_a_business_key(session, guarded):
    paid = []
    with pytest.raises(UserError, match=r"outside a durable run.*business key") as stopped:
        await Runner.run(agent([guarded(paid.append)], pays(5), "Done"), "Pay.", session=session)
    assert isinstance(stopped.value.__cause__, UsageError)
    keyed = guarded(lambda amount: paid.append(amount) or "ok", key=lambda amount, **_: amount)
    for _ in range(2):
        assert (await Runner.run(agent([keyed], pays(5), told), "Pay.")).final_output == "['ok']"
    assert paid == [5]


async def test_a_ledger_on_another_store_needs_a_business_key(run, tmp_path):
    @Ledger(tmp_path / "other").once
    @function_tool
    def refund(amount: int) -> str:
        pytest.fail("It ran.")

    with pytest.raises(UsageError, match="on the ledger's store"):
        await run(agent([refund], pays(5), "Done"), "Pay.")


async def test_a_doubt_in_an_inner_agent_stops_the_outer_run_and_lets_other_calls_finish(run, ledger):
    has_begun = asyncio.Event()

    @ledger.once
    @function_tool
    async def refund(amount: int) -> str:
        await has_begun.wait()
        raise TimeoutError

    @ledger.once
    @function_tool
    async def email() -> str:
        has_begun.set()
        await asyncio.sleep(0.5)
        return "sent"

    clerk = agent([refund], pays(5), pays(5), name="Clerk").as_tool("clerk", "Pays.")
    with pytest.raises(InDoubtError):
        await run(agent([clerk, email], [("clerk", {"input": "Pay."}), ("email", {})]), "Pay.")
    assert {call.tool: call.status for call in ledger.calls()} == {"refund": "in_doubt", "email": "done"}
    with pytest.raises(UsageError, match="Guard that agent's own tools"):
        ledger.once(clerk)


def paying_twice(ledger, paid, amounts):
    """An agent whose tool has no guard, calls a function that has one, and fails once at its end."""
    failures = [Outage()]

    @ledger.once(grace=0.2)
    async def pay(amount):
        paid.append(amount)

    @function_tool(failure_error_function=None)
    async def settle() -> str:
        await asyncio.gather(*map(pay, next(amounts)))
        if failures:
            raise failures.pop()
        return "ok"

    return agent([settle], [("settle", {})], "Done")


async def test_guarded_functions_inside_a_tool_are_known_in_any_order(run, ledger):
    paid = []
    support = paying_twice(ledger, paid, iter([[1, 1, 2], [3, 2, 1, 1]]))
    with pytest.raises(UserError):
        await run(support, "Pay.")
    await run(support)
    assert sorted(paid) == [1, 1, 2, 3]


async def test_one_whose_arguments_have_changed_is_refused(run, ledger):
    paid = []
    support = paying_twice(ledger, paid, iter([[1], [2]]))
    with pytest.raises(UserError):
        await run(support, "Pay.")
    with pytest.raises(ConflictError, match="an earlier attempt called pay"):
        await run(support)
    assert paid == [1]


async def test_a_checkout_that_takes_a_reply_away_repeats_no_payment(run, folder, tmp_path, guarded):
    paid = []
    support = agent([guarded(lambda amount: paid.append(amount) or "ok")], fails_once(pays(5)), "Done")
    with pytest.raises(Outage):
        await run(support, "Pay.")
    shutil.copytree(folder / "threads", tmp_path / "commit")
    await run(support)
    shutil.rmtree(folder / "threads")
    shutil.copytree(tmp_path / "commit", folder / "threads")
    assert ((await run(support)).final_output, paid) == ("Done", [5])


async def test_the_sessions_serializer_hides_its_run_and_its_calls(folder, ledger):
    @ledger.once
    @function_tool(needs_approval=True)
    def treat(illness: str) -> str:
        return f"{illness} cured"

    session, doctor = (
        RepoSession("s", folder, serde=Scrambler()),
        agent([treat], [("treat", {"illness": "gout"})], told),
    )
    await session.approve((await session.run(doctor, "I have gout.")).interruptions[0], by="Dr Who")
    assert (await session.run(doctor)).final_output == "['gout cured']"
    assert not any(word in stored_text(folder) for word in ("gout", "Dr Who"))


MCP_SERVER = """
from mcp.server.mcpserver import MCPServer

server, paid = MCPServer("bank"), []

@server.tool()
def refund(amount: int) -> str:
    paid.append(amount)
    return f"receipt {len(paid)}"

server.run()
"""


async def test_a_tool_of_an_mcp_server_can_be_guarded(session, ledger):
    command = {"command": sys.executable, "args": ["-c", MCP_SERVER]}
    async with MCPServerStdio(command, client_session_timeout_seconds=60) as server:
        tools = [MCPUtil.to_function_tool(tool, server, False) for tool in await server.list_tools()]
        support = agent(ledger.once(tools, key=lambda amount: amount), pays(5), pays(5), fails_once(told))
        with pytest.raises(Outage):
            await session.run(support, "Pay.")
        assert (await session.run(support)).final_output.count("receipt 1") == 2


async def test_a_run_in_a_graph_and_a_graph_in_that_run_each_know_their_own_calls(folder, ledger, session):
    @ledger.once
    async def pay(amount):
        return amount

    async def in_graph(state):
        return {"paid": [await pay(2)]}

    @function_tool
    async def refund(amount: int) -> str:
        await pay(amount)
        return str(await line_graph(Order, saver, in_graph).ainvoke({}, config("inner")))

    async def delegate(state):
        await session.run(agent([refund], pays(1), "Done"), "Pay.")

    with RepoSaver(folder) as saver:
        await line_graph(Order, saver, delegate).ainvoke({}, config("outer"))
    first, second = ledger.calls()
    assert (first.thread_id, second.args) == ("s", {"amount": 2})
    assert second.thread_id != "s"


class Refunder:
    async def __call__(self, amount: int) -> str:
        return f"paid {amount}"


async def test_a_tool_made_from_a_callable_object_can_be_guarded(session, ledger):
    refund = ledger.once(function_tool(Refunder(), name_override="refund"))
    assert (await session.run(agent([refund], pays(5), told), "Pay.")).final_output == "['paid 5']"
    assert [call.args for call in ledger.calls()] == [{"amount": 5}]


def test_an_older_sdk_is_refused_by_name_and_other_guards_still_work(folder, ledger, monkeypatch):
    monkeypatch.setattr("agents.__version__", "0.10.0")
    for use in (lambda: RepoSession("s", folder), lambda: ledger.once(function_tool(Refunder(), name_override="a"))):
        with pytest.raises(VersionError, match=r"0\.10\.0.*0\.30"):
            use()
    assert ledger.once(lambda amount: amount, key=lambda amount: amount, name="pay")(5) == 5


def test_a_programs_own_module_named_agents_is_named_in_the_error(tmp_path):
    (tmp_path / "agents.py").touch()
    program = f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import repo_checkpointer.openai_agents"
    run = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    assert f"`agents` is {tmp_path / 'agents.py'}" in run.stderr


async def test_a_doubt_that_only_the_local_copy_of_the_ledger_has_is_listed_and_settled(session, folder, ledger):
    """A kill between the two writes of a session's first call leaves this, and so does a checkout."""

    @ledger.once
    @function_tool(failure_error_function=None)
    def refund(amount: int) -> str:
        raise TimeoutError

    support = agent([refund], pays(5), told)
    with pytest.raises(UserError):
        await session.run(support, "Pay.")
    (folder / "threads/s" / LEDGER).unlink()
    [call] = Ledger(folder).calls()
    Ledger(folder).resolve(call.id, happened=True, result="found")
    assert (await session.run(support)).final_output == "['found']"
