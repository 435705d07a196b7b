"""One process hands a task to the next through two files alone.

    python examples/handoff.py [FOLDER]

A planner, a builder and a reviewer run one after the other, each as a process of its own that is told only its role.
They use the tools that a model would be given, with `create_agent(model, tools=memory_tools())`.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from repo_checkpointer import StateManager, memory_tools


def toolbox(role):
    state = StateManager("agent_state.json", "agent_state", actor=role)
    board = StateManager("task_board.json", "task_board", actor=role, transitions={"done": []})
    tools = {tool.name: tool for tool in memory_tools(state, board)}
    return lambda name, **arguments: tools[name].invoke(arguments)


def active_task(use):
    state = json.loads(use("read_agent_state"))
    print(f"  was told: {state['next_action']}")
    return state, next(task for task in json.loads(use("read_task_board")) if task["id"] == state["active_task_id"])


def planner(use):
    wanted = {"goal": "Write a greeting", "owner": "builder", "acceptance": ["hello"]}
    task = json.loads(use("add_task", task=wanted, reason="A user asked for it"))
    use("update_agent_state", changes={"active_task_id": task["id"], "next_action": task["goal"]}, reason="Planned")


def builder(use):
    _, task = active_task(use)
    Path("greeting.txt").write_text(" ".join(task["acceptance"]))
    use("update_task", id=task["id"], changes={"status": "in_progress", "owner": "reviewer"}, reason="Written")
    handover = {"touched_files": ["greeting.txt"], "next_action": f"Review {task['id']}"}
    use("update_agent_state", changes=handover, reason="Ready for review")


def reviewer(use):
    state, task = active_task(use)
    text = Path(state["touched_files"][0]).read_text()
    status = "done" if all(word in text for word in task["acceptance"]) else "blocked"
    use("update_task", id=task["id"], changes={"status": status}, reason="Checked against its acceptance")
    use("update_agent_state", changes={"active_task_id": None, "next_action": "Pick a task"}, reason="Reviewed")
    print("  tries to reopen it:", use("update_task", id=task["id"], changes={"status": "todo"}, reason="A whim"))


ROLES = {"planner": planner, "builder": builder, "reviewer": reviewer}


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for role in ROLES:
        print(role, flush=True)
        subprocess.run([sys.executable, Path(__file__).resolve(), "--role", role], cwd=folder, check=True)
    print(f"\nThe board's history, from {folder / 'task_board.events.jsonl'}:")
    for event in StateManager(folder / "task_board.json", "task_board").history():
        print(f"  {event.version}  {event.actor}: {event.reason}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--role"]:
        ROLES[sys.argv[2]](toolbox(sys.argv[2]))
    else:
        main(Path(sys.argv[1] if sys.argv[1:] else tempfile.mkdtemp(prefix="handoff-")))
