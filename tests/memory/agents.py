"""Agents with a scripted model. As a program, one that dies after its tools' effects, before their checkpoint."""

import os
import sys
import threading
import time

from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call
from langchain_core.messages import ToolMessage

from repo_checkpointer import RepoSaver, RepoStore, WorkingMemory
from tests.support import ScriptedModel, calls_then_answers, config

ANN = ("memories", "ann")
CALLS = [
    ("remember", {"text": "Likes tea"}),
    ("forget", {"key": "city"}),
    ("edit_block", {"label": "human", "old": "Ann", "new": "Ann Lee"}),
]


class Agent:
    """Makes the calls that a turn is given, one after the other, and keeps the prompts that it saw."""

    def __init__(self, memory, *before, create=create_agent, **options):
        self.prompts = []
        self.calls = []
        self.graph = create(ScriptedModel(script=self.reply), middleware=[*before, memory], **options)

    def reply(self, messages):
        self.prompts.append(messages[0].text)
        return [self.calls.pop(0)] if self.calls else "Done"

    def turn(self, *calls, say="Hello", thread="t", user="ann", **options):
        """The tools' answers."""
        self.calls = list(calls)
        return self.answers(self.graph.invoke({"messages": say}, config(thread, user_id=user), **options), calls)

    async def aturn(self, *calls, say="Hello"):
        self.calls = list(calls)
        return self.answers(await self.graph.ainvoke({"messages": say}, config(user_id="ann")), calls)

    @staticmethod
    def answers(state, calls):
        found = [message.text for message in state["messages"] if isinstance(message, ToolMessage)]
        return found[len(found) - len(calls) :]


def facts(store, namespace=ANN):
    return {item.key: item.value["content"] for item in store.search(namespace, limit=100)}


class SlowSaver(RepoSaver):
    def put(self, *args):
        time.sleep(0.05)
        return super().put(*args)


ALL_DONE = threading.Barrier(len(CALLS), action=lambda: os._exit(9))


@wrap_tool_call
def dies_afterwards(request, handler):
    handler(request)
    ALL_DONE.wait(30)


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    memory = WorkingMemory(blocks="memory", namespace=ANN)
    options = {"middleware": [dies_afterwards, memory], "checkpointer": SlowSaver(), "store": RepoStore()}
    create_agent(calls_then_answers(*CALLS), **options).invoke({"messages": "Hello"}, config())
