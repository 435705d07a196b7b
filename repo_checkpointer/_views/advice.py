"""How to go on from a checkpoint."""

from __future__ import annotations

from collections.abc import Callable

from .._core.errors import command
from .._core.json import Record
from .._core.text import inline
from .calls import SHORT_ID


def advice(view: Record, command_line: Callable[..., str] = command) -> list[Record]:
    """Things to do, in order: each has a `text`, and lines of `code`."""
    if view["leased_by"] and view["latest"] and view["status"] == "pending":
        return [_step("A worker has it. Watch it run:", command_line("log", view["thread_id"], "--follow"))]
    steps = []
    if view["refused_edit"]:
        discard = command_line("repair", view["thread_id"], "--discard-edit")
        steps.append(_step("Mend the hand edit, or drop it:", command_line("edit", view["thread_id"]), discard))
    for call in view["open_calls"]:
        if call["status"] == "in_doubt":
            resolve = command_line("resolve", call["id"][:SHORT_ID])
            text = f"Find out whether {call['tool']} happened, and say so:"
            steps.append(_step(text, f"{resolve} --happened [--result JSON]", f"{resolve} --did-not-happen"))
    return steps + ([_step(view["missing"])] if view["missing"] else _run(view))


def _run(view: Record) -> list[Record]:
    if view["ns"]:
        return []
    place = {"thread_id": view["thread_id"]} | ({} if view["latest"] else {"checkpoint_id": view["checkpoint"]})
    config = f"config = {inline({'configurable': place})}"
    questions = view["interrupts"]
    if not view["latest"]:
        text, argument = "To run again from here, as a fork:", "None"
    elif view["checkpoint"] is None:
        text, argument = "Nothing was saved, so send the input again:", "inputs"
    elif view["status"] == "done":
        text, argument = "The run is over. New input starts another, from this state:", "inputs"
    elif len(questions) > 1 and all("id" in question for question in questions):
        answers = ", ".join(f"{inline(question['id'])}: ..." for question in questions)
        text, argument = "Answer the questions, each by its id:", f"Command(resume={{{answers}}})"
    elif questions:
        text, argument = "Answer the question:", "Command(resume=...)"
    elif view["status"] == "failed":
        text, argument = "Mend the cause, then resume. Finished work is not done again:", "None"
    else:
        text, argument = "If no worker is running it, resume:" if view["status"] == "pending" else "Resume:", "None"
    return [_step(text, config, f"graph.invoke({argument}, config)")]


def _step(text: str, *code: str) -> Record:
    return {"text": text, "code": list(code)}
