"""Ordinary programs on the SDK's real models. Resumed before each request, they go as under the SDK's own runner."""

import asyncio
from copy import deepcopy
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import product

import agents
import openai
import pytest
from agents import Agent, RunContextWrapper, Runner, SQLiteSession, function_tool
from agents.extensions.handoff_filters import remove_all_tools
from pydantic import BaseModel

from .kit import pays
from .provider import Provider


@dataclass
class Program:
    agent: Agent
    replies: list
    config: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)


class Receipt(BaseModel):
    amount: Decimal


def refunding(effects, **options):
    @function_tool(**options)
    def refund(amount: int) -> str:
        effects.append(amount)
        return f"receipt {len(effects)}"

    return refund


def plain(effects):
    return Program(Agent("Support", tools=[refunding(effects)]), [["Paying.", *pays(1)], pays(2), ["Done"]])


def approvals(effects):
    return Program(Agent("Support", tools=[refunding(effects, needs_approval=True)]), [pays(1, 13), pays(2), ["Done"]])


def handing_off(effects, config=None, **options):
    billing = Agent("Billing", tools=[refunding(effects, needs_approval=True)])
    triage = Agent("Triage", tools=[refunding(effects)], handoffs=[agents.handoff(billing, **options)])
    return Program(triage, [pays(1), [("transfer_to_billing", {})], pays(2), ["Done"]], config or {})


def filtered_handoff(effects):
    return handing_off(effects, input_filter=remove_all_tools)


def nested_history(effects):
    return handing_off(effects, {"nest_handoff_history": True})


def handoff_with_an_effect(effects):
    return handing_off(effects, on_handoff=lambda context: effects.append("ticket"))


def stops_at_a_tool(effects):
    tools = [refunding(effects, needs_approval=True)]
    return Program(Agent("Support", tools=tools, tool_use_behavior="stop_on_first_tool"), [pays(1)])


def handoff_that_fails(effects):
    def open_ticket(context):
        effects.append("ticket")
        if len(effects) == 1:
            raise TimeoutError

    handoff = agents.handoff(Agent("Billing"), on_handoff=open_ticket, failure_error_function=lambda *_: "Try again.")
    return Program(Agent("Triage", handoffs=[handoff]), [*[[("transfer_to_billing", {})]] * 2, ["Done"]])


def handled_error(effects):
    options = {"max_turns": 2, "error_handlers": {"max_turns": lambda _: "Too long."}}
    return Program(Agent("Support", tools=[refunding(effects)]), [pays(1), pays(2)], options=options)


def own_history(effects):
    program = approvals(effects)
    program.config = {"session_input_callback": lambda history, new: [*history[-1:], *new]}
    return program


def rich_outputs(effects):
    @function_tool
    def look(kind: str) -> object:
        effects.append(kind)
        image = agents.ToolOutputImage(image_url="data:image/png;base64," + "A" * 20_000)
        kinds = {"image": [image, agents.ToolOutputText(text="A cat.")], "model": Receipt(amount=1), "none": None}
        return kinds.get(kind, {"b": (1, 2.0), "a": b"x", 3: {"$type": "x"}})

    @function_tool(timeout=0.01)
    async def hang() -> str:
        effects.append("hang")
        await asyncio.Event().wait()

    replies = [*([("look", {"kind": kind})] for kind in ("image", "model", "none", "dict")), [("hang", {})]]
    return Program(Agent("Support", tools=[look, hang], output_type=Receipt), [*replies, ['{"amount": 7}']])


def inner_agent(effects):
    clerk = Agent("Clerk", tools=[refunding(effects, needs_approval=True)])
    boss = Agent("Boss", tools=[clerk.as_tool("clerk", "Pays.", failure_error_function=None)])
    return Program(boss, [[("clerk", {"input": "Pay."})], pays(1), pays(13), ["Paid"], ["Done"]])


def inner_agent_with_a_session(effects):
    clerk, own = Agent("Clerk", tools=[refunding(effects, needs_approval=True)]), SQLiteSession("clerk")
    boss = Agent("Boss", tools=[clerk.as_tool("clerk", "Pays.", failure_error_function=None, session=own)])
    asks = [("clerk", {"input": "Pay."})]
    return Program(boss, [asks, pays(1), ["Paid"], asks, ["Paid before"], ["Done"]])


def tool_that_turns_itself_off(effects):
    @function_tool(is_enabled=lambda wrapper, _: not wrapper.context["paid"])
    def refund(wrapper: RunContextWrapper, amount: int) -> str:
        wrapper.context["paid"].append(amount)
        return "ok"

    return Program(Agent("Support", tools=[refund]), [pays(1), ["Done"]], options={"context": {"paid": []}})


SHELL = {"type": "shell_call", "status": "completed", "action": {"commands": ["make"]}}
PATCH = {"type": "apply_patch_call", "status": "completed", "operation": {"type": "delete_file", "path": "a"}}
CUSTOM = {"type": "custom_tool_call", "name": "sql", "input": "DROP TABLE a"}
HOSTED = {"type": "mcp_approval_request", "server_label": "bank", "name": "refund", "arguments": "{}"}


def built_in_tools(effects, **options):
    class Editor:
        def delete_file(self, operation):
            effects.append("patch")

    def custom(context, text):
        effects.append("custom")
        return "ok"

    return [
        agents.ShellTool(executor=lambda request: effects.append("shell") or "ok", **options),
        agents.ApplyPatchTool(editor=Editor(), **options),
        agents.CustomTool(name="sql", description="Runs SQL.", on_invoke_tool=custom, **options),
    ]


def built_in(effects):
    return Program(Agent("Support", tools=built_in_tools(effects)), [[SHELL], [PATCH, CUSTOM], ["Done"]])


def built_in_with_approvals(effects):
    tools = built_in_tools(effects, needs_approval=True)
    return Program(Agent("Support", tools=tools), [[SHELL], [PATCH, CUSTOM], ["Done"]])


def hosted_mcp(effects, **options):
    config = {"type": "mcp", "server_label": "bank", "server_url": "http://bank.invalid", "require_approval": "always"}
    return Program(Agent("Support", tools=[agents.HostedMCPTool(config, **options)]), [[HOSTED], [HOSTED], ["Done"]])


def hosted_mcp_that_asks_a_person(effects):
    def ask(request):
        effects.append("asked")
        return {"approve": len(effects) == 1, "reason": "Once is enough."}

    return hosted_mcp(effects, on_approval_request=ask)


def is_fine(item):
    return "13" not in str(item.arguments)


async def by_the_sdk(program, provider, is_streamed, session):
    given, options = "Pay.", program.options | {"run_config": provider.config(**program.config), "session": session}
    while True:
        if is_streamed:
            result = Runner.run_streamed(program.agent, given, **options)
            [_ async for _ in result.stream_events()]
        else:
            result = await Runner.run(program.agent, given, **options)
        if not result.interruptions:
            return result
        given = result.to_state()
        for item in result.interruptions:
            (given.approve if is_fine(item) else given.reject)(item)


async def with_resumes(program, provider, run, session):
    given = "Pay."
    for _ in range(30):
        options = deepcopy(program.options) | {"run_config": provider.config(**program.config)}
        try:
            result = await run(program.agent, given, **options)
        except (openai.InternalServerError, agents.UserError) as error:
            if "provider is down" not in str(error):
                raise
        else:
            if not result.interruptions:
                return result
            for item in result.interruptions:
                await (session.approve if is_fine(item) else session.reject)(item)
        given = None
    pytest.fail("The run does not end.")


def outcome(result):
    usage = result.context_wrapper.usage
    replies = [(reply.response_id, reply.request_id, reply.usage) for reply in result.raw_responses]
    return result.final_output, result.to_input_list(), result.context_wrapper.context, usage, replies


IN_EVERY_WAY = [plain, nested_history]
ALSO_STREAMED = [approvals, inner_agent_with_a_session, built_in_with_approvals, handoff_with_an_effect]
OTHERS = [filtered_handoff, handoff_that_fails, stops_at_a_tool, handled_error, own_history, rich_outputs, inner_agent]
OTHERS += [tool_that_turns_itself_off, built_in, hosted_mcp, hosted_mcp_that_asks_a_person]


@pytest.mark.parametrize(
    ("make", "api", "run"),
    [
        *product(IN_EVERY_WAY, ["responses", "chat"], ["run", "run_streamed"]),
        *product(ALSO_STREAMED, ["responses"], ["run", "run_streamed"]),
        *product(OTHERS, ["responses"], ["run"]),
    ],
    indirect=["run"],
)
async def test_requests_effects_items_and_result_are_the_runners(request, run, session, make, api):
    is_streamed, official = request.node.callspec.params["run"] == "run_streamed", SQLiteSession("s")
    expected_effects, effects = [], []
    program = make(expected_effects)
    steady, flaky = Provider(program.replies, api), Provider(program.replies, api, is_flaky=True)
    expected = outcome(await by_the_sdk(program, steady, is_streamed, official))
    got = outcome(await with_resumes(make(effects), flaky, run, session))
    assert effects == expected_effects
    assert flaky.requests == steady.requests
    assert await session.get_items() == await official.get_items()
    assert got == expected
