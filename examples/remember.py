"""A preference is learnt in one process, corrected by hand, and used in another thread.

    python examples/remember.py [FOLDER]

It needs the package langchain, and no API key: a script stands in for the model. The script knows only what a model
would, which is its prompt.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from repo_checkpointer import MemoryBlocks, RepoSaver, RepoStore, WorkingMemory


class ScriptedModel(BaseChatModel):
    """Put a real model in its place."""

    _llm_type = "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        prompt, last = messages[0].text, messages[-1]
        if last.type == "tool":
            reply = AIMessage("I will remember that.")
        elif last.text.startswith("I prefer"):
            fact = last.text.replace("I prefer", "Ann prefers")
            reply = AIMessage("", tool_calls=[{"name": "remember", "args": {"text": fact}, "id": "call_1"}])
        else:
            print(f"The model's system prompt:\n{prompt}\n")
            facts = re.findall(r"<fact .*>\n(.*)", prompt)
            reply = AIMessage(f"Booked, with this in mind: {' '.join(facts)}")
        return ChatResult(generations=[ChatGeneration(message=reply)])


def chat(folder, thread_id, text):
    memory = WorkingMemory(blocks=folder / "memory", namespace=("memories", "{user_id}"))
    location = folder / ".checkpoints"
    agent = create_agent(
        ScriptedModel(), middleware=[memory], checkpointer=RepoSaver(location), store=RepoStore(location)
    )
    print(f"Ann, in the thread {thread_id}: {text}")
    state = agent.invoke({"messages": text}, {"configurable": {"thread_id": thread_id, "user_id": "ann"}})
    print(f"Agent: {state['messages'][-1].text}")


def main(folder):
    MemoryBlocks(folder / "memory").write("persona", "You book flights.", description="Who you are", read_only=True)
    subprocess.run([sys.executable, __file__, "--learn", folder], check=True)

    path = folder / ".checkpoints/facts/memories/ann/facts.json"
    path.write_text(path.read_text().replace("a window seat", "an aisle seat"))
    print(f"\nA person corrects {path}:\n{path.read_text()}")

    chat(folder, "friday", "Book me a seat to Oslo.")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--learn"]:
        chat(Path(sys.argv[2]), "monday", "I prefer a window seat.")
    else:
        main(Path(sys.argv[1] if sys.argv[1:] else tempfile.mkdtemp(prefix="remember-")))
