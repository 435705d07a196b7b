"""A refund agent is killed right after it pays, and resumed. The customer is paid once.

Run it with `make demo`. It needs no API key: the model is scripted. Its files go in `.demo/`.

It needs the package langchain.
"""

import shutil
import subprocess
import sys
import time
from pathlib import Path
from uuid import uuid4

from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool

from repo_checkpointer import RepoSaver

FOLDER = Path(".demo")
STORE = FOLDER / ".checkpoints"
BANK = FOLDER / "bank.txt"
CONFIG = {"configurable": {"thread_id": "order-17"}}


class ScriptedModel(BaseChatModel):
    """Asks for a refund, then reports it. Like a real model, it makes a new call id each time."""

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        if isinstance(messages[-1], ToolMessage):
            reply = AIMessage(f"Sorry about the kettle. {messages[-1].text}")
        else:
            call = {"name": "refund", "args": {"order_id": "17", "euros": 40}, "id": f"call_{uuid4().hex[:8]}"}
            reply = AIMessage("", tool_calls=[call])
        return ChatResult(generations=[ChatGeneration(message=reply)])


@wrap_tool_call
def hang_after_the_tool(request, handler):
    """The worst moment to die: the money has moved, and LangGraph has not saved that yet."""
    handler(request)
    print("paid", flush=True)
    time.sleep(600)


def agent(*middleware):
    saver = RepoSaver(STORE)

    @saver.ledger.once
    @tool
    def refund(order_id: str, euros: int) -> str:
        """Pay a customer back."""
        with BANK.open("a") as bank:
            bank.write(f"order {order_id}: {euros} EUR\n")
        return f"Refunded {euros} EUR for order {order_id}."

    return create_agent(ScriptedModel(), [refund], middleware=middleware, checkpointer=saver)


def say(text):
    print(f"\n== {text}", flush=True)


def main():
    shutil.rmtree(STORE, ignore_errors=True)
    FOLDER.mkdir(exist_ok=True)
    BANK.write_text("")

    say("An agent starts in a child process, and is killed as soon as it has paid.")
    with subprocess.Popen([sys.executable, __file__, "start"], stdout=subprocess.PIPE, text=True) as child:
        has_paid = child.stdout.readline() == "paid\n"
        child.kill()
    if not has_paid:
        sys.exit("The agent ended before it paid.")
    subprocess.run([sys.executable, "-m", "repo_checkpointer", "--store", STORE, "show", "order-17"], check=True)

    say("A new process resumes it. LangGraph runs the tool again, and the ledger answers in its place.")
    subprocess.run([sys.executable, __file__, "resume"], check=True)

    say("The thread's files.")
    thread = STORE / "threads" / "order-17"
    for name in ("state.json", "pending_calls.jsonl"):
        print(f"\n{thread / name}\n{(thread / name).read_text()}", end="")
    log = (thread / "state.events.jsonl").read_text().splitlines()
    print(f"\n{thread / 'state.events.jsonl'}, the last of {len(log)} lines\n{log[-1]}")

    payments = BANK.read_text().splitlines()
    say(f"The bank's record: {payments}")
    if len(payments) != 1:
        sys.exit(f"The customer was paid {len(payments)} times.")
    print("The customer was paid once.")


if __name__ == "__main__":
    if sys.argv[1:] == ["start"]:
        agent(hang_after_the_tool).invoke({"messages": [("user", "My kettle came broken. Order 17.")]}, CONFIG)
    elif sys.argv[1:] == ["resume"]:
        print(agent().invoke(None, CONFIG)["messages"][-1].text)
    else:
        main()
