"""An agent of the OpenAI Agents SDK asks for approval in one process, and goes on in another.

    python examples/approve_refund.py [FOLDER]

It needs the extra `openai-agents`. The model is scripted and tracing is off, so nothing leaves the machine.
"""

import asyncio
import subprocess
import sys
import tempfile
from pathlib import Path

from agents import Agent, function_tool, set_tracing_disabled
from agents.testing import ScriptedModel, assistant_message, function_call

from repo_checkpointer import Ledger
from repo_checkpointer.openai_agents import RepoSession

set_tracing_disabled(True)
ledger = Ledger()


@ledger.once
@function_tool(needs_approval=True)
def refund(order_id: str, euros: int) -> str:
    """Pay money back."""
    with Path("bank.txt").open("a") as bank:
        print(order_id, euros, file=bank)
    return f"{euros} euros paid"


def support_agent(*reply):
    """Its model has one reply to give, so a process that asked it for more would fail."""
    return Agent(name="Support", model=ScriptedModel([reply]), tools=[refund])


async def ask():
    agent = support_agent(function_call("refund", {"order_id": "order-17", "euros": 40}, call_id="call_1"))
    result = await RepoSession("order-17").run(agent, "Please refund order 17.")
    print(f"The first process ends, with {len(result.interruptions)} call waiting.")


async def approve():
    session = RepoSession("order-17")
    for approval in await session.approvals():
        print(f"The second approves {approval.tool}({approval.arguments}).")
        await session.approve(approval, by="ann")
    agent = support_agent(assistant_message("Your 40 euros are on their way."))
    for _ in range(2):  # Going on twice pays once.
        print("Agent:", (await session.run(agent)).final_output)
    for call in ledger.calls():
        print(f"Ledger: {call.tool} is {call.status}, approved by {call.approved_by}.")


def main(folder):
    Path(folder).mkdir(exist_ok=True)
    for step in ("--ask", "--approve"):
        subprocess.run([sys.executable, Path(__file__).resolve(), step], cwd=folder, check=True)
    print(f"The conversation is in {Path(folder, '.checkpoints/threads/order-17/session/items.jsonl')}")


if __name__ == "__main__":
    argument = sys.argv[1] if len(sys.argv) > 1 else tempfile.mkdtemp()
    step = {"--ask": ask, "--approve": approve}.get(argument)
    asyncio.run(step()) if step else main(argument)
